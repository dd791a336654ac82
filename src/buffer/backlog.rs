//! Input that a connection could not use at once.

use std::sync::Arc;

use super::account::MemoryAccount;
use super::input_times::InputTimes;
use super::reservation::Reservation;

/// The buffer is shrunk only once more than this many bytes at its front are used up.
const SLACK: usize = 16 * 1024;

/// The capacity of a backlog that a worker keeps at hand.
const SPARE_SIZE: usize = 2000;

#[derive(Debug)]
pub(crate) struct Backlog {
    bytes: Vec<u8>,
    /// How many of the bytes are used up.
    start: usize,
    reservation: Reservation,
    /// Its owner keeps these, if the bytes are requests.
    pub(crate) times: InputTimes,
}

impl Backlog {
    pub(crate) fn new(bytes: &[u8], memory: &Arc<MemoryAccount>) -> Box<Self> {
        let reservation = Reservation::for_input(0, memory);
        let mut backlog = Box::new(Self {
            bytes: Vec::new(),
            start: 0,
            reservation,
            times: InputTimes::default(),
        });
        backlog.push(bytes);
        backlog
    }

    /// An empty backlog for the worker to keep, so that a batch of small requests allocates nothing
    /// even if its slice of time runs out.
    pub(crate) fn spare(memory: &Arc<MemoryAccount>) -> Box<Self> {
        let mut backlog = Self::new(&[], memory);
        backlog.bytes.reserve_exact(SPARE_SIZE);
        backlog
    }

    /// Empties a backlog that is used up, if it has the size of a spare one.
    pub(crate) fn into_spare(mut self: Box<Self>) -> Option<Box<Self>> {
        self.bytes.clear();
        self.start = 0;
        self.reservation.set(0);
        (self.bytes.capacity() == SPARE_SIZE).then_some(self)
    }

    pub(crate) fn fits(&self, len: usize) -> bool {
        self.bytes.len() + len <= self.bytes.capacity()
    }

    pub(crate) fn unused(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    pub(crate) fn unused_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[self.start..]
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.reservation.bytes()
    }

    /// Appends `bytes`, and returns all the input that is unused.
    pub(crate) fn push(&mut self, bytes: &[u8]) -> &mut [u8] {
        // The unused bytes move to the front only if they are no more than the used ones, so the
        // total of copying stays linear.
        if !bytes.is_empty() && self.start >= self.unused().len() {
            self.bytes.drain(..std::mem::take(&mut self.start));
        }
        // Doubling would nearly double what a client that never reads can make us hold.
        let (len, needed) = (self.bytes.len(), self.bytes.len() + bytes.len());
        if needed > self.bytes.capacity() {
            self.bytes.reserve_exact(bytes.len().max(len / 4));
        }
        self.bytes.extend_from_slice(bytes);
        self.reservation.set(self.bytes.capacity());
        self.unused_mut()
    }

    /// Marks all but the last `len` bytes as used.
    pub(crate) fn keep_last(&mut self, len: usize) {
        self.start = self.bytes.len() - len;
        if self.start > SLACK.max(len) {
            self.bytes = self.unused().to_vec();
            self.start = 0;
            self.reservation.set(len);
        }
    }
}
