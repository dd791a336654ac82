//! Reading a host into the plain data that a plan is made from.

use std::collections::BTreeMap;

use super::access::{Access, irqbalance_command};
use super::journal::Journal;
use super::key::{CLOCKSOURCES, Key};
use super::options::Options;
use super::plan;
use super::step::Step;
use crate::host::machine::{HostError, Machine};
use crate::host::probe::cpulist::{format_cpu_list, parse_cpu_list};
use crate::host::probe::irqbalance::Irqbalance;
use crate::host::probe::nic::Nic;
use crate::host::probe::root::Root;
use crate::host::probe::tools::ethtool::{Group, GroupValues};
use crate::host::probe::tools::netfilter;
use crate::host::probe::tools::qdisc::{self, Qdiscs};
use crate::host::probe::tools::routing::Routing;

/// All that a plan depends on. What only an unchosen step would need is left unread.
#[derive(Clone, Debug)]
pub struct Host {
    /// The CPUs to use, in the order in which they take queues.
    pub cpus: Vec<usize>,
    /// The CPUs that a server would use if it were not told.
    pub(super) default_cpus: Vec<usize>,
    /// `cpus` by NUMA node.
    pub nodes: Vec<Vec<usize>>,
    /// How many CPUs a mask has room for.
    pub(super) mask_width: usize,
    /// The NICs to tune.
    pub nics: Vec<Nic>,
    /// What was asked for in an earlier run, and has gone since.
    pub(super) gone: Vec<String>,
    /// The channels and rings of each NIC, by its id.
    pub(super) limits: BTreeMap<(String, Group), Result<GroupValues, HostError>>,
    pub(super) qdiscs: BTreeMap<String, Qdiscs>,
    pub(super) can_set_default_qdisc: bool,
    pub(super) irqbalance: Irqbalance,
    pub(super) irqbalance_has_unit: bool,
    /// The clock in use, and those on offer.
    pub(super) clocks: (String, String),
    pub(super) routing: Result<Routing, HostError>,
    /// The key that sets boot arguments here.
    pub(super) boot_loader: Option<Key>,
    pub(super) idle_modules: Result<Vec<String>, HostError>,
    /// The present value of every setting that the plan has a view on.
    pub(super) values: BTreeMap<Key, Result<String, HostError>>,
    /// Settings that can be read, but that the driver turned down in this boot, and how.
    pub(super) refused: BTreeMap<Key, String>,
}

/// Reads what `options` need to know. It changes nothing, and needs no root for the profiles.
///
/// # Errors
///
/// The CPUs cannot be read, or a NIC or CPU that was asked for does not exist.
pub fn inspect(machine: &dyn Machine, options: &Options) -> Result<Host, String> {
    // A damaged journal must not keep anyone from looking at the host.
    let journal = Journal::load(machine.root()).ok().flatten();
    let refused = journal.map(|journal| journal.refused()).unwrap_or_default();
    read(machine, options, refused)
}

pub(super) fn read(
    machine: &dyn Machine,
    options: &Options,
    refused: BTreeMap<Key, String>,
) -> Result<Host, String> {
    let root = machine.root();
    let access = Access::new(machine);
    let wants = |step| options.steps.contains(&step);
    let mut gone = Vec::new();
    let (online, default_cpus) = online_cpus(root)?;
    let cpus = choose_cpus(options, &online, &default_cpus, &mut gone)?;
    let nics = choose_nics(options, &access.nics, &mut gone)?;

    let mut limits = BTreeMap::new();
    let mut qdiscs = BTreeMap::new();
    for nic in &nics {
        for (step, group) in [(Step::Channels, Group::Channels), (Step::Rings, Group::Rings)] {
            if wants(step) {
                limits
                    .insert((nic.id.clone(), group), GroupValues::read(machine, &nic.name, group));
            }
        }
        if wants(Step::Noqueue) {
            qdiscs.extend(Qdiscs::read(machine, &nic.name).map(|found| (nic.id.clone(), found)));
        }
    }
    let clock = |file| root.read(&format!("{CLOCKSOURCES}/{file}_clocksource")).unwrap_or_default();
    let possible = cpu_file(root, "/sys/devices/system/cpu/possible");
    let mut host = Host {
        nodes: nodes(root, &cpus),
        mask_width: possible.iter().chain(&online).max().map_or(1, |last| last + 1),
        cpus,
        default_cpus,
        nics,
        gone,
        limits,
        qdiscs,
        can_set_default_qdisc: root.has(qdisc::DEFAULT),
        irqbalance: Irqbalance::read(root),
        irqbalance_has_unit: irqbalance_command(root).is_some(),
        clocks: (clock("current"), clock("available")),
        routing: if wants(Step::Routes) { Routing::read(machine) } else { Ok(Routing::default()) },
        boot_loader: boot_loader(machine),
        idle_modules: match wants(Step::Netfilter) {
            true => netfilter::idle_modules(machine),
            false => Ok(Vec::new()),
        },
        values: BTreeMap::new(),
        refused,
    };
    for key in plan::keys(&host, options) {
        let value = access.read(&key);
        host.values.insert(key, value);
    }
    Ok(host)
}

