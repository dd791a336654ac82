//! The iptables modules, and whether they can go without opening the host up.

use std::fs;

use crate::host::machine::{HostError, Machine};
use crate::host::probe::root::Root;

/// A loaded kernel module.
#[derive(Clone, Debug)]
pub struct Module {
    /// Its name.
    pub name: String,
    /// How many modules, tables, chains and the like hold it.
    pub references: u32,
    /// The modules that need it.
    pub users: Vec<String>,
}

/// Every loaded module's name and users.
pub fn loaded(root: &Root) -> Vec<Module> {
    let module = |line: &str| {
        let mut fields = line.split(' ');
        let name = fields.next()?.to_owned();
        let references = fields.nth(1)?.parse().unwrap_or(0);
        let users = fields.next()?.split(',').filter(|user| !matches!(*user, "" | "-"));
        Some(Module { name, references, users: users.map(str::to_owned).collect() })
    };
    root.read("/proc/modules").unwrap_or_default().lines().filter_map(module).collect()
}

/// The loaded modules of iptables: the tables first, then the cores that they need.
pub fn modules(root: &Root) -> Vec<Module> {
    let is_core = |module: &Module| matches!(module.name.as_str(), "ip_tables" | "ip6_tables");
    let mut modules = loaded(root);
    modules.retain(|module| {
        is_core(module)
            || module.name.starts_with("iptable_")
            || module.name.starts_with("ip6table_")
    });
    modules.sort_by_key(|module| (is_core(module), module.name.clone()));
    modules
}

/// The modules that hold no rules. Unloading any other would drop its rules without an error.
///
/// # Errors
///
/// `Unsupported` if some table may hold rules, and `Failed` if the rules cannot be read.
pub fn idle_modules(machine: &dyn Machine) -> Result<Vec<String>, HostError> {
    let root = machine.root();
    let modules = modules(root);
    for (prefix, save) in [("iptable_", "iptables"), ("ip6table_", "ip6tables")] {
        if modules.iter().any(|module| module.name.starts_with(prefix)) {
            // Where nftables has taken the plain name, it does not show these modules' rules.
            let rules = match machine.run(&[&format!("{save}-legacy-save")]) {
                Err(HostError::Unsupported(_)) => machine.run(&[&format!("{save}-save")])?,
                other => other?,
            };
            if !is_empty(&rules) {
                return Err(HostError::Unsupported(format!(
                    "{save} holds rules, which are never flushed"
                )));
            }
        }
    }
    if !modules.is_empty() && other_namespaces_may_have_rules(root) {
        return Err(HostError::Unsupported(
            "other network namespaces may hold iptables rules".to_owned(),
        ));
    }
    let ours = |user: &String| modules.iter().any(|module| module.name == *user);
    let idle = modules.iter().filter(|module| module.users.iter().all(ours));
    Ok(idle.map(|module| module.name.clone()).collect())
}

/// No rule, no chain of anyone's own, and no policy but ACCEPT.
fn is_empty(saved: &str) -> bool {
    saved.lines().all(|line| match line.as_bytes().first() {
        Some(b':') => line.split(' ').nth(1) == Some("ACCEPT"),
        Some(b'#') => !line.contains("legacy tables present"),
        _ => line.starts_with('*') || matches!(line, "COMMIT" | ""),
    })
}

fn other_namespaces_may_have_rules(root: &Root) -> bool {
    let namespace =
        |process: &str| fs::read_link(root.path(&format!("/proc/{process}/ns/net"))).ok();
    let ours = namespace("self");
    let has_tables = |pid: u32| {
        let names =
            ["ip", "ip6"].map(|ip| root.read(&format!("/proc/{pid}/net/{ip}_tables_names")));
        namespace(&pid.to_string()) != ours && names.iter().flatten().any(|names| !names.is_empty())
    };
    // A namespace that only a mount keeps alive has no process to look through.
    root.read("/proc/self/mountinfo").is_some_and(|mounts| mounts.contains(" net:["))
        || root.processes().any(has_tables)
}
