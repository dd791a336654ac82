//! Carrying a plan out, one step at a time, with the journal always ahead of the host.

use std::collections::BTreeMap;
use std::path::Path;

use super::access::Access;
use super::inspect;
use super::journal::{EntryState, Journal};
use super::key::{GRUB_DROP_IN, Key};
use super::lock::Lock;
use super::options::Options;
use super::plan::{Plan, Setting, Skipped, plan};
use super::step::{Step, Tier};
use crate::host::machine::{HostError, Machine};
use crate::host::probe::irqbalance;
use crate::host::probe::nic::Nic;

/// Something that the operator should hear of as it happens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// A value was changed and read back.
    Changed(String),
    /// Something was left out, through no fault.
    Skipped(String),
    /// Something is about to happen that others may notice.
    Warning(String),
    /// Something went wrong. The run goes on with the rest.
    Failed(String),
}

/// How a run went.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// How many values it changed.
    pub changed: usize,
    /// How many things it left out.
    pub skipped: usize,
    /// How many things went wrong.
    pub failed: usize,
}

/// Passes events on and counts them.
pub(super) struct Reporter<'a> {
    listener: &'a mut dyn FnMut(Event),
    pub totals: Totals,
}

impl<'a> Reporter<'a> {
    pub fn new(listener: &'a mut dyn FnMut(Event)) -> Self {
        Self { listener, totals: Totals::default() }
    }

    pub fn report(&mut self, event: Event) {
        match event {
            Event::Changed(_) => self.totals.changed += 1,
            Event::Skipped(_) => self.totals.skipped += 1,
            Event::Failed(_) => self.totals.failed += 1,
            Event::Warning(_) => {}
        }
        (self.listener)(event);
    }

    pub fn lock(&mut self, machine: &dyn Machine) -> Result<Lock, String> {
        let waiting = || self.report(Event::Warning("waiting for another run to end".to_owned()));
        Lock::take(machine.root(), waiting)
    }

    pub fn warn_of_reset(&mut self, label: &str) {
        self.report(Event::Warning(format!("changing {label} resets the link for a moment")));
    }
}

/// Tunes a host, and keeps `options` for [`reapply`].
///
/// # Errors
///
/// The host cannot be inspected, or the journal cannot be kept. A step that fails is an event.
pub fn apply(
    machine: &dyn Machine,
    options: &Options,
    listener: &mut dyn FnMut(Event),
) -> Result<Totals, String> {
    let mut reporter = Reporter::new(listener);
    // Mistaken options should be refused before anything is written, even the lock.
    inspect::read(machine, &Options { steps: [].into(), ..options.clone() }, BTreeMap::new())?;
    let _lock = reporter.lock(machine)?;
    let mut journal = Journal::load(machine.root())?.unwrap_or(Journal::new(machine.root()));

    // At the next boot a device may have another name, but a virtual interface has only its name.
    let nics = Nic::all(machine.root());
    let lasting = |name: &String| match nics.iter().find(|nic| nic.name == *name) {
        Some(nic) if nic.is_physical() => nic.id.clone(),
        _ => name.clone(),
    };
    let kept = Options { nics: options.nics.iter().map(lasting).collect(), ..options.clone() };
    if journal.options.replace(kept.clone()).is_some_and(|earlier| earlier != kept) {
        reporter.report(Event::Warning(
            "these options replace the last ones, whose changes stay until revert or a reboot"
                .into(),
        ));
    }
    ApplyRun { machine, journal, reporter, unattended: false }.all_steps(options)
}

/// Applies the options of the last [`apply`] again. `None` if there was none, or it was reverted.
///
/// # Errors
///
/// As for [`apply`].
pub fn reapply(
    machine: &dyn Machine,
    listener: &mut dyn FnMut(Event),
) -> Result<Option<Totals>, String> {
    let mut reporter = Reporter::new(listener);
    let _lock = reporter.lock(machine)?;
    let Some(journal) = Journal::load(machine.root())? else { return Ok(None) };
    let Some(options) = journal.saved_options() else { return Ok(None) };
    ApplyRun { machine, journal, reporter, unattended: true }.all_steps(&options).map(Some)
}

struct ApplyRun<'a> {
    machine: &'a dyn Machine,
    journal: Journal,
    reporter: Reporter<'a>,
    /// A timer started it, and will do so again in a minute.
    unattended: bool,
}

