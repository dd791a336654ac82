//! Addresses, routes and rules, from `ip`.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde::Deserialize;

use crate::host::machine::{HostError, Machine};

/// A host's addresses, and how its replies are routed.
#[derive(Clone, Debug, Default)]
pub struct Routing {
    /// The lasting, global addresses of all interfaces.
    pub addresses: Vec<Address>,
    /// The gateways of the main table's default routes, with their interfaces.
    pub gateways: Vec<(String, IpAddr)>,
    /// The rules that choose a table by source address.
    pub rules: Vec<(IpAddr, String)>,
    /// The interface that the main table prefers for each destination, by family and destination.
    preferred: BTreeMap<(bool, String), String>,
}

/// An address of an interface.
#[derive(Clone, Debug)]
pub struct Address {
    /// The interface's name.
    pub nic: String,
    /// The interface's index.
    pub index: u32,
    /// The address.
    pub local: IpAddr,
    /// The length of its subnet's prefix.
    pub prefix: u32,
}

impl Address {
    /// The subnet of this length around `address`, as `ip` writes it.
    fn subnet_around(&self, address: IpAddr) -> String {
        let network: IpAddr = match address {
            IpAddr::V4(address) => {
                let hosts = u32::MAX.checked_shr(self.prefix).unwrap_or(0);
                Ipv4Addr::from_bits(address.to_bits() & !hosts).into()
            }
            IpAddr::V6(address) => {
                let hosts = u128::MAX.checked_shr(self.prefix).unwrap_or(0);
                Ipv6Addr::from_bits(address.to_bits() & !hosts).into()
            }
        };
        format!("{network}/{}", self.prefix)
    }

    /// Its subnet, as `ip` writes it.
    pub fn subnet(&self) -> String {
        self.subnet_around(self.local)
    }

    /// Whether `other` is in its subnet.
    pub fn reaches(&self, other: IpAddr) -> bool {
        self.subnet_around(other) == self.subnet()
    }
}

#[derive(Deserialize)]
struct Link {
    ifindex: u32,
    ifname: String,
    addr_info: Vec<LinkAddress>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct LinkAddress {
    local: Option<IpAddr>,
    prefixlen: u32,
    scope: String,
    temporary: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Route {
    dst: String,
    dev: String,
    gateway: Option<IpAddr>,
    table: Option<String>,
    metric: u32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Rule {
    src: String,
    table: String,
}

/// The option of `ip` for an address family.
pub fn family(v6: bool) -> &'static str {
    if v6 { "-6" } else { "-4" }
}

impl Routing {
    /// Reads both address families.
    pub fn read(machine: &dyn Machine) -> Result<Self, HostError> {
        let mut routing = Self::default();
        for link in super::json::<Link>(machine, &["ip", "-j", "address", "show"])? {
            for address in link
                .addr_info
                .iter()
                .filter(|address| address.scope == "global" && !address.temporary)
            {
                routing.addresses.extend(address.local.map(|local| Address {
                    nic: link.ifname.clone(),
                    index: link.ifindex,
                    local,
                    prefix: address.prefixlen,
                }));
            }
        }
        for v6 in [false, true] {
            if routing.addresses.iter().any(|address| address.local.is_ipv6() == v6) {
                routing.add_main_table(v6, routes(machine, v6)?);
                routing.rules.extend(rules(machine, v6)?);
            }
        }
        Ok(routing)
    }

    fn add_main_table(&mut self, v6: bool, mut routes: Vec<Route>) {
        routes.retain(|route| route.table.is_none());
        // Of two routes with one metric the kernel takes the first, and the sort is stable.
        routes.sort_by_key(|route| route.metric);
        for route in routes {
            if let ("default", Some(gateway)) = (route.dst.as_str(), route.gateway) {
                self.gateways.push((route.dev.clone(), gateway));
            }
            self.preferred.entry((v6, route.dst)).or_insert(route.dev);
        }
    }

    /// Whether the main table sends packets from `address` to `destination` by another interface.
    pub fn leaves_by_another_nic(&self, address: &Address, destination: &str) -> bool {
        let preferred = self.preferred.get(&(address.local.is_ipv6(), destination.to_owned()));
        preferred.is_some_and(|nic| *nic != address.nic)
    }
}

fn routes(machine: &dyn Machine, v6: bool) -> Result<Vec<Route>, HostError> {
    // Asking for one table fails while it is empty. With -N, tables are numbers even if named.
    super::json(machine, &["ip", family(v6), "-N", "-j", "route", "show", "table", "all"])
}

/// The rules that choose a table by source address.
pub fn rules(machine: &dyn Machine, v6: bool) -> Result<Vec<(IpAddr, String)>, HostError> {
    let rules = super::json::<Rule>(machine, &["ip", family(v6), "-N", "-j", "rule", "show"])?;
    Ok(rules.into_iter().filter_map(|rule| Some((rule.src.parse().ok()?, rule.table))).collect())
}

/// A table's route to `to`, if it has one, and that route's gateway, if it has one.
pub fn route(
    machine: &dyn Machine,
    v6: bool,
    table: u32,
    to: &str,
) -> Result<Option<Option<IpAddr>>, HostError> {
    let table = Some(table.to_string());
    Ok(routes(machine, v6)?
        .into_iter()
        .find(|route| route.table == table && route.dst == to)
        .map(|route| route.gateway))
}
