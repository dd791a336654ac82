//! Putting back what the journal holds.

use std::collections::BTreeSet;
use std::fs;

use super::access::Access;
use super::apply::cancel_apply_at_boot;
use super::events::{Event, Reporter, Totals};
use super::journal::{Entry, EntryState, Journal, PATH};
use super::key::Key;
use crate::host::machine::{HostError, Machine};

/// Restores every value that tuning changed, and removes the journal. `None` if there is none.
///
/// What cannot be restored stays in the journal, so that it can be tried again.
///
/// # Errors
///
/// The journal cannot be read or written. A value that cannot be restored is an event.
pub fn revert(
    machine: &dyn Machine,
    listener: &mut dyn FnMut(Event),
) -> Result<Option<Totals>, String> {
    let mut reporter = Reporter::new(listener);
    let _lock = reporter.lock(machine)?;
    cancel_apply_at_boot(machine)?;
    let Some(mut journal) = Journal::load(machine.root())? else {
        // A first run that was killed may have left a temporary file.
        return machine.replace(PATH, None).map(|()| None).map_err(|why| why.to_string());
    };
    if journal.rebooted {
        let news = "the journal is from an earlier boot, whose changes to the kernel went with it";
        reporter.report(Event::Skipped(news.to_owned()));
    }
    journal.options = None;
    journal.entries.retain(|entry| entry.state != EntryState::Untouched);
    journal.save(machine)?;

    let newest_first = || journal.entries.iter().rev();
    let (resets, others): (Vec<_>, Vec<_>) =
        newest_first().partition(|entry| entry.key.resets_link());
    let mut run = RevertRun { access: Access::new(machine), reporter, failed: BTreeSet::new() };
    run.report_missing_nics(&journal);
    // Queues that are about to go must be restored first, since a driver may remember them; queues
    // that come back can only be restored afterwards; and a reset may disturb all the others.
    if !resets.is_empty() {
        for entry in others.iter().filter(|entry| is_of_a_queue(&entry.key)) {
            // Only the second attempt counts.
            let _ = run.restore(entry);
        }
    }
    for entry in resets {
        run.restore_or_report(entry);
    }
    run.access = Access::new(machine);
    // `vm.dirty_bytes` was journalled after the ratio that zeroes it, but must be written last.
    let (last, others): (Vec<_>, Vec<_>) =
        others.into_iter().partition(|entry| is_side_effect(&entry.key));
    for entry in others.into_iter().chain(last) {
        run.restore_or_report(entry);
    }

    let RevertRun { reporter, failed, .. } = run;
    for folder in journal.folders.iter().rev() {
        // A folder stays if someone has put another file in it.
        let _ = machine.root().confined(folder).and_then(fs::remove_dir);
    }
    if failed.is_empty() {
        machine.replace(PATH, None).map_err(|why| format!("cannot remove the journal: {why}"))?;
    } else {
        // Another try at a reset would disturb its NIC's queues again.
        let reset_due =
            |key: &Key| failed.iter().any(|other| other.resets_link() && other.nic() == key.nic());
        journal.entries.retain(|entry| failed.contains(&entry.key) || reset_due(&entry.key));
        journal.save(machine)?;
    }
    Ok(Some(reporter.totals))
}

fn is_of_a_queue(key: &Key) -> bool {
    matches!(key, Key::Affinity { .. } | Key::Rps { .. } | Key::Xps { .. } | Key::FlowCount { .. })
}

fn is_side_effect(key: &Key) -> bool {
    ["vm.dirty_bytes", "net.core.default_qdisc"].map(Key::sysctl).contains(key)
}

struct RevertRun<'a> {
    access: Access<'a>,
    reporter: Reporter<'a>,
    failed: BTreeSet<Key>,
}

impl RevertRun<'_> {
    fn report_missing_nics(&mut self, journal: &Journal) {
        let keys = journal.entries.iter().map(|entry| &entry.key);
        let missing = keys.filter(|key| key.nic_among(&self.access.nics).is_none());
        for id in missing.filter_map(Key::nic).collect::<BTreeSet<_>>() {
            self.reporter.report(Event::Skipped(format!("the NIC at {id} is gone")));
        }
    }

    fn restore_or_report(&mut self, entry: &Entry) {
        if let Err(why) = self.restore(entry) {
            let label = entry.key.label(&self.access.nics);
            self.reporter.report(Event::Failed(format!("{label}: {why}")));
            self.failed.insert(entry.key.clone());
        }
    }

    fn restore(&mut self, Entry { key, original, state }: &Entry) -> Result<(), HostError> {
        let label = key.label(&self.access.nics);
        let present = match self.access.read(key) {
            // Only the tool has gone: the setting is still in force.
            Err(HostError::Unsupported(why))
                if matches!(key, Key::AuditRule | Key::Grubby)
                    && self.access.machine.runs_commands() =>
            {
                return Err(HostError::Failed(why));
            }
            // The setting is gone with its NIC or its queue, or somebody has replaced it.
            Err(HostError::Unsupported(why)) => {
                let nic_is_gone = key.nic().is_some() && key.nic_among(&self.access.nics).is_none();
                if !nic_is_gone && !is_of_a_queue(key) {
                    self.reporter.report(Event::Skipped(format!("{label}: {why}")));
                }
                return Ok(());
            }
            read => read?,
        };
        let differs = !key.same(&present, original);
        if differs || (key.has_follow_up() && !matches!(state, EntryState::Refused(_))) {
            if key.resets_link() {
                self.reporter.warn_of_reset(&label);
            }
            self.access.set(key, original)?;
        }
        if differs {
            let (from, to) = (key.show(&present), key.show(original));
            self.reporter.report(Event::Changed(format!("{label}: {from} -> {to}")));
        }
        Ok(())
    }
}
