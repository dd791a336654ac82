//! What stands between a socket and HTTP: the PROXY header, and TLS.

mod proxy;
#[cfg(feature = "tls")]
mod tls;

use std::net::SocketAddr;
use std::sync::Arc;

#[cfg(feature = "tls")]
pub use tls::Tls;
#[cfg(feature = "tls")]
pub(crate) use tls::reload_certificates;

/// Without TLS there are no certificates.
#[cfg(not(feature = "tls"))]
pub(crate) fn reload_certificates() {}

use self::proxy::Header;
use crate::buffer::{MemoryAccount, Output, Reservation};
use crate::metrics::Refused;

/// What the connections of one listener go through.
#[derive(Clone, Debug, Default)]
pub(crate) struct Layers {
    pub(crate) proxy: bool,
    /// A PROXY header of version 2 may come first, but need not.
    pub(crate) proxy_optional: bool,
    #[cfg(feature = "tls")]
    pub(crate) tls: Option<Arc<rustls::ServerConfig>>,
}

impl Layers {
    fn has_tls(&self) -> bool {
        #[cfg(feature = "tls")]
        if self.tls.is_some() {
            return true;
        }
        false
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
    #[cfg(feature = "tls")]
    tls: Option<tls::TlsState>,
    /// What the protocol has written. It is empty between calls, unless some is yet to be sealed.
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
        (proxy != ProxyState::Done || layers.has_tls()).then(|| {
            Box::new(Self {
                proxy,
                #[cfg(feature = "tls")]
                tls: layers.tls.as_ref().map(tls::TlsState::new),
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
        #[cfg(feature = "tls")]
        if self.tls.is_some() {
            return false;
        }
        self.proxy == ProxyState::Done
    }

    pub(crate) fn is_handshaking(&self) -> bool {
        #[cfg(feature = "tls")]
        if self.tls.as_ref().is_some_and(tls::TlsState::is_handshaking) {
            return true;
        }
        self.proxy != ProxyState::Done
    }

    /// Whether the peer has agreed on HTTP/2, or `None` without TLS, where it cannot say.
    #[cfg(feature = "http2")]
    pub(crate) fn chose_http2(&self) -> Option<bool> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            return Some(tls.chose_http2());
        }
        None
    }

    /// What the handshake has settled, or `None` without TLS.
    #[cfg(feature = "tls")]
    pub(crate) fn tls_details(&self) -> Option<crate::message::TlsDetails> {
        self.tls.as_ref()?.details()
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
        let plain = self.unwrap_layers(input, scratch, peer, wire)?;
        let is_handshaking = self.is_handshaking();
        if !plain.bytes.is_empty() || was_handshaking != is_handshaking {
            self.unfinished.set(self.unfinished_record());
        } else if is_handshaking && !self.unfinished.may_grow(len) {
            return Err(Refused::NoMemory);
        } else {
            self.unfinished.set((self.unfinished.bytes() + len).min(LARGEST_UNFINISHED));
        }
        Ok(plain)
    }

    fn unfinished_record(&self) -> usize {
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            return tls.unfinished_record();
        }
        0
    }

    #[cfg_attr(not(feature = "tls"), expect(unused_variables, clippy::ptr_arg))]
    fn unwrap_layers<'a>(
        &mut self,
        mut input: &'a mut [u8],
        scratch: &'a mut Vec<u8>,
        peer: &mut Option<SocketAddr>,
        wire: &mut Output,
    ) -> Result<Plaintext<'a>, Refused> {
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
                Err(()) => {
                    refuse(wire, "this port needs a PROXY protocol header before anything else\n");
                    return Err(Refused::ProxyHeader);
                }
            }
        }
        #[cfg(feature = "tls")]
        if let Some(tls) = &mut self.tls {
            scratch.clear();
            let ended = tls.receive(input, scratch, wire).map_err(|()| Refused::Tls)?;
            return Ok(Plaintext { bytes: scratch, ended });
        }
        Ok(Plaintext { bytes: input, ended: false })
    }

    /// Moves [`plain_output`](Self::plain_output) to `wire`. Of a large one, TLS moves only as much
    /// as takes `wire` to the length of `room`.
    #[cfg_attr(not(feature = "tls"), expect(unused_variables))]
    pub(crate) fn seal(&mut self, room: usize, wire: &mut Output) {
        #[cfg(feature = "tls")]
        if let Some(tls::TlsState::Open(tls)) = &mut self.tls {
            return tls.seal(&mut self.plain_output, room, wire);
        }
        debug_assert!(wire.is_empty(), "nothing is sent before a PROXY header is whole");
        std::mem::swap(wire, &mut self.plain_output);
    }

    pub(crate) fn has_unsealed(&self) -> bool {
        !self.plain_output.is_empty()
    }

    /// Tells the peer that nothing was cut off.
    #[cfg_attr(not(feature = "tls"), expect(unused_variables))]
    pub(crate) fn close(&mut self, wire: &mut Output) {
        #[cfg(feature = "tls")]
        if let Some(tls::TlsState::Open(tls)) = &mut self.tls {
            tls.close(wire);
        }
    }
}

/// Tells a client that speaks plain HTTP what this port wants instead.
fn refuse(wire: &mut Output, line: &str) {
    let head = "HTTP/1.1 400 Bad Request\r\nConnection: close\r\nContent-Type: text/plain";
    wire.push(format!("{head}\r\nContent-Length: {}\r\n\r\n{line}", line.len()).as_bytes());
}

/// Reads a PROXY header from `pieces`, as a connection would: its length, and the client in it.
pub fn read_proxy_header<'a>(
    pieces: impl IntoIterator<Item = &'a [u8]>,
) -> Option<(usize, Option<SocketAddr>)> {
    let (mut seen, mut len) = (Vec::new(), 0);
    for mut piece in pieces {
        len += piece.len();
        if let Header::Whole { client } = proxy::read(&mut seen, &mut piece).ok()? {
            return Some((len - piece.len(), client));
        }
    }
    None
}

/// The start-up line says this after an address.
impl std::fmt::Display for Layers {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if self.has_tls() { " (TLS)" } else { "" })?;
        f.write_str(if self.proxy { " (PROXY)" } else { "" })
    }
}