fn cpu_file(root: &Root, path: &str) -> Vec<usize> {
    root.read(path).and_then(|list| parse_cpu_list(&list).ok()).unwrap_or_default()
}

/// The CPUs that are online, and those of them that are not isolated.
fn online_cpus(root: &Root) -> Result<(Vec<usize>, Vec<usize>), String> {
    const ONLINE: &str = "/sys/devices/system/cpu/online";
    let online = cpu_file(root, ONLINE);
    if online.is_empty() {
        return Err(format!("cannot read the CPUs from {}", root.path(ONLINE).display()));
    }
    let isolated = cpu_file(root, "/sys/devices/system/cpu/isolated");
    let usual: Vec<_> = online.iter().copied().filter(|cpu| !isolated.contains(cpu)).collect();
    Ok((online.clone(), if usual.is_empty() { online } else { usual }))
}

fn choose_cpus(
    options: &Options,
    online: &[usize],
    default: &[usize],
    gone: &mut Vec<String>,
) -> Result<Vec<usize>, String> {
    let (cpus, offline): (Vec<_>, Vec<_>) =
        options.cpus.iter().partition(|cpu| online.contains(cpu));
    if !offline.is_empty() {
        let (offline, online) = (format_cpu_list(&offline), format_cpu_list(online));
        let problem = format!("--cpus has {offline}, but only {online} are online");
        if !options.saved {
            return Err(problem);
        }
        gone.push(problem);
    }
    Ok(if cpus.is_empty() { default.to_vec() } else { cpus })
}

fn choose_nics(options: &Options, all: &[Nic], gone: &mut Vec<String>) -> Result<Vec<Nic>, String> {
    if options.nics.is_empty() {
        return Ok(all.iter().filter(|nic| nic.is_physical() && nic.up).cloned().collect());
    }
    let mut nics: Vec<Nic> = Vec::new();
    for name in &options.nics {
        match all.iter().find(|nic| nic.name == *name || nic.id == *name) {
            Some(nic) if nics.iter().any(|chosen| chosen.id == nic.id) => {}
            Some(nic) => nics.push(nic.clone()),
            None if options.saved => gone.push(format!("the NIC {name} is gone")),
            None => {
                let names: Vec<_> = all.iter().map(|nic| nic.name.as_str()).collect();
                let names = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
                return Err(format!("there is no NIC {name:?} to tune; this host has {names}"));
            }
        }
    }
    Ok(nics)
}

/// Splits `cpus` by node. A kernel without NUMA lists no nodes, and they all land in one group.
fn nodes(root: &Root, cpus: &[usize]) -> Vec<Vec<usize>> {
    const NODES: &str = "/sys/devices/system/node";
    let names = root.list(NODES);
    let numbers = names.iter().filter_map(|name| name.strip_prefix("node")?.parse::<u32>().ok());
    let lists: Vec<_> =
        numbers.map(|n| (n, cpu_file(root, &format!("{NODES}/node{n}/cpulist")))).collect();
    let mut nodes = BTreeMap::<_, Vec<_>>::new();
    for &cpu in cpus {
        let node = lists.iter().find(|(_, list)| list.contains(&cpu)).map_or(0, |(n, _)| *n);
        nodes.entry(node).or_default().push(cpu);
    }
    nodes.into_values().collect()
}

fn boot_loader(machine: &dyn Machine) -> Option<Key> {
    let has = |program| {
        ["/usr/sbin", "/sbin"].iter().any(|dir| machine.root().has(&format!("{dir}/{program}")))
    };
    if has("update-grub") {
        Some(Key::GrubDropIn)
    } else if has("grubby") {
        Some(Key::Grubby)
    } else {
        (!machine.runs_commands()).then_some(Key::GrubDropIn)
    }
}
