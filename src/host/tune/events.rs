//! What a run tells the operator.

use super::lock::Lock;
use crate::host::machine::Machine;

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
