//! Every bound on what a peer can make the server hold or wait for.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use crate::buffer::MemoryAccount;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

const DEFAULT_MAX_BUFFERED: usize = 256 * MIB;

/// The largest trailer section. It is small because trailers are never refused for lack of memory.
pub(crate) const MAX_TRAILERS: usize = 8 * KIB;

/// A limit, for setting it from text.
pub(crate) enum Setting<'a> {
    Time(&'a mut Duration),
    Bytes(&'a mut usize),
    Count(&'a mut usize),
    /// A size whose default depends on other things.
    OptionalBytes(&'a mut Option<usize>),
}

/// The type of the field behind a setting.
macro_rules! stored {
    (OptionalBytes $type:ty) => { Option<$type> };
    ($kind:ident $type:ty) => { $type };
}

macro_rules! limits {
    ($($(#[doc = $doc:literal])+ $name:ident: $kind:ident($type:ty) = $default:expr, $variable:literal;)*) => {
        /// Limits and timeouts. `Duration::MAX` turns a timeout off.
        ///
        /// ```
        /// use std::time::Duration;
        /// use corelane::Server;
        ///
        /// let server = Server::new()
        ///     .limits(|limits| limits.max_body(8 << 20).idle_timeout(Duration::from_secs(620)));
        /// ```
        #[derive(Clone, Debug, PartialEq, Eq)]
        #[must_use]
        pub struct Limits {
            $(pub(crate) $name: stored!($kind $type),)*
            /// The variables of the limits that do not have their defaults.
            pub(crate) given: BTreeSet<&'static str>,
        }

        impl Limits {
            /// The defaults.
            pub fn new() -> Self {
                Self { $($name: $default,)* given: BTreeSet::new() }
            }

            $(
                $(#[doc = $doc])+
                #[doc = concat!("\n\nIts variable is `", $variable, "`.")]
                pub fn $name(mut self, value: $type) -> Self {
                    self.$name = value.into();
                    self.given.insert($variable);
                    self
                }
            )*

            /// Each limit, with the name of its variable and its description.
            pub(crate) fn settings(&mut self) -> Vec<(&'static str, &'static str, Setting<'_>)> {
                vec![$(($variable, concat!($($doc),+), Setting::$kind(&mut self.$name))),*]
            }
        }
    };
}

limits! {
    /// The longest request line, without its CRLF (16 KiB). A longer one gets 414.
    max_request_line: Bytes(usize) = 16 * KIB, "CORELANE_MAX_REQUEST_LINE";
    /// The largest request head (72 KiB; AWS load balancers pass on 64). A larger one gets 431.
    max_head: Bytes(usize) = 72 * KIB, "CORELANE_MAX_HEAD";
    /// The most headers, and the most trailers (128). More get 431.
    max_headers: Count(usize) = 128, "CORELANE_MAX_HEADERS";
    /// The largest request body where the route sets no limit (1 MiB). A larger one gets 413.
    max_body: Bytes(usize) = MIB, "CORELANE_MAX_BODY";
    /// The request bytes that one worker holds at once (256 MiB). What does not fit gets 503.
    max_buffered: OptionalBytes(usize) = None, "CORELANE_MAX_BUFFERED";
    /// The input and output that one worker holds at once (its part of half of the cgroup's or the
    /// host's memory, and no less than a `max_buffered` that is set). Beyond it, the connections
    /// that hold most and move least are closed.
    max_memory: OptionalBytes(usize) = None, "CORELANE_MAX_MEMORY";
    /// The unsent output at which a connection's requests have to wait (64 KiB).
    max_unsent: Bytes(usize) = 64 * KIB, "CORELANE_MAX_UNSENT";
    /// The most connections of one worker (25,000). More wait until one closes.
    max_connections: Count(usize) = 25_000, "CORELANE_MAX_CONNECTIONS";
    /// The length of each listener's queue, which the kernel caps at `somaxconn` (that cap).
    backlog: Count(usize) = i32::MAX as usize, "CORELANE_BACKLOG";
    /// The most requests that one HTTP/2 connection may have under way (256).
    http2_max_streams: Count(usize) = 256, "CORELANE_HTTP2_MAX_STREAMS";
    /// The most request body that an HTTP/2 client may send ahead on one stream (2 MiB, and never
    /// less than 65,535 bytes).
    http2_stream_window: Bytes(usize) = 2 * MIB, "CORELANE_HTTP2_STREAM_WINDOW";
    /// The request body that may be on its way on one HTTP/2 connection (8 MiB, and never less than
    /// 65,535 bytes).
    http2_connection_window: Bytes(usize) = 8 * MIB, "CORELANE_HTTP2_CONNECTION_WINDOW";
    /// The silence after which an HTTP/2 client is pinged (off). It has as long again to answer.
    http2_ping_interval: Time(Duration) = Duration::MAX, "CORELANE_HTTP2_PING_INTERVAL";
    /// The time for a request head, from its first byte, and for a handshake (10 s). Then 408.
    head_timeout: Time(Duration) = Duration::from_secs(10), "CORELANE_HEAD_TIMEOUT";
    /// The longest pause within a request body (65 s). Then 408.
    body_timeout: Time(Duration) = Duration::from_secs(65), "CORELANE_BODY_TIMEOUT";
    /// The time for a whole request body that is buffered (300 s). Then 408.
    body_total_timeout: Time(Duration) = Duration::from_secs(300), "CORELANE_BODY_TOTAL_TIMEOUT";
    /// The time for an async handler where the route sets none (no limit). Then 503.
    handler_timeout: Time(Duration) = Duration::MAX, "CORELANE_HANDLER_TIMEOUT";
    /// How long an idle connection stays open (75 s). Keep it above your load balancer's.
    idle_timeout: Time(Duration) = Duration::from_secs(75), "CORELANE_IDLE_TIMEOUT";
    /// How long a client may read nothing of its reply (65 s). Then it is cut off.
    write_timeout: Time(Duration) = Duration::from_secs(65), "CORELANE_WRITE_TIMEOUT";
    /// The longest pause in the input that is discarded after a final reply (2 s).
    linger_timeout: Time(Duration) = Duration::from_secs(2), "CORELANE_LINGER_TIMEOUT";
    /// How long input is discarded after a final reply, in all (10 s).
    linger_total_timeout: Time(Duration) = Duration::from_secs(10), "CORELANE_LINGER_TOTAL_TIMEOUT";
    /// How long an idle connection stays open while the server drains (1 s).
    drain_grace: Time(Duration) = Duration::from_secs(1), "CORELANE_DRAIN_GRACE";
    /// How long the server drains before it closes what is left (25 s).
    shutdown_timeout: Time(Duration) = Duration::from_secs(25), "CORELANE_SHUTDOWN_TIMEOUT";
    /// How long the old process may finish its requests after an upgrade (1 h). A stop that comes
    /// in that time leaves it the shutdown timeout.
    handover_timeout: Time(Duration) = Duration::from_secs(3600), "CORELANE_HANDOVER_TIMEOUT";
}

impl Limits {
    /// The body limit, if the program or a variable gave one. No limit is `u64::MAX`.
    #[allow(dead_code)]
    pub(crate) fn given_max_body(&self) -> Option<u64> {
        self.given.contains("CORELANE_MAX_BODY").then_some(self.max_body as u64)
    }

    /// Gives `max_memory` its default, unless it is set. `share` is the worker's part of the memory.
    pub(crate) fn default_max_memory(&mut self, share: usize) {
        self.max_memory.get_or_insert(share.max(self.max_buffered.unwrap_or(0)));
    }

    pub(super) fn memory_account(&self) -> Arc<MemoryAccount> {
        let input_limit = self.max_buffered.unwrap_or(DEFAULT_MAX_BUFFERED);
        MemoryAccount::new(input_limit, self.max_memory.unwrap_or(usize::MAX))
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self::new()
    }
}
