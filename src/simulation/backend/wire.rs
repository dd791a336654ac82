//! One imaginary TCP connection, with a record of all that has happened on it.

use std::time::Duration;

use crate::sys::Time;

/// What sets one connection's path and peer apart.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Path {
    /// How many unread bytes the kernel at either end holds.
    pub(crate) window: usize,
    /// How many unacknowledged bytes the server's socket holds.
    pub(crate) send_buffer: usize,
    /// How long output takes to arrive and be acknowledged.
    pub(crate) latency: Duration,
    /// How long the client's kernel answers probes after the client has left.
    pub(crate) fin_timeout: Duration,
}

/// How far a stream of bytes had come at each time.
#[derive(Debug, Default)]
pub(crate) struct Progress(Vec<(usize, Time)>);

impl Progress {
    pub(crate) fn total(&self) -> usize {
        self.0.last().map_or(0, |step| step.0)
    }

    /// When the first `len` bytes had come.
    pub(crate) fn time_of(&self, len: usize) -> Time {
        let index = self.0.partition_point(|step| step.0 < len);
        if len == 0 { Time::ZERO } else { self.0.get(index).map_or(Time::NEVER, |step| step.1) }
    }

    /// How many bytes had come by `time`.
    pub(crate) fn total_at(&self, time: Time) -> usize {
        self.0[..self.0.partition_point(|step| step.1 <= time)].last().map_or(0, |step| step.0)
    }

    /// The times after `start` at which more came.
    pub(crate) fn times_after(&self, start: Time) -> impl Iterator<Item = Time> {
        self.0[self.0.partition_point(|step| step.1 <= start)..].iter().map(|step| step.1)
    }
}

/// One call of `send`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Transfer {
    /// Where its bytes end in [`Wire::output`].
    pub(crate) end: usize,
    pub(crate) queued: Time,
    /// When the socket took the last of them.
    pub(crate) done: Time,
    pub(crate) has_stalled: bool,
}

/// How the server closed a connection.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Closure {
    pub(crate) at: Time,
    pub(crate) abort: bool,
    /// The output that the socket still held.
    pub(crate) unacknowledged: usize,
    pub(crate) untransmitted: usize,
    /// How many connections its worker had, with this one.
    pub(crate) open: usize,
}

/// A time is [`Time::NEVER`] until its event.
#[derive(Debug)]
pub(crate) struct Wire {
    path: Path,
    pub(crate) input: Vec<u8>,
    /// The input that has reached the server's socket, and the part that the server has read.
    pub(crate) arrived: Progress,
    pub(crate) delivered: Progress,
    /// All that the server's socket has taken.
    pub(crate) output: Vec<u8>,
    /// The end of the output that is on its way, and when it arrives.
    in_flight: Option<(usize, Time)>,
    /// The output that the client's kernel has, and how much of it the client has read.
    pub(crate) acknowledged: Progress,
    pub(crate) taken: usize,
    pub(crate) transfers: Vec<Transfer>,
    /// The worker that serves it, and since when.
    pub(crate) worker: Option<usize>,
    pub(crate) adopted: Time,
    pub(crate) half_closed: bool,
    /// When the server heard of the half-close.
    pub(crate) ended: Time,
    /// When the kernel of a client that has left forgets the connection.
    pub(crate) forgotten: Time,
    /// When the client's kernel sent a reset, and whether that was its answer to a probe.
    pub(crate) reset: Time,
    pub(crate) is_reset_by_probe: bool,
    next_probe: Time,
    probe_interval: Duration,
    pub(crate) shut: Time,
    pub(crate) closure: Option<Closure>,
    /// How much output the server's kernel dropped, if it has sent a reset.
    pub(crate) destroyed: Option<usize>,
    /// The longest that the server had read all the input there was.
    pub(crate) longest_silence: Duration,
    /// When the unread input last became empty, or stopped being so.
    input_changed: Time,
}

impl Wire {
    pub(super) fn new(path: Path, now: Time) -> Self {
        Self {
            path,
            input: Vec::new(),
            arrived: Progress::default(),
            delivered: Progress::default(),
            output: Vec::new(),
            in_flight: None,
            acknowledged: Progress::default(),
            taken: 0,
            transfers: Vec::new(),
            worker: None,
            adopted: Time::NEVER,
            half_closed: false,
            ended: Time::NEVER,
            forgotten: Time::NEVER,
            reset: Time::NEVER,
            is_reset_by_probe: false,
            next_probe: Time::NEVER,
            probe_interval: Duration::MAX,
            shut: Time::NEVER,
            closure: None,
            destroyed: None,
            longest_silence: Duration::ZERO,
            input_changed: now,
        }
    }

    /// Whether either end has sent a reset.
    pub(crate) fn is_broken(&self) -> bool {
        self.reset != Time::NEVER || self.destroyed.is_some()
    }

