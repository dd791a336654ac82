//! Source routing: a table and a rule for each address whose replies leave by the wrong NIC.

use super::goals::Goals;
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
    let mut shared = Vec::new();
    for nic in &host.nics {
        let own = routing.addresses.iter().filter(|address| address.nic == nic.name);
        let own = own.filter(|address| shares_its_subnet(routing, address));
        shared.extend(own.map(|address| (nic, address)));
    }
    if shared.is_empty() {
        return goals.skip(step, None, "no two NICs share a subnet");
    }

    let mut wanted: Vec<(Key, String)> = Vec::new();
    let mut routed = Vec::new();
    for &(nic, address) in &shared {
        let table = FIRST_TABLE.saturating_add(address.index);
        if let Some(why) = reason_to_leave_alone(routing, address, table) {
            goals.skip(step, Some(nic), &format!("{} {why}", address.local));
            continue;
        }
        let from = address.local;
        let route = |to| Key::Route { nic: nic.id.clone(), v6: from.is_ipv6(), table, to };
        wanted.push((route(address.subnet()), DIRECT.to_owned()));
        if let Some(gateway) = gateway(routing, address) {
            wanted.push((route("default".to_owned()), gateway));
        }
        // The rule comes after its routes, so that no packet meets a half-made table.
        wanted.push((Key::Rule { from, table }, PRESENT.to_owned()));
        routed.push(from);
    }
    // Without the filter, any NIC of the subnet answers ARP for an address and draws its requests.
    for (nic, address) in shared {
        if routed.iter().any(|&from| from.is_ipv4() && address.reaches(from)) {
            wanted.push((Key::ArpFilter { nic: nic.id.clone() }, "1".to_owned()));
        }
    }
    for (index, (key, value)) in wanted.iter().enumerate() {
        if wanted[..index].iter().all(|(earlier, _)| earlier != key) {
            goals.set(step, key.clone(), value);
        }
    }
}

/// A rule hides the main table's other routes from its address, such as those to containers. So an
/// address gets one only if it needs one.
fn reason_to_leave_alone(routing: &Routing, address: &Address, table: u32) -> Option<&'static str> {
    let table = table.to_string();
    if routing.rules.iter().any(|(from, other)| *from == address.local && *other != table) {
        return Some("already has a rule of its own");
    }
    let wrong_in_subnet = routing.leaves_by_another_nic(address, &address.subnet());
    let wrong_beyond =
        gateway(routing, address).is_some() && routing.leaves_by_another_nic(address, "default");
    (!wrong_in_subnet && !wrong_beyond).then_some("already replies through its own NIC")
}

fn shares_its_subnet(routing: &Routing, address: &Address) -> bool {
    routing.addresses.iter().any(|other| other.nic != address.nic && address.reaches(other.local))
}

/// The default gateway of any NIC in the subnet. An IPv6 router's own address is link-local.
fn gateway(routing: &Routing, address: &Address) -> Option<String> {
    let in_subnet = |nic| {
        routing.addresses.iter().any(|other| other.nic == nic && address.reaches(other.local))
    };
    let usable = routing.gateways.iter().find(|(nic, gateway)| match gateway {
        std::net::IpAddr::V6(gateway) if gateway.is_unicast_link_local() => {
            address.local.is_ipv6() && in_subnet(nic.as_str())
        }
        _ => address.reaches(*gateway),
    });
    usable.map(|(_, gateway)| gateway.to_string())
}
