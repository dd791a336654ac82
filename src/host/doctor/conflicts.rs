//! Findings about other tools that set what tuning sets: tuned, and systemd's `.link` files.

use std::collections::{BTreeMap, BTreeSet};

use super::finding::Finding;
use crate::host::probe::nic::Nic;
use crate::host::probe::root::Root;
use crate::host::tune::{Key, Options, Plan, Setting, Step};

/// In both lists, a file hides those of the same name in later folders.
const LINK_FOLDERS: [&str; 4] = [
    "/etc/systemd/network",
    "/run/systemd/network",
    "/usr/local/lib/systemd/network",
    "/usr/lib/systemd/network",
];
const TUNED_FOLDERS: [&str; 4] =
    ["/etc/tuned/profiles", "/etc/tuned", "/usr/lib/tuned/profiles", "/usr/lib/tuned"];

/// The keys of a `.link` file, and the steps that set the same.
const LINK_KEYS: [(&str, &[Step]); 9] = [
    ("CombinedChannels", &[Step::Channels]),
    ("RxChannels", &[Step::Channels]),
    ("TxChannels", &[Step::Channels]),
    ("RxBufferSize", &[Step::Rings]),
    ("UseAdaptiveRxCoalesce", &[Step::Coalesce, Step::StaticCoalesce]),
    ("RxCoalesceSec", &[Step::Coalesce, Step::StaticCoalesce]),
    ("TxCoalesceSec", &[Step::Coalesce, Step::StaticCoalesce]),
    ("GenericReceiveOffload", &[Step::Gro]),
    ("ReceivePacketSteeringCPUMask", &[Step::Rps]),
];

/// One `key=value` line of an INI file.
struct Assignment {
    section: String,
    key: String,
    value: String,
}

fn assignments(text: &str) -> Vec<Assignment> {
    let mut section = "";
    let mut found = Vec::new();
    for line in text.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';'])) {
        if let Some(name) = line.strip_prefix('[') {
            section = name.trim_end_matches(']');
        } else if let Some((key, value)) = line.split_once('=') {
            found.push(Assignment {
                section: section.to_owned(),
                key: key.trim().to_owned(),
                value: value.trim().to_owned(),
            });
        }
    }
    found
}

pub(super) fn findings(root: &Root, plan: &Plan, chosen: &Options) -> Vec<Finding> {
    let settings: Vec<_> =
        plan.settings.iter().filter(|setting| chosen.steps.contains(&setting.step)).collect();
    tuned(root, &settings).into_iter().chain(link_files(root, &plan.nics, chosen)).collect()
}

fn tuned(root: &Root, settings: &[&Setting]) -> Option<Finding> {
    let is_enabled =
        root.link_name("/etc/systemd/system/multi-user.target.wants/tuned.service").is_some();
    if !is_enabled && root.processes_named("tuned").is_empty() {
        return None;
    }
    let active = root.read("/etc/tuned/active_profile")?;
    let mut unread: Vec<String> = active.split_whitespace().map(str::to_owned).collect();
    let mut seen = BTreeSet::new();
    let mut shared = BTreeSet::new();
    while let Some(profile) = unread.pop() {
        if !seen.insert(profile.clone()) {
            continue;
        }
        let read = |folder: &&str| root.read(&format!("{folder}/{profile}/tuned.conf"));
        for line in assignments(&TUNED_FOLDERS.iter().find_map(read).unwrap_or_default()) {
            if line.section == "main" && line.key == "include" {
                unread.extend(line.value.split([',', ';']).map(|name| name.trim().to_owned()));
            } else if settings.iter().any(|setting| tuned_sets(&line, setting)) {
                shared.insert(format!("[{}] {}", line.section, line.key));
            }
        }
    }
    (!shared.is_empty()).then(|| {
        Finding::new(
            "tuned",
            16,
            "the tuned daemon sets the same things as `corelane tune`, and the later one wins",
        )
        .evidence(format!("its profile {active} has {}", Vec::from_iter(shared).join(", ")))
        .cure("give tuned a profile without those lines, or run `tuned-adm off`")
    })
}

fn tuned_sets(line: &Assignment, setting: &Setting) -> bool {
    let step = setting.step;
    match (line.section.as_str(), line.key.as_str()) {
        ("sysctl", key) => matches!(&setting.key, Key::Sysctl { name } if name == key),
        ("vm", "dirty_ratio" | "dirty_bytes") => step == Step::Vm,
        ("net", "channels") => step == Step::Channels,
        ("net", "ring") => step == Step::Rings,
        ("net", "coalesce") => matches!(step, Step::Coalesce | Step::StaticCoalesce),
        ("irq", "affinity") | ("scheduler", "isolated_cores") => step == Step::Irq,
        ("sysfs", path) if path.ends_with("/rps_cpus") => step == Step::Rps,
        ("sysfs", path) if path.ends_with("/xps_cpus") => step == Step::Xps,
        _ => false,
    }
}

fn link_files(root: &Root, nics: &[Nic], chosen: &Options) -> Vec<Finding> {
    let mut files = BTreeMap::new();
    for folder in LINK_FOLDERS {
        for name in root.list(folder).into_iter().filter(|name| name.ends_with(".link")) {
            files.entry(name.clone()).or_insert(format!("{folder}/{name}"));
        }
    }
    // udev records the file that it gave each NIC. Without that record, any file may match.
    let given: Option<Vec<String>> = nics.iter().map(|nic| link_file_of(root, nic)).collect();
    files.retain(|name, _| given.as_ref().is_none_or(|given| given.contains(name)));

    let is_shared = |key: &String| {
        let mut steps =
            LINK_KEYS.iter().filter(|(name, _)| name == key).flat_map(|(_, steps)| *steps);
        steps.any(|step| chosen.steps.contains(step))
    };
    let mut findings = Vec::new();
    for (name, path) in files {
        let mut paths = vec![path];
        for folder in LINK_FOLDERS.map(|folder| format!("{folder}/{name}.d")) {
            let drop_ins = root.list(&folder).into_iter().filter(|name| name.ends_with(".conf"));
            paths.extend(drop_ins.map(|name| format!("{folder}/{name}")));
        }
        for path in paths {
            let lines = assignments(&root.read(&path).unwrap_or_default());
            let keys: Vec<_> = lines.into_iter().map(|line| line.key).filter(is_shared).collect();
            if !keys.is_empty() {
                let finding = Finding::new(
                    "link-file",
                    15,
                    "a systemd .link file sets the same things as `corelane tune`",
                )
                .evidence(format!("{path} has {}", keys.join(", ")))
                .cure("remove those lines, or leave their steps out of tuning with `skip`");
                findings.push(finding);
            }
        }
    }
    findings
}

/// The name of the `.link` file that udev applied to a NIC.
fn link_file_of(root: &Root, nic: &Nic) -> Option<String> {
    let index = root.number(&format!("/sys/class/net/{}/ifindex", nic.name))?;
    let record = root.read(&format!("/run/udev/data/n{index}"))?;
    let path = record.lines().find_map(|line| line.strip_prefix("E:ID_NET_LINK_FILE="))?;
    path.rsplit('/').next().map(str::to_owned)
}