    pub(crate) fn is_open(&self) -> bool {
        self.worker.is_some() && self.closure.is_none()
    }

    /// When the server closed it.
    pub(crate) fn closed(&self) -> Time {
        self.closure.map_or(Time::NEVER, |closure| closure.at)
    }

    /// Does what the two kernels do by themselves, and returns when there will be more of that.
    pub(crate) fn advance(&mut self, now: Time) -> Time {
        let next = self.transmit(now).min(self.probe(now));
        if self.is_broken() { Time::NEVER } else { next }
    }

    fn transmit(&mut self, now: Time) -> Time {
        while !self.is_broken() {
            match self.in_flight {
                Some((_, arrives)) if arrives > now => return arrives,
                Some(_) if self.has_left() => self.reset = now,
                Some((end, _)) => {
                    self.acknowledged.0.push((end, now));
                    self.in_flight = None;
                }
                None => {
                    let end = self.output.len().min(self.taken + self.path.window);
                    if end == self.acknowledged.total() {
                        break;
                    }
                    self.in_flight = Some((end, now + self.path.latency));
                }
            }
        }
        Time::NEVER
    }

    fn probe(&mut self, now: Time) -> Time {
        while self.next_probe <= now && !self.is_broken() {
            if self.next_probe >= self.forgotten {
                self.reset = now;
                self.is_reset_by_probe = true;
            }
            self.next_probe = self.next_probe + self.probe_interval;
        }
        // A probe that is answered changes nothing, so it can wait until the next call.
        if self.has_left() { self.next_probe } else { Time::NEVER }
    }

    fn has_left(&self) -> bool {
        self.forgotten != Time::NEVER
    }

    /// The client's write. Returns how much the socket took.
    pub(crate) fn write(&mut self, bytes: &[u8], now: Time) -> usize {
        if self.closure.is_some() {
            self.destroy_output();
            return 0;
        }
        let len = bytes.len().min(self.path.window - self.unread());
        if len > 0 {
            if self.unread() == 0 {
                self.end_silence(now);
            }
            self.input.extend_from_slice(&bytes[..len]);
            self.arrived.0.push((self.input.len(), now));
        }
        len
    }

    /// The client's close. To the server it looks like a half-close, unless output was left unread.
    pub(crate) fn leave(&mut self, now: Time) {
        if self.taken < self.acknowledged.total() {
            self.reset = now;
        } else {
            self.half_closed = true;
            self.forgotten = now + self.path.fin_timeout;
        }
    }

    fn end_silence(&mut self, now: Time) {
        self.longest_silence = self.longest_silence.max(now.since(self.input_changed));
        self.input_changed = now;
    }

    fn destroy_output(&mut self) {
        self.destroyed = Some(self.unacknowledged());
    }

    pub(super) fn unread(&self) -> usize {
        self.input.len() - self.delivered.total()
    }

    pub(crate) fn unacknowledged(&self) -> usize {
        self.output.len() - self.acknowledged.total()
    }

    pub(super) fn untransmitted(&self) -> usize {
        self.in_flight.map_or(self.unacknowledged(), |(end, _)| self.output.len() - end)
    }

    pub(super) fn is_fin_unacknowledged(&self, now: Time) -> bool {
        let sent = self.shut.max(self.acknowledged.time_of(self.output.len()));
        self.shut != Time::NEVER && now < sent + self.path.latency
    }

    /// How much more output the socket would take.
    pub(super) fn room(&self) -> usize {
        self.path.send_buffer - self.unacknowledged()
    }

    /// Like Linux, it reports room only when a third of the buffer is free.
    pub(super) fn is_writable(&self) -> bool {
        self.room() >= self.path.send_buffer.div_ceil(3)
    }

    /// The server's read.
    pub(super) fn deliver(&mut self, most: usize, now: Time) -> &[u8] {
        let (from, len) = (self.delivered.total(), most.min(self.unread()));
        self.delivered.0.push((from + len, now));
        if self.unread() == 0 {
            self.input_changed = now;
        }
        &self.input[from..from + len]
    }

    pub(super) fn start_probes(&mut self, interval: Duration, now: Time) {
        self.probe_interval = interval;
        self.next_probe = now + interval;
    }

    /// The server's close. The kernel goes on sending, until input draws a reset.
    pub(super) fn close(&mut self, abort: bool, open: usize, now: Time) {
        let (unacknowledged, untransmitted) = (self.unacknowledged(), self.untransmitted());
        self.closure = Some(Closure { at: now, abort, unacknowledged, untransmitted, open });
        self.next_probe = Time::NEVER;
        if self.unread() == 0 {
            self.end_silence(now);
        }
        if abort || self.unread() > 0 {
            self.destroy_output();
        }
    }
}
