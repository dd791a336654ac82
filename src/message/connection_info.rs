//! What is known of the connection that a request has come on.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use http::Extensions;
#[cfg(feature = "tls")]
use rustls::pki_types::CertificateDer;

use super::hosts::CertifiedHosts;
use super::trusted_proxies::TrustedProxies;

/// The connection that a request has come on: its two ends, and its TLS.
///
/// ```
/// use corelane::Router;
///
/// let router = Router::new().get("/scheme", |req, reply| {
///     reply.text(if req.connection().is_tls() { "https" } else { "http" })
/// });
/// ```
#[derive(Clone, Debug, Default)]
pub struct ConnectionInfo {
    pub(crate) peer: Option<SocketAddr>,
    details: Option<Arc<ConnectionDetails>>,
}

/// All but the peer's address. Connections for which it is the same share one.
#[derive(Clone, Debug, Default)]
pub(crate) struct ConnectionDetails {
    /// The name of the listener, if that has routes of its own.
    pub(crate) listener: Option<Arc<str>>,
    pub(crate) local: Option<SocketAddr>,
    pub(crate) credentials: Option<PeerCredentials>,
    pub(crate) proxies: Option<Arc<TrustedProxies>>,
    pub(crate) tls: Option<TlsDetails>,
    /// Those of a test client's request, which has a connection to itself.
    pub(crate) extensions: Option<Box<Extensions>>,
}

/// What a TLS handshake has settled.
#[derive(Clone, Debug, Default)]
#[cfg_attr(not(feature = "tls"), allow(dead_code))]
pub(crate) struct TlsDetails {
    pub(crate) server_name: Option<Box<str>>,
    /// `None` unless the listener has several certificates.
    pub(crate) hosts: Option<CertifiedHosts>,
    #[cfg(feature = "tls")]
    pub(crate) certificates: Box<[CertificateDer<'static>]>,
}

impl ConnectionInfo {
    pub(crate) const UNKNOWN: Self = Self { peer: None, details: None };

    pub(crate) fn new(peer: Option<SocketAddr>, details: Arc<ConnectionDetails>) -> Self {
        Self { peer, details: Some(details) }
    }

    /// The details, which are copied first if another connection shares them.
    pub(crate) fn details_mut(&mut self) -> &mut ConnectionDetails {
        Arc::make_mut(self.details.get_or_insert_default())
    }

    #[cfg(feature = "tls")]
    pub(crate) fn set_tls(&mut self, tls: TlsDetails) {
        self.details_mut().tls = Some(tls);
    }

    /// The socket's peer, or the client in a PROXY header. A Unix socket has none.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        self.peer
    }

    /// The address of the server's end of the socket, even behind a PROXY header. A Unix socket has
    /// none.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.details.as_ref()?.local
    }

    /// Who has connected, if the socket is a Unix socket.
    pub fn peer_credentials(&self) -> Option<PeerCredentials> {
        self.details.as_ref()?.credentials
    }

    /// Whether this server speaks TLS on the connection. TLS that a proxy has ended does not count.
    pub fn is_tls(&self) -> bool {
        self.tls().is_some()
    }

    /// The host name that the client has asked for in its TLS handshake (SNI), in lower case.
    pub fn server_name(&self) -> Option<&str> {
        self.tls()?.server_name.as_deref()
    }

    /// The client's certificate chain, with its own certificate first. It is empty unless the
    /// listener has [asked for one](crate::Tls::client_ca), and has accepted it.
    #[cfg(feature = "tls")]
    pub fn peer_certificates(&self) -> &[CertificateDer<'static>] {
        self.tls().map_or(&[], |tls| &tls.certificates)
    }

    pub(crate) fn listener(&self) -> Option<&str> {
        self.details.as_ref()?.listener.as_deref()
    }

    pub(crate) fn certified_hosts(&self) -> Option<&CertifiedHosts> {
        self.tls()?.hosts.as_ref()
    }

    fn tls(&self) -> Option<&TlsDetails> {
        self.details.as_ref()?.tls.as_ref()
    }

    #[inline]
    pub(crate) fn extensions(&self) -> Option<&Extensions> {
        self.details.as_ref()?.extensions.as_deref()
    }

    pub(crate) fn is_from_trusted_proxy(&self) -> bool {
        let proxies = self.details.as_ref().and_then(|details| details.proxies.as_ref());
        proxies.is_some_and(|proxies| proxies.trusts(self.peer.map(|peer| peer.ip())))
    }

    /// The client's address, as far as trusted proxies report it in a request's `headers`.
    pub(crate) fn client_ip<'a>(
        &self,
        headers: impl Iterator<Item = (&'a [u8], &'a [u8])>,
    ) -> Option<IpAddr> {
        let peer = self.peer.map(|peer| peer.ip());
        match self.details.as_ref().and_then(|details| details.proxies.as_ref()) {
            Some(proxies) => proxies.client_ip(peer, headers),
            None => peer,
        }
    }
}

/// The process at the other end of a Unix socket, as it was when it connected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PeerCredentials {
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    pub(crate) pid: u32,
}

impl PeerCredentials {
    /// Its effective user.
    pub fn uid(&self) -> u32 {
        self.uid
    }

    /// Its effective group.
    pub fn gid(&self) -> u32 {
        self.gid
    }

    /// Its process id, unless it lies outside the server's PID namespace.
    pub fn pid(&self) -> Option<u32> {
        (self.pid != 0).then_some(self.pid)
    }
}
