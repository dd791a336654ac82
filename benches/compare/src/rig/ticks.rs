//! How much of a virtual machine's time its host has given to others.

use anyhow::{Context, Result};

/// The time of all CPUs since the boot, in the kernel's ticks.
#[derive(Clone, Copy)]
pub struct Ticks {
    all: u64,
    stolen: u64,
}

impl Ticks {
    pub fn read() -> Result<Self> {
        Self::parse(&std::fs::read_to_string("/proc/stat")?).context("cannot parse /proc/stat")
    }

    /// The columns after steal, which is the eighth, count time a second time.
    fn parse(stat: &str) -> Option<Self> {
        let columns = stat.strip_prefix("cpu ")?.split_whitespace().take(8);
        let ticks: Vec<u64> = columns.map(|it| it.parse().ok()).collect::<Option<_>>()?;
        Some(Self { all: ticks.iter().sum(), stolen: *ticks.get(7)? })
    }

    /// The share, from 0 to 1.
    pub fn stolen_since(self, before: Self) -> f64 {
        let all = self.all.saturating_sub(before.all).max(1);
        self.stolen.saturating_sub(before.stolen) as f64 / all as f64
    }
}

#[test]
fn stolen_time_is_a_share_of_all_but_the_guests() {
    let before = Ticks::parse("cpu  10 0 10 10 0 0 0 5 7 0\ncpu0 1").unwrap();
    let after = Ticks::parse("cpu  50 0 20 35 0 0 0 30 40 0\ncpu0 1").unwrap();
    assert_eq!(after.stolen_since(before), 0.25);
}
