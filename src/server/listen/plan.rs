//! Finding a group of listeners for each address: one that was inherited, or else a new one.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use super::bind::{self, BindOptions, SocketFile};
use super::group::ListenerGroup;
use super::label::{Origin, Role};
use super::tls::ListenerTls;
use crate::config::{Address, Config};
use crate::logging;
use crate::server::error::{ServerError, ServerErrorKind};
use crate::transport::Layers;

/// How long to retry a port that is in use. The io_uring of a process that has just died holds its
/// port for some milliseconds more.
const RETRY_FOR: Duration = Duration::from_millis(250);
/// systemd closes a stored listener some time after it was told to.
const RETRY_FOR_STORED: Duration = Duration::from_secs(5);

/// Which listeners a server will have.
pub(crate) struct ListenPlan {
    /// A group without listeners is still to be opened.
    groups: Vec<ListenerGroup>,
    /// The groups that were inherited, and that the settings no longer ask for.
    pub(crate) stale: Vec<ListenerGroup>,
    retry_for: Duration,
}

impl ListenPlan {
    pub(crate) fn new(
        config: &Config,
        tls: &ListenerTls,
        inherited: Vec<ListenerGroup>,
    ) -> Result<Self, ServerError> {
        let (activated, mut stale): (Vec<_>, Vec<_>) =
            inherited.into_iter().partition(|group| group.origin == Origin::Activated);
        let common = common_layers(config, tls)?;
        let mut groups = wanted(config, tls, &common)?;

        // A socket unit decides the addresses. The settings of the same port still apply to them.
        let (replaced, kept): (Vec<_>, Vec<_>) = groups
            .into_iter()
            .partition(|group| activated.iter().any(|unit| unit.role == group.role));
        groups = kept;
        for ListenerGroup { address, role, .. } in &replaced {
            let was_named = *role == Role::Admin || !config.sources.listen.is_default();
            if was_named && !activated.iter().any(|unit| unit.address.is_like(address)) {
                logging::info!("{address} is not opened, since a socket unit gives the addresses");
            }
        }

        let ports = ipv4_ports(&groups);
        for group in &mut groups {
            if let Some(at) = stale.iter().position(|old| fits(old, group, &ports)) {
                *group = ListenerGroup { layers: group.layers.clone(), ..stale.remove(at) };
            }
        }
        for mut unit in activated {
            if unit.role == Role::Serve {
                unit.layers = tls.load_activated(&unit.address, common.clone())?;
            }
            groups.push(unit);
        }
        // An NLB that sends PROXY headers sends them on health checks too, and a scraper does not.
        for admin in groups.iter_mut().filter(|group| group.role == Role::Admin) {
            admin.layers.proxy_optional = config.proxy_protocol;
        }
        Ok(Self { groups, stale, retry_for: RETRY_FOR })
    }

    /// The plan for a server that has been [given](super::given) a listener. That one takes the
    /// place of the default address.
    pub(crate) fn around(
        config: &Config,
        tls: &ListenerTls,
        given: ListenerGroup,
    ) -> Result<Self, ServerError> {
        let mut plan = Self::new(config, tls, Vec::new())?;
        if config.sources.listen.is_default() {
            plan.groups.retain(|group| group.role != Role::Serve);
        }
        plan.groups.insert(0, ListenerGroup { layers: common_layers(config, tls)?, ..given });
        Ok(plan)
    }

    /// Closes the stale listeners now, so that their addresses become free.
    pub(crate) fn close_stale(&mut self) {
        for mut group in self.stale.drain(..) {
            group.own_file(true);
            self.retry_for = RETRY_FOR_STORED;
        }
    }

    /// Makes the sockets that are missing. Those that join a group wait for [`listen`].
    pub(crate) fn open(
        &mut self,
        config: &Config,
        workers: usize,
    ) -> Result<Vec<ListenerGroup>, ServerError> {
        let mut groups = std::mem::take(&mut self.groups);
        let ports = ipv4_ports(&groups);
        for (place, group) in groups.iter_mut().enumerate() {
            let options = BindOptions {
                only_v6: group.address.port().is_some_and(|port| ports.contains(&port)),
                backlog: backlog(config),
                mode: config.unix_socket_mode,
                retry_for: self.retry_for,
            };
            let count = if group.role == Role::Serve { workers } else { 1 };
            complete(group, place, count, &options)
                .map_err(|error| self.explain(&group.address, error))?;
            group.layers.bind(&group.address);
        }
        Ok(groups)
    }

