//! The start-up line, which tells the addresses, workers and features that a server has ended up
//! with.

use std::collections::BTreeSet;

use super::listen::group::ListenerGroup;
use super::listen::label::Role;
use super::listen::steering::SteeringDecision;
use super::memory;
use super::supervise::event::ReadyReport;
use crate::backend::BusyPoll;
use crate::{host, logging};

/// The start-up line, without the part on steering, which may change while the server runs.
pub(crate) struct Summary {
    before_steering: String,
    after_steering: String,
}

impl Summary {
    pub(crate) fn line(&self, steering: &[SteeringDecision]) -> String {
        let verdicts = join_distinct(steering.iter().map(|decision| decision.verdict.clone()));
        format!("{}; steering {verdicts}; {}", self.before_steering, self.after_steering)
    }
}

/// Joins the distinct items with "and".
fn join_distinct(items: impl Iterator<Item = String>) -> String {
    Vec::from_iter(items.collect::<BTreeSet<_>>()).join(" and ")
}

/// Logs each distinct warning once, and makes the start-up line.
pub(super) fn summarize(
    groups: &[ListenerGroup],
    placement: &[Option<usize>],
    reports: &[ReadyReport],
    busy_poll: BusyPoll,
    bound: usize,
) -> Summary {
    for warning in reports.iter().flat_map(|report| &report.warnings).collect::<BTreeSet<_>>() {
        logging::warn!("{warning}");
    }
    let addresses = |role| {
        let groups = groups.iter().filter(|group| group.role == role);
        Vec::from_iter(groups.map(|group| format!("{}{}", group.address, group.layers))).join(", ")
    };
    let admin = addresses(Role::Admin);
    let admin = if admin.is_empty() { admin } else { format!("; admin {admin}") };
    let cpus = placement.iter().copied().collect::<Option<Vec<_>>>();
    let cpus = cpus.map_or("unpinned".to_owned(), |cpus| host::format_cpu_list(&cpus));
    let backend = join_distinct(reports.iter().map(|report| report.backend.to_string()));
    let mut polling = "off".to_owned();
    if reports.iter().any(|report| report.busy_polls) {
        polling = format!("{}us", busy_poll.micros);
        if busy_poll.budget > 0 && backend.contains("epoll") {
            polling += &format!(", budget {}", busy_poll.budget);
        }
        polling += if busy_poll.prefer { ", preferred" } else { "" };
    }
    let (served, workers) = (addresses(Role::Serve), placement.len());
    Summary {
        before_steering: format!(
            "listening on {served}; workers {workers}; CPUs {cpus}; backend {backend}"
        ),
        after_steering: format!(
            "busy polling {polling}; memory {}{admin}",
            memory::describe(bound)
        ),
    }
}
