//! The bounds on floods (RFC 9113, 10.5).
//!
//! A proxy carries the requests of many users on one connection, so there are two bounds:
//!
//! - Work that a request can waste, such as a handler that is cancelled, adds time to a debt. While
//!   the debt is too high, the connection is not read. It never ends for that.
//! - Frames that belong to no request, such as PING, cost tokens. Requests, data and time earn
//!   tokens, so no request can use them up. A connection that runs out of tokens ends.

use std::time::Duration;

use crate::config::Limits;
use crate::state::WorkerState;
use crate::sys::Time;

const BASE_TOKENS: usize = 1000;
const TOKENS_PER_STREAM: usize = 8;
const TIME_PER_TOKEN: Duration = Duration::from_millis(5);
/// More than the WINDOW_UPDATE, PRIORITY, RST_STREAM and PING frames that clients send with a request.
const TOKENS_PER_REQUEST: i64 = 8;

const MAX_DEBT: Duration = Duration::from_millis(300);
const MIN_PAUSE: Duration = Duration::from_millis(10);
/// A client may cancel all the streams that it may have open once in this time, for ever.
const CANCEL_PERIOD: Duration = Duration::from_millis(100);
/// A low limit on streams does not make a cancellation dearer than this share of the period.
const MIN_CANCELS_PER_PERIOD: usize = 256;

/// An ordinary header block decodes to its strings and, once, to each entry of the tables.
const ORDINARY_EXPANSION: usize = 8 * 1024;

/// Work that has served nobody.
#[derive(Clone, Copy)]
pub(super) enum Waste {
    /// A handler was started, and its stream was reset before the answer.
    Handler,
    /// A request was decoded and reset, and no handler was dropped for it.
    Request,
    /// A frame that moved next to nothing, or one for which no token was left.
    Frame,
    /// A header block has expanded to this many bytes more than an ordinary one does.
    Expansion(usize),
}

impl Waste {
    fn cost(self, limits: &Limits) -> Duration {
        match self {
            Self::Handler => {
                let cancels = limits.http2_max_streams.max(MIN_CANCELS_PER_PERIOD);
                CANCEL_PERIOD / u32::try_from(cancels).unwrap_or(u32::MAX)
            }
            Self::Request => Duration::from_micros(10),
            Self::Frame => Duration::from_micros(100),
            Self::Expansion(bytes) => Duration::from_nanos(4 * bytes as u64),
        }
    }
}

pub(super) struct FloodGuard {
    /// Earning may take this past the maximum, until the next charge.
    tokens: i64,
    refilled_at: Time,
    /// When the passing of time will have paid off the debt.
    debt_ends: Time,
    pause_ends: Option<Time>,
}

impl FloodGuard {
    pub(super) fn new(worker: &WorkerState) -> Self {
        let WorkerState { now, ref limits, .. } = *worker;
        Self { tokens: max_tokens(limits), refilled_at: now, debt_ends: now, pause_ends: None }
    }

    #[inline(always)]
    pub(super) fn earn_for_request(&mut self) {
        self.tokens += TOKENS_PER_REQUEST;
    }

    /// Each DATA frame pays for a PING, with which gRPC measures the link.
    #[inline(always)]
    pub(super) fn earn_for_data(&mut self, frames: u32) {
        self.tokens += i64::from(frames);
    }

    /// Takes a token for a frame that serves no request.
    pub(super) fn charge_frame(&mut self, worker: &WorkerState) {
        let WorkerState { now, ref limits, .. } = *worker;
        let earned = now.since(self.refilled_at).as_nanos() / TIME_PER_TOKEN.as_nanos();
        if earned > 0 {
            self.refilled_at = now;
        }
        self.tokens = (self.tokens + earned as i64).min(max_tokens(limits)) - 1;
        if self.is_out_of_tokens() {
            self.charge_waste(Waste::Frame, worker);
        }
    }

    #[inline(always)]
    pub(super) fn is_out_of_tokens(&self) -> bool {
        self.tokens < 0
    }

    pub(super) fn charge_waste(&mut self, waste: Waste, worker: &WorkerState) {
        let WorkerState { now, ref limits, .. } = *worker;
        self.debt_ends = self.debt_ends.max(now) + waste.cost(limits);
        let excess = self.debt_ends.since(now).saturating_sub(MAX_DEBT);
        if !excess.is_zero() {
            self.pause_ends = Some(now + excess.max(MIN_PAUSE));
        }
    }

    /// Charges for a header block of `block_len` bytes that has decoded to `size`.
    #[inline(always)]
    pub(super) fn charge_expansion(&mut self, block_len: usize, size: usize, worker: &WorkerState) {
        if size > ORDINARY_EXPANSION {
            // Huffman's code and the records' prefixes make less than twice as much of a string.
            let excess = size.saturating_sub(2 * block_len + ORDINARY_EXPANSION);
            self.charge_waste(Waste::Expansion(excess), worker);
        }
    }

    /// Whether the debt is on its way to a pause, so that it pays to look for waste in advance.
    #[inline(always)]
    pub(super) fn is_deep_in_debt(&self, now: Time) -> bool {
        self.debt_ends > now && self.debt_ends.since(now) > MAX_DEBT / 2
    }

    /// When the connection may be read again, if it may not be now.
    #[inline(always)]
    pub(super) fn pause_ends(&self) -> Option<Time> {
        self.pause_ends
    }

    #[inline(always)]
    pub(super) fn end_pause_if_due(&mut self, now: Time) {
        self.pause_ends.take_if(|ends| *ends <= now);
    }
}

fn max_tokens(limits: &Limits) -> i64 {
    let for_streams = limits.http2_max_streams.saturating_mul(TOKENS_PER_STREAM);
    for_streams.saturating_add(BASE_TOKENS).min(i32::MAX as usize) as i64
}
