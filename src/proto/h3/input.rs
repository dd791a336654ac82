//! Reading QUIC's streams, and bounding the input that QUIC holds until then.
//!
//! QUIC holds whatever a window lets in: data behind a gap, and data for a handler that does not
//! read. So the connection's window starts narrow, and widens only by what is in the account.
//! quinn-proto does not say how much it holds. Each STREAM frame becomes one chunk, though, so the
//! frames that it has counted and the chunks that have been read tell how many are waiting.

use std::time::Duration;

use bytes::Bytes;
use quinn_proto::{Connection, ReadError, StreamId, VarInt};

use crate::buffer::{Reservation, Stall};
use crate::state::WorkerState;
use crate::sys::Time;

/// The connection's window while no body needs more. It also moves in steps of this size.
pub(crate) const FIRST_WINDOW: usize = 64 * 1024;

/// A stream's turn reads this much at most.
pub(super) const READ_SIZE: usize = 32 * 1024;

/// A frame that waits keeps its whole datagram in memory.
const HELD_PER_FRAME: usize = 1600;

/// A frame that was a duplicate, or whose stream was reset, is never read. So the count is cut to
/// this whenever no request expects input.
const MOST_WAITING_WHEN_IDLE: u64 = 64;

/// Windows widen for speed only while the server holds less than this part of the input that it may.
const SPARE_INPUT_DIVISOR: usize = 4;

/// Each stream's window, which cannot change within a connection.
pub(crate) fn stream_window(worker: &WorkerState) -> usize {
    worker.limits.http2_stream_window.min(worker.memory.input_limit() / 64).max(FIRST_WINDOW)
}

/// What lies behind the bytes that have been read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rest {
    /// More may be at hand.
    Unread,
    /// QUIC reports when more has come.
    Awaited,
    Finished,
    Reset,
}

/// The bytes of one read.
pub(super) struct Read {
    first: Bytes,
    /// All the bytes, if there was more than one chunk.
    joined: Vec<u8>,
    pub(super) rest: Rest,
}

impl Read {
    #[inline]
    pub(super) fn bytes(&self) -> &[u8] {
        if self.joined.is_empty() { &self.first } else { &self.joined }
    }
}

pub(super) struct Input {
    /// QUIC's count of STREAM frames, at the last look.
    frames_seen: u64,
    waiting_frames: u64,
    /// The chunks that have been read since that look.
    chunks_read: u64,
    /// How much the connection's window is wider than the first.
    widened: usize,
    /// Since when the frames have waited without half of them being read, and how many have been.
    still_since: Time,
    trickled: u64,
    reservation: Option<Reservation>,
}

impl Input {
    pub(super) fn new(now: Time) -> Self {
        Self {
            frames_seen: 0,
            waiting_frames: 0,
            chunks_read: 0,
            widened: 0,
            still_since: now,
            trickled: 0,
            reservation: None,
        }
    }

    /// Reads about `wanted` bytes at most.
    #[inline]
    pub(super) fn read(&mut self, quic: &mut Connection, id: StreamId, wanted: usize) -> Read {
        let mut read = Read { first: Bytes::new(), joined: Vec::new(), rest: Rest::Reset };
        let mut stream = quic.recv_stream(id);
        let Ok(mut chunks) = stream.read(true) else { return read };
        read.rest = loop {
            if read.bytes().len() >= wanted {
                break Rest::Unread;
            }
            let chunk = match chunks.next(READ_SIZE) {
                Ok(Some(chunk)) => chunk.bytes,
                Ok(None) => break Rest::Finished,
                Err(ReadError::Blocked) => break Rest::Awaited,
                Err(ReadError::Reset(_)) => break Rest::Reset,
            };
            self.chunks_read += 1;
            if read.first.is_empty() {
                read.first = chunk;
                continue;
            }
            if read.joined.is_empty() {
                read.joined.reserve(wanted + chunk.len());
                read.joined.extend_from_slice(&read.first);
            }
            read.joined.extend_from_slice(&chunk);
        };
        // The end may have come in an empty frame of its own.
        self.chunks_read += u64::from(read.rest == Rest::Finished);
        read
    }

    /// Counts what QUIC holds, and sets the window. `wanted` is how much the bodies that are under
    /// way could use, or `None` if no request expects input.
    #[inline]
    pub(super) fn review(
        &mut self,
        wanted: Option<usize>,
        quic: &mut Connection,
        worker: &WorkerState,
    ) {
        let frames = quic.stats().frame_rx.stream;
        let new = frames - std::mem::replace(&mut self.frames_seen, frames);
        let read = std::mem::take(&mut self.chunks_read);
        self.waiting_frames = (self.waiting_frames + new).saturating_sub(read);
        self.trickled += read;
        if self.trickled >= self.waiting_frames / 2 {
            (self.still_since, self.trickled) = (worker.now, 0);
        }
        if wanted.is_none() {
            self.waiting_frames = self.waiting_frames.min(MOST_WAITING_WHEN_IDLE);
        }
        if wanted.is_some() || self.waiting_frames > 0 || self.reservation.is_some() {
            self.resize(wanted, quic, worker);
        }
    }

    #[inline(never)]
    fn resize(&mut self, wanted: Option<usize>, quic: &mut Connection, worker: &WorkerState) {
        let WorkerState { limits, memory, .. } = worker;
        let waiting = self.waiting_bytes();
        let held_by_others = memory.input().saturating_sub(self.held_bytes());
        let spare = (memory.input_limit() / SPARE_INPUT_DIVISOR).saturating_sub(held_by_others);
        let for_speed = wanted.unwrap_or(0).min(spare).min(limits.http2_connection_window);
        // Data that waits for one handler must not shut the window for other requests.
        let is_crowded = memory.excess_input() > 0;
        let for_waiting = if wanted.is_none() || is_crowded { 0 } else { waiting };
        let target = for_speed.max(for_waiting).next_multiple_of(FIRST_WINDOW);
        if target > self.widened || target < self.widened / 2 {
            self.widened = target;
            // QUIC announces credit only once that is an eighth of the window.
            let window = FIRST_WINDOW + target + target / 4;
            quic.set_receive_window(VarInt::try_from(window).unwrap_or(VarInt::MAX));
        }
        match (self.widened.max(waiting), &mut self.reservation) {
            (0, _) => self.reservation = None,
            (held, Some(reservation)) => reservation.set(held),
            (held, None) => self.reservation = Some(Reservation::for_input(held, memory)),
        }
    }

    fn waiting_bytes(&self) -> usize {
        (self.waiting_frames as usize).saturating_mul(HELD_PER_FRAME)
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.reservation.as_ref().map_or(0, Reservation::bytes)
    }

    /// The input that waits, if there is more than miscounting could explain.
    pub(super) fn stall(&self, now: Time) -> Option<Stall> {
        let still_for: Duration = now.since(self.still_since);
        (self.waiting_frames > MOST_WAITING_WHEN_IDLE)
            .then(|| Stall { bytes: self.waiting_bytes(), still_for })
    }
}
