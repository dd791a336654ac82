//! What stands between a socket and HTTP: the PROXY header, TLS and QUIC.

mod error;
mod generation;
mod proxy;
#[cfg(feature = "http3")]
mod quic;
#[cfg_attr(not(feature = "tls"), path = "no_tls.rs")]
mod tls;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use self::error::TransportError;
pub(crate) use self::generation::{Generation, QuicSettings};
use self::proxy::Header;
pub use self::proxy::read_proxy_header;
#[cfg(feature = "tls")]
pub use self::tls::Tls;
use self::tls::{TlsConfig, TlsSession};
pub(crate) use self::tls::{
    check_certificates_for_upgrade, export_ticket_keys, import_ticket_key, reload_certificates,
};
#[cfg(feature = "http3")]
pub(crate) use self::{quic::Acceptor, tls::QuicHandshake};
use crate::buffer::{MemoryAccount, Output, Reservation};
use crate::message::ConnectionInfo;
use crate::metrics::Refused;
use crate::proto::h1;

/// What the connections of one listener go through.
#[derive(Clone, Debug, Default)]
pub(crate) struct Layers {
    /// The name of the listener, if that has routes of its own.
    pub(crate) name: Option<Arc<str>>,
    pub(crate) proxy: bool,
    /// A PROXY header of version 2 may come first, but need not.
    pub(crate) proxy_optional: bool,
    pub(crate) tls: Option<Arc<TlsConfig>>,
    /// The UDP port on which clients reach the same routes over HTTP/3.
    pub(crate) http3_port: Option<u16>,
}

impl Layers {
    /// Lets TLS resume only the sessions that have begun at this address, under this name.
    pub(crate) fn bind(&mut self, address: &impl ToString) {
        let listener = format!("{} {:?}", address.to_string(), self.name);
        self.tls = self.tls.as_ref().map(|tls| Arc::new(tls.for_listener(listener)));
    }

    pub(crate) fn has_several_certificates(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.has_several_certificates())
    }

    /// When each certificate in service expires, with its file.
    pub(crate) fn certificate_expiries(&self) -> Vec<(PathBuf, SystemTime)> {
        self.tls.as_ref().map(|tls| tls.expiries()).unwrap_or_default()
    }

    /// Has TLS offer only the protocols that this worker speaks.
    pub(crate) fn offer(&mut self, has_http2: bool) {
        self.tls = self.tls.as_ref().map(|config| Arc::new(config.for_worker(has_http2)));
    }
}

/// The start-up line says this after an address.
impl std::fmt::Display for Layers {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if let Some(name) = &self.name {
            write!(f, " as {name:?}")?;
        }
        if let Some(tls) = &self.tls {
            f.write_str(if tls.has_client_ca() { " (mutual TLS)" } else { " (TLS)" })?;
        }
        f.write_str(if self.http3_port.is_some() { " (HTTP/3)" } else { "" })?;
        f.write_str(if self.proxy { " (PROXY)" } else { "" })
    }
}

/// rustls refuses a handshake message that is larger than this.
const LARGEST_UNFINISHED: usize = 64 * 1024;

/// The input that is left for the protocol.
pub(crate) struct Plaintext<'a> {
    pub(crate) bytes: &'a mut [u8],
    /// The peer has said that it will send no more.
    pub(crate) ended: bool,
}

#[derive(PartialEq, Eq)]
enum ProxyState {
    /// No input has shown yet whether the optional header is there.
    Optional,
    /// This much of the header has come.
    Reading(Vec<u8>),
    /// The header has been read, or there is none.
    Done,
}

pub(crate) struct Transport {
    proxy: ProxyState,
    tls: Option<TlsSession>,
    pub(crate) http3_port: Option<u16>,
    /// What the protocol has written. It is empty between calls, unless some is yet to be encrypted.
    pub(crate) plain_output: Output,
    /// Counts the input of a header, a handshake or a record that is not whole yet.
    unfinished: Reservation,
}

impl Transport {
    /// `None` if the layers leave the bytes as they are.
    pub(crate) fn new(layers: &Layers, memory: &Arc<MemoryAccount>) -> Option<Box<Self>> {
        let proxy = if layers.proxy_optional {
            ProxyState::Optional
        } else if layers.proxy {
            ProxyState::Reading(Vec::new())
        } else {
            ProxyState::Done
        };
        (proxy != ProxyState::Done || layers.tls.is_some()).then(|| {
            Box::new(Self {
                proxy,
                tls: layers.tls.as_ref().map(TlsSession::new),
                http3_port: layers.http3_port,
                plain_output: Output::default(),
                unfinished: Reservation::for_input(0, memory),
            })
        })
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.plain_output.len() + self.unfinished.bytes()
    }

