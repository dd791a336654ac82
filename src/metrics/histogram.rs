//! How long requests took.

use std::time::Duration;

use super::counters::Counter;

/// The upper bound of each bucket, in microseconds.
pub(super) const BOUNDS: [u64; 19] = [
    10, 25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000,
    500_000, 1_000_000, 2_500_000, 5_000_000, 10_000_000,
];

/// A latency histogram. One worker writes it, and any thread may read it.
#[derive(Debug, Default)]
#[repr(align(128))]
pub(crate) struct Histogram {
    /// The count of each bucket, which is not cumulative. The last bucket holds the times above all
    /// bounds.
    pub(super) buckets: [Counter; BOUNDS.len() + 1],
    pub(super) nanoseconds: Counter,
}

impl Histogram {
    pub(crate) fn record(&self, time: Duration) {
        let nanoseconds = time.as_nanos() as u64;
        self.buckets[BOUNDS.partition_point(|bound| bound * 1_000 < nanoseconds)].add(1);
        self.nanoseconds.add(nanoseconds);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_on_a_bound_belongs_to_that_bucket() {
        let histogram = Histogram::default();
        for nanoseconds in [0, 10_000, 10_001, 10_000_000_000, 10_000_000_001] {
            histogram.record(Duration::from_nanos(nanoseconds));
        }
        let counts = histogram.buckets.each_ref().map(Counter::get);
        assert_eq!((&counts[..3], &counts[18..]), (&[2, 1, 0][..], &[1, 1][..]));
    }
}
