//! Reading and writing the value behind each [`Key`].

use std::fs;
use std::io::ErrorKind;

use super::key::{ABSENT, DIRECT, GRUB_DROP_IN, Key, PRESENT};
use crate::host::machine::{HostError, Machine};
use crate::host::probe::irqbalance;
use crate::host::probe::nic::Nic;
use crate::host::probe::root::Root;
use crate::host::probe::tools::ethtool::GroupValues;
use crate::host::probe::tools::qdisc::Qdiscs;
use crate::host::probe::tools::{irqbalance_unit, netfilter, routing};

/// Just ahead of the main table's rule, and behind those that others usually add.
const RULE_PRIORITY: &str = "32700";

/// A machine, and what its NICs and their interrupts are called at the moment.
pub(super) struct Access<'a> {
    pub machine: &'a dyn Machine,
    pub nics: Vec<Nic>,
}

impl<'a> Access<'a> {
    pub fn new(machine: &'a dyn Machine) -> Self {
        Self { machine, nics: Nic::all(machine.root()) }
    }

    /// The name of the key's NIC, which is empty for a key without one, and its file, if any.
    fn locate(&self, key: &Key) -> Result<(&str, Option<String>), HostError> {
        let Some(id) = key.nic() else { return Ok(("", key.file(""))) };
        let nic = key.nic_among(&self.nics);
        let nic = nic.ok_or_else(|| HostError::Unsupported(format!("the NIC at {id} is gone")))?;
        let Key::Affinity { queue, tx_only, .. } = *key else {
            return Ok((&nic.name, key.file(&nic.name)));
        };
        let vector =
            nic.vectors.iter().find(|vector| (vector.queue, vector.tx_only) == (queue, tx_only));
        let vector = vector
            .ok_or_else(|| HostError::Unsupported("the queue has no interrupt".to_owned()))?;
        Ok((&nic.name, Some(format!("/proc/irq/{}/smp_affinity_list", vector.irq))))
    }

    pub fn read(&self, key: &Key) -> Result<String, HostError> {
        let (machine, root) = (self.machine, self.machine.root());
        let (nic, file) = self.locate(key)?;
        let presence = |present| if present { PRESENT } else { ABSENT }.to_owned();
        Ok(match key {
            Key::Ethtool { group, name, .. } => {
                let value = GroupValues::read(machine, nic, *group)?.current.remove(name);
                value.ok_or_else(|| {
                    HostError::Unsupported("the driver cannot change it".to_owned())
                })?
            }
            Key::Qdisc { .. } => Qdiscs::read(machine, nic)?.to_string(),
            Key::Route { v6, table, to, .. } => match routing::route(machine, *v6, *table, to)? {
                Some(Some(gateway)) => gateway.to_string(),
                Some(None) => DIRECT.to_owned(),
                None => ABSENT.to_owned(),
            },
            Key::Rule { from, table } => presence(
                routing::rules(machine, from.is_ipv6())?.contains(&(*from, table.to_string())),
            ),
            Key::IrqbalanceBans => {
                let text = optional_file(root, irqbalance::DROP_IN)?;
                // Options that were there before ours are on the line above.
                let bans =
                    text.as_deref().and_then(|text| text.lines().last()).map(irqbalance::bans);
                bans.map_or(ABSENT.to_owned(), |bans| join(&bans))
            }
            Key::GrubDropIn => optional_file(root, GRUB_DROP_IN)?.unwrap_or(ABSENT.to_owned()),
            Key::Grubby => {
                let entry = machine.run(&["grubby", "--info=DEFAULT"])?;
                let ours = entry.split([' ', '"']).find(|word| word.starts_with("mitigations="));
                ours.unwrap_or(ABSENT).to_owned()
            }
            Key::AuditRule => presence(
                machine
                    .run(&["auditctl", "-l"])?
                    .lines()
                    .any(|rule| rule.trim() == "-a never,task"),
            ),
            Key::Module { name } => {
                presence(netfilter::loaded(root).iter().any(|module| module.name == *name))
            }
            Key::Xps { .. } if key.nic_among(&self.nics).is_some_and(|nic| nic.tx_queues == 1) => {
                let single =
                    |_| HostError::Unsupported("there is only one queue to send on".to_owned());
                kernel_file(root, &file.unwrap_or_default()).map_err(single)?
            }
            _ => kernel_file(root, &file.unwrap_or_default())?,
        })
    }

    /// Writes a value and reads it back.
    pub fn set(&self, key: &Key, value: &str) -> Result<(), HostError> {
        self.write(key, value)?;
        let now = self.read(key)?;
        if key.same(&now, value) {
            return Ok(());
        }
        let (value, now) = (key.show(value), key.show(&now));
        Err(HostError::Failed(format!("it was set to {value}, but reads back as {now}")))
    }

