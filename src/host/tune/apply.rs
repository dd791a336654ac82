//! Carrying a plan out, one step at a time, with the journal always ahead of the host.

use std::collections::BTreeMap;
use std::path::Path;

use super::access::Access;
use super::config::Config;
use super::events::{Event, Reporter, Totals};
use super::host::EarlierRuns;
use super::inspect;
use super::journal::{APPLY_AT_BOOT, EntryState, Journal};
use super::key::{GRUB_DROP_IN, Key};
use super::options::Options;
use super::plan::{Plan, SavedLayout, Setting, Skipped, plan};
use super::step::{Step, Tier};
use crate::host::machine::{HostError, Machine};
use crate::host::probe::irqbalance;
use crate::host::probe::nic::Nic;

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
    inspect::read(
        machine,
        &Options { steps: [].into(), ..options.clone() },
        EarlierRuns::default(),
    )?;
    let _lock = reporter.lock(machine)?;
    apply_locked(machine, options, reporter)
}

fn apply_locked<'a>(
    machine: &'a dyn Machine,
    options: &Options,
    mut reporter: Reporter<'a>,
) -> Result<Totals, String> {
    let mut journal = Journal::load(machine.root())?.unwrap_or(Journal::new(machine.root()));
    let nics = Nic::all(machine.root());
    if let Some(earlier) = journal.saved_options().filter(|saved| !saved.same_as(options, &nics)) {
        reporter.report(Event::Warning(format!(
            "these options replace `{}`, whose changes stay until revert or a reboot",
            earlier.to_flags(&nics)
        )));
    }
    journal.options = Some(options.to_saved(&nics));
    journal.paused = false;
    let totals = ApplyRun::new(machine, journal, reporter, Trigger::Operator).all_steps(options)?;
    cancel_apply_at_boot(machine)?;
    Ok(totals)
}

pub(super) fn cancel_apply_at_boot(machine: &dyn Machine) -> Result<(), String> {
    if machine.root().has(APPLY_AT_BOOT) {
        machine.replace(APPLY_AT_BOOT, None).map_err(|error| error.to_string())?;
    }
    Ok(())
}

/// Applies the options of the last [`apply`] again, or at an image's first boot those of the tuning
/// file. `None` if there was no `apply`, or it was reverted or paused.
///
/// # Errors
///
/// As for [`apply`].
pub fn reapply(
    machine: &dyn Machine,
    listener: &mut dyn FnMut(Event),
) -> Result<Option<Totals>, String> {
    let root = machine.root();
    let mut reporter = Reporter::new(listener);
    let _lock = reporter.lock(machine)?;
    if root.has(APPLY_AT_BOOT) {
        let options = Config::load(root, None)?.options();
        return apply_locked(machine, &options, reporter).map(Some);
    }
    let Some(journal) = Journal::load(root)? else { return Ok(None) };
    let Some(options) = journal.saved_options().filter(|_| !journal.paused) else {
        return Ok(None);
    };
    ApplyRun::new(machine, journal, reporter, Trigger::Timer).all_steps(&options).map(Some)
}

/// Stops [`reapply`] from acting, or lets it act again. Returns whether the host is tuned at all.
///
/// # Errors
///
/// The journal cannot be read or written.
pub fn set_paused(
    machine: &dyn Machine,
    paused: bool,
    listener: &mut dyn FnMut(Event),
) -> Result<bool, String> {
    let _lock = Reporter::new(listener).lock(machine)?;
    let journal = Journal::load(machine.root())?;
    let Some(mut journal) = journal.filter(|journal| journal.options.is_some()) else {
        return Ok(false);
    };
    journal.paused = paused;
    journal.save(machine)?;
    Ok(true)
}

/// Who started a run.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Trigger {
    /// The run tries again whatever has failed or was refused before.
    Operator,
    /// Another run follows in a minute, so this one repeats nothing that disturbs the link.
    Timer,
}

struct ApplyRun<'a> {
    machine: &'a dyn Machine,
    journal: Journal,
    reporter: Reporter<'a>,
    trigger: Trigger,
    /// The layout from before this run. A NIC that is new in this run may still be placed anew.
    earlier_layout: SavedLayout,
}

impl<'a> ApplyRun<'a> {
    fn new(
        machine: &'a dyn Machine,
        journal: Journal,
        reporter: Reporter<'a>,
        trigger: Trigger,
    ) -> Self {
        Self { machine, earlier_layout: journal.layout.clone(), journal, reporter, trigger }
    }

    fn all_steps(mut self, options: &Options) -> Result<Totals, String> {
        let mut options = options.clone();
        let mut plan = self.plan(&options)?;
        for why in plan.missing_nics.iter().cloned() {
            // Without names in the options, the next run takes any NIC that has come up.
            let event = if options.nics.is_empty() { Event::Warning } else { Event::Failed };
            self.reporter.report(event(why));
        }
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

    /// Plans the steps that are left, and notes the layout in the journal.
    fn plan(&mut self, options: &Options) -> Result<Plan, String> {
        let refused = match self.trigger {
            Trigger::Operator => BTreeMap::new(),
            Trigger::Timer => self.journal.refused(),
        };
        let earlier = EarlierRuns { refused, layout: self.earlier_layout.clone() };
        let host = inspect::read(self.machine, options, earlier)?;
        let plan = plan(&host, options);

        // A NIC that is only down keeps its place. One that is gone gives it up.
        let present = Nic::all(self.machine.root());
        let layout = &mut self.journal.layout;
        let same_cpus = layout.nodes == host.nodes;
        layout.nics.retain(|id, _| same_cpus && present.iter().any(|nic| nic.id == *id));
        layout.nodes = host.nodes;
        for (nic, slices) in plan.nics.iter().zip(&plan.layout) {
            layout
                .nics
                .insert(nic.id.clone(), slices.iter().map(|slice| slice.xps().to_vec()).collect());
        }
        Ok(plan)
    }

    fn step(&mut self, step: Step, plan: &Plan) -> Result<(), String> {
        for skipped in plan.skipped.iter().filter(|skipped| skipped.step == step) {
            self.report_skipped(skipped);
        }
        let mut due = Vec::new();
        for setting in plan.settings.iter().filter(|setting| setting.step == step) {
            let key = &setting.key;
            // A setting without a present value belongs to a queue that the driver did not add.
            let Some(present) = &setting.present else { continue };
            self.journal.remember(key, present);
            let unfinished = self.journal.state(key) == Some(&EntryState::Begun);
            if setting.differs() || (unfinished && key.has_follow_up()) {
                if unfinished && key.resets_link() && self.trigger == Trigger::Timer {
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
        if due.iter().any(|setting| setting.key == Key::IrqbalanceBans) {
            self.repin_moved(&access, plan)?;
        }
        Ok(())
    }

    /// Until its restart, irqbalance could move an interrupt that the plan had found in its place.
    fn repin_moved(&mut self, access: &Access<'_>, plan: &Plan) -> Result<(), String> {
        for planned in
            plan.settings.iter().filter(|setting| setting.step == Step::Irq && !setting.differs())
        {
            let Ok(present) = access.read(&planned.key) else { continue };
            let setting = Setting { present: Some(present), ..planned.clone() };
            if setting.differs() {
                self.journal.mark(&setting.key, EntryState::Begun);
                self.journal.save(self.machine)?;
                self.change(access, &setting, plan);
            }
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
    let affinities = vectors.map(|vector| Key::Affinity {
        nic: id(),
        queue: vector.queue,
        tx_only: vector.tx_only,
    });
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
