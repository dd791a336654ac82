//! How a worker shares out its time: work goes on in slices, and is not bounded by counts.

use std::cell::Cell;
use std::time::Duration;

use crate::sys::Time;

/// How long one connection, or the taking in of new ones, goes on before the others have their
/// turn. A finished reply waits as long at most. A call is never interrupted, so it can overrun.
pub(crate) const SLICE: Duration = Duration::from_millis(1);

/// The clock is read again only when the CPU's counter says that this much may have passed.
const PRECISION: Duration = Duration::from_micros(100);

/// While steps are cheap, the time is checked after the first of a slice, and then after this many.
const STEPS_PER_CHECK: u32 = 8;

/// After a slice has run out, the time is checked at each of the next so many steps.
const WATCHED_STEPS: u32 = 64;

/// Where a budget gets the time from.
pub(crate) enum Clock {
    /// No time passes within a turn. It serves connections that have no socket.
    Stopped,
    Monotonic,
    #[cfg(all(test, feature = "tokio"))]
    Virtual(Box<dyn Fn() -> Time>),
}

/// The worker begins a slice, and whatever loops within it asks whether to go on.
pub(crate) struct Budget {
    clock: Clock,
    /// [`PRECISION`], in ticks of the CPU's counter.
    precision: u64,
    /// The last reading of the clock, and the counter at that time.
    now: Cell<Time>,
    ticks: Cell<u64>,
    slice_began: Cell<Time>,
    slice: Cell<Slice>,
    unchecked_steps: Cell<u32>,
    watched_steps: Cell<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Slice {
    Running,
    Spent,
    /// The connection has to wait for its turn, and may only take in input.
    Denied,
}

impl Budget {
    pub(crate) fn new(clock: Clock, now: Time) -> Self {
        let precision = match clock {
            Clock::Stopped => u64::MAX,
            Clock::Monotonic => {
                Time::least_tick_rate() / 1000 * PRECISION.as_micros() as u64 / 1000
            }
            #[cfg(all(test, feature = "tokio"))]
            Clock::Virtual(_) => 0,
        };
        Self {
            clock,
            precision,
            now: now.into(),
            ticks: Time::ticks().into(),
            slice_began: now.into(),
            slice: Slice::Running.into(),
            unchecked_steps: 1.into(),
            watched_steps: 0.into(),
        }
    }

    /// Takes a reading of the clock that has just been made.
    #[inline]
    pub(super) fn set_time(&self, now: Time) {
        self.now.set(now);
        self.ticks.set(Time::ticks());
    }

    /// The time at the last check.
    #[inline(always)]
    pub(crate) fn last_checked(&self) -> Time {
        self.now.get()
    }

    /// The time, to within [`PRECISION`]. It costs about as much as 40 instructions.
    #[inline(always)]
    pub(crate) fn now(&self) -> Time {
        if Time::ticks().wrapping_sub(self.ticks.get()) >= self.precision {
            self.read_clock();
        }
        self.now.get()
    }

    #[cold]
    fn read_clock(&self) {
        let now = match &self.clock {
            Clock::Stopped => return,
            Clock::Monotonic => Time::now(),
            #[cfg(all(test, feature = "tokio"))]
            Clock::Virtual(read) => read(),
        };
        self.set_time(now);
        if self.slice.get() == Slice::Running && now >= self.slice_began.get() + SLICE {
            self.slice.set(Slice::Spent);
            self.unchecked_steps.set(0);
        }
    }

    /// Begins a slice at the last check. Its first step is always allowed.
    #[inline(always)]
    pub(crate) fn begin_slice(&self) {
        self.slice_began.set(self.now.get());
        self.slice.set(Slice::Running);
        self.unchecked_steps.set(1);
    }

    /// Begins a slice that allows no step.
    pub(crate) fn deny_slice(&self) {
        self.slice_began.set(self.now.get());
        self.slice.set(Slice::Denied);
        self.unchecked_steps.set(0);
    }

    #[inline(always)]
    pub(crate) fn slice_began(&self) -> Time {
        self.slice_began.get()
    }

    /// Whether a check has found the slice over. It makes no check itself.
    #[inline(always)]
    pub(crate) fn is_spent(&self) -> bool {
        self.slice.get() != Slice::Running
    }

    /// Checks the time, and returns whether the slice goes on. It suits steps that take a
    /// microsecond or more.
    #[inline]
    pub(crate) fn has_time(&self) -> bool {
        self.now();
        !self.is_spent()
    }

    /// Whether the slice allows another step, such as a request or a message. It costs a few
    /// instructions while steps are cheap.
    #[inline(always)]
    pub(crate) fn allows_step(&self) -> bool {
        match self.unchecked_steps.get().checked_sub(1) {
            Some(left) => {
                self.unchecked_steps.set(left);
                true
            }
            None => self.check_step(),
        }
    }

    #[inline(never)]
    fn check_step(&self) -> bool {
        if !self.has_time() {
            self.watch();
            return false;
        }
        if !self.count_watched_step() {
            self.unchecked_steps.set(STEPS_PER_CHECK - 1);
        }
        true
    }

    /// Has the next steps timed one by one, because there are costly ones about.
    pub(crate) fn watch(&self) {
        self.watched_steps.set(WATCHED_STEPS);
    }

    #[inline(always)]
    pub(crate) fn is_watching(&self) -> bool {
        self.watched_steps.get() > 0
    }

    /// Returns whether the step is one of those that are timed one by one.
    pub(crate) fn count_watched_step(&self) -> bool {
        self.watched_steps.replace(self.watched_steps.get().saturating_sub(1)) > 0
    }

    /// Gives `work` a slice of its own if earlier work has spent the present one, so that neither
    /// starves the other.
    #[inline]
    pub(crate) fn extend_for(&self, work: impl FnOnce()) {
        let was_spent = self.slice.get() == Slice::Spent;
        if was_spent {
            self.begin_slice();
        }
        work();
        if was_spent {
            self.slice.set(Slice::Spent);
            self.unchecked_steps.set(0);
        }
    }
}
