//! The line in which connections wait to be read while input is short.
//!
//! Bodies that all grow a little would fill the memory without any becoming whole. So room is
//! promised in the order of arrival, and the first in line needs no promise: what the others hold
//! while they wait cannot keep it from finishing.

use std::collections::{BTreeMap, BTreeSet};
use std::task::Waker;

/// What a connection that waits may hold outside the limit. The manual states this for each.
const CONNECTION_ALLOWANCE: usize = 16 * 1024;

/// A connection is promised this many times what it holds, and at least [`LEAST_PROMISE`]. So a
/// client has to send much before it can tie up much.
const GROWTH: usize = 3;
const LEAST_PROMISE: usize = 64 * 1024;

#[derive(Debug, Default)]
pub(super) struct Line {
    entries: BTreeMap<u64, Entry>,
    /// The numbers of the entries that wait.
    waiting: BTreeSet<u64>,
    last_number: u64,
    totals: Totals,
}

#[derive(Debug)]
struct Entry {
    held: usize,
    /// What the connection may hold before it asks again.
    quota: usize,
    /// `Some` while the connection waits.
    waker: Option<Waker>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Totals {
    /// What the connections that wait hold.
    pub(super) parked: usize,
    /// The part of that which is within their allowances.
    pub(super) exempt: usize,
    /// What the others have been promised and have yet to take.
    pub(super) promised: usize,
}

/// The input of the whole server.
#[derive(Clone, Copy)]
pub(super) struct Input {
    pub(super) held: usize,
    pub(super) limit: usize,
}

impl Input {
    /// Promises end here. The rest of the limit is for heads and small requests.
    pub(super) fn promise_limit(self) -> usize {
        self.limit - self.limit / 8
    }
}

impl Line {
    pub(super) fn totals(&self) -> Totals {
        self.totals
    }

    /// Returns the number of a new entry at the end of the line.
    pub(super) fn join(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    pub(super) fn leave(&mut self, number: u64, input: Input) {
        self.remove(number);
        self.call_up(input);
    }

    /// Notes what a connection holds, and returns whether it may be read. If not, `waker` is woken
    /// when it may.
    pub(super) fn poll(&mut self, number: u64, held: usize, waker: &Waker, input: Input) -> bool {
        let quota = self.remove(number).map_or(0, |entry| entry.quota);
        let waker = (held >= quota).then(|| waker.clone());
        self.insert(number, Entry { held, quota, waker });
        self.call_up_except(Some(number), input);
        !self.waiting.contains(&number)
    }

    /// Lets a connection go on out of turn.
    pub(super) fn let_through(&mut self, number: u64, input: Input) {
        self.promise(number, input);
    }

    /// Wakes the connections for which there is room now.
    pub(super) fn call_up(&mut self, input: Input) {
        self.call_up_except(None, input);
    }

    /// `running` is an entry that needs no wake-up.
    fn call_up_except(&mut self, running: Option<u64>, input: Input) {
        while let Some(&number) = self.waiting.first()
            && self.has_room_for(number, input)
        {
            if let Some(waker) = self.promise(number, input)
                && running != Some(number)
            {
                waker.wake();
            }
        }
    }

    fn has_room_for(&self, number: u64, input: Input) -> bool {
        let Totals { parked, exempt, promised } = self.totals;
        let step = step(self.entries[&number].held, input);
        if input.held.saturating_sub(exempt) + promised + step <= input.promise_limit() {
            return true;
        }
        // What is held outside the line goes by itself: a handler ends, or a stalled request is
        // refused. A request that cannot fit even then is read until it is refused.
        let outside = input.held.saturating_sub(parked) + promised;
        let needed = self.entries[&number].held + step;
        self.entries.keys().next() == Some(&number)
            && (outside + needed <= input.limit + input.limit / 8 || outside <= input.limit / 4)
    }

    fn promise(&mut self, number: u64, input: Input) -> Option<Waker> {
        let Entry { held, waker, .. } = self.remove(number)?;
        self.insert(number, Entry { held, quota: held + step(held, input), waker: None });
        waker
    }

    fn insert(&mut self, number: u64, entry: Entry) {
        let Totals { parked, exempt, promised } = entry.totals();
        self.totals.parked += parked;
        self.totals.exempt += exempt;
        self.totals.promised += promised;
        if entry.waker.is_some() {
            self.waiting.insert(number);
        }
        self.entries.insert(number, entry);
    }

    fn remove(&mut self, number: u64) -> Option<Entry> {
        let entry = self.entries.remove(&number)?;
        let Totals { parked, exempt, promised } = entry.totals();
        self.totals.parked -= parked;
        self.totals.exempt -= exempt;
        self.totals.promised -= promised;
        self.waiting.remove(&number);
        Some(entry)
    }
}

impl Entry {
    fn totals(&self) -> Totals {
        let parked = if self.waker.is_some() { self.held } else { 0 };
        let (exempt, promised) =
            (parked.min(CONNECTION_ALLOWANCE), self.quota.saturating_sub(self.held));
        Totals { parked, exempt, promised }
    }
}

/// How much more a connection is promised at a time.
fn step(held: usize, input: Input) -> usize {
    (GROWTH * held).max(LEAST_PROMISE).min(input.limit / 8).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    const KIB: usize = 1024;

    fn input(held: usize) -> Input {
        Input { held: held * KIB, limit: 1024 * KIB }
    }

    #[test]
    fn only_the_first_goes_on_when_those_that_wait_hold_all_the_memory() {
        let mut line = Line::default();
        let numbers = [(); 4].map(|()| line.join());
        let mut poll = |number| line.poll(number, 256 * KIB, Waker::noop(), input(1024));
        let _ = numbers.map(&mut poll);
        assert_eq!(numbers.map(&mut poll), [true, false, false, false]);
    }

    #[test]
    fn room_is_promised_once_and_in_the_order_of_arrival() {
        let mut line = Line::default();
        let numbers = [(); 3].map(|()| line.join());
        let poll = |line: &mut Line, held| {
            numbers.map(|number| line.poll(number, 10 * KIB, Waker::noop(), input(held)))
        };
        assert_eq!(poll(&mut line, 1200), [false; 3]);
        line.call_up(input(780));
        assert_eq!(poll(&mut line, 780), [true, true, false]);
        numbers.iter().for_each(|&number| line.leave(number, input(0)));
        let Totals { parked, exempt, promised } = line.totals();
        assert_eq!((parked, exempt, promised), (0, 0, 0));
    }
}
