//! The metrics page, in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use super::counters::Counter;
use super::histogram::BOUNDS;
use super::{Counters, Refused, TimedOut, WorkerMetrics};
use crate::sys::Time;
use crate::sys::udp::DropCounter;

/// The metrics page, which `Display` writes.
pub(crate) struct Page<'a> {
    pub(crate) workers: &'a [Arc<WorkerMetrics>],
    pub(crate) started: SystemTime,
    pub(crate) ready: bool,
    /// When each certificate expires, with its file. Listeners may have a file in common.
    pub(crate) certificates: Vec<(PathBuf, SystemTime)>,
}

type ReadTotal = fn(&Counters) -> u64;

/// The counters that have one value for each worker.
const TOTALS: [(&str, &str, ReadTotal); 10] = [
    ("requests", "Requests answered.", |it| it.replies.iter().map(Counter::get).sum()),
    ("connections_accepted", "Connections accepted.", |it| it.accepted.get()),
    ("connections_local", "Connections that arrived on their worker's own CPU.", |it| {
        it.accepted_locally.get()
    }),
    ("connection_limit_reached", "Times that the limit on connections was reached.", |it| {
        it.limit_reached.get()
    }),
    ("connections_evicted", "Half-closed connections that gave way to new ones.", |it| {
        it.evicted.get()
    }),
    ("connections_shed", "Connections closed at the bound on memory.", |it| it.shed.get()),
    ("received_bytes", "Bytes read from connections.", |it| it.bytes_received.get()),
    ("sent_bytes", "Bytes written to connections.", |it| it.bytes_sent.get()),
    ("panics", "Panics of handlers.", |it| it.panics.get()),
    ("loop_turns", "Turns of the event loop.", |it| it.turns.get()),
];

impl Display for Page<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.process(f)?;
        self.certificates(f)?;
        for (name, help, read) in TOTALS {
            self.per_worker(f, &format!("{name}_total"), help, |it| Some(read(&it.counters)))?;
        }
        let classes = ("class", &["1xx", "2xx", "3xx", "4xx", "5xx"][..]);
        self.per_worker_and_label(f, "replies_total", "Replies by status class.", classes, |it| {
            &it.replies
        })?;
        let help = "Requests and connections that were turned away.";
        self.per_worker_and_label(f, "refusals_total", help, ("reason", Refused::LABELS), |it| {
            &it.refusals
        })?;
        let help = "Timeouts, by what took too long.";
        self.per_worker_and_label(f, "timeouts_total", help, ("reason", TimedOut::LABELS), |it| {
            &it.timeouts
        })?;
        self.per_worker(f, "connections_open", "Connections that are open.", |it| {
            let closed = it.counters.closed.get();
            Some(it.counters.accepted.get().saturating_sub(closed))
        })?;
        self.memory(f)?;
        self.per_worker(f, "loop_busy_seconds_total", "CPU time of the worker's thread.", |it| {
            Some(it.busy().as_secs_f64())
        })?;
        let help = "For how long the event loop has failed to turn.";
        self.per_worker(f, "loop_stalled_seconds", help, |it| Some(it.stalled().as_secs_f64()))?;
        let help = "The longest that a request has waited for the worker, in the last 15 to 30 s.";
        self.per_worker(f, "queue_delay_seconds", help, |it| {
            Some(it.counters.queue_delay.get(Time::now()).as_secs_f64())
        })?;
        if self.workers.iter().any(|it| it.log.is_some()) {
            let help = "Lines that did not reach the access log.";
            self.per_worker(f, "access_log_dropped_total", help, |it| {
                Some(it.log.as_ref()?.0.dropped())
            })?;
        }
        self.quic(f)?;
        self.latency(f)
    }
}

