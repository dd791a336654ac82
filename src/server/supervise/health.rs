//! The state that `/live`, `/ready` and `/metrics` report, with what the program adds to it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};
use std::{fmt, io};

use super::hook::Hook;
use crate::metrics::{Page, WorkerMetrics};
use crate::transport::Layers;

const CONDITION_TIMEOUT: Duration = Duration::from_secs(1);
const METRICS_TIMEOUT: Duration = Duration::from_secs(3);

/// What a program adds to `/ready` and `/metrics`.
#[derive(Clone, Default)]
pub(crate) struct HealthAdditions {
    pub(crate) conditions: Vec<Arc<dyn Fn() -> bool + Send + Sync>>,
    pub(crate) metrics: Vec<Arc<dyn Fn() -> String + Send + Sync>>,
}

impl fmt::Debug for HealthAdditions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut f = f.debug_struct("HealthAdditions");
        f.field("conditions", &self.conditions.len()).field("metrics", &self.metrics.len()).finish()
    }
}

pub(crate) struct Health {
    pub(crate) workers: Vec<Arc<WorkerMetrics>>,
    pub(crate) stall_timeout: Duration,
    /// Those of each listener, for their certificates.
    layers: Vec<Layers>,
    condition: Option<Hook<bool>>,
    extra_metrics: Option<Hook<String>>,
    started: SystemTime,
    stopping: AtomicBool,
}

impl Health {
    /// Fails if a thread cannot be started.
    pub(crate) fn new(
        workers: Vec<Arc<WorkerMetrics>>,
        stall_timeout: Duration,
        layers: Vec<Layers>,
        HealthAdditions { conditions, metrics }: HealthAdditions,
    ) -> io::Result<Self> {
        let condition = (!conditions.is_empty()).then(|| {
            let all_hold = move || conditions.iter().all(|holds| holds());
            Hook::spawn("ready_when", CONDITION_TIMEOUT, all_hold)
        });
        let extra_metrics = (!metrics.is_empty()).then(|| {
            let render = move || metrics.iter().map(|render| as_part(&render())).collect();
            Hook::spawn("extra_metrics", METRICS_TIMEOUT, render)
        });
        Ok(Self {
            workers,
            stall_timeout,
            layers,
            condition: condition.transpose()?,
            extra_metrics: extra_metrics.transpose()?,
            started: SystemTime::now(),
            stopping: AtomicBool::new(false),
        })
    }

    pub(crate) fn set_stopping(&self) {
        self.stopping.store(true, Ordering::Relaxed);
    }

    /// Whether the program's conditions hold. It blocks for up to a second.
    pub(crate) fn is_program_ready(&self) -> bool {
        self.condition.as_ref().is_none_or(|condition| condition.ask_and_block() == Ok(true))
    }

    pub(super) fn live(&self) -> Result<(), String> {
        match self.workers.iter().position(|worker| worker.stalled() >= self.stall_timeout) {
            Some(index) => Err(format!("worker {index} is stalled")),
            None => Ok(()),
        }
    }

    pub(super) async fn ready(&self) -> Result<(), String> {
        if self.stopping.load(Ordering::Relaxed) {
            return Err("stopping".into());
        }
        self.live()?;
        match &self.condition {
            Some(condition) if !condition.ask().await? => Err("the program is not ready".into()),
            _ => Ok(()),
        }
    }

    /// The server's metrics, and then the program's.
    pub(super) async fn metrics(&self) -> String {
        let ready = self.ready().await.is_ok();
        let extra = match &self.extra_metrics {
            Some(hook) => hook.ask().await.unwrap_or_else(|why| format!("# {why}\n")),
            None => String::new(),
        };
        let certificates = self.layers.iter().flat_map(Layers::certificate_expiries).collect();
        let page = Page { workers: &self.workers, started: self.started, ready, certificates };
        format!("{page}{extra}")
    }
}

/// Makes a whole page fit to stand within another: each line is ended, and OpenMetrics's mark for
/// the end is dropped.
fn as_part(page: &str) -> String {
    page.lines().filter(|&line| line != "# EOF").flat_map(|line| [line, "\n"]).collect()
}
