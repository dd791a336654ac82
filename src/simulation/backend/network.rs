//! What the simulated workers share: the clock, the listeners, the descriptors and the wires.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use super::wire::{Path, Wire};
use crate::sys::Time;

/// One call of `accept` that returned a connection.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Acceptance {
    pub(crate) at: Time,
    pub(crate) worker: usize,
    pub(crate) wire: usize,
}

#[derive(Default)]
pub(super) struct Listener {
    /// The wires that wait to be accepted.
    pub(super) queue: VecDeque<usize>,
    /// How many workers listen on it.
    pub(super) workers: usize,
}

pub(crate) struct Network {
    pub(crate) now: Time,
    pub(crate) wires: Vec<Wire>,
    pub(super) listeners: Vec<Listener>,
    pub(crate) free_descriptors: usize,
    pub(crate) acceptances: Vec<Acceptance>,
    /// When an `accept` lacked a descriptor.
    pub(crate) shortages: Vec<Time>,
}

impl Network {
    pub(crate) fn new(listeners: usize, descriptors: usize) -> Self {
        Self {
            now: Time::ZERO,
            wires: Vec::new(),
            listeners: (0..listeners).map(|_| Listener::default()).collect(),
            free_descriptors: descriptors,
            acceptances: Vec::new(),
            shortages: Vec::new(),
        }
    }

    /// Lets time pass within a worker's turn.
    pub(crate) fn spend(&mut self, time: Duration) {
        self.now = self.now + time;
    }

    /// The index of a new wire, unless the listener that `hash` picks is closed.
    pub(crate) fn connect(&mut self, path: Path, hash: usize) -> Option<usize> {
        let index = hash % self.listeners.len();
        let listener = &mut self.listeners[index];
        if listener.workers == 0 {
            return None;
        }
        listener.queue.push_back(self.wires.len());
        self.wires.push(Wire::new(path, self.now));
        Some(self.wires.len() - 1)
    }

    pub(super) fn accept(&mut self, listener: usize, worker: usize) -> io::Result<Option<usize>> {
        // Like accept(2), it fails even if the queue is empty.
        if self.free_descriptors == 0 {
            self.shortages.push(self.now);
            return Err(io::Error::from_raw_os_error(libc::EMFILE));
        }
        let Some(wire) = self.listeners[listener].queue.pop_front() else { return Ok(None) };
        self.free_descriptors -= 1;
        self.acceptances.push(Acceptance { at: self.now, worker, wire });
        Ok(Some(wire))
    }
}
