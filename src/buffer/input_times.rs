//! When each part of a connection's unused input arrived.

use std::time::Duration;

use crate::sys::Time;

/// The reads within this time all take the time of the last of them.
const PRECISION: Duration = Duration::from_millis(1);

/// Beyond this many reads, every other one takes the time of the next.
const MOST_READS: usize = 128;

/// A place in the input is given by the number of bytes behind it, which using the front does not change.
#[derive(Debug, Default)]
pub(crate) struct InputTimes {
    /// The reads before the latest, oldest first, each with the place of its end.
    earlier: Vec<(Time, usize)>,
    latest: Time,
    /// When the first of the reads came that have the time `latest`.
    latest_began: Time,
}

impl InputTimes {
    pub(crate) fn new(at: Time) -> Self {
        Self { earlier: Vec::new(), latest: at, latest_began: at }
    }

    /// Notes a read of `len` bytes.
    pub(crate) fn push(&mut self, len: usize, at: Time) {
        for (_, behind) in &mut self.earlier {
            *behind += len;
        }
        if len == 0 {
            return;
        }
        if at >= self.latest_began + PRECISION {
            if self.earlier.len() == MOST_READS {
                self.earlier = self.earlier.iter().copied().skip(1).step_by(2).collect();
            }
            self.earlier.push((self.latest, len));
            self.latest_began = at;
        }
        self.latest = self.latest.max(at);
    }

    /// When the byte arrived that has `behind` bytes after it.
    pub(crate) fn time_of(&self, behind: usize) -> Time {
        let index = self.earlier.partition_point(|&(_, end)| end > behind);
        self.earlier.get(index).map_or(self.latest, |&(at, _)| at)
    }

    /// Forgets all but the last `len` bytes.
    pub(crate) fn keep_last(&mut self, len: usize) {
        self.earlier.retain(|&(_, end)| end < len);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(millis: usize) -> Time {
        Time::ZERO + Duration::from_millis(millis as u64)
    }

    #[test]
    fn each_byte_has_the_time_of_its_read() {
        let mut times = InputTimes::new(at(1));
        times.push(10, at(5));
        times.push(0, at(7));
        times.push(3, at(9));
        assert_eq!([13, 12, 3, 2, 0].map(|behind| times.time_of(behind)), [1, 5, 5, 9, 9].map(at));
        times.keep_last(13);
        assert_eq!((times.earlier.len(), times.time_of(12)), (1, at(5)));
    }

    #[test]
    fn many_reads_take_bounded_memory_and_no_byte_seems_older() {
        let mut times = InputTimes::new(at(0));
        for read in 1..=1000 {
            times.push(1, at(read));
        }
        assert!(times.earlier.len() <= MOST_READS);
        assert!((0..=1000).all(|behind| times.time_of(behind) >= at(1000 - behind)));
    }
}
