//! Whether each address steers its connections by CPU.

use std::path::Path;

use super::group::ListenerGroup;
use crate::host;
use crate::server::config::builder::Steering;
use crate::server::config::names::SettingNames;
use crate::server::error::{ServerError, ServerErrorKind};
use crate::sys::{self, Loopback};
use crate::worker::Steered;

pub(crate) struct SteeringDecision {
    /// The CPU of each worker, if connections are steered by CPU.
    cpus: Option<Vec<usize>>,
    loopback: Loopback,
    workers: usize,
    /// What the start-up line says about steering.
    pub(crate) verdict: String,
}

pub(crate) fn decide(
    group: &ListenerGroup,
    wanted: Steering,
    placement: &[Option<usize>],
    names: &SettingNames,
) -> Result<SteeringDecision, ServerError> {
    let pinned: Option<Vec<usize>> = placement.iter().copied().collect();
    let address = group.address.ip().filter(|_| group.listeners.len() > 1);
    let (cpus, verdict) = match (wanted, address, pinned) {
        (Steering::Off, ..) => (None, "off".to_owned()),
        (_, None, _) => (None, "off (one listener takes every connection)".to_owned()),
        (Steering::Cpu, _, None) => {
            let operator = "CORELANE_STEERING=cpu needs pinned workers: name their CPUs in \
                            CORELANE_CPUS, and leave CORELANE_PIN on";
            let programmer = "Server::steering(Steering::Cpu) needs pinned workers: name their \
                              CPUs with Server::cpus, and leave pinning on";
            return Err(ServerError::config(names.wording(
                "CORELANE_STEERING",
                operator,
                programmer,
            )));
        }
        (Steering::Cpu, _, cpus) => (cpus, "cpu".to_owned()),
        (Steering::Auto, _, None) => (None, "off (auto: the workers are not pinned)".to_owned()),
        (Steering::Auto, Some(address), Some(cpus)) => {
            match host::steering_verdict(Path::new("/"), address.ip(), &cpus) {
                Ok(reason) => (Some(cpus), format!("cpu (auto: {reason})")),
                Err(reason) => (None, format!("off (auto: {reason})")),
            }
        }
    };
    // A proxy on this host may run on one CPU, and `auto` must leave no worker idle.
    let loopback = if wanted == Steering::Cpu { Loopback::Steered } else { Loopback::Spread };
    Ok(SteeringDecision { cpus, loopback, workers: placement.len(), verdict })
}

impl SteeringDecision {
    pub(crate) fn steered(&self) -> Steered {
        match (&self.cpus, self.loopback) {
            (None, _) => Steered::None,
            (Some(_), Loopback::Spread) => Steered::Remote,
            (Some(_), Loopback::Steered) => Steered::All,
        }
    }

    /// Attaches or detaches the group's BPF program. Every socket of the group must listen already.
    pub(crate) fn apply(&self, group: &ListenerGroup) -> Result<(), ServerError> {
        let applied = match &self.cpus {
            Some(cpus) => sys::steer_by_cpu(group.first(), cpus, self.loopback),
            // The kernel's hash would favour the workers that have a surplus listener too.
            None if group.listeners.len() > self.workers => {
                sys::spread_over_first(group.first(), self.workers)
            }
            // A socket outside any group has no program to detach.
            None => sys::stop_steering(group.first()).or(Ok(())),
        };
        let what = format!("cannot steer {}", group.address);
        applied.map_err(|error| ServerError::caused_by(ServerErrorKind::Listen, &what, error))
    }
}
