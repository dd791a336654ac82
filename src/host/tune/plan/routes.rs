//! Source routing: a table for each NIC that shares a subnet, and a rule for each of its addresses.

use super::Goals;
use crate::host::probe::tools::routing::{Address, Routing};
use crate::host::tune::key::{DIRECT, PRESENT};
use crate::host::tune::{Host, Key, Step};

/// A NIC's table is this plus its index: clear of the numbers that people and clouds' scripts use.
const FIRST_TABLE: u32 = 490_000;

pub(super) fn add_goals(goals: &mut Goals, host: &Host) {
    let step = Step::Routes;
    let routing = match &host.routing {
        Ok(routing) => routing,
        Err(why) => return goals.leave_out(step, None, why.clone()),
    };
    let mut any_shared = false;
    let mut wanted: Vec<(Key, String)> = Vec::new();
    for nic in &host.nics {
        let own = routing.addresses.iter().filter(|address| address.nic == nic.name);
        for address in own.filter(|address| shares_its_subnet(routing, address)) {
            any_shared = true;
            let (from, table) = (address.local, FIRST_TABLE.saturating_add(address.index));
            if routing.rules.iter().any(|rule| rule.0 == from && rule.1 != table.to_string()) {
                goals.skip(step, Some(nic), &format!("{from} already has a rule of its own"));
                continue;
            }
            let route = |to| Key::Route { nic: nic.id.clone(), v6: from.is_ipv6(), table, to };
            wanted.push((route(address.subnet()), DIRECT.to_owned()));
            if let Some(gateway) = gateway(routing, address) {
                wanted.push((route("default".to_owned()), gateway));
            }
            // The rule comes after its routes, so that no packet meets a half-made table.
            wanted.push((Key::Rule { from, table }, PRESENT.to_owned()));
            if from.is_ipv4() {
                // Otherwise any NIC answers ARP for the address, and draws its requests.
                wanted.push((Key::ArpFilter { nic: nic.id.clone() }, "1".to_owned()));
            }
        }
    }
    for (index, (key, value)) in wanted.iter().enumerate() {
        if wanted[..index].iter().all(|(earlier, _)| earlier != key) {
            goals.set(step, key.clone(), value);
        }
    }
    if !any_shared {
        goals.skip(step, None, "no two NICs share a subnet");
    }
}

fn shares_its_subnet(routing: &Routing, address: &Address) -> bool {
    routing.addresses.iter().any(|other| other.nic != address.nic && address.reaches(other.local))
}

/// The default gateway of any NIC in the subnet. An IPv6 router's own address is link-local.
fn gateway(routing: &Routing, address: &Address) -> Option<String> {
    let in_subnet =
        |nic| routing.addresses.iter().any(|a| a.nic == nic && address.reaches(a.local));
    let usable = routing.gateways.iter().find(|(nic, gateway)| match gateway {
        std::net::IpAddr::V6(gateway) if gateway.is_unicast_link_local() => {
            address.local.is_ipv6() && in_subnet(nic.as_str())
        }
        _ => address.reaches(*gateway),
    });
    usable.map(|(_, gateway)| gateway.to_string())
}
