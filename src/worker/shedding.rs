//! Closing connections when the worker holds more memory than it may.

use std::time::Duration;

use super::slot::CloseCause;
use super::{Shedding, Worker};
use crate::backend::Backend;
use crate::logging;

/// An excess within the account's margin is borne for this long, since readers may clear it.
const PATIENCE: Duration = Duration::from_secs(1);

impl<B: Backend> Worker<B> {
    #[inline(always)]
    pub(super) fn watch_memory(&mut self) {
        if self.resources.service.memory.is_full() {
            self.relieve_memory();
        } else {
            self.shedding = None;
        }
    }

    #[cold]
    fn relieve_memory(&mut self) {
        let (memory, now) = (&self.resources.service.memory, self.resources.service.now);
        let (at, margin) = (now + PATIENCE, memory.margin());
        let due = self.shedding.get_or_insert(Shedding { at, at_excess: margin });
        if now < due.at && memory.excess() <= due.at_excess {
            return;
        }
        self.shed();
        // What is left is not the connections' to free. Do not search them again at each event.
        let excess = self.resources.service.memory.excess();
        self.shedding = (excess > 0).then_some(Shedding { at, at_excess: excess + margin });
    }

    fn shed(&mut self) {
        let service = &self.resources.service;
        let slots = self.slots.iter().flatten();
        let mut ranked: Vec<_> =
            slots.filter_map(|slot| Some((slot.rank(service)?, slot.id))).collect();
        ranked.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        let mut count = 0;
        while self.resources.service.memory.is_full()
            && let Some((_, conn)) = ranked.pop()
        {
            self.with_slot(conn, |slot, backend, _| slot.close(backend, CloseCause::Shed));
            count += 1;
        }
        let service = &self.resources.service;
        service.counters.shed.add(count);
        if count > 0 && self.warnings.memory.is_due(service.now) {
            logging::warn!(
                "a worker has reached its bound of {} bytes of memory (CORELANE_MAX_MEMORY), and \
                 closes the connections that hold most and move least: {} so far",
                service.memory.limit(),
                service.counters.shed.get(),
            );
        }
    }
}
