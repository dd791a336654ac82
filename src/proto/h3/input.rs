//! Reading QUIC's streams, and bounding the input that QUIC holds until then.
//!
//! QUIC holds whatever a window lets in: data behind a gap, and data for a handler that does not
//! read. So the connection's window starts narrow, and widens only by what is in the account.

use bytes::Bytes;
use quinn_proto::{Connection, ReadError, StreamId, VarInt};

use super::error::ErrorCode;
use super::waiting_frames::{HELD_PER_FRAME, WaitingFrames};
use crate::buffer::{Reservation, Stall};
use crate::state::WorkerState;
use crate::sys::Time;

/// The connection's window while no body needs more. It also moves in steps of this size.
pub(crate) const FIRST_WINDOW: usize = 64 * 1024;

/// A stream's turn reads this much at most.
pub(super) const READ_SIZE: usize = 32 * 1024;

/// A duplicate is reported but never read, so a few frames are taken for a miscount. They are part
/// of what any connection costs.
const UNCOUNTED_FRAMES: usize = 4;

/// Fewer frames behind gaps are no reason to refuse anything.
const LEAST_STALLED_FRAMES: usize = 32;

/// Windows widen for speed only while the server holds less than this part of the input that it may.
const SPARE_INPUT_DIVISOR: usize = 4;

const LEAST_STREAM_WINDOW: usize = 16 * 1024;

/// Each stream's window, which cannot change within a connection. Under a small bound on memory it
/// is narrower, since a client may fill those of all its streams at once.
pub(crate) fn stream_window(worker: &WorkerState) -> usize {
    let WorkerState { limits, memory, .. } = worker;
    let share = memory.input_limit() / limits.http2_max_streams.clamp(64, 256);
    limits.http2_stream_window.max(FIRST_WINDOW).min(share.max(LEAST_STREAM_WINDOW))
}

/// Discards a stream's input, and asks the client to send no more of it.
pub(super) fn stop_sending(quic: &mut Connection, id: StreamId, code: ErrorCode) {
    let mut stream = quic.recv_stream(id);
    // A reset has given the client credit for the unread input. quinn-proto would give it again.
    if stream.received_reset() == Ok(None) {
        // This fails only if the input has ended.
        let _ = stream.stop(code.into());
    }
}

/// How many of a connection's bodies may grow, of those that stay in memory until they are whole.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ration {
    All,
    /// Input is short, so the largest goes on, and the others follow when it is whole.
    One,
    /// The connection waits in line for memory, and its window does not widen.
    None,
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

/// What a connection's streams need, and what QUIC holds for them, in bytes.
#[derive(Clone, Copy, Default)]
pub(super) struct Demand {
    /// The window that the bodies which are under way could use.
    pub(super) wanted: usize,
    /// Input that the server has not taken.
    pub(super) unread: usize,
    /// Input that cannot be read until the client has sent what comes before it.
    pub(super) behind_gaps: usize,
}

pub(super) struct Input {
    pub(super) ration: Ration,
    /// All that has been read, up to the last review.
    pub(super) received: u64,
    /// How much the connection's window is to be wider than the first.
    widened: usize,
    /// The window that QUIC has. It lags behind while it narrows.
    window: usize,
    /// What has been read since the last review.
    newly_read: usize,
    /// As of the last review.
    pub(super) unread: usize,
    behind_gaps: usize,
    /// Since when input has waited behind gaps without half as much being read, and how much has been.
    still_since: Time,
    trickled: usize,
    reservation: Option<Reservation>,
}

impl Input {
    pub(super) fn new(now: Time) -> Self {
        Self {
            ration: Ration::All,
            received: 0,
            unread: 0,
            widened: 0,
            window: FIRST_WINDOW,
            newly_read: 0,
            behind_gaps: 0,
            still_since: now,
            trickled: 0,
            reservation: None,
        }
    }

    /// Reads about `wanted` bytes at most.
    #[inline]
    pub(super) fn read(
        &mut self,
        quic: &mut Connection,
        id: StreamId,
        waiting: &mut WaitingFrames,
        wanted: usize,
    ) -> Read {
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
            waiting.note_read();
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
        self.newly_read += read.bytes().len();
        read
    }

    /// Counts what QUIC holds, and sets the window.
    #[inline]
    pub(super) fn review(&mut self, demand: Demand, quic: &mut Connection, worker: &WorkerState) {
        let read = std::mem::take(&mut self.newly_read);
        self.received += read as u64;
        (self.unread, self.behind_gaps) = (demand.unread, demand.behind_gaps);
        self.trickled = self.trickled.saturating_add(read);
        if !self.has_many_gaps() || self.trickled >= self.behind_gaps / 2 {
            (self.still_since, self.trickled) = (worker.now, 0);
        }
        let is_at_rest = self.window == FIRST_WINDOW && self.reservation.is_none();
        if !is_at_rest || demand.wanted + demand.unread + demand.behind_gaps > 0 {
            self.resize(demand, read, quic, worker);
        }
    }

    #[inline(never)]
    fn resize(&mut self, demand: Demand, read: usize, quic: &mut Connection, worker: &WorkerState) {
        let WorkerState { limits, memory, .. } = worker;
        let held_by_others = memory.input().saturating_sub(self.held_bytes());
        let spare = (memory.input_limit() / SPARE_INPUT_DIVISOR).saturating_sub(held_by_others);
        let for_speed = demand.wanted.min(spare).min(limits.http2_connection_window);
        // Data that waits for one handler must not shut the window for other requests.
        let for_unread = if self.ration == Ration::None || demand.unread < FIRST_WINDOW / 4 {
            0
        } else {
            demand.unread
        };
        let target = for_speed.max(for_unread).next_multiple_of(FIRST_WINDOW);
        if target > self.widened || target < self.widened / 2 {
            self.widened = target;
        }
        // QUIC announces credit only once that is an eighth of the window.
        let wanted = FIRST_WINDOW + self.widened + self.widened / 4;
        // Credit cannot be taken back, and QUIC grants anew whatever a window widens by. So one that
        // narrowed faster than it is read would leave the client more credit each time.
        let window = wanted.max(self.window.saturating_sub(read));
        if std::mem::replace(&mut self.window, window) != window {
            quic.set_receive_window(VarInt::try_from(window).unwrap_or(VarInt::MAX));
        }
        let waiting =
            (demand.unread + demand.behind_gaps).saturating_sub(UNCOUNTED_FRAMES * HELD_PER_FRAME);
        match (self.widened.max(waiting), &mut self.reservation) {
            (0, _) => self.reservation = None,
            (held, Some(reservation)) => reservation.set(held),
            (held, None) => self.reservation = Some(Reservation::for_input(held, memory)),
        }
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.reservation.as_ref().map_or(0, Reservation::bytes)
    }

    fn has_many_gaps(&self) -> bool {
        self.behind_gaps >= LEAST_STALLED_FRAMES * HELD_PER_FRAME
    }

    /// The input behind gaps, if there is more than miscounting could explain.
    pub(super) fn stall(&self, now: Time) -> Option<Stall> {
        let stall = Stall { bytes: self.behind_gaps, still_for: now.since(self.still_since) };
        self.has_many_gaps().then_some(stall)
    }
}
