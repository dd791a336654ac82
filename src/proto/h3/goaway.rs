//! Ending a connection without losing a request (RFC 9114, 5.2).
//!
//! A first GOAWAY only stops the client from starting requests. Those that were on their way are
//! served. After a grace, a second one names the first stream that is not.

use std::time::Duration;

use quinn_proto::Connection;

use super::control::{ControlStream, Receipt};
use crate::state::WorkerState;
use crate::sys::Time;

/// The highest id that a request's stream can have.
const HIGHEST_ID: u64 = (1 << 62) - 4;

/// A request that was lost on its way is sent again within this many round trips, and this margin.
const ROUND_TRIPS: u32 = 4;
const MARGIN: Duration = Duration::from_millis(100);

/// A client that has not acknowledged the first GOAWAY gets this many graces.
const GRACES_IF_SILENT: u32 = 3;

pub(super) enum GoAway {
    NotSent,
    Announced {
        receipt: Receipt,
        at: Time,
        grace: Duration,
    },
    /// The connection stays open until the client has the frame, or `until` then.
    Final {
        receipt: Receipt,
        first_rejected: u64,
        until: Time,
    },
}

impl GoAway {
    #[inline]
    pub(super) fn is_sent(&self) -> bool {
        !matches!(self, Self::NotSent)
    }

    #[inline]
    pub(super) fn rejects(&self, stream: u64) -> bool {
        matches!(self, Self::Final { first_rejected, .. } if stream >= *first_rejected)
    }

    pub(super) fn announce(
        &mut self,
        control: &mut ControlStream,
        quic: &Connection,
        worker: &WorkerState,
    ) {
        let grace = worker.limits.drain_grace.max(quic.rtt() * ROUND_TRIPS + MARGIN);
        *self = Self::Announced { receipt: control.send_goaway(HIGHEST_ID), at: worker.now, grace };
    }

    /// When [`name_first_rejected`](Self::name_first_rejected) is due.
    pub(super) fn grace_ends(&self) -> Time {
        match self {
            Self::Announced { receipt, at, grace } if receipt.is_acknowledged() => *at + *grace,
            Self::Announced { at, grace, .. } => *at + grace.saturating_mul(GRACES_IF_SILENT),
            Self::NotSent | Self::Final { .. } => Time::NEVER,
        }
    }

    pub(super) fn name_first_rejected(
        &mut self,
        first_rejected: u64,
        control: &mut ControlStream,
        now: Time,
    ) {
        let until = match self {
            Self::Announced { receipt, grace, .. } if receipt.is_acknowledged() => now + *grace,
            Self::Announced { .. } => now,
            Self::NotSent => now + MARGIN,
            Self::Final { .. } => return,
        };
        *self = Self::Final { receipt: control.send_goaway(first_rejected), first_rejected, until };
    }

    /// From when on the connection may close, as far as GOAWAY is concerned.
    pub(super) fn allows_close_at(&self) -> Time {
        match self {
            Self::Final { receipt, .. } if receipt.is_acknowledged() => Time::ZERO,
            Self::Final { until, .. } => *until,
            Self::NotSent | Self::Announced { .. } => Time::NEVER,
        }
    }
}
