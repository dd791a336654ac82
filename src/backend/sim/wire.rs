//! One imaginary TCP connection, with a record of all that has happened on it.

use std::time::Duration;

use crate::sys::Time;

/// One call of `send`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Transfer {
    /// Where its bytes end in [`Wire::output`].
    pub(crate) end: usize,
    pub(crate) queued: Time,
    /// When the socket took the last of them.
    pub(crate) done: Time,
}

/// How the server closed a connection.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Closure {
    pub(crate) at: Time,
    pub(crate) abort: bool,
    /// Since when a send had made no progress, if one was under way.
    pub(crate) stuck_since: Option<Time>,
    /// Since when input had been waiting to be read, if any was.
    pub(crate) unread_since: Option<Time>,
    /// How many connections were open, with this one.
    pub(crate) open: usize,
}

/// A time is [`Time::NEVER`] until its event.
#[derive(Debug)]
pub(crate) struct Wire {
    /// How many bytes the kernel holds in each direction.
    window: usize,
    pub(crate) input: Vec<u8>,
    /// After each read by the server: how much of `input` it had, and when.
    pub(crate) deliveries: Vec<(usize, Time)>,
    pub(crate) output: Vec<u8>,
    /// How much of `output` the client has read.
    pub(crate) taken: usize,
    pub(crate) transfers: Vec<Transfer>,
    pub(crate) accepted: Time,
    pub(crate) half_closed: bool,
    /// When the server heard of the half-close.
    pub(crate) ended: Time,
    pub(crate) reset: Time,
    pub(crate) shut: Time,
    pub(crate) closure: Option<Closure>,
    /// The longest that the server had read all the input there was.
    pub(crate) longest_silence: Duration,
    /// The longest that a send made no progress.
    pub(crate) longest_stall: Duration,
    /// When the unread input last became empty, or stopped being so.
    pub(super) input_changed: Time,
}

impl Wire {
    pub(super) fn new(window: usize, now: Time) -> Self {
        Self {
            window,
            input: Vec::new(),
            deliveries: Vec::new(),
            output: Vec::new(),
            taken: 0,
            transfers: Vec::new(),
            accepted: Time::NEVER,
            half_closed: false,
            ended: Time::NEVER,
            reset: Time::NEVER,
            shut: Time::NEVER,
            closure: None,
            longest_silence: Duration::ZERO,
            longest_stall: Duration::ZERO,
            input_changed: now,
        }
    }

    pub(crate) fn delivered(&self) -> usize {
        self.deliveries.last().map_or(0, |delivery| delivery.0)
    }

    /// When the server had the first `len` bytes of the input.
    pub(crate) fn delivered_at(&self, len: usize) -> Time {
        let index = self.deliveries.partition_point(|delivery| delivery.0 < len);
        self.deliveries.get(index).map_or(Time::NEVER, |delivery| delivery.1)
    }

    /// The client's write. Returns how much the socket took.
    pub(crate) fn write(&mut self, bytes: &[u8], now: Time) -> usize {
        let len = bytes.len().min(self.window - self.unread());
        if len > 0 && self.unread() == 0 {
            self.end_silence(now);
        }
        self.input.extend_from_slice(&bytes[..len]);
        len
    }

    pub(super) fn end_silence(&mut self, now: Time) {
        self.longest_silence = self.longest_silence.max(now.since(self.input_changed));
        self.input_changed = now;
    }

    pub(super) fn unread(&self) -> usize {
        self.input.len() - self.delivered()
    }

    /// How much more output the socket would take.
    pub(super) fn room(&self) -> usize {
        self.window - (self.output.len() - self.taken)
    }

    /// The server's read.
    pub(super) fn deliver(&mut self, most: usize, now: Time) -> &[u8] {
        let (from, len) = (self.delivered(), most.min(self.unread()));
        self.deliveries.push((from + len, now));
        if self.unread() == 0 {
            self.input_changed = now;
        }
        &self.input[from..from + len]
    }
}
