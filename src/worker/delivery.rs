//! Whether the peer is taking its output.
//!
//! A send that has finished is only queued, and the kernel reports room only when a third of a
//! queue of megabytes is free. So neither says whether the peer reads. Its acknowledgements do,
//! and they are sampled while output waits.

use std::time::Duration;

use crate::proto::Written;
use crate::sys::Time;

/// The write timeout is late by at most an eighth, and by at most this.
const LONGEST_INTERVAL: Duration = Duration::from_secs(1);
/// A close that waits for an acknowledgement looks this soon, and then ever less often.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);

/// As a length of control bytes, this says that no reply is left before them.
const ALL: u32 = u32::MAX;

pub(super) struct Delivery {
    /// The length of the send under way, or zero.
    sending: usize,
    /// The capacity of its buffer. A chunk that is spliced in counts itself as memory.
    sending_buffered: u32,
    /// How much output follows the last byte of a reply. The peer can do without it.
    control_len: u32,
    /// All the bytes that have been given to sends.
    written: u64,
    /// `written`, less the unacknowledged, at the latest sample.
    taken: i64,
    watch: Option<Box<Watch>>,
}

struct Watch {
    /// When the peer was last seen to have taken something.
    moved_at: Time,
    interval: Duration,
    next_sample: Time,
}

impl Delivery {
    pub(super) fn new() -> Self {
        Self {
            sending: 0,
            sending_buffered: 0,
            control_len: ALL,
            written: 0,
            taken: 0,
            watch: None,
        }
    }

    /// Notes that the output has grown by `len` bytes of this kind.
    #[inline(always)]
    pub(super) fn note_output(&mut self, kind: Written, len: usize) {
        self.control_len = match kind {
            Written::Reply => 0,
            Written::Control => {
                let len = u32::try_from(len).unwrap_or(ALL);
                self.control_len.saturating_add(len)
            }
        };
    }

    /// Whether part of a reply is among the last `unacknowledged` bytes of all the output.
    pub(super) fn is_reply_outstanding(&mut self, unacknowledged: usize) -> bool {
        let is_outstanding = unacknowledged > self.control_len as usize;
        if !is_outstanding {
            // A Unix socket overstates what is unread, so later control bytes could pass for a reply.
            self.control_len = ALL;
        }
        is_outstanding
    }

    #[inline(always)]
    pub(super) fn add_written(&mut self, len: usize) {
        self.written += len as u64;
    }

    /// The backend has kept a send of `len` bytes, with a buffer that takes `buffered`.
    #[inline(always)]
    pub(super) fn begin_send(&mut self, len: usize, buffered: usize) {
        self.sending = len;
        self.sending_buffered = u32::try_from(buffered).unwrap_or(u32::MAX);
    }

    /// Returns the length of the send that is over.
    #[inline(always)]
    pub(super) fn end_send(&mut self) -> usize {
        std::mem::take(&mut self.sending)
    }

    /// The length of the send under way, or zero.
    #[inline(always)]
    pub(super) fn sending(&self) -> usize {
        self.sending
    }

    pub(super) fn sending_buffered(&self) -> usize {
        self.sending_buffered as usize
    }

    /// Returns whether the peer has taken anything since the sample before.
    pub(super) fn sample(&mut self, unacknowledged: usize) -> bool {
        let taken = self.written.cast_signed() - unacknowledged as i64;
        std::mem::replace(&mut self.taken, taken) < taken
    }

    #[inline]
    pub(super) fn is_watched(&self) -> bool {
        self.watch.is_some()
    }

    pub(super) fn written(&self) -> u64 {
        self.written
    }

    pub(super) fn next_sample(&self) -> Time {
        self.watch.as_ref().map_or(Time::NEVER, |watch| watch.next_sample)
    }

    /// Starts the write timeout, or starts it anew.
    pub(super) fn restart_watch(&mut self, now: Time, write_timeout: Duration) {
        let interval = longest_interval(write_timeout);
        let watch = Watch { moved_at: now, interval, next_sample: now + interval };
        match &mut self.watch {
            Some(existing) => **existing = watch,
            None => self.watch = Some(Box::new(watch)),
        }
    }

    /// Takes the next sample soon. The write timeout starts, unless it has.
    pub(super) fn watch_closely(&mut self, now: Time) {
        let moved_at = self.watch.as_ref().map_or(now, |watch| watch.moved_at);
        let interval = SHORTEST_INTERVAL;
        self.watch = Some(Box::new(Watch { moved_at, interval, next_sample: now + interval }));
    }

    pub(super) fn end_watch(&mut self) {
        self.watch = None;
    }

    /// Plans the next sample, after one that found output waiting. Returns `false` instead if the
    /// peer has taken nothing for the write timeout.
    pub(super) fn keep_waiting(&mut self, has_moved: bool, now: Time, timeout: Duration) -> bool {
        let Some(watch) = &mut self.watch else { return true };
        if has_moved {
            watch.moved_at = now;
        }
        watch.interval = (watch.interval * 2).min(longest_interval(timeout));
        watch.next_sample = (now + watch.interval).min(watch.moved_at + timeout);
        now < watch.moved_at + timeout
    }
}

pub(super) fn longest_interval(write_timeout: Duration) -> Duration {
    (write_timeout / 8).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL)
}
