//! Points on the monotonic clock.

use std::ops::{Add, Sub};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

/// Nanoseconds on `CLOCK_MONOTONIC`.
///
/// Unlike `Instant` it is one word, a test can make one up, and adding to it saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(u64);

/// The `Instant` is read first, so that no `Time` becomes an `Instant` in the future.
static SAME_POINT: LazyLock<(Instant, Time)> = LazyLock::new(|| {
    // A thread may be preempted between two readings, so the closest of a few pairs is taken.
    let pair = || {
        let (instant, time) = (Instant::now(), Time::now());
        (instant.elapsed(), instant, time)
    };
    let (_, instant, time) = pair().min(pair()).min(pair());
    (instant, time)
});

impl Time {
    /// The clock's origin.
    pub const ZERO: Self = Self(0);
    /// A time later than every other. It is the deadline of something that has no time limit.
    pub const NEVER: Self = Self(u64::MAX);

    /// Reads the clock.
    #[inline]
    pub fn now() -> Self {
        let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `now` is valid for writing. With this clock the call cannot fail.
        unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &raw mut now) };
        Self(now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64)
    }

    /// Reads the CPU's own counter, at a third of the clock's cost. It only tells whether the clock
    /// is worth reading: its rate is not known exactly, and it may jump when a thread changes CPU.
    #[inline(always)]
    pub(crate) fn ticks() -> u64 {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 CPU has the instruction, and it touches no memory.
        return unsafe { std::arch::x86_64::_rdtsc() };
        #[cfg(target_arch = "aarch64")]
        {
            let ticks;
            // SAFETY: Linux lets a process read this register, and the read touches no memory.
            unsafe {
                std::arch::asm!("mrs {}, cntvct_el0", out(reg) ticks, options(nomem, nostack))
            };
            ticks
        }
    }

    /// The least that [`ticks`](Self::ticks) advances in a second.
    pub(crate) fn least_tick_rate() -> u64 {
        #[cfg(target_arch = "x86_64")]
        return 1_000_000_000;
        #[cfg(target_arch = "aarch64")]
        {
            let rate;
            // SAFETY: Linux lets a process read this register, and the read touches no memory.
            unsafe {
                std::arch::asm!("mrs {}, cntfrq_el0", out(reg) rate, options(nomem, nostack))
            };
            rate
        }
    }

    /// The same point as an `Instant`, which is on the same clock.
    pub(crate) fn to_instant(self) -> Instant {
        let (instant, time) = *SAME_POINT;
        instant + self.since(time) - time.since(self)
    }

    pub(crate) fn of_instant(point: Instant) -> Self {
        let (instant, time) = *SAME_POINT;
        point
            .checked_duration_since(instant)
            .map_or_else(|| time - (instant - point), |later| time + later)
    }

    /// How long after `earlier` this is, or zero.
    #[inline]
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    #[inline]
    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(u64::try_from(span.as_nanos()).unwrap_or(u64::MAX)))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    #[inline]
    fn sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(u64::try_from(span.as_nanos()).unwrap_or(u64::MAX)))
    }
}
