//! The TLS of one connection.

use std::fmt::Display;
use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::sync::Arc;

use rustls::server::{AcceptedAlert, Acceptor};
use rustls::{HandshakeKind, ServerConnection, SupportedCipherSuite};

use super::authority::ClientAuthority;
use super::config::TlsConfig;
use super::records::{self, RecordTracker};
use crate::buffer::Output;
use crate::logging;
use crate::message::{CertifiedHosts, ConnectionInfo, TlsDetails};
use crate::transport::error::TransportError;

/// The type of the record that every TLS connection starts with (RFC 8446, 5.1).
const HANDSHAKE: u8 = 0x16;

/// Plaintext is encrypted this much at a time, so rustls never holds more.
const ENCRYPT_STEP: usize = 64 * 1024;
/// Output up to this size is encrypted at once, since the protocol has already heeded the room.
const ENCRYPTED_AT_ONCE: usize = 2 * ENCRYPT_STEP;

pub(crate) struct TlsSession(State);

enum State {
    /// Nothing has arrived, so nothing has been allocated.
    Unopened(Arc<TlsConfig>),
    /// The ClientHello, by which the configuration is chosen, is not whole yet.
    Hello(Box<Hello>),
    Open(Box<Open>),
}

struct Hello {
    config: Arc<TlsConfig>,
    acceptor: Acceptor,
    records: RecordTracker,
}

struct Open {
    tls: ServerConnection,
    /// Who has to vouch for the client again, if its session turns out to be a resumed one.
    authority: Option<Arc<ClientAuthority>>,
    hosts: Option<CertifiedHosts>,
    /// How much of the plain output has been encrypted.
    encrypted: usize,
    records: RecordTracker,
    records_sent: u64,
}

impl TlsSession {
    pub(crate) fn new(config: &Arc<TlsConfig>) -> Self {
        Self(State::Unopened(Arc::clone(config)))
    }

    fn open(&self) -> Option<&Open> {
        if let State::Open(open) = &self.0 { Some(open) } else { None }
    }

    pub(crate) fn is_handshaking(&self) -> bool {
        self.open().is_none_or(|open| open.tls.is_handshaking())
    }

    pub(crate) fn chose_http2(&self) -> bool {
        self.open().is_some_and(|open| open.tls.alpn_protocol() == Some(b"h2"))
    }

    pub(crate) fn describe(&self, info: &mut ConnectionInfo) {
        if let Some(Open { tls, hosts, .. }) = self.open() {
            info.set_tls(TlsDetails {
                server_name: tls.server_name().map(Box::from),
                hosts: hosts.clone(),
                certificates: tls.peer_certificates().unwrap_or_default().into(),
            });
        }
    }

    /// Decrypts `input` into `plain`, and returns whether the peer has closed its side.
    pub(crate) fn decrypt(
        &mut self,
        mut input: &[u8],
        plain: &mut Vec<u8>,
        wire: &mut Output,
    ) -> Result<bool, TransportError> {
        if let (State::Unopened(config), Some(&first)) = (&self.0, input.first()) {
            if first != HANDSHAKE {
                return Err(TransportError::NotTls);
            }
            self.0 = State::Hello(Box::new(Hello {
                config: Arc::clone(config),
                acceptor: Acceptor::default(),
                records: RecordTracker::default(),
            }));
        }
        match &mut self.0 {
            State::Unopened(_) => Ok(false),
            State::Hello(hello) => {
                hello.records.note(input);
                let Some(mut open) = hello.read(&mut input, wire)? else { return Ok(false) };
                // rustls may hold records that came behind the hello.
                let has_ended = open.process(plain, wire)? || open.read(input, plain, wire)?;
                self.0 = State::Open(open);
                Ok(has_ended)
            }
            State::Open(open) => {
                open.records.note(input);
                open.read(input, plain, wire)
            }
        }
    }

    /// How much has come of a record that is not whole yet.
    pub(crate) fn unfinished_record(&self) -> usize {
        self.open().map_or(0, |open| open.records.unfinished())
    }

    /// Encrypts `plain` until `wire` is as long as `room`, and empties it once all is encrypted.
    pub(crate) fn encrypt(
        &mut self,
        plain: &mut Output,
        room: usize,
        wire: &mut Output,
    ) -> Result<(), TransportError> {
        let State::Open(open) = &mut self.0 else { return Ok(()) };
        let room = if plain.len() <= ENCRYPTED_AT_ONCE { usize::MAX } else { room };
        let parts = plain.parts(open.encrypted);
        for piece in parts.into_iter().flat_map(|part| part.chunks(ENCRYPT_STEP)) {
            if wire.len() >= room {
                return Ok(());
            }
            // After a failure, the close_notify that rustls has queued stays unsent. It would tell
            // the client that nothing was cut off.
            open.tls.writer().write_all(piece).map_err(|error| {
                let count = open.records_sent;
                logging::warn!("a TLS connection is reset after {count} records: {error}");
                TransportError::Tls
            })?;
            wire.buffer.reserve(piece.len() + piece.len() / 512);
            open.flush(wire);
            open.encrypted += piece.len();
        }
        open.encrypted = 0;
        plain.clear();
        Ok(())
    }

