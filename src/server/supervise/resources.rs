//! What the workers of one server share: their listeners, the balancer and its rescuer.

use std::io;
use std::sync::Arc;

use socket2::Socket;

use crate::backend::ListenSocket;
use crate::config::Config;
use crate::message::TrustedProxies;
use crate::server::listen::group::ListenerGroup;
use crate::server::listen::label::Role;
use crate::server::listen::udp::{UdpGroup, UdpListeners};
use crate::sys::EventFd;
use crate::worker::{
    Balancer, BalancerHandle, ConnectionQuota, Control, Intake, QuicAddress, Rescue, Reserve,
    ReserveUse, ServedAddress, Steered, Watched,
};

/// The resources of the workers that serve the addresses of one role.
pub(crate) struct WorkerResources {
    /// The control channel of each worker.
    controls: Vec<Arc<Control>>,
    /// The transport settings of each address.
    addresses: Vec<ServedAddress>,
    /// The listeners of each worker.
    listeners: Vec<Vec<ListenSocket>>,
    proxies: Option<Arc<TrustedProxies>>,
    /// The balancer, and the eventfd of its rescuer.
    balancing: Option<(Arc<Balancer<Socket>>, Arc<EventFd>)>,
}

impl WorkerResources {
    /// `steered` has an entry for each group of `role`, or none if that role is never steered.
    pub(crate) fn new(
        config: &Config,
        groups: &[ListenerGroup],
        role: Role,
        steered: &[Steered],
        workers: usize,
    ) -> io::Result<Self> {
        let groups: Vec<_> = groups.iter().filter(|group| group.role == role).collect();
        let controls = (0..workers).map(|_| Control::new()).collect::<io::Result<Vec<_>>>()?;
        let mut balancing = None;
        if config.balance && workers > 1 {
            let event_fd = Arc::new(EventFd::new()?);
            let wakers = controls.iter().map(|control| control.waker()).collect();
            let limit = config.limits.max_connections;
            let balancer = Balancer::new(wakers, Arc::clone(&event_fd).into(), limit);
            balancing = Some((Arc::new(balancer), event_fd));
        }
        let proxies = (!config.trusted_proxies.is_empty()).then(|| {
            let (sources, header) =
                (config.trusted_proxies.clone(), config.client_ip_header.clone());
            Arc::new(TrustedProxies { sources, header })
        });
        let mut addresses = Vec::new();
        let mut listeners = vec![Vec::new(); workers];
        for (address, group) in groups.iter().enumerate() {
            let steered = steered.get(address).cloned().unwrap_or_default();
            addresses.push(ServedAddress::new(
                group.address.ip(),
                group.layers.clone(),
                steered,
                proxies.clone(),
            ));
            let wakes_one = balancing.is_some() && group.listeners.len() < workers;
            for (worker, listeners) in listeners.iter_mut().enumerate() {
                let sockets = group.sockets_of(worker, workers).cloned();
                listeners.extend(sockets.map(|socket| ListenSocket { socket, address, wakes_one }));
            }
        }
        Ok(Self { controls, addresses, listeners, proxies, balancing })
    }

    pub(crate) fn control(&self, worker: usize) -> Arc<Control> {
        Arc::clone(&self.controls[worker])
    }

    pub(crate) fn listeners(&self, worker: usize) -> Vec<ListenSocket> {
        self.listeners[worker].clone()
    }

    /// The addresses on which a worker speaks QUIC, each with that worker's socket.
    pub(crate) fn quic(
        &self,
        worker: usize,
        udp: &UdpListeners,
        quota: &Arc<ConnectionQuota>,
    ) -> Vec<(QuicAddress, Arc<Socket>)> {
        let address = |group: &UdpGroup| QuicAddress {
            address: group.address,
            layers: self.addresses[group.served].layers.clone(),
            proxies: self.proxies.clone(),
            settings: udp.settings(group),
            quota: Arc::clone(quota),
        };
        udp.groups.iter().map(|group| (address(group), group.socket_of(worker))).collect()
    }

    pub(crate) fn intake(
        &self,
        worker: usize,
        reserve: ReserveUse,
        counts_local: bool,
    ) -> Intake<Socket> {
        let balancer = self.balancing.as_ref();
        let balancer =
            balancer.map(|(balancer, _)| BalancerHandle::new(Arc::clone(balancer), worker));
        Intake { addresses: self.addresses.clone(), balancer, reserve, counts_local }
    }

    /// What a rescuer needs, if connections are balanced.
    pub(crate) fn into_rescue(self, reserve: Option<Arc<Reserve>>) -> Option<Rescue> {
        let (balancer, event_fd) = self.balancing?;
        let mut watched = Vec::<Watched>::new();
        for (owner, listeners) in self.listeners.into_iter().enumerate() {
            for listener in listeners {
                let is_shared =
                    |other: &Watched| Arc::ptr_eq(&other.listener.socket, &listener.socket);
                if !watched.iter().any(is_shared) {
                    let steered = self.addresses[listener.address].steered.clone();
                    watched.push(Watched { listener, owner, steered });
                }
            }
        }
        Some(Rescue { balancer, event_fd, listeners: watched, workers: self.controls, reserve })
    }
}
