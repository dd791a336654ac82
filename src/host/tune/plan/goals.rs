//! What the steps ask for.

use super::settings::Skipped;
use crate::host::machine::HostError;
use crate::host::probe::nic::Nic;
use crate::host::tune::{Key, Step};

pub(super) enum Goal {
    Exactly(String),
    AtLeast(u64),
}

/// The values that the steps ask for, before they are compared with the present ones.
#[derive(Default)]
pub(super) struct Goals {
    values: Vec<(Step, Key, Goal)>,
    skipped: Vec<Skipped>,
}

impl Goals {
    pub(super) fn set(&mut self, step: Step, key: Key, value: impl ToString) {
        // `static-coalesce` overrules `coalesce`.
        if step == Step::StaticCoalesce {
            self.values.retain(|(_, earlier, _)| *earlier != key);
        }
        self.values.push((step, key, Goal::Exactly(value.to_string())));
    }

    pub(super) fn raise(&mut self, step: Step, key: Key, least: u64) {
        self.values.push((step, key, Goal::AtLeast(least)));
    }

    pub(super) fn leave_out(&mut self, step: Step, nic: Option<&Nic>, why: HostError) {
        self.skipped.push(Skipped { step, subject: nic.map(|nic| nic.name.clone()), why });
    }

    pub(super) fn skip(&mut self, step: Step, nic: Option<&Nic>, why: &str) {
        self.leave_out(step, nic, HostError::Unsupported(why.to_owned()));
    }

    pub(super) fn into_parts(self) -> (Vec<(Step, Key, Goal)>, Vec<Skipped>) {
        (self.values, self.skipped)
    }
}
