//! TLS, on rustls.

mod certificate;
mod records;

use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::path::PathBuf;
use std::sync::Arc;

use rustls::{ServerConfig, ServerConnection};

use self::certificate::Certificate;
pub(crate) use self::certificate::reload_certificates;
use self::records::RecordTracker;
use crate::buffer::Output;
use crate::logging;
use crate::message::TlsDetails;

/// The type of the record that every TLS connection starts with.
const HANDSHAKE: u8 = 0x16;

/// Plaintext is sealed, which is to say encrypted, this much at a time. So rustls never holds more.
const SEAL_STEP: usize = 64 * 1024;
/// Output up to this size is sealed at once, room or not. The protocol has heeded the room.
const SEALED_AT_ONCE: usize = 2 * SEAL_STEP;

/// How a listener speaks TLS: from PEM files, or from a [`rustls::ServerConfig`].
///
/// ```no_run
/// use corelane::{Server, Tls};
///
/// let tls = Tls::from_pem_files("fullchain.pem", "privkey.pem");
/// let server = Server::new().listen("0.0.0.0:80").listen_tls("0.0.0.0:443", tls);
/// ```
#[derive(Clone, Debug)]
pub struct Tls(Source);

#[derive(Clone, Debug)]
enum Source {
    Files { chain: PathBuf, key: PathBuf },
    Config(Arc<ServerConfig>),
}

impl Tls {
    /// TLS 1.2 and 1.3 with this certificate chain and key, which may be in one file.
    ///
    /// They are read when the server starts, and again within a second or two of a change. If the
    /// new pair is not valid, the old one stays in service and the log says why.
    pub fn from_pem_files(chain: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self(Source::Files { chain: chain.into(), key: key.into() })
    }

    /// A configuration of your own, from rustls 0.23, for SNI or client certificates.
    ///
    /// If it lists no ALPN protocols, the server fills in those that it speaks.
    pub fn from_config(config: impl Into<Arc<ServerConfig>>) -> Self {
        Self(Source::Config(config.into()))
    }

    /// One configuration for all workers, so that each can resume the others' sessions.
    pub(crate) fn load(&self) -> Result<Arc<ServerConfig>, String> {
        let (chain, key) = match &self.0 {
            Source::Config(config) => return Ok(Arc::clone(config)),
            Source::Files { chain, key } => (chain, key),
        };
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let certificate = Certificate::watch(chain, key, &provider)?;
        let builder =
            ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let builder = builder.map_err(|error| error.to_string())?;
        let mut config = builder.with_no_client_auth().with_cert_resolver(certificate);
        config.ticketer =
            rustls::crypto::aws_lc_rs::Ticketer::new().map_err(|error| error.to_string())?;
        Ok(Arc::new(config))
    }
}

impl super::Layers {
    /// Offers the protocols that this worker speaks, unless the user has chosen.
    pub(crate) fn offer(&mut self, http2: bool) {
        if let Some(config) = self.tls.as_mut().filter(|config| config.alpn_protocols.is_empty()) {
            let protocols = ["h2", "http/1.1", "http/1.0"].into_iter().skip(usize::from(!http2));
            Arc::make_mut(config).alpn_protocols = protocols.map(Vec::from).collect();
        }
    }
}

pub(super) enum TlsState {
    /// Nothing has arrived, so nothing has been allocated.
    Unopened(Arc<ServerConfig>),
    Open(Box<TlsConnection>),
}

pub(super) struct TlsConnection {
    tls: ServerConnection,
    /// How much of the plain output has been sealed.
    sealed: usize,
    records: RecordTracker,
}

impl TlsState {
    pub(super) fn new(config: &Arc<ServerConfig>) -> Self {
        Self::Unopened(Arc::clone(config))
    }

    pub(super) fn is_handshaking(&self) -> bool {
        !matches!(self, Self::Open(open) if !open.tls.is_handshaking())
    }

    #[cfg(feature = "http2")]
    pub(super) fn chose_http2(&self) -> bool {
        matches!(self, Self::Open(open) if open.tls.alpn_protocol() == Some(b"h2"))
    }

    pub(super) fn details(&self) -> Option<TlsDetails> {
        let Self::Open(open) = self else { return None };
        Some(TlsDetails {
            server_name: open.tls.server_name().map(Box::from),
            certificates: open.tls.peer_certificates().unwrap_or_default().into(),
        })
    }

    /// Decrypts `input` into `plain`, and returns whether the peer has closed its side.
    pub(super) fn receive(
        &mut self,
        mut input: &[u8],
        plain: &mut Vec<u8>,
        wire: &mut Output,
    ) -> Result<bool, ()> {
        if let (Self::Unopened(config), Some(&first)) = (&*self, input.first()) {
            if first != HANDSHAKE {
                super::refuse(wire, "this port speaks TLS: use https\n");
                return Err(());
            }
            let mut tls = ServerConnection::new(Arc::clone(config)).map_err(drop)?;
            tls.set_buffer_limit(None);
            *self = Self::Open(Box::new(TlsConnection {
                tls,
                sealed: 0,
                records: RecordTracker::default(),
            }));
        }
        let Self::Open(open) = self else { return Ok(false) };
        open.records.note(input);
        let tls = &mut open.tls;
        while !input.is_empty() {
            let read =
                tls.read_tls(&mut input).map_err(|error| logging::debug!("TLS failed: {error}"));
            let processed =
                tls.process_new_packets().map_err(|error| logging::debug!("TLS failed: {error}"));
            flush(tls, wire);
            processed.and(read)?;
            let mut reader = tls.reader();
            loop {
                let len = match reader.fill_buf() {
                    Ok([]) => return Ok(true),
                    Ok(bytes) => {
                        plain.extend_from_slice(bytes);
                        bytes.len()
                    }
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    Err(_) => return Err(()),
                };
                reader.consume(len);
            }
        }
        if open.records.unfinished() == 0 {
            // rustls shrinks its buffer only at the start of a read, which an idle peer never causes.
            let _ = tls.read_tls(&mut NoInput);
        }
        Ok(false)
    }

    /// How much has come of a record that is not whole yet.
    pub(super) fn unfinished_record(&self) -> usize {
        if let Self::Open(open) = self { open.records.unfinished() } else { 0 }
    }
}

impl TlsConnection {
    /// Seals `plain` until `wire` is as long as `room`, and empties it once all of it is sealed.
    pub(super) fn seal(&mut self, plain: &mut Output, room: usize, wire: &mut Output) {
        let room = if plain.len() <= SEALED_AT_ONCE { usize::MAX } else { room };
        for piece in plain.parts(self.sealed).into_iter().flat_map(|part| part.chunks(SEAL_STEP)) {
            if wire.len() >= room {
                return;
            }
            // Without a buffer limit, this takes everything.
            let _ = self.tls.writer().write_all(piece);
            wire.buffer.reserve(piece.len() + piece.len() / 512);
            flush(&mut self.tls, wire);
            self.sealed += piece.len();
        }
        self.sealed = 0;
        plain.clear();
    }

    pub(super) fn close(&mut self, wire: &mut Output) {
        self.tls.send_close_notify();
        flush(&mut self.tls, wire);
    }
}

/// A source that has nothing to give, and has not ended.
struct NoInput;

impl Read for NoInput {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(ErrorKind::WouldBlock.into())
    }
}

fn flush(tls: &mut ServerConnection, wire: &mut Output) {
    while tls.wants_write() && tls.write_tls(&mut wire.buffer).is_ok() {}
}
