//! What a seed decides for a whole run.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use crate::buffer::MemoryBound;
use crate::config::Limits;
use crate::simulation::backend::Kernel;
use crate::sys::Time;

#[derive(Clone, Debug)]
pub(super) struct Scenario {
    pub(super) limits: Limits,
    pub(super) kernel: Kernel,
    pub(super) workers: usize,
    /// Whether they accept from one queue, and whether they have a balancer.
    pub(super) shares_listener: bool,
    pub(super) balances: bool,
    /// For each worker, the time in which it is stopped while the clients go on.
    pub(super) pauses: Vec<Range<Time>>,
    /// How many connections the process has descriptors for.
    pub(super) descriptors: usize,
    pub(super) clients: usize,
    /// Most clients start a long poll, and then half-close or leave.
    pub(super) has_long_polls: bool,
    pub(super) cancel_on_close: bool,
    pub(super) proxy: bool,
    /// The server speaks HTTP/2, and so do most clients.
    pub(super) http2: bool,
    /// Most clients upgrade to WebSocket.
    #[cfg(feature = "websocket")]
    pub(super) websocket: bool,
    /// The largest body. Most runs have small ones, and small buffers to match, to be quick.
    pub(super) largest: usize,
    /// Whether the workers may run out of room for bodies.
    pub(super) is_short_of_memory: bool,
    /// When the orders come. If the clients are done before, the drain starts then.
    pub(super) drain: Time,
    pub(super) stop: Time,
}

impl Scenario {
    pub(super) fn new(rng: &mut Rng, trace: bool) -> Self {
        let largest = match rng.u8(..100) {
            0..3 => 150_000,
            3..20 => 4000,
            _ => 100,
        };
        let is_short_of_memory = rng.u8(..10) == 0;
        let pings = rng.u8(..4) == 0;
        let mut seconds =
            |least: u64, most: u64| Duration::from_millis(rng.u64(least * 1000..most * 1000));
        let limits = Limits::new()
            .head_timeout(seconds(2, 10))
            .body_timeout(seconds(2, 10))
            .body_total_timeout(seconds(5, 20))
            .idle_timeout(seconds(2, 20))
            .write_timeout(seconds(2, 20))
            .linger_timeout(seconds(1, 4))
            .linger_total_timeout(seconds(2, 8))
            .drain_grace(seconds(1, 3))
            .shutdown_timeout(seconds(1, 25))
            .http2_ping_interval(if pings { seconds(2, 10) } else { Duration::MAX })
            .http2_max_streams([2, 256, 256][rng.usize(..3)])
            .http2_stream_window([0, 100_000][rng.usize(..2)])
            .http2_connection_window([0, 1 << 20][rng.usize(..2)])
            .max_body(largest)
            .max_unsent([1, 300, 4096, 65_536][rng.usize(..4)])
            .max_connections([1, 2, 100, 100][rng.usize(..4)]);
        let kernel = Kernel {
            completes_late: rng.bool(),
            buffers: [1, 2, 100][rng.usize(..3)],
            buffer_size: (largest / 30).max([1, 16, 4096][rng.usize(..3)]),
            dates_input: false,
            handshake_cost: Duration::ZERO,
            trace,
        };
        let mut soon = || Duration::from_micros(rng.u64(..20_000_000) >> rng.u8(..16));
        let (drain, stop) = (Time::ZERO + soon(), soon());
        let drain = if rng.u8(..3) == 0 { drain } else { Time::NEVER };
        let stop = if rng.u8(..4) == 0 { drain + stop } else { Time::NEVER };
        let workers = [1, 1, 2, 3][rng.usize(..4)];
        Self {
            limits,
            kernel,
            workers,
            shares_listener: rng.bool(),
            balances: workers > 1 && rng.u8(..4) > 0,
            pauses: pauses(workers, rng),
            descriptors: [1, 3, 100, 100][rng.usize(..4)],
            clients: rng.usize(1..=4 + 2 * workers),
            has_long_polls: rng.u8(..4) == 0,
            cancel_on_close: rng.u8(..5) == 0,
            proxy: rng.u8(..8) == 0,
            http2: rng.bool() && cfg!(feature = "http2"),
            #[cfg(feature = "websocket")]
            websocket: rng.u8(..4) == 0,
            largest,
            is_short_of_memory,
            drain,
            stop,
        }
    }

    /// Only input may be short, which is less than any setting would give.
    pub(super) fn memory_bound(&self) -> Arc<MemoryBound> {
        let input_limit = if self.is_short_of_memory { self.largest + 100 } else { 1 << 30 };
        MemoryBound::new(input_limit, usize::MAX, self.workers)
    }

    /// How long the route that never answers is given.
    pub(super) fn handler_timeout(&self) -> Duration {
        self.limits.head_timeout + self.limits.linger_timeout
    }

    /// A pause that may or may not outlast a timeout. Some end within a turn or two of one.
    pub(super) fn long_pause(&self, rng: &mut Rng) -> Duration {
        let Limits { head_timeout, body_timeout, idle_timeout, write_timeout, .. } = self.limits;
        let timeout = [head_timeout, body_timeout, idle_timeout, write_timeout][rng.usize(..4)];
        match rng.u8(..4) {
            0 => timeout + Duration::from_micros(rng.u64(..100)) - Duration::from_micros(50),
            _ => timeout.mul_f64(rng.f64() * 1.2),
        }
    }
}

/// Stops no worker, the whole process, or each worker at a time of its own.
fn pauses(workers: usize, rng: &mut Rng) -> Vec<Range<Time>> {
    let kind = rng.u8(..4);
    let mut pause = || {
        let start = Time::ZERO + Duration::from_micros(rng.u64(..10_000_000) >> rng.u8(..12));
        start..start + Duration::from_millis(rng.u64(10..25_000))
    };
    match kind {
        0 => vec![pause(); workers],
        1 => (0..workers).map(|_| pause()).collect(),
        _ => vec![Time::NEVER..Time::NEVER; workers],
    }
}