    /// Whether the transport has nothing more to do, and can be dropped.
    pub(crate) fn is_transparent(&self) -> bool {
        self.tls.is_none() && self.proxy == ProxyState::Done
    }

    pub(crate) fn is_tls(&self) -> bool {
        self.tls.is_some()
    }

    pub(crate) fn is_handshaking(&self) -> bool {
        self.proxy != ProxyState::Done || self.tls.as_ref().is_some_and(TlsSession::is_handshaking)
    }

    /// Whether the peer has agreed on HTTP/2, or `None` without TLS, where it cannot say.
    pub(crate) fn chose_http2(&self) -> Option<bool> {
        self.tls.as_ref().map(TlsSession::chose_http2)
    }

    /// Adds the server name and the client's certificates to `info`, once the handshake is over.
    pub(crate) fn describe(&self, info: &mut ConnectionInfo) {
        if let Some(tls) = &self.tls {
            tls.describe(info);
        }
    }

    /// Whether the connection has to drain, while its keys can still encrypt the last replies.
    pub(crate) fn must_drain(&self) -> bool {
        self.tls.as_ref().is_some_and(TlsSession::is_near_record_limit)
    }

    /// Takes bytes from the socket. Handshakes and refusals go to `wire`.
    pub(crate) fn receive<'a>(
        &mut self,
        input: &'a mut [u8],
        scratch: &'a mut Vec<u8>,
        peer: &mut Option<SocketAddr>,
        wire: &mut Output,
    ) -> Result<Plaintext<'a>, Refused> {
        let len = input.len();
        let was_handshaking = self.is_handshaking();
        let plain = self.unwrap_layers(input, scratch, peer, wire).inspect_err(|error| {
            if let Some(advice) = error.advice() {
                h1::refuse_connection(advice, wire);
            }
        })?;
        let is_handshaking = self.is_handshaking();
        if !plain.bytes.is_empty() || was_handshaking != is_handshaking {
            self.unfinished.set(self.tls.as_ref().map_or(0, TlsSession::unfinished_record));
        } else if is_handshaking && !self.unfinished.may_grow(len) {
            return Err(Refused::NoMemory);
        } else {
            self.unfinished.set((self.unfinished.bytes() + len).min(LARGEST_UNFINISHED));
        }
        Ok(plain)
    }

    fn unwrap_layers<'a>(
        &mut self,
        mut input: &'a mut [u8],
        scratch: &'a mut Vec<u8>,
        peer: &mut Option<SocketAddr>,
        wire: &mut Output,
    ) -> Result<Plaintext<'a>, TransportError> {
        if let (ProxyState::Optional, Some(&first)) = (&self.proxy, input.first()) {
            // Version 2 starts with a CR, and neither a request nor TLS does.
            let has_header = first == b'\r';
            self.proxy =
                if has_header { ProxyState::Reading(Vec::new()) } else { ProxyState::Done };
        }
        if let ProxyState::Reading(seen) = &mut self.proxy {
            let mut rest = &*input;
            let header = proxy::read(seen, &mut rest);
            let used = input.len() - rest.len();
            input = &mut input[used..];
            match header {
                Ok(Header::Unfinished) => return Ok(Plaintext { bytes: &mut [], ended: false }),
                Ok(Header::Whole { client }) => {
                    *peer = client.or(*peer);
                    self.proxy = ProxyState::Done;
                }
                Err(()) => return Err(TransportError::ProxyHeader),
            }
        }
        let Some(tls) = &mut self.tls else { return Ok(Plaintext { bytes: input, ended: false }) };
        scratch.clear();
        let ended = tls.decrypt(input, scratch, wire)?;
        Ok(Plaintext { bytes: scratch, ended })
    }

    /// Moves [`plain_output`](Self::plain_output) to `wire`. Of a large one, TLS moves only as much
    /// as takes `wire` to the length of `room`. After an error, the connection has to be reset.
    pub(crate) fn encrypt(&mut self, room: usize, wire: &mut Output) -> Result<(), TransportError> {
        if let Some(tls) = &mut self.tls {
            return tls.encrypt(&mut self.plain_output, room, wire);
        }
        debug_assert!(wire.is_empty(), "nothing is sent before a PROXY header is whole");
        std::mem::swap(wire, &mut self.plain_output);
        Ok(())
    }

    pub(crate) fn has_unencrypted(&self) -> bool {
        !self.plain_output.is_empty()
    }

    /// Tells the peer that nothing was cut off.
    pub(crate) fn close(&mut self, wire: &mut Output) {
        if let Some(tls) = &mut self.tls {
            tls.close(wire);
        }
    }
}
