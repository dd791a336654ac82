//! The admin listener: one more worker, which is not pinned, and whose requests are not counted.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use http::StatusCode;

use crate::config::{Backend, Config, Limits};
use crate::handler::{Error, Reply, Sent};
use crate::metrics::{Page, WorkerMetrics};
use crate::router::Router;
use crate::transport::Layers;

/// The state that `/live`, `/ready` and `/metrics` report.
pub(crate) struct Health {
    pub(crate) workers: Vec<Arc<WorkerMetrics>>,
    pub(crate) stall_timeout: Duration,
    /// Those of each listener, for their certificates.
    layers: Vec<Layers>,
    started: SystemTime,
    stopping: AtomicBool,
}

impl Health {
    pub(crate) fn new(
        workers: Vec<Arc<WorkerMetrics>>,
        stall_timeout: Duration,
        layers: Vec<Layers>,
    ) -> Arc<Self> {
        Arc::new(Self {
            workers,
            stall_timeout,
            layers,
            started: SystemTime::now(),
            stopping: AtomicBool::new(false),
        })
    }

    pub(crate) fn set_stopping(&self) {
        self.stopping.store(true, Ordering::Relaxed);
    }

    fn live(&self) -> Result<(), String> {
        match self.workers.iter().position(|worker| worker.stalled() >= self.stall_timeout) {
            Some(index) => Err(format!("worker {index} is stalled\n")),
            None => Ok(()),
        }
    }

    fn ready(&self) -> Result<(), String> {
        if self.stopping.load(Ordering::Relaxed) { Err("stopping\n".into()) } else { self.live() }
    }
}

pub(crate) fn router(health: &Arc<Health>) -> Router {
    let live = Arc::clone(health);
    let ready = Arc::clone(health);
    let metrics = Arc::clone(health);
    Router::new()
        .get("/live", move |_, reply| probe_reply(reply, live.live(), "live\n"))
        .get("/ready", move |_, reply| probe_reply(reply, ready.ready(), "ready\n"))
        .get("/metrics", move |_, reply| {
            let Health { workers, layers, started, .. } = &*metrics;
            let certificates = layers.iter().flat_map(Layers::certificate_expiries).collect();
            let page =
                Page { workers, started: *started, ready: metrics.ready().is_ok(), certificates };
            reply.header("Content-Type", "text/plain; version=0.0.4; charset=utf-8").display(page)
        })
}

fn probe_reply(reply: Reply<'_>, state: Result<(), String>, good: &str) -> Result<Sent, Error> {
    match state {
        Ok(()) => reply.text(good),
        Err(why) => reply.status(StatusCode::SERVICE_UNAVAILABLE).text(why),
    }
}

/// The admin listener has settings of its own, so that none of the service's can lock a probe
/// out. A scraper keeps its connection open, and must not hold up the end of the process for long.
pub(crate) fn config() -> Config {
    let limits = Limits::new()
        .max_connections(256)
        .max_head(16 << 10)
        .max_body(4 << 10)
        .drain_grace(Duration::from_millis(250))
        .shutdown_timeout(Duration::from_secs(1));
    Config { backend: Backend::Epoll, http2: false, limits, ..Config::default() }
}
