//! Finding a group of listeners for each address: one that was inherited, or else a new one.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use super::bind::{self, BindOptions, RETRY_FOR, RETRY_FOR_STORED, SocketFile};
use super::group::ListenerGroup;
use super::label::{Origin, Role};
use super::named::{self, Listener};
use super::tls::ListenerTls;
use crate::config::{Address, Config};
use crate::logging;
use crate::server::error::{ServerError, ServerErrorKind};
use crate::transport::Layers;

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
        named: &[Listener],
        inherited: Vec<ListenerGroup>,
    ) -> Result<Self, ServerError> {
        let (mut activated, mut stale): (Vec<_>, Vec<_>) =
            inherited.into_iter().partition(|group| group.origin == Origin::Activated);
        let common = common_layers(config, tls)?;
        let mut groups = wanted(config, tls, named, &common)?;

        // A socket unit decides the addresses. The settings of the same port still apply to them.
        for unit in activated.iter_mut().filter(|unit| unit.role == Role::Serve) {
            unit.layers = match groups.iter().find(|group| stands_in_for(&unit.address, group)) {
                Some(named) => named.layers.clone(),
                None => tls.load_activated(&unit.address, common.clone())?,
            };
        }
        let (replaced, kept): (Vec<_>, Vec<_>) = groups.into_iter().partition(|group| {
            let purpose = (group.role, &group.layers.name);
            activated.iter().any(|unit| (unit.role, &unit.layers.name) == purpose)
        });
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
        groups.extend(activated);
        groups.sort_by_key(|group| group.layers.name.is_some());
        // An NLB that sends PROXY headers sends them on health checks too, and a scraper does not.
        let has_proxy = config.proxy_protocol || groups.iter().any(|group| group.layers.proxy);
        for admin in groups.iter_mut().filter(|group| group.role == Role::Admin) {
            admin.layers.proxy_optional = has_proxy;
        }
        Ok(Self { groups, stale, retry_for: RETRY_FOR })
    }

    /// The plan for a server that has been [given](super::given) a listener. That one takes the
    /// place of the default address.
    pub(crate) fn around(
        config: &Config,
        tls: &ListenerTls,
        named: &[Listener],
        given: ListenerGroup,
    ) -> Result<Self, ServerError> {
        let mut plan = Self::new(config, tls, named, Vec::new())?;
        if config.sources.listen.is_default() {
            plan.groups.retain(|group| group.role != Role::Serve || group.layers.name.is_some());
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
                needs_udp: config.http3 && group.layers.tls.is_some(),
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

/// Whether a socket unit's `address` is that of the named listener `group`. The same port is not
/// enough: the unit's may be open to the world, where the listener's is private.
fn stands_in_for(address: &Address, group: &ListenerGroup) -> bool {
    let is_wildcard = |address: &Address| address.ip().is_some_and(|at| at.ip().is_unspecified());
    let is_same = *address == group.address
        || is_wildcard(address) && is_wildcard(&group.address) && address.is_like(&group.address);
    is_same && group.layers.name.is_some()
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
    named: &[Listener],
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
    named::check_names(named)?;
    for listener in named {
        let (address, layers) = listener.load(common)?;
        groups.push(ListenerGroup { layers, ..group(&address, Role::Serve) });
    }
    groups.extend(config.admin.iter().map(|address| group(address, Role::Admin)));
    Ok(groups)
}

/// The layers of an address that has no TLS of its own.
fn common_layers(config: &Config, tls: &ListenerTls) -> Result<Layers, ServerError> {
    tls.load_common(Layers { proxy: config.proxy_protocol, ..Layers::default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each group's address, with its name and whether a unit has given it.
    fn planned(listener: &str, units: &[&str]) -> Vec<String> {
        let unit = |text| {
            ListenerGroup::empty(Address::parse(text).unwrap(), Role::Serve, Origin::Activated)
        };
        let (units, named) = (units.iter().copied().map(unit), [Listener::new("staff", listener)]);
        let plan =
            ListenPlan::new(&Config::default(), &ListenerTls::default(), &named, units.collect());
        let line =
            |group: &ListenerGroup| format!("{}{} {:?}", group.address, group.layers, group.origin);
        plan.unwrap().groups.iter().map(line).collect()
    }

    #[test]
    fn a_socket_unit_gets_a_listeners_routes_only_on_its_address() {
        assert_eq!(
            planned("0.0.0.0:81", &["[::]:81", "[::]:80"]),
            ["[::]:80 Activated", r#"[::]:81 as "staff" Activated"#]
        );
        assert_eq!(
            planned("10.0.0.1:81", &["10.0.0.1:81"]),
            ["127.0.0.1:8080 Named", r#"10.0.0.1:81 as "staff" Activated"#]
        );
        assert_eq!(
            planned("127.0.0.1:81", &["[::]:81"]),
            ["[::]:81 Activated", r#"127.0.0.1:81 as "staff" Named"#]
        );
    }
}
