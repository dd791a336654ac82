//! The router as a worker uses it. A request's listener and host choose a table, and its path a
//! route in that. No request falls through from one table to another.

use std::rc::Rc;

use http::{Method, StatusCode};
use matchit::Params;

use super::entry::Entry;
use super::route::Route;
use super::table::Table;
use crate::handler::{Error, ErrorHandler};
use crate::message::{ConnectionInfo, HostMap, RequestHead, is_named, without_port};

pub(crate) struct Routes {
    /// For the addresses without a name.
    main: ListenerRoutes,
    named: Vec<(String, ListenerRoutes)>,
    /// Whether a request can get another table than the main one's default.
    has_choice: bool,
    pub(crate) is_async: bool,
}

impl Routes {
    pub(super) fn new(
        main: ListenerRoutes,
        named: Vec<(String, ListenerRoutes)>,
        is_async: bool,
    ) -> Result<Self, String> {
        for (index, (name, _)) in named.iter().enumerate() {
            if named[..index].iter().any(|(earlier, _)| earlier == name) {
                return Err(format!("the listener {name:?} has two routers: merge them"));
            }
        }
        let has_choice = !named.is_empty() || !main.hosts.is_empty();
        Ok(Self { main, named, has_choice, is_async })
    }

    /// Holds the routers of listeners to the `names` of the server's. With a name on only one side,
    /// routes would be served somewhere else than was meant, or nowhere.
    pub(crate) fn check_listeners(&self, names: &[&str]) -> Result<(), String> {
        if let Some((name, _)) = self.named.iter().find(|(name, _)| !names.contains(&&**name)) {
            return Err(format!(
                "the router has routes for the listener {name:?}, and the server has no listener \
                 of that name: add it with `Server::listener`"
            ));
        }
        match names.iter().find(|&name| !self.has_listener(name)) {
            Some(name) => Err(format!(
                "the listener {name:?} has no routes: add them with `Router::listener`"
            )),
            None => Ok(()),
        }
    }

    pub(crate) fn has_listener(&self, name: &str) -> bool {
        self.named.iter().any(|(other, _)| other == name)
    }

    /// Says that a listener has several certificates, so that a request can be misdirected.
    pub(crate) fn expect_misdirection(&mut self) {
        self.has_choice = true;
    }

    /// The route for a request. If it has parameters, they are left in `params`.
    #[inline(always)]
    pub(crate) fn find<'r, 'p>(
        &'r self,
        head: &RequestHead,
        raw: &'p [u8],
        info: &ConnectionInfo,
        params: &mut Option<Params<'r, 'p>>,
    ) -> &'r Rc<Route> {
        let table = if self.has_choice { self.choose(head, raw, info) } else { &self.main.default };
        table.find(&head.method, head.path(raw), params)
    }

    /// The route for a path, on the main listener and for no host in particular.
    #[inline]
    pub(crate) fn find_path(&self, method: &Method, path: &[u8]) -> &Route {
        self.main.default.find(method, path, &mut None)
    }

    /// What shapes the refusal of a request that is too broken to have a route.
    pub(crate) fn on_error(&self, info: &ConnectionInfo) -> Option<&ErrorHandler> {
        self.of_listener(info).default.on_error.as_ref()
    }

    #[cold]
    #[inline(never)]
    fn choose(&self, head: &RequestHead, raw: &[u8], info: &ConnectionInfo) -> &Table {
        let ListenerRoutes { default, hosts, misdirected } = self.of_listener(info);
        let certified = info.certified_hosts();
        if hosts.is_empty() && certified.is_none() {
            return default;
        }
        let header = head.headers(raw).find(|(name, _)| is_named(name, b"host"));
        let host = without_port(header.map_or(&[], |(_, value)| value));
        if certified.is_some_and(|certified| certified.is_misdirected(host)) {
            return misdirected;
        }
        hosts.matches(host).next().unwrap_or(default)
    }

    fn of_listener(&self, info: &ConnectionInfo) -> &ListenerRoutes {
        let found = self.named.iter().find(|(name, _)| Some(&**name) == info.listener());
        found.map_or(&self.main, |(_, routes)| routes)
    }
}

/// All that one listener serves.
pub(super) struct ListenerRoutes {
    /// For the hosts that have no table of their own.
    default: Table,
    hosts: HostMap<Table>,
    /// Answers every request with a 421 (RFC 9110, 15.5.20).
    misdirected: Table,
}

impl ListenerRoutes {
    pub(super) fn new(default: Table, tables: Vec<(String, Table)>) -> Result<Self, String> {
        let mut hosts = HostMap::default();
        for (host, table) in tables {
            if !is_host_pattern(&host) {
                return Err(format!(
                    "the host {host:?} is not valid: write a name such as example.com or \
                     *.example.com, in ASCII and without a scheme or a port"
                ));
            } else if !hosts.insert(&host, table) {
                return Err(format!("the host {host} has two routers: merge them"));
            }
        }
        let mut route = Route::builtin(|_, _| {
            let why = "this host has another certificate: ask for it on a new connection";
            Err(Error::new(StatusCode::MISDIRECTED_REQUEST, why))
        });
        route.on_error = default.on_error.clone();
        let misdirected = Table::new(vec![Entry { route, ..Entry::default() }], Entry::default())?;
        Ok(Self { default, hosts, misdirected })
    }
}

fn is_host_pattern(pattern: &str) -> bool {
    let name = pattern.strip_prefix("*.").unwrap_or(pattern);
    let is_label = |label: &str| {
        !label.is_empty()
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    name.strip_suffix('.').unwrap_or(name).split('.').all(is_label)
}