impl ApplyRun<'_> {
    fn all_steps(mut self, options: &Options) -> Result<Totals, String> {
        let mut options = options.clone();
        let mut plan = self.plan(&options)?;
        // A NIC that is down for a moment after its reset must stay in the plan.
        options.nics = plan.nics.iter().map(|nic| nic.id.clone()).collect();
        options.saved = true;
        while let Some(&step) = options.steps.first() {
            self.step(step, &plan)?;
            options.steps.remove(&step);
            if plan.changes().any(|setting| setting.step == step && setting.key.resets_link()) {
                // Queues and interrupts are now what the driver made of it, whatever was asked.
                plan = self.plan(&options)?;
            }
        }
        self.journal.save(self.machine)?;
        Ok(self.reporter.totals)
    }

    fn plan(&self, options: &Options) -> Result<Plan, String> {
        // An operator's run tries again what the driver refused before.
        let refused = if self.unattended { self.journal.refused() } else { BTreeMap::new() };
        Ok(plan(&inspect::read(self.machine, options, refused)?, options))
    }

    fn step(&mut self, step: Step, plan: &Plan) -> Result<(), String> {
        for skipped in plan.skipped.iter().filter(|skipped| skipped.step == step) {
            self.report_skipped(skipped);
        }
        let mut due = Vec::new();
        for setting in plan.settings.iter().filter(|setting| setting.step == step) {
            let key = &setting.key;
            // Without a value there is nothing to go back to: its queue was never added.
            let Some(present) = &setting.present else { continue };
            self.journal.remember(key, present);
            let unfinished = self.journal.state(key) == Some(&EntryState::Begun);
            if setting.differs() || (unfinished && key.has_follow_up()) {
                if unfinished && key.resets_link() && self.unattended {
                    let why = "it failed before, and only `apply` resets the link to try again";
                    self.leave_out(setting, plan, HostError::Failed(why.to_owned()));
                } else {
                    due.push(setting);
                }
            } else if unfinished {
                self.journal.mark(key, EntryState::Changed);
            }
        }
        if due.is_empty() {
            return Ok(());
        }

        let access = Access::new(self.machine);
        for setting in &due {
            self.journal.mark(&setting.key, EntryState::Begun);
            self.journal_side_effects(&access, &setting.key);
        }
        self.journal.save(self.machine)?;
        if step.tier() == Tier::LowersSecurity {
            self.reporter
                .report(Event::Warning(format!("{step} lowers security: {}", step.cost())));
        }
        for setting in &due {
            self.change(&access, setting, plan);
        }
        Ok(())
    }

    fn change(&mut self, access: &Access<'_>, setting: &Setting, plan: &Plan) {
        let key = &setting.key;
        if key.resets_link() {
            self.reporter.warn_of_reset(&key.label(&plan.nics));
        }
        match access.set(key, &setting.wanted) {
            Ok(()) => {
                self.journal.mark(key, EntryState::Changed);
                self.reporter.report(Event::Changed(format!(
                    "{}: {}",
                    setting.step,
                    plan.line(setting)
                )));
            }
            Err(HostError::Unsupported(why)) => {
                let why = why + intel_hint(setting, plan);
                self.journal.mark(key, EntryState::Refused(why.clone()));
                self.leave_out(setting, plan, HostError::Unsupported(why));
            }
            Err(why) => self.leave_out(setting, plan, why),
        }
    }

    /// Journals what changing `key` may change besides.
    fn journal_side_effects(&mut self, access: &Access<'_>, key: &Key) {
        let others = match (key, key.nic_among(&access.nics)) {
            (_, Some(nic)) if key.resets_link() => queue_keys(nic),
            (Key::Qdisc { .. }, _) => vec![Key::sysctl("net.core.default_qdisc")],
            // The kernel zeroes either of the pair when the other is set.
            (Key::Sysctl { name }, _) if name == "vm.dirty_ratio" => {
                vec![Key::sysctl("vm.dirty_bytes")]
            }
            (Key::GrubDropIn, _) => return self.journal_new_folders(GRUB_DROP_IN),
            (Key::IrqbalanceBans, _) => return self.journal_new_folders(irqbalance::DROP_IN),
            _ => return,
        };
        for other in others {
            if let Ok(value) = access.read(&other) {
                self.journal.remember(&other, &value);
                if self.journal.state(&other) == Some(&EntryState::Untouched) {
                    self.journal.mark(&other, EntryState::Changed);
                }
            }
        }
    }

    fn journal_new_folders(&mut self, file: &str) {
        let folders = Path::new(file).ancestors().skip(1).filter_map(Path::to_str);
        let missing: Vec<_> = folders.filter(|folder| !self.machine.root().has(folder)).collect();
        self.journal.folders.extend(missing.into_iter().rev().map(str::to_owned));
    }

    fn leave_out(&mut self, setting: &Setting, plan: &Plan, why: HostError) {
        let subject = Some(setting.key.label(&plan.nics));
        self.report_skipped(&Skipped { step: setting.step, subject, why });
    }

    fn report_skipped(&mut self, skipped: &Skipped) {
        self.reporter.report(match skipped.why {
            HostError::Unsupported(_) => Event::Skipped(skipped.to_string()),
            HostError::Failed(_) => Event::Failed(skipped.to_string()),
        });
    }
}

/// Everything that a driver may lose when it rebuilds its queues.
fn queue_keys(nic: &Nic) -> Vec<Key> {
    let id = || nic.id.clone();
    let vectors = nic.vectors.iter();
    let affinities =
        vectors.map(|v| Key::Affinity { nic: id(), queue: v.queue, tx_only: v.tx_only });
    let rx = (0..nic.queues.len())
        .flat_map(|queue| [Key::Rps { nic: id(), queue }, Key::FlowCount { nic: id(), queue }]);
    let tx = (0..nic.tx_queues).map(|queue| Key::Xps { nic: id(), queue });
    affinities.chain(rx).chain(tx).collect()
}

fn intel_hint(setting: &Setting, plan: &Plan) -> &'static str {
    let driver = setting.key.nic_among(&plan.nics).and_then(|nic| nic.driver.as_deref());
    match (setting.step, driver) {
        (Step::Coalesce, Some("ixgbevf")) => {
            "; Intel's own driver takes the module option InterruptThrottleRate=1 instead"
        }
        _ => "",
    }
}
