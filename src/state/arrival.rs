//! When the request that a worker is serving arrived, and whether it has waited too long.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use crate::buffer::InputTimes;
use crate::sys::Time;

/// A client that has closed its side, and has waited this long, is taken to have given up.
pub(crate) const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Client {
    #[default]
    Present,
    /// It has closed its side, and is not taking an earlier reply.
    Closed,
    /// It has closed, and the worker is overloaded.
    Abandoned,
}

/// The worker sets it for each input, and the protocol for each request in it.
#[derive(Default)]
pub(crate) struct Arrival {
    at: Cell<Time>,
    /// The times of the input, while that is a backlog which may stem from several reads.
    backlog: RefCell<InputTimes>,
    is_backlog: Cell<bool>,
    client: Cell<Client>,
    /// A deadline or a log counts from arrivals.
    is_needed: Cell<bool>,
}

impl Arrival {
    #[inline(always)]
    pub(crate) fn at(&self) -> Time {
        self.at.get()
    }

    #[inline(always)]
    pub(crate) fn begin_input(&self, at: Time) {
        self.at.set(at);
        self.client.set(Client::Present);
    }

    pub(crate) fn set_closed(&self, is_overloaded: bool) {
        self.client.set(if is_overloaded { Client::Abandoned } else { Client::Closed });
    }

    pub(crate) fn has_client_closed(&self) -> bool {
        self.client.get() != Client::Present
    }

    /// The input, of `len` bytes, is joined to a backlog with these times.
    #[inline(never)]
    pub(crate) fn join_backlog(&self, times: &mut InputTimes, len: usize) {
        times.push(len, self.at());
        self.backlog.replace(std::mem::take(times));
        self.is_backlog.set(true);
    }

    /// A request's head has ended, with `behind` bytes of input after it.
    #[inline(always)]
    pub(crate) fn begin_request(&self, behind: usize) {
        if self.is_backlog.get() {
            self.look_up(behind);
        }
    }

    #[cold]
    fn look_up(&self, behind: usize) {
        self.at.set(self.backlog.borrow().time_of(behind));
    }

    /// The times of the last `left` bytes of the input, which are unused.
    #[inline(never)]
    pub(crate) fn end_input(&self, left: usize) -> InputTimes {
        if !self.is_backlog.take() {
            return InputTimes::new(self.at());
        }
        let mut times = self.backlog.take();
        times.keep_last(left);
        times
    }

    /// Whether the request is to be shed, if it may wait for `limit`.
    pub(crate) fn is_overdue(&self, now: Time, limit: Duration) -> bool {
        let waited = now.since(self.at());
        waited > limit || self.client.get() == Client::Abandoned && waited > PATIENCE
    }

    /// Has the worker look harder for time that input spends in the kernel.
    pub(crate) fn set_needed(&self) {
        self.is_needed.set(true);
    }

    pub(crate) fn is_needed(&self) -> bool {
        self.is_needed.get()
    }
}
