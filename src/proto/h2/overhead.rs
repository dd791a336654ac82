//! The bound on frames that cause work and serve no request.
//!
//! A connection has a stock of tokens. Such frames cost tokens, while answers, data and the passing
//! of time earn them. So a client that gets its requests answered never runs out, and a flood does.
//!
//! A rapid reset is the dearest of them, since it starts a handler, and a DATA frame is the cheapest
//! way to earn. So rapid resets also draw on a second stock, which data does not fill.
//!
//! A client whose calls time out gets no answers to pay with. So it may cancel as many streams as it
//! may have open, in each [`CANCEL_PERIOD`], before that costs anything.

use std::time::Duration;

use super::frame::{ConnectionError, fault};
use crate::service::Limits;
use crate::sys::Time;

const BASE_STOCK: usize = 1000;
/// Enough to cancel every stream twice in a row.
const STOCK_PER_STREAM: usize = 8;
const TIME_PER_TOKEN: Duration = Duration::from_millis(5);
const CANCEL_PERIOD: Duration = Duration::from_millis(100);

/// PING, SETTINGS, PRIORITY, an empty or unknown frame, and the like.
pub(super) const FRAME: i64 = 1;
/// A stream that is reset before the client can have seen an answer. It costs more than one earns.
const RAPID_RESET: i64 = 4;
/// Enough for the PRIORITY and WINDOW_UPDATE frames that clients send with a request.
const ANSWER: i64 = 2;
/// Enough for the PING with which gRPC measures the link.
pub(super) const DATA: i64 = 1;

pub(super) struct Overhead {
    /// Earning may take it past the stock, until the next charge.
    tokens: i64,
    /// The same for rapid resets alone.
    reset_tokens: i64,
    stock: i64,
    refilled: Time,
    /// How many more streams may be cancelled for free before the period ends.
    free_cancels: usize,
    cancel_period_ends: Time,
}

impl Overhead {
    pub(super) fn new(limits: &Limits, now: Time) -> Self {
        let per_stream = limits.http2_max_streams.saturating_mul(STOCK_PER_STREAM);
        let stock = per_stream.saturating_add(BASE_STOCK).min(i32::MAX as usize) as i64;
        Self {
            tokens: stock,
            reset_tokens: stock,
            stock,
            refilled: now,
            free_cancels: 0,
            cancel_period_ends: now,
        }
    }

    #[inline(always)]
    pub(super) fn earn(&mut self, tokens: i64) {
        self.tokens += tokens;
    }

    #[inline(always)]
    pub(super) fn earn_answer(&mut self) {
        self.tokens += ANSWER;
        self.reset_tokens += ANSWER;
    }

    /// Takes one of the period's free cancellations, if one is left.
    pub(super) fn take_free_cancel(&mut self, limits: &Limits, now: Time) -> bool {
        if self.cancel_period_ends <= now {
            self.cancel_period_ends = now + CANCEL_PERIOD;
            self.free_cancels = limits.http2_max_streams;
        }
        let is_free = self.free_cancels > 0;
        self.free_cancels -= usize::from(is_free);
        is_free
    }

    pub(super) fn charge_rapid_reset(&mut self, now: Time) -> Result<(), ConnectionError> {
        self.charge(RAPID_RESET, now)?;
        self.reset_tokens = self.reset_tokens.min(self.stock) - RAPID_RESET;
        if self.reset_tokens < 0 {
            return Err(fault!(EnhanceYourCalm, "too many streams are reset before their answers"));
        }
        Ok(())
    }

    /// Like [`charge`](Self::charge), for a caller that cannot fail. The next charge does.
    pub(super) fn deduct(&mut self, tokens: i64) {
        self.tokens = self.tokens.min(self.stock) - tokens;
    }

    pub(super) fn charge(&mut self, tokens: i64, now: Time) -> Result<(), ConnectionError> {
        let earned = now.since(self.refilled).as_nanos() / TIME_PER_TOKEN.as_nanos();
        if earned > 0 {
            self.refilled = now;
            self.tokens += earned as i64;
            self.reset_tokens += earned as i64;
        }
        self.deduct(tokens);
        if self.tokens < 0 {
            return Err(fault!(EnhanceYourCalm, "too many frames that serve no request"));
        }
        Ok(())
    }

    pub(super) fn is_spent(&self) -> bool {
        self.tokens < 0
    }
}
