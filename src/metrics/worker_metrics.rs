//! Everything that is measured about one worker.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use super::histogram::Histogram;
use super::line::LogFormat;
use super::queue::LineQueue;
use super::{Counters, Observer, Record};
use crate::sys::{ThreadClock, Time};

/// One worker's measurements. The worker writes them, and the metrics page reads them.
#[derive(Debug)]
pub(crate) struct WorkerMetrics {
    pub(crate) counters: Arc<Counters>,
    pub(super) histogram: Option<Histogram>,
    pub(super) log: Option<(Arc<LineQueue>, LogFormat)>,
    /// The name of the worker's backend, and its CPU if it is pinned.
    pub(super) identity: OnceLock<(String, Option<usize>)>,
    clock: OnceLock<Option<ThreadClock>>,
    /// The last reading of the thread's CPU clock. It is kept because the clock ends with the
    /// thread.
    busy_nanoseconds: AtomicU64,
    stalled_nanoseconds: AtomicU64,
}

impl WorkerMetrics {
    pub(crate) fn new(histogram: bool, log: Option<(Arc<LineQueue>, LogFormat)>) -> Arc<Self> {
        Arc::new(Self {
            counters: Arc::default(),
            histogram: histogram.then(Histogram::default),
            log,
            identity: OnceLock::new(),
            clock: OnceLock::new(),
            busy_nanoseconds: AtomicU64::new(0),
            stalled_nanoseconds: AtomicU64::new(0),
        })
    }

    /// The worker calls this once, on its own thread.
    pub(crate) fn register_thread(&self, backend: String, cpu: Option<usize>) {
        self.identity.get_or_init(|| (backend, cpu));
        self.clock.get_or_init(ThreadClock::current);
    }

    /// The function that the worker calls for each reply. `None` if there is neither a histogram
    /// nor an access log.
    pub(crate) fn observer(self: &Arc<Self>) -> Option<Observer> {
        if self.histogram.is_none() && self.log.is_none() {
            return None;
        }
        let this = Arc::clone(self);
        let line = std::cell::RefCell::new(Vec::new());
        let observe = move |record: &Record<'_>| {
            let took = Time::now().since(record.started);
            if let Some(histogram) = &this.histogram {
                histogram.record(took);
            }
            if let Some((queue, format)) = &this.log {
                let line = &mut *line.borrow_mut();
                line.clear();
                format.write(line, record, SystemTime::now(), took);
                queue.push(line);
            }
        };
        Some(std::rc::Rc::new(observe))
    }

    /// Whether the access log has fields that come from a request's headers.
    pub(crate) fn logs_headers(&self) -> bool {
        self.log.as_ref().is_some_and(|(_, format)| *format != LogFormat::Text)
    }

    /// The CPU time that the worker's thread has used.
    pub(super) fn busy(&self) -> Duration {
        let now = self.clock.get().and_then(|clock| clock.as_ref()?.read()).unwrap_or_default();
        let last = self.busy_nanoseconds.fetch_max(now.as_nanos() as u64, Relaxed);
        now.max(Duration::from_nanos(last))
    }

    /// How long the worker's loop has been stuck, as of the stall detector's last check.
    pub(crate) fn stalled(&self) -> Duration {
        Duration::from_nanos(self.stalled_nanoseconds.load(Relaxed))
    }

    pub(crate) fn set_stalled(&self, time: Duration) {
        self.stalled_nanoseconds.store(time.as_nanos() as u64, Relaxed);
    }
}
