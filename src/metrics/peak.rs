//! The longest of the recent times.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::sys::Time;

/// A time is shown for the rest of its period, and for the next.
const PERIOD_SECONDS: u64 = 15;

/// One worker writes it, and any thread may read it. Each half serves every other period, and holds
/// the period's number above its peak in microseconds.
#[derive(Debug, Default)]
pub(crate) struct RecentPeak([AtomicU64; 2]);

impl RecentPeak {
    pub(crate) fn record(&self, time: Duration, now: Time) {
        let (period, micros) =
            (period_of(now), u32::try_from(time.as_micros()).unwrap_or(u32::MAX));
        let half = &self.0[period as usize % 2];
        half.store(half.load(Relaxed).max(period << 32 | u64::from(micros)), Relaxed);
    }

    pub(super) fn get(&self, now: Time) -> Duration {
        let halves = self.0.iter().map(|half| half.load(Relaxed));
        let recent = halves.filter(|half| (half >> 32) + 1 >= period_of(now));
        Duration::from_micros(recent.map(|half| half as u32).max().unwrap_or(0).into())
    }
}

fn period_of(now: Time) -> u64 {
    now.since(Time::ZERO).as_secs() / PERIOD_SECONDS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn peak_lasts_to_the_end_of_the_next_period() {
        let (peak, seconds) = (RecentPeak::default(), Duration::from_secs);
        for (time, at) in [(3, 1), (1, 2), (2, 20)] {
            peak.record(seconds(time), Time::ZERO + seconds(at));
        }
        assert_eq!(
            [29, 30, 45].map(|at| peak.get(Time::ZERO + seconds(at))),
            [3, 2, 0].map(seconds)
        );
    }
}