    /// Whether half of the records that the keys may encrypt have been sent: 2^23 with AES-GCM.
    /// TLS 1.3 changes its keys instead (RFC 8446, 5.5), which TLS 1.2 cannot.
    pub(crate) fn is_near_record_limit(&self) -> bool {
        self.open().is_some_and(|open| match open.tls.negotiated_cipher_suite() {
            Some(SupportedCipherSuite::Tls12(suite)) => {
                open.records_sent >= suite.common.confidentiality_limit / 2
            }
            _ => false,
        })
    }

    pub(crate) fn close(&mut self, wire: &mut Output) {
        if let State::Open(open) = &mut self.0 {
            open.tls.send_close_notify();
            open.flush(wire);
        }
    }
}

impl Hello {
    /// Takes bytes from the front of `input` until the ClientHello is whole.
    fn read(
        &mut self,
        input: &mut &[u8],
        wire: &mut Output,
    ) -> Result<Option<Box<Open>>, TransportError> {
        let mut refuse = |(error, mut alert): (rustls::Error, AcceptedAlert)| {
            // A write to a `Vec` cannot fail.
            let _ = alert.write_all(&mut wire.buffer);
            failed(error)
        };
        while !input.is_empty() {
            self.acceptor.read_tls(input).map_err(failed)?;
            let Some(accepted) = self.acceptor.accept().map_err(&mut refuse)? else { continue };
            let groups = accepted.client_hello().named_groups().unwrap_or_default();
            let (config, credentials) = self.config.for_groups(groups).map_err(failed)?;
            let (authority, hosts) = credentials.map_or((None, None), |credentials| {
                let hosts = credentials.certified_hosts(&accepted.client_hello());
                (credentials.authority().cloned(), hosts)
            });
            let mut tls = accepted.into_connection(config).map_err(&mut refuse)?;
            tls.set_buffer_limit(None);
            let records = std::mem::take(&mut self.records);
            return Ok(Some(Box::new(Open {
                tls,
                authority,
                hosts,
                encrypted: 0,
                records,
                records_sent: 0,
            })));
        }
        Ok(None)
    }
}

impl Open {
    /// Returns whether the peer has closed its side.
    fn read(
        &mut self,
        mut input: &[u8],
        plain: &mut Vec<u8>,
        wire: &mut Output,
    ) -> Result<bool, TransportError> {
        while !input.is_empty() {
            self.tls.read_tls(&mut input).map_err(failed)?;
            if self.process(plain, wire)? {
                return Ok(true);
            }
        }
        if self.records.unfinished() == 0 {
            // rustls shrinks its buffer only at the start of a read, which an idle peer never causes.
            let _ = self.tls.read_tls(&mut NoInput);
        }
        Ok(false)
    }

    /// Acts on the records that rustls holds, and returns whether the peer has closed its side.
    fn process(&mut self, plain: &mut Vec<u8>, wire: &mut Output) -> Result<bool, TransportError> {
        let processed = self.tls.process_new_packets();
        if let Some(authority) =
            self.authority.take_if(|_| self.tls.handshake_kind() == Some(HandshakeKind::Resumed))
        {
            // This comes before the flush, so that a client that fails gets no new ticket.
            authority.verify(self.tls.peer_certificates().unwrap_or_default()).map_err(failed)?;
        }
        self.flush(wire);
        processed.map_err(failed)?;
        let mut reader = self.tls.reader();
        loop {
            let len = match reader.fill_buf() {
                Ok([]) => return Ok(true),
                Ok(bytes) => {
                    plain.extend_from_slice(bytes);
                    bytes.len()
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
                Err(error) => return Err(failed(error)),
            };
            reader.consume(len);
        }
    }

    fn flush(&mut self, wire: &mut Output) {
        let start = wire.buffer.len();
        // A write to a `Vec` cannot fail.
        while self.tls.wants_write() && self.tls.write_tls(&mut wire.buffer).is_ok() {}
        self.records_sent += records::count(&wire.buffer[start..]);
    }
}

fn failed(error: impl Display) -> TransportError {
    logging::debug!("TLS failed: {error}");
    TransportError::Tls
}

/// A source that has nothing to give, and has not ended.
struct NoInput;

impl Read for NoInput {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(ErrorKind::WouldBlock.into())
    }
}