    fn write(&self, key: &Key, value: &str) -> Result<(), HostError> {
        let machine = self.machine;
        let (nic, file) = self.locate(key)?;
        let follow_up = |command: &[&str]| {
            if machine.runs_commands() { machine.run(command).map(drop) } else { Ok(()) }
        };
        let text = (value != ABSENT).then_some(value);
        match key {
            Key::Qdisc { .. } => Qdiscs::parse(value)
                .ok_or_else(|| HostError::Failed(format!("{value:?} does not describe a qdisc")))?
                .write(machine, nic),
            Key::IrqbalanceBans => {
                let drop_in =
                    text.map(|irqs| irqbalance_drop_in(machine.root(), irqs)).transpose()?;
                machine.replace(irqbalance::DROP_IN, drop_in.as_deref())?;
                if machine.root().has("/run/systemd/system")
                    && irqbalance_unit::command(machine.root()).is_some()
                {
                    follow_up(&["systemctl", "daemon-reload"])?;
                    follow_up(&["systemctl", "try-restart", "irqbalance.service"])?;
                }
                Ok(())
            }
            Key::GrubDropIn => {
                machine.replace(GRUB_DROP_IN, text)?;
                follow_up(&["update-grub"])
            }
            _ => match command(key, nic, value) {
                Some(words) => {
                    machine.run(&words.iter().map(String::as_str).collect::<Vec<_>>()).map(drop)
                }
                None => machine.write(&file.unwrap_or_default(), value),
            },
        }
    }
}

/// The command that sets a key, for those that take just one.
pub(super) fn command(key: &Key, nic: &str, value: &str) -> Option<Vec<String>> {
    let absent = value == ABSENT;
    let words = |words: &[&str]| Some(words.iter().map(|&word| word.to_owned()).collect());
    match key {
        Key::Ethtool { group, name, .. } => {
            words(&["ethtool", group.options().1, nic, name, value])
        }
        Key::Route { v6, table, to, .. } => {
            let (verb, table) = (if absent { "del" } else { "replace" }, table.to_string());
            let via: &[&str] = if absent || value == DIRECT { &[] } else { &["via", value] };
            let route = ["ip", routing::family(*v6), "route", verb, to];
            words(&[&route[..], via, &["dev", nic, "table", &table]].concat())
        }
        Key::Rule { from, table } => {
            let rule =
                ["ip", routing::family(from.is_ipv6()), "rule", if absent { "del" } else { "add" }];
            let (from, table) = (from.to_string(), table.to_string());
            words(
                &[&rule[..], &["from", &from, "table", &table, "priority", RULE_PRIORITY]].concat(),
            )
        }
        Key::Grubby if absent => {
            words(&["grubby", "--update-kernel=ALL", "--remove-args=mitigations"])
        }
        Key::Grubby => words(&["grubby", "--update-kernel=ALL", &format!("--args={value}")]),
        Key::AuditRule => words(&["auditctl", if absent { "-d" } else { "-A" }, "never,task"]),
        Key::Module { name } if absent => words(&["modprobe", "-r", name]),
        Key::Module { name } => words(&["modprobe", name]),
        _ => None,
    }
}

/// The value of [`Key::IrqbalanceBans`].
pub(super) fn join(irqs: &[u32]) -> String {
    irqs.iter().map(u32::to_string).collect::<Vec<_>>().join(" ")
}

fn kernel_file(root: &Root, path: &str) -> Result<String, HostError> {
    let text =
        fs::read_to_string(root.path(path)).map_err(|error| HostError::from_io(path, &error))?;
    // The kernel shows a managed interrupt as read-only, and so a global sysctl in a namespace.
    if fs::metadata(root.path(path)).is_ok_and(|file| file.permissions().readonly()) {
        return Err(HostError::Unsupported(format!("{path} is read-only here")));
    }
    Ok(text.trim_end().to_owned())
}

fn optional_file(root: &Root, path: &str) -> Result<Option<String>, HostError> {
    match fs::read_to_string(root.path(path)) {
        Ok(text) => Ok(Some(text)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(HostError::from_io(path, &error)),
    }
}

fn irqbalance_drop_in(root: &Root, irqs: &str) -> Result<String, HostError> {
    let command = irqbalance_unit::command(root)
        .ok_or_else(|| HostError::Unsupported("irqbalance has no systemd unit".to_owned()))?;
    let bans: String = irqs.split(' ').map(|irq| format!(" --banirq={irq}")).collect();
    Ok(format!(
        "# Written by `corelane tune`.\n[Service]\nExecStart=\nExecStart={command} \\\n{bans}\n"
    ))
}
