//! How irqbalance is started: its command, and the CPUs that it is told to avoid.

use std::collections::BTreeMap;

use crate::host::probe::cpulist::{parse_cpu_list, parse_mask};
use crate::host::probe::irqbalance::DROP_IN;
use crate::host::probe::root::Root;

const UNIT_FOLDERS: [&str; 4] = [
    "/etc/systemd/system",
    "/run/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];

/// Where Debian and Red Hat keep its variables, with or without systemd.
const USUAL_FILES: [&str; 2] = ["/etc/default/irqbalance", "/etc/sysconfig/irqbalance"];

/// How systemd starts irqbalance without our drop-in, if it has a unit for it.
pub fn command(root: &Root) -> Option<String> {
    values(&unit(root)?, "ExecStart=").last().map(str::to_owned)
}

/// The CPUs in `IRQBALANCE_BANNED_CPULIST` and in the older mask `IRQBALANCE_BANNED_CPUS`.
///
/// They come from the files, which any user can read, so `check` agrees with `apply`. Only an
/// irqbalance without a unit is asked for its environment, which takes root.
pub fn banned_cpus(root: &Root) -> Vec<usize> {
    let unit = unit(root);
    let unit_text = unit.as_deref().unwrap_or_default();
    // Of two assignments the later one holds, and a file overrules `Environment=` (systemd.exec).
    let mut text: String = values(unit_text, "Environment=")
        .flat_map(str::split_whitespace)
        .flat_map(|assignment| [assignment, "\n"])
        .collect();
    let named = values(unit_text, "EnvironmentFile=").map(|path| path.trim_start_matches('-'));
    for path in USUAL_FILES.into_iter().chain(named) {
        text.extend([&root.read(path).unwrap_or_default(), "\n"]);
    }
    if let (None, Some(pid)) = (&unit, root.processes_named("irqbalance").first()) {
        text += &root.read(&format!("/proc/{pid}/environ")).unwrap_or_default().replace('\0', "\n");
    }
    let text = text.replace(['"', '\''], "").replace("export ", "");
    let value = |name| values(&text, name).last().and_then(|value| value.split('#').next());

    // Unlike our own lists, this one may name a CPU twice.
    let ranges = value("IRQBALANCE_BANNED_CPULIST=").unwrap_or_default().split(',');
    let mask = value("IRQBALANCE_BANNED_CPUS=").map(|mask| mask.trim().trim_start_matches("0x"));
    let listed = ranges.filter_map(|range| parse_cpu_list(range).ok());
    listed.chain(mask.and_then(parse_mask)).flatten().collect()
}

/// What follows `key` in each line that starts with it.
fn values<'a>(text: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    text.lines().filter_map(move |line| line.trim().strip_prefix(key))
}

/// The text of the unit and of its drop-ins, except ours.
fn unit(root: &Root) -> Option<String> {
    let read_unit = |folder| root.read(&format!("{folder}/irqbalance.service"));
    let unit = UNIT_FOLDERS.into_iter().find_map(read_unit)?;
    // Drop-ins apply in the order of their names, and of two with one name the first folder's.
    let mut drop_ins = BTreeMap::new();
    for folder in UNIT_FOLDERS.iter().rev().map(|folder| format!("{folder}/irqbalance.service.d")) {
        for name in root.list(&folder).into_iter().filter(|name| name.ends_with(".conf")) {
            let path = format!("{folder}/{name}");
            drop_ins.insert(name, root.read(&path).filter(|_| path != DROP_IN));
        }
    }
    let text = drop_ins.into_values().flatten().fold(unit, |text, more| text + "\n" + &more);
    Some(text.replace("\\\n", " "))
}
