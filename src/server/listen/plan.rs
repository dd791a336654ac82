//! Finding a group of listeners for each address: one that was inherited, or else a new one.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use super::bind::{self, BindOptions, SocketFile};
use super::group::ListenerGroup;
use super::label::{Origin, Role};
use crate::config::Address;
use crate::logging;
use crate::server::builder::{ListenAddress, Server};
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
    pub(crate) fn new(server: &Server, inherited: Vec<ListenerGroup>) -> Result<Self, ServerError> {
        let (activated, mut stale): (Vec<_>, Vec<_>) =
            inherited.into_iter().partition(|group| group.origin == Origin::Activated);
        let (mut groups, for_all) = wanted(server)?;

        // A socket unit decides the addresses. The settings of the same port still apply to them.
        let (replaced, kept): (Vec<_>, Vec<_>) =
            groups.into_iter().partition(|it| activated.iter().any(|unit| unit.role == it.role));
        groups = kept;
        for ListenerGroup { address, role, .. } in &replaced {
            let was_named = *role == Role::Admin || !server.listen.is_empty();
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
                unit.layers = for_all.clone();
                #[cfg(feature = "tls")]
                if let Some(tls) =
                    crate::server::config::tls_inheritance::for_unit(server, &unit.address)?
                {
                    unit.layers.tls = Some(tls.load().map_err(ServerError::config)?);
                }
            }
            groups.push(unit);
        }
        // An NLB that sends PROXY headers sends them on health checks too, and a scraper does not.
        for admin in groups.iter_mut().filter(|group| group.role == Role::Admin) {
            admin.layers.proxy_optional = server.proxy_protocol;
        }
        Ok(Self { groups, stale, retry_for: RETRY_FOR })
    }

    /// The plan for a server that has been [given](super::given) a listener. That one takes the
    /// place of the default address.
    pub(crate) fn around(server: &Server, given: ListenerGroup) -> Result<Self, ServerError> {
        let mut plan = Self::new(server, Vec::new())?;
        if server.listen.is_empty() {
            plan.groups.retain(|group| group.role != Role::Serve);
        }
        plan.groups.insert(0, ListenerGroup { layers: common_layers(server)?, ..given });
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
        server: &Server,
        workers: usize,
    ) -> Result<Vec<ListenerGroup>, ServerError> {
        let mut groups = std::mem::take(&mut self.groups);
        let ports = ipv4_ports(&groups);
        for (place, group) in groups.iter_mut().enumerate() {
            let options = BindOptions {
                only_v6: group.address.port().is_some_and(|port| ports.contains(&port)),
                backlog: backlog(server),
                mode: server.unix_socket_mode,
                retry_for: self.retry_for,
            };
            let count = if group.role == Role::Serve { workers } else { 1 };
            complete(group, place, count, &options)
                .map_err(|it| self.explain(&group.address, it))?;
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
pub(crate) fn listen(groups: &[ListenerGroup], server: &Server) -> Result<(), ServerError> {
    for group in groups.iter().filter(|group| group.origin != Origin::Activated) {
        for listener in &group.listeners {
            listener
                .socket
                .listen(backlog(server))
                .map_err(|error| bind::explain(&group.address, error))?;
        }
    }
    Ok(())
}

fn backlog(server: &Server) -> i32 {
    server.limits.backlog.try_into().unwrap_or(i32::MAX)
}

/// The ports that have an IPv4 listener. On them, `[::]` must not take IPv4 too.
fn ipv4_ports(groups: &[ListenerGroup]) -> Vec<u16> {
    let addresses = groups.iter().filter_map(|group| group.address.ip());
    addresses.filter(SocketAddr::is_ipv4).map(|it| it.port()).filter(|&port| port != 0).collect()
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

/// Returns an empty group for each address of the settings, and the layers for an address that a
/// socket unit gives.
fn wanted(server: &Server) -> Result<(Vec<ListenerGroup>, Layers), ServerError> {
    #[cfg(feature = "tls")]
    let load = |tls: &Option<crate::Tls>| {
        tls.as_ref().map(crate::Tls::load).transpose().map_err(ServerError::config)
    };
    let for_all = common_layers(server)?;
    let group = |text: &str, role| {
        let address = Address::parse(text).map_err(|accepted| {
            ServerError::config(format!("cannot listen on {text:?}: it is not {accepted}"))
        })?;
        let origin = if address.port() == Some(0) { Origin::Chosen } else { Origin::Named };
        Ok::<_, ServerError>(ListenerGroup::empty(address, role, origin))
    };
    let serve = |listen: &ListenAddress| {
        let layers = Layers {
            #[cfg(feature = "tls")]
            tls: load(&listen.tls)?.or_else(|| for_all.tls.clone()),
            ..for_all.clone()
        };
        Ok(ListenerGroup { layers, ..group(&listen.address, Role::Serve)? })
    };
    let default = [ListenAddress::plain("127.0.0.1:8080")];
    let listed = if server.listen.is_empty() { &default[..] } else { &server.listen };
    let admin = server.admin.iter().map(|address| group(address, Role::Admin));
    Ok((listed.iter().map(serve).chain(admin).collect::<Result<_, _>>()?, for_all))
}

/// The layers of an address that has no settings of its own.
fn common_layers(server: &Server) -> Result<Layers, ServerError> {
    Ok(Layers {
        proxy: server.proxy_protocol,
        #[cfg(feature = "tls")]
        tls: server.tls.as_ref().map(crate::Tls::load).transpose().map_err(ServerError::config)?,
        ..Layers::default()
    })
}
