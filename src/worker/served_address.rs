//! What applies to the connections of one of the server's addresses.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::quic_quota::ConnectionQuota;
use crate::backend::NewSocket;
use crate::message::{ConnectionDetails, ConnectionInfo, TrustedProxies};
use crate::transport::{Layers, QuicSettings};

#[derive(Clone, Debug)]
pub(crate) struct ServedAddress {
    pub(crate) layers: Layers,
    pub(crate) steered: Steered,
    /// What the listeners are bound to, unless they are Unix sockets.
    address: Option<SocketAddr>,
    proxies: Option<Arc<TrustedProxies>>,
    /// The details of this worker's last connection here, which the next can usually share.
    last_details: Option<Arc<ConnectionDetails>>,
}

impl ServedAddress {
    pub(crate) fn new(
        address: Option<SocketAddr>,
        layers: Layers,
        steered: Steered,
        proxies: Option<Arc<TrustedProxies>>,
    ) -> Self {
        Self { layers, steered, address, proxies, last_details: None }
    }

    pub(super) fn is_unix(&self) -> bool {
        self.address.is_none()
    }

    /// Describes a new connection. The kernel is asked only for what the address does not say.
    pub(super) fn describe(
        &mut self,
        socket: &impl NewSocket,
        peer: Option<SocketAddr>,
    ) -> ConnectionInfo {
        let (local, credentials) = match self.address {
            Some(address) if address.ip().is_unspecified() => (socket.local_address(), None),
            Some(address) => (Some(address), None),
            None => (None, socket.peer_credentials()),
        };
        self.last_details.take_if(|last| (last.local, last.credentials) != (local, credentials));
        let details = self.last_details.get_or_insert_with(|| {
            let (listener, proxies) = (self.layers.name.clone(), self.proxies.clone());
            Arc::new(ConnectionDetails {
                listener,
                local,
                credentials,
                proxies,
                ..Default::default()
            })
        });
        ConnectionInfo::new(peer, Arc::clone(details))
    }
}

/// What a worker needs in order to serve QUIC on one address.
#[derive(Clone)]
pub(crate) struct QuicAddress {
    pub(crate) address: SocketAddr,
    pub(crate) layers: Layers,
    pub(crate) proxies: Option<Arc<TrustedProxies>>,
    pub(crate) settings: QuicSettings,
    pub(crate) quota: Arc<ConnectionQuota>,
}

/// Which connections the kernel gives to the worker on the CPU that received them.
#[derive(Clone, Debug, Default)]
pub(crate) enum Steered {
    #[default]
    None,
    /// Those from other hosts, while the flag is set. The supervisor sets it to suit the host.
    Remote(Arc<AtomicBool>),
    All,
}

impl Steered {
    pub(super) fn is_on(&self) -> bool {
        match self {
            Self::None => false,
            Self::Remote(is_on) => is_on.load(Ordering::Relaxed),
            Self::All => true,
        }
    }
}
