//! Whether each address steers its connections by CPU.

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::group::ListenerGroup;
use crate::config::{Config, Sources, Steering};
use crate::server::error::{ServerError, ServerErrorKind};
use crate::sys::{self, Loopback};
use crate::worker::Steered;
use crate::{host, logging};

pub(crate) struct SteeringDecision {
    mode: Mode,
    workers: usize,
    /// What the status line says about steering.
    pub(crate) verdict: String,
}

/// `cpus` has the CPU of each worker.
enum Mode {
    Off,
    On {
        cpus: Vec<usize>,
    },
    /// It is on for as long as packets for `address` arrive on every worker's CPU.
    Auto {
        cpus: Vec<usize>,
        address: IpAddr,
        is_on: Arc<AtomicBool>,
    },
}

pub(crate) fn decide(
    group: &ListenerGroup,
    config: &Config,
    placement: &[Option<usize>],
) -> Result<SteeringDecision, ServerError> {
    let pinned: Option<Vec<usize>> = placement.iter().copied().collect();
    let address = group.address.ip().filter(|_| group.listeners.len() > 1);
    let (mode, verdict) = match (config.steering, address, pinned) {
        (Steering::Off, ..) => (Mode::Off, "off".to_owned()),
        (_, None, _) => (Mode::Off, "off (one listener takes every connection)".to_owned()),
        (Steering::Cpu, _, None) => {
            let Sources { steering, cpus, .. } = *config.sources;
            return Err(ServerError::config(format!(
                "{} needs pinned workers: name their CPUs with {}, and leave pinning on",
                steering.set_to("cpu", "Steering::Cpu"),
                cpus.named_like(steering),
            )));
        }
        (Steering::Cpu, _, Some(cpus)) => (Mode::On { cpus }, "cpu".to_owned()),
        (Steering::Auto, _, None) => {
            (Mode::Off, "off (auto: the workers are not pinned)".to_owned())
        }
        (Steering::Auto, Some(address), Some(cpus)) => {
            let address = address.ip();
            let (is_on, verdict) = judge_host(address, &cpus);
            (Mode::Auto { cpus, address, is_on: Arc::new(is_on.into()) }, verdict)
        }
    };
    Ok(SteeringDecision { mode, workers: placement.len(), verdict })
}

/// Whether connections for `address` would be steered now, if each worker had a listener.
pub(crate) fn would_steer(wanted: Steering, address: IpAddr, placement: &[Option<usize>]) -> bool {
    let pinned: Option<Vec<usize>> = placement.iter().copied().collect();
    pinned.is_some_and(|cpus| match wanted {
        Steering::Off => false,
        Steering::Cpu => true,
        Steering::Auto => judge_host(address, &cpus).0,
    })
}

/// Whether `auto` steers on the host as it is now, and the verdict that says why.
fn judge_host(address: IpAddr, cpus: &[usize]) -> (bool, String) {
    match host::steering_verdict(Path::new("/"), address, cpus) {
        Ok(reason) => (true, format!("cpu (auto: {reason})")),
        Err(reason) => (false, format!("off (auto: {reason})")),
    }
}

impl SteeringDecision {
    pub(crate) fn steered(&self) -> Steered {
        match &self.mode {
            Mode::Off => Steered::None,
            Mode::On { .. } => Steered::All,
            Mode::Auto { is_on, .. } => Steered::Remote(Arc::clone(is_on)),
        }
    }

    /// Whether a change of the host's tuning could change the decision.
    pub(crate) fn depends_on_host(&self) -> bool {
        matches!(self.mode, Mode::Auto { address, .. } if !address.to_canonical().is_loopback())
    }

    /// Looks at the host again, and turns `auto` on or off to suit it. Returns whether it did.
    pub(crate) fn review(&mut self, group: &ListenerGroup) -> bool {
        let Mode::Auto { cpus, address, is_on } = &self.mode else { return false };
        let (should_be_on, verdict) = judge_host(*address, cpus);
        if is_on.swap(should_be_on, Relaxed) == should_be_on {
            return false;
        }
        if let Err(error) = self.apply(group) {
            // The old program is still attached, and the next review tries again.
            is_on.store(!should_be_on, Relaxed);
            logging::warn!("{error}");
            return false;
        }
        logging::info!("steering on {} is now {verdict}", group.address);
        self.verdict = verdict;
        true
    }

    /// Attaches or detaches the group's BPF program. Every socket of the group must listen already.
    pub(crate) fn apply(&self, group: &ListenerGroup) -> Result<(), ServerError> {
        let applied = match &self.mode {
            Mode::On { cpus } => sys::steer_by_cpu(group.first(), cpus, Loopback::Steered),
            // A proxy on this host may run on one CPU, and `auto` must leave no worker idle.
            Mode::Auto { cpus, is_on, .. } if is_on.load(Relaxed) => {
                sys::steer_by_cpu(group.first(), cpus, Loopback::Spread)
            }
            // The kernel's hash would favour the workers that have a surplus listener too.
            _ if group.listeners.len() > self.workers => {
                sys::spread_over_first(group.first(), self.workers)
            }
            // A socket outside any group has no program to detach.
            _ => sys::stop_steering(group.first()).or(Ok(())),
        };
        let what = format!("cannot steer {}", group.address);
        applied.map_err(|error| ServerError::caused_by(ServerErrorKind::Listen, &what, error))
    }
}
