//! Reading a host into the plain data that a plan is made from.

use std::collections::BTreeMap;

use super::access::Access;
use super::host::{EarlierRuns, Host};
use super::journal::Journal;
use super::key::{CLOCKSOURCES, Key};
use super::options::Options;
use super::plan;
use super::step::Step;
use crate::host::machine::Machine;
use crate::host::probe::cgroup::host_memory;
use crate::host::probe::cpulist::format_cpu_list;
use crate::host::probe::irqbalance::Irqbalance;
use crate::host::probe::nic::Nic;
use crate::host::probe::root::Root;
use crate::host::probe::tools::ethtool::{Group, GroupValues};
use crate::host::probe::tools::qdisc::{self, Qdiscs};
use crate::host::probe::tools::routing::Routing;
use crate::host::probe::tools::{irqbalance_unit, netfilter};
use crate::host::probe::topology;

/// Reads what `options` need to know. It changes nothing, and needs no root for the profiles.
///
/// # Errors
///
/// The CPUs cannot be read, or a NIC or CPU that was asked for does not exist.
pub fn inspect(machine: &dyn Machine, options: &Options) -> Result<Host, String> {
    // A damaged journal must not keep anyone from looking at the host.
    let Ok(Some(journal)) = Journal::load(machine.root()) else {
        return read(machine, options, EarlierRuns::default());
    };
    let earlier = EarlierRuns { refused: journal.refused(), layout: journal.layout.clone() };
    let mut host = read(machine, options, earlier)?;
    if let Some(saved) = journal.saved_options() {
        let nics = Nic::all(machine.root());
        host.differs_from_saved = (!saved.same_as(options, &nics)).then(|| saved.to_flags(&nics));
    }
    Ok(host)
}

pub(super) fn read(
    machine: &dyn Machine,
    options: &Options,
    earlier: EarlierRuns,
) -> Result<Host, String> {
    let root = machine.root();
    let access = Access::new(machine);
    let wants = |step| options.steps.contains(&step);
    let (online, default_cpus) = online_cpus(root)?;
    let isolated = ["isolated", "nohz_full"].map(|list| topology::cpu_list(root, list)).concat();
    let set_aside = [&isolated[..], &irqbalance_unit::banned_cpus(root)].concat();
    let (cpus, offline_cpus) = choose_cpus(options, &online, &without(&default_cpus, &set_aside))?;
    let (nics, missing_nics) = choose_nics(options, &access.nics)?;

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
    let possible = topology::cpu_list(root, "possible");
    let mut host = Host {
        nodes: topology::nodes(root, &cpus),
        isolated,
        memory: host_memory(root),
        mask_width: possible.iter().chain(&online).max().map_or(1, |last| last + 1),
        cpus,
        default_cpus,
        nics,
        missing_nics,
        offline_cpus,
        differs_from_saved: None,
        polls_only_by_sysctl: linux_version(root).is_some_and(|version| version < (6, 9)),
        limits,
        qdiscs,
        can_set_default_qdisc: root.has(qdisc::DEFAULT),
        irqbalance: Irqbalance::read(root),
        irqbalance_has_unit: irqbalance_unit::command(root).is_some(),
        clocks: (clock("current"), clock("available")),
        routing: if wants(Step::Routes) { Routing::read(machine) } else { Ok(Routing::default()) },
        boot_loader: boot_loader(machine),
        idle_modules: if wants(Step::Netfilter) {
            netfilter::idle_modules(machine)
        } else {
            Ok(Vec::new())
        },
        values: BTreeMap::new(),
        earlier,
    };
    for key in plan::keys(&host, options) {
        let value = access.read(&key);
        host.values.insert(key, value);
    }
    Ok(host)
}

fn linux_version(root: &Root) -> Option<(u32, u32)> {
    let release = root.read("/proc/sys/kernel/osrelease")?;
    let mut numbers = release.split(|c: char| !c.is_ascii_digit());
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

/// The CPUs that are online, and those of them that are not isolated.
fn online_cpus(root: &Root) -> Result<(Vec<usize>, Vec<usize>), String> {
    const ONLINE: &str = "/sys/devices/system/cpu/online";
    let online = topology::cpu_list(root, "online");
    if online.is_empty() {
        return Err(format!("cannot read the CPUs from {}", root.path(ONLINE).display()));
    }
    let usual = without(&online, &topology::cpu_list(root, "isolated"));
    Ok((online, usual))
}

/// `cpus` without those that are set aside, unless that leaves none.
fn without(cpus: &[usize], set_aside: &[usize]) -> Vec<usize> {
    let left: Vec<_> = cpus.iter().copied().filter(|cpu| !set_aside.contains(cpu)).collect();
    if left.is_empty() { cpus.to_vec() } else { left }
}

/// The CPUs to use, and a sentence on those of the saved options that are not online.
fn choose_cpus(
    options: &Options,
    online: &[usize],
    default: &[usize],
) -> Result<(Vec<usize>, Option<String>), String> {
    let (cpus, offline): (Vec<_>, Vec<_>) =
        options.cpus.iter().partition(|cpu| online.contains(cpu));
    let problem = (!offline.is_empty()).then(|| {
        let (offline, online) = (format_cpu_list(&offline), format_cpu_list(online));
        format!("--cpus has {offline}, but only {online} are online")
    });
    match problem {
        Some(problem) if !options.saved => Err(problem),
        _ if cpus.is_empty() => Ok((default.to_vec(), problem)),
        _ => Ok((cpus, problem)),
    }
}

/// The NICs to tune, and a sentence for each of the saved options that is not there.
fn choose_nics(options: &Options, all: &[Nic]) -> Result<(Vec<Nic>, Vec<String>), String> {
    let mut nics: Vec<Nic> = Vec::new();
    let mut missing = Vec::new();
    if options.nics.is_empty() {
        nics.extend(all.iter().filter(|nic| options.covers(nic, all)).cloned());
    }
    let names: Vec<_> = all.iter().map(|nic| nic.name.as_str()).collect();
    let names = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
    for entry in &options.nics {
        match options.find_nic(entry, all) {
            Some(nic) if nics.iter().any(|chosen| chosen.id == nic.id) => {}
            Some(nic) => nics.push(nic.clone()),
            None if options.saved => {
                let nic = match options.nic_names.get(entry) {
                    Some(name) => format!("{name} at {entry}"),
                    None => entry.clone(),
                };
                missing.push(format!("the saved NIC {nic} is not there; this host has {names}"));
            }
            None => {
                return Err(format!("there is no NIC {entry:?} to tune; this host has {names}"));
            }
        }
    }
    Ok((nics, missing))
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