impl Page<'_> {
    fn quic(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.workers.iter().filter_map(|it| it.counters.udp_drops.get()).all(Vec::is_empty) {
            return Ok(());
        }
        let help = "QUIC clients that were asked to prove their address.";
        self.per_worker(f, "quic_retries_total", help, |it| Some(it.counters.quic_retries.get()))?;
        let help = "Datagrams that the kernel has dropped from the worker's UDP sockets.";
        self.per_worker(f, "udp_dropped_total", help, |it| {
            Some(it.counters.udp_drops.get()?.iter().map(DropCounter::get).sum::<u64>())
        })
    }

    fn process(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        family(f, "build_info", "The version of the corelane crate.")?;
        writeln!(f, "corelane_build_info{{version=\"{}\"}} 1", env!("CARGO_PKG_VERSION"))?;
        family(f, "start_time_seconds", "When this process began to serve, in Unix time.")?;
        let started = self.started.duration_since(UNIX_EPOCH).unwrap_or_default();
        writeln!(f, "corelane_start_time_seconds {:.3}", started.as_secs_f64())?;
        family(f, "ready", "Whether /ready answers 200.")?;
        writeln!(f, "corelane_ready {}", u8::from(self.ready))?;
        family(f, "worker_info", "Each worker's backend, and its CPU if it is pinned.")?;
        for (index, worker) in self.workers.iter().enumerate() {
            if let Some((backend, cpu)) = worker.identity.get() {
                let cpu = cpu.map(|cpu| cpu.to_string()).unwrap_or_default();
                let labels = format_args!("worker=\"{index}\",backend=\"{backend}\",cpu=\"{cpu}\"");
                writeln!(f, "corelane_worker_info{{{labels}}} 1")?;
            }
        }
        Ok(())
    }

    fn memory(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let account = self.workers.iter().find_map(|worker| worker.counters.memory.get());
        let Some(bound) = account.map(|account| account.bound()) else { return Ok(()) };
        for (name, help, bytes) in [
            ("memory_held_bytes", "Input and output that is held for clients.", bound.held()),
            (
                "memory_kept_bytes",
                "What caches, pools and receive buffers keep.",
                bound.kept() + bound.fixed(),
            ),
            ("memory_limit_bytes", "The bound on what is held and kept.", bound.limit()),
        ] {
            family(f, name, help)?;
            writeln!(f, "corelane_{name} {bytes}")?;
        }
        Ok(())
    }

    fn certificates(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const NAME: &str = "tls_certificate_expiry_timestamp_seconds";
        let mut by_file = BTreeMap::<String, SystemTime>::new();
        for (file, expiry) in &self.certificates {
            let earliest = by_file.entry(escape(&file.to_string_lossy())).or_insert(*expiry);
            *earliest = *expiry.min(earliest);
        }
        if !by_file.is_empty() {
            family(f, NAME, "When a certificate in service expires, in Unix time.")?;
        }
        for (file, expiry) in by_file {
            let seconds = expiry.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
            writeln!(f, "corelane_{NAME}{{file=\"{file}\"}} {seconds}")?;
        }
        Ok(())
    }

    /// One sample for each worker.
    fn per_worker<T: Display>(
        &self,
        f: &mut fmt::Formatter<'_>,
        name: &str,
        help: &str,
        read: impl Fn(&WorkerMetrics) -> Option<T>,
    ) -> fmt::Result {
        family(f, name, help)?;
        for (index, worker) in self.workers.iter().enumerate() {
            if let Some(value) = read(worker) {
                writeln!(f, "corelane_{name}{{worker=\"{index}\"}} {value}")?;
            }
        }
        Ok(())
    }

    /// One sample for each worker and each value of a second label.
    fn per_worker_and_label(
        &self,
        f: &mut fmt::Formatter<'_>,
        name: &str,
        help: &str,
        (label, values): (&str, &[&str]),
        read: fn(&Counters) -> &[Counter],
    ) -> fmt::Result {
        family(f, name, help)?;
        for (index, worker) in self.workers.iter().enumerate() {
            for (value, counter) in values.iter().zip(read(&worker.counters)) {
                let labels = format_args!("worker=\"{index}\",{label}=\"{value}\"");
                writeln!(f, "corelane_{name}{{{labels}}} {}", counter.get())?;
            }
        }
        Ok(())
    }

    /// One histogram for all workers, since each would add 22 series.
    fn latency(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const NAME: &str = "corelane_request_duration_seconds";
        let all = || self.workers.iter().filter_map(|worker| worker.histogram.as_ref());
        if all().next().is_none() {
            return Ok(());
        }
        writeln!(
            f,
            "# HELP {NAME} From a request's arrival to the last byte of its reply being made."
        )?;
        writeln!(f, "# TYPE {NAME} histogram")?;
        let bounds = BOUNDS.iter().map(|&micros| (micros as f64 / 1e6).to_string());
        let mut count = 0;
        for (index, bound) in bounds.chain(["+Inf".to_owned()]).enumerate() {
            count += all().map(|it| it.buckets[index].get()).sum::<u64>();
            writeln!(f, "{NAME}_bucket{{le=\"{bound}\"}} {count}")?;
        }
        let seconds: f64 = all().map(|it| it.nanoseconds.get() as f64 / 1e9).sum();
        writeln!(f, "{NAME}_sum {seconds}\n{NAME}_count {count}")
    }
}

fn family(f: &mut fmt::Formatter<'_>, name: &str, help: &str) -> fmt::Result {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    writeln!(f, "# HELP corelane_{name} {help}\n# TYPE corelane_{name} {kind}")
}

fn escape(label: &str) -> String {
    label.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n")
}
