//! Whether steering connections by CPU would give every worker its share.
//!
//! A wrong "no" costs some speed, and a wrong "yes" idles workers. So every doubt is a "no".

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::Path;

use super::cpulist::name_cpus;
use super::irqbalance::Irqbalance;
use super::nic::Nic;
use super::root::Root;

/// Decides `auto` steering for one listening address. `Ok` means steer, `Err` means keep the
/// kernel's hash, and both carry the reason.
///
/// # Errors
///
/// Some worker might get no connections.
pub fn steering_verdict(
    root: &Path,
    address: IpAddr,
    worker_cpus: &[usize],
) -> Result<String, String> {
    let interfaces = crate::sys::interface_addresses().map_err(|error| {
        format!("cannot list the interfaces, which takes an AF_NETLINK socket: {error}")
    })?;
    steering_verdict_among(root, &interfaces, address, worker_cpus)
}

/// [`steering_verdict`], for a host whose interfaces have the given addresses.
///
/// # Errors
///
/// Some worker might get no connections.
pub fn steering_verdict_among(
    root: &Path,
    interfaces: &[(String, IpAddr)],
    address: IpAddr,
    worker_cpus: &[usize],
) -> Result<String, String> {
    if worker_cpus.len() < 2 {
        return Err("there is only one worker".to_owned());
    }
    if worker_cpus.iter().collect::<BTreeSet<_>>().len() < worker_cpus.len() {
        return Err("some workers share a CPU".to_owned());
    }
    let address = address.to_canonical();
    if address.is_loopback() {
        return Err("on loopback a packet arrives on its sender's CPU".to_owned());
    }

    let root = Root::new(root);
    let nics = Nic::all(&root);
    let mut receiving = Vec::new();
    for name in with_address(interfaces, address) {
        let nic = nics.iter().find(|nic| nic.name == name);
        let nic = nic.filter(|_| sysfs_is_ours(&root, name));
        let nic = nic.ok_or_else(|| format!("/sys does not show this namespace's {name}"))?;
        if nic.up || !address.is_unspecified() {
            add_receiving(&root, &nics, nic, &mut receiving);
        }
    }
    if receiving.is_empty() {
        return Err(format!("no network interface that is up receives for {address}"));
    }

    // Clients may all come by one interface, so each must cover the workers by itself.
    let irqbalance = Irqbalance::read(&root);
    for nic in &receiving {
        nic.covers(worker_cpus).map_err(|why| format!("{why} (see `corelane doctor`)"))?;
        if irqbalance.moves(nic) {
            return Err(format!(
                "irqbalance may move the interrupts of {} (`corelane tune apply` exempts them)",
                nic.name
            ));
        }
        if nic.queues.iter().any(|queue| queue.rps.is_empty()) && !sees_the_hosts_services(&root) {
            return Err("from a container, it cannot be seen whether irqbalance runs".to_owned());
        }
    }
    let names: Vec<_> = receiving.iter().map(|nic| nic.name.as_str()).collect();
    Ok(format!("packets of {} arrive on each of {}", names.join(" and "), name_cpus(worker_cpus)))
}

/// The interfaces that have `address`, or for a wildcard, an address that it stands for.
fn with_address(interfaces: &[(String, IpAddr)], address: IpAddr) -> BTreeSet<&str> {
    let matches = |other: &IpAddr| match other {
        _ if !address.is_unspecified() => *other == address,
        // `::` takes IPv4 too. Every interface has a link-local address, and no client uses it.
        IpAddr::V4(other) => !other.is_loopback(),
        IpAddr::V6(other) => {
            address.is_ipv6() && !other.is_loopback() && !other.is_unicast_link_local()
        }
    };
    let labels = interfaces.iter().filter(|(_, other)| matches(other)).map(|(label, _)| label);
    // A second IPv4 address may be labelled `eth0:1`.
    labels.filter_map(|label| label.split(':').next()).collect()
}

/// Follows a VLAN, bond or bridge down to the interfaces that choose its packets' CPU.
fn add_receiving<'a>(root: &Root, nics: &'a [Nic], nic: &'a Nic, receiving: &mut Vec<&'a Nic>) {
    let is_lower = |lower: &&Nic| {
        root.has(&format!("/sys/class/net/{}/lower_{}", nic.name, lower.name)) && lower.up
    };
    let lowers: Vec<_> = nics.iter().filter(is_lower).collect();
    if lowers.is_empty() || nic.queues.iter().any(|queue| !queue.rps.is_empty()) {
        if receiving.iter().all(|known| known.id != nic.id) {
            receiving.push(nic);
        }
    } else {
        for lower in lowers {
            add_receiving(root, nics, lower, receiving);
        }
    }
}

/// sysfs shows the namespace of whoever mounted it, where `eth0` may be another `eth0`, but
/// `/proc/self/net` shows ours. One interface's byte count is the same in both, however busy it is:
/// a reading of the one lies between two readings of the other.
fn sysfs_is_ours(root: &Root, name: &str) -> bool {
    let in_sysfs = || root.number(&format!("/sys/class/net/{name}/statistics/rx_bytes"));
    let in_proc = || {
        let table = root.read("/proc/self/net/dev")?;
        let row = table.lines().find_map(|row| row.trim().strip_prefix(name)?.strip_prefix(':'))?;
        row.split_whitespace().next()?.parse().ok()
    };
    let readings = [in_sysfs(), in_proc(), in_sysfs()];
    readings[0].is_some() && readings.is_sorted()
}

/// Whether the host's processes are visible, or else a systemd that is not a container's.
fn sees_the_hosts_services(root: &Root) -> bool {
    root.read("/proc/2/comm").as_deref() == Some("kthreadd")
        || (root.has("/run/systemd/system") && !root.has("/run/systemd/container"))
}
