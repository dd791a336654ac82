//! Counters that one worker writes and any thread may read.

use std::cell::OnceCell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use http::StatusCode;

use super::peak::RecentPeak;
use crate::buffer::MemoryAccount;
use crate::message::{Late, Refusal};
use crate::sys::udp::DropCounter;

thread_local! {
    /// The counters of the worker that this thread runs.
    static CURRENT: OnceCell<Arc<Counters>> = const { OnceCell::new() };
}

/// A number with a single writer, which therefore needs no locked instruction.
#[derive(Debug, Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub(crate) fn add(&self, amount: u64) {
        self.0.store(self.get().wrapping_add(amount), Relaxed);
    }

    #[inline]
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

macro_rules! reasons {
    ($(#[$doc:meta])* $name:ident { $($variant:ident $label:literal),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum $name {
            $($variant),*
        }

        impl $name {
            /// The metric label of each reason, indexed by the reason.
            pub(crate) const LABELS: &[&str] = &[$($label),*];
        }
    };
}

reasons! {
    /// Why the server turned a request or a connection away.
    #[cfg_attr(not(all(feature = "tls", feature = "http2")), allow(dead_code))]
    Refused {
        Malformed "malformed",
        Unsupported "unsupported",
        LineTooLong "request_line_too_long",
        HeadTooLarge "head_too_large",
        BodyTooLarge "body_too_large",
        NoMemory "buffer_limit",
        ProxyHeader "proxy_header",
        Tls "tls",
        StreamLimit "stream_limit",
        Flood "flood",
        Overload "overload",
    }
}

reasons! {
    /// What took too long.
    TimedOut {
        Head "head",
        Body "body",
        Idle "idle",
        Write "write",
        Handler "handler",
        Handshake "handshake",
        Shutdown "shutdown",
    }
}

/// One worker's counters. They are aligned so that no two workers share a cache line, or a
/// prefetched pair of lines.
#[derive(Debug, Default)]
#[repr(align(128))]
pub(crate) struct Counters {
    /// Replies by status class, from 1xx to 5xx. Their sum is the number of requests answered.
    pub(crate) replies: [Counter; 5],
    pub(crate) bytes_received: Counter,
    pub(crate) bytes_sent: Counter,
    /// Turns of the loop.
    pub(crate) turns: Counter,
    pub(crate) accepted: Counter,
    /// Connections that arrived on the worker's own CPU. They are counted only if there is an admin
    /// listener.
    pub(crate) accepted_locally: Counter,
    pub(crate) closed: Counter,
    /// How often the worker has reached its limit on connections.
    pub(crate) limit_reached: Counter,
    /// Half-closed and idle connections that were closed to make room for new ones.
    pub(crate) evicted: Counter,
    /// Connections that were closed at the bound on memory.
    pub(crate) shed: Counter,
    /// QUIC clients that were asked to prove their address.
    pub(crate) quic_retries: Counter,
    pub(crate) panics: Counter,
    /// How long requests have waited for the worker.
    pub(crate) queue_delay: RecentPeak,
    pub(crate) refusals: [Counter; Refused::LABELS.len()],
    pub(crate) timeouts: [Counter; TimedOut::LABELS.len()],
    /// The worker's account, once it has started.
    pub(crate) memory: OnceLock<Arc<MemoryAccount>>,
    /// One for each of the worker's UDP sockets.
    pub(crate) udp_drops: OnceLock<Vec<DropCounter>>,
}

impl Counters {
    /// Makes these the counters of the calling thread.
    pub(crate) fn make_current(self: &Arc<Self>) {
        CURRENT.with(|cell| _ = cell.set(Arc::clone(self)));
    }

    /// Counts for code that has no counters at hand. A thread that is no worker counts nothing.
    #[cold]
    pub(crate) fn with_current(count: impl FnOnce(&Self)) {
        // An error can be dropped with another thread-local, after this one has gone.
        let _ = CURRENT.try_with(|cell| {
            if let Some(counters) = cell.get() {
                count(counters);
            }
        });
    }

    #[inline]
    pub(crate) fn replied(&self, status: StatusCode) {
        self.replies[usize::from(status.as_u16() / 100).clamp(1, 5) - 1].add(1);
    }

    pub(crate) fn refused(&self, reason: Refused) {
        self.refusals[reason as usize].add(1);
    }

    pub(crate) fn count_refusal(&self, refusal: &Refusal) {
        let reason = match (refusal.late(), refusal.status()) {
            (Some(Late::Head), _) => return self.timed_out(TimedOut::Head),
            (Some(Late::Body), _) => return self.timed_out(TimedOut::Body),
            (_, StatusCode::BAD_REQUEST) => Refused::Malformed,
            (_, StatusCode::URI_TOO_LONG) => Refused::LineTooLong,
            (_, StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE) => Refused::HeadTooLarge,
            (_, StatusCode::PAYLOAD_TOO_LARGE) => Refused::BodyTooLarge,
            (_, StatusCode::SERVICE_UNAVAILABLE) => Refused::NoMemory,
            _ => Refused::Unsupported,
        };
        self.refused(reason);
    }

    pub(crate) fn timed_out(&self, reason: TimedOut) {
        self.timeouts[reason as usize].add(1);
    }
}
