//! One direction of a client's path.

use std::time::Duration;

use fastrand::Rng;

use crate::sys::Time;

/// No more are lost in a row, so that no timeout of the server's is the path's fault.
const LONGEST_LOSS: u8 = 2;

pub(super) struct Path<T> {
    latency: Duration,
    /// The chance of each of a loss, a copy and a delay.
    trouble: f64,
    lost_in_a_row: u8,
    /// In the order of arrival.
    on_the_way: Vec<(Time, T)>,
}

impl<T: Clone> Path<T> {
    pub(super) fn new(rng: &mut Rng) -> Self {
        Self {
            latency: Duration::from_micros(rng.choice([50, 2000, 30_000]).unwrap()),
            trouble: rng.choice([0.0, 0.02, 0.15]).unwrap(),
            lost_in_a_row: 0,
            on_the_way: Vec::new(),
        }
    }

    pub(super) fn send(&mut self, datagram: T, now: Time, rng: &mut Rng) {
        let mut happens = || rng.f64() < self.trouble;
        let (is_lost, is_copied, is_delayed) = (happens(), happens(), happens());
        if is_lost && self.lost_in_a_row < LONGEST_LOSS {
            self.lost_in_a_row += 1;
            return;
        }
        self.lost_in_a_row = 0;
        let delay = if is_delayed { self.latency.mul_f64(2.0 * rng.f64()) } else { Duration::ZERO };
        let arrives = now + self.latency + delay;
        let place = self.on_the_way.partition_point(|(other, _)| *other <= arrives);
        let copies = std::iter::repeat_n((arrives, datagram), 1 + usize::from(is_copied));
        self.on_the_way.splice(place..place, copies);
    }

    pub(super) fn arrivals(&mut self, now: Time) -> Vec<(Time, T)> {
        let count = self.on_the_way.partition_point(|(arrives, _)| *arrives <= now);
        self.on_the_way.drain(..count).collect()
    }

    pub(super) fn next_arrival(&self) -> Time {
        self.on_the_way.first().map_or(Time::NEVER, |(arrives, _)| *arrives)
    }
}
