//! The receiving half of a stream, with its flow-control window (RFC 9113, 5.2).
//!
//! The server has to hold whatever a window lets in, even if the handler stops reading. So a window
//! starts narrow. It widens only for a fast upload, and only by what the memory account can spare.
//! While input is short, it narrows further.

use std::time::Duration;

use super::frame::{ErrorCode, window_of};
use crate::buffer::Reservation;
use crate::config::Limits;
use crate::message::BodyLength;
use crate::state::WorkerState;
use crate::sys::Time;

const NARROW_WINDOW: usize = 256 * 1024;

/// The window while input is short.
const CROWDED_WINDOW: u32 = 32 * 1024;

/// A window widens only after so much has come. So a client cannot tie up much with little, even
/// where the first window is narrow.
const PROOF: u32 = 96 * 1024;

/// A client that takes longer than this to use half of its window gains nothing from a wider one.
const FAST_UPLOAD: Duration = Duration::from_secs(1);

/// Windows widen only while the server holds less than this part of the input that it may hold.
const SPARE_INPUT_DIVISOR: usize = 4;

/// The window with which each stream starts. Under a small bound on memory it is narrower, since a
/// client may fill those of all its streams at once.
pub(super) fn initial_window(limits: &Limits) -> u32 {
    let share = limits.max_memory.unwrap_or(usize::MAX) / 8 / limits.http2_max_streams;
    window_of(limits.http2_stream_window.min(NARROW_WINDOW).min(share))
}

/// Whether a stream that is collected gets credit while input is short.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Credit {
    NotAsked,
    Withheld,
    /// The window opens once more.
    Released,
}

/// Exists while the client may send on the stream.
pub(super) struct RecvHalf {
    /// How much more the client may send.
    window: u32,
    /// What `window` was when it was last opened.
    full_window: u32,
    opened_at: Time,
    /// Covers the part of `window` that is beyond the initial one.
    reservation: Option<Reservation>,
    /// How much more the request's `content-length` has promised.
    expected: Option<u64>,
    /// How much more the client has to send before its window may widen.
    unproven: u32,
    pub(super) credit: Credit,
}

impl RecvHalf {
    pub(super) fn new(length: BodyLength, worker: &WorkerState) -> Self {
        let expected = if let BodyLength::Exactly(len) = length { Some(len) } else { None };
        let window = initial_window(&worker.limits);
        Self {
            window,
            full_window: window,
            opened_at: worker.now,
            reservation: None,
            expected,
            unproven: PROOF,
            credit: Credit::NotAsked,
        }
    }

    /// Counts a DATA frame of `len` bytes, of which `data_len` are not padding.
    pub(super) fn count_data(&mut self, len: usize, data_len: usize) -> Result<(), ErrorCode> {
        self.unproven = self.unproven.saturating_sub(len as u32);
        self.window = self.window.checked_sub(len as u32).ok_or(ErrorCode::FlowControl)?;
        // RFC 9113, 8.1.1: a body that differs from its stated length is malformed.
        if let Some(expected) = &mut self.expected {
            *expected = expected.checked_sub(data_len as u64).ok_or(ErrorCode::Protocol)?;
        }
        Ok(())
    }

    pub(super) fn is_short_of_its_length(&self) -> bool {
        self.expected.is_some_and(|expected| expected > 0)
    }

    pub(super) fn is_half_used(&self) -> bool {
        self.window <= self.full_window / 2
    }

    pub(super) fn is_shut(&self) -> bool {
        self.window == 0
    }

    /// How long the client has been free to send.
    pub(super) fn open_for(&self, now: Time) -> Duration {
        if self.is_shut() { Duration::ZERO } else { now.since(self.opened_at) }
    }

    pub(super) fn reserved_bytes(&self) -> usize {
        self.reservation.as_ref().map_or(0, Reservation::bytes)
    }

    /// Shrinks the reservation by the data that has arrived, which counts where it is kept.
    pub(super) fn release_used_window(&mut self, limits: &Limits) {
        if let Some(reservation) = &mut self.reservation {
            reservation.set(self.window.saturating_sub(initial_window(limits)) as usize);
        }
    }

    /// Opens the window again. Returns the credit to send, which is zero if the window has narrowed.
    pub(super) fn reopen(&mut self, may_widen: bool, worker: &WorkerState) -> u32 {
        let is_fast = worker.now.since(self.opened_at) < FAST_UPLOAD;
        let initial = initial_window(&worker.limits);
        self.full_window = if worker.memory.is_input_short() {
            CROWDED_WINDOW
        } else if may_widen && is_fast && self.unproven == 0 {
            self.widest_window(worker)
        } else {
            initial
        };
        (self.opened_at, self.credit) = (worker.now, Credit::NotAsked);
        let credit = self.full_window.saturating_sub(self.window);
        self.window += credit;
        self.reservation = (self.window > initial)
            .then(|| Reservation::for_input((self.window - initial) as usize, &worker.memory));
        credit
    }

    fn widest_window(&self, worker: &WorkerState) -> u32 {
        let WorkerState { limits, memory, .. } = worker;
        let held_by_others = memory.input().saturating_sub(self.reserved_bytes());
        let spare = (memory.input_limit() / SPARE_INPUT_DIVISOR).saturating_sub(held_by_others);
        let spare = spare.min(memory.limit().saturating_sub(memory.total()));
        let initial = initial_window(limits);
        let useful = self.expected.map_or(usize::MAX, |len| len.try_into().unwrap_or(usize::MAX));
        window_of(limits.http2_stream_window.min(useful).min(initial as usize + spare)).max(initial)
    }
}