    fn explain(&self, address: &Address, error: io::Error) -> ServerError {
        let holder = self.stale.iter().find(|old| old.address.port() == address.port());
        match holder
            .filter(|_| error.kind() == io::ErrorKind::AddrInUse && address.port().is_some())
        {
            Some(old) => ServerError::new(
                ServerErrorKind::AddressInUse,
                format!(
                    "cannot listen on {address} while the old process has {}: restart instead",
                    old.address
                ),
            ),
            None => bind::explain(address, error),
        }
    }
}

/// Calls `listen` on every socket, in order, because steering addresses a socket by its index in
/// its group.
///
/// This is a step of its own because a socket that has joined a live group gets connections at
/// once, and would reset them if the start failed after all.
pub(crate) fn listen(groups: &[ListenerGroup], config: &Config) -> Result<(), ServerError> {
    for group in groups.iter().filter(|group| group.origin != Origin::Activated) {
        for listener in &group.listeners {
            listener
                .socket
                .listen(backlog(config))
                .map_err(|error| bind::explain(&group.address, error))?;
        }
    }
    Ok(())
}

fn backlog(config: &Config) -> i32 {
    config.limits.backlog.try_into().unwrap_or(i32::MAX)
}

/// The ports that have an IPv4 listener. On them, `[::]` must not take IPv4 too.
fn ipv4_ports(groups: &[ListenerGroup]) -> Vec<u16> {
    let addresses = groups.iter().filter_map(|group| group.address.ip());
    addresses
        .filter(SocketAddr::is_ipv4)
        .map(|address| address.port())
        .filter(|&port| port != 0)
        .collect()
}

/// Whether the inherited group `old` is what `new` asks for.
fn fits(old: &ListenerGroup, new: &ListenerGroup, ipv4_ports: &[u16]) -> bool {
    (old.role, old.origin) == (new.role, new.origin)
        && match (&old.address, &new.address) {
            (Address::Ip(has), Address::Ip(wanted)) if wanted.port() == 0 => {
                has.ip() == wanted.ip()
            }
            (Address::Ip(has), _) if has.is_ipv6() && has.ip().is_unspecified() => {
                let only_v6 = old.first().only_v6().unwrap_or(false);
                old.address == new.address && only_v6 == ipv4_ports.contains(&has.port())
            }
            // Nobody can reach a socket whose file is gone.
            (Address::Path(_), _) => old.address == new.address && old.file.is_some(),
            (has, wanted) => has == wanted,
        }
}

/// Gives `group` one socket for each of `count` workers, where it can have more than one.
fn complete(
    group: &mut ListenerGroup,
    place: usize,
    count: usize,
    options: &BindOptions,
) -> io::Result<()> {
    // The kernel lets only a socket's own user join it, and a unit's socket belongs to root.
    if group.origin == Origin::Activated {
        return Ok(());
    }
    if group.origin == Origin::Given {
        return options.set_mode(&group.address);
    }
    if group.listeners.is_empty() {
        let first = options.claim(&group.address)?;
        group.file = SocketFile::of(&group.address, true);
        group.address = Address::of(&first)?;
        group.push(first, place)?;
    } else {
        options.set_mode(&group.address)?;
    }
    while let Some(address) = group.address.ip().filter(|_| group.listeners.len() < count) {
        group.push(options.join(group.first(), address)?, place)?;
    }
    Ok(())
}

/// Returns an empty group for each address of the settings. `common` are the layers of an address
/// that has no TLS of its own.
fn wanted(
    config: &Config,
    tls: &ListenerTls,
    common: &Layers,
) -> Result<Vec<ListenerGroup>, ServerError> {
    let group = |address: &Address, role| {
        let origin = if address.port() == Some(0) { Origin::Chosen } else { Origin::Named };
        ListenerGroup::empty(address.clone(), role, origin)
    };
    let mut groups = Vec::new();
    for (index, address) in config.listen.iter().enumerate() {
        let layers = tls.load_listed(index, common.clone())?;
        groups.push(ListenerGroup { layers, ..group(address, Role::Serve) });
    }
    groups.extend(config.admin.iter().map(|address| group(address, Role::Admin)));
    Ok(groups)
}

/// The layers of an address that has no TLS of its own.
fn common_layers(config: &Config, tls: &ListenerTls) -> Result<Layers, ServerError> {
    tls.load_common(Layers { proxy: config.proxy_protocol, ..Layers::default() })
}
