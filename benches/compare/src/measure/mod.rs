//! The methods of measuring.

mod batch;
mod cpu;
mod curves;
pub mod flame;
mod ladder;
mod load;
mod memory;
mod one_connection;
mod overload;
mod storm;
mod turns;
mod uneven;

use std::time::Duration;

use anyhow::Result;
use indicatif::ProgressBar;

use crate::options::Options;
use crate::results::Figures;
use crate::rig::{self, Namespace, Place, Running};
use crate::servers::{Launcher, Server};
use crate::workloads::{Method, Workload};

/// What all the methods share.
pub struct Bench {
    launcher: Launcher,
    cpus: Vec<usize>,
    pub rounds: u32,
    pub seconds: Duration,
    rate: u32,
    quick: bool,
}

impl Bench {
    pub fn new(launcher: Launcher, options: &Options) -> Result<Self> {
        let (rounds, seconds) = (options.rounds(), options.seconds());
        let Options { rate, quick, .. } = *options;
        Ok(Self { launcher, cpus: rig::allowed_cpus()?, rounds, seconds, rate, quick })
    }

    pub fn measure(
        &self,
        workload: &Workload,
        servers: &[Server],
        progress: &ProgressBar,
    ) -> Result<Figures> {
        rig::allow_connections(workload.connections)?;
        match workload.method {
            Method::Cpu => cpu::measure(self, workload, servers, progress),
            Method::Memory => memory::measure(self, workload, servers, progress),
            Method::RoundTrip => curves::round_trip(self, workload, servers, progress),
            Method::Sweep => curves::sweep(self, workload, servers, progress),
            Method::Latency => curves::latency(self, workload, servers, progress),
            Method::Uneven { slow_path, slow_body } => {
                uneven::measure(self, workload, (slow_path, slow_body), servers, progress)
            }
            Method::Overload => overload::measure(self, workload, servers, progress),
            Method::Storm => storm::measure(self, workload, servers, progress),
            Method::OneConnection => one_connection::measure(self, workload, servers, progress),
            Method::Ladder => ladder::measure(self, workload, &servers[0], progress),
        }
    }

    /// Rounds for the methods in which a round is a run of its own for each server. Always odd.
    fn long_rounds(&self) -> u32 {
        (self.rounds / 2) | 1
    }

    /// How long a round at a fixed rate lasts. p99.99 needs many samples.
    fn fixed_rate_time(&self) -> Duration {
        self.seconds.mul_f64(1.7)
    }

    /// The last CPU, since interrupts favour the first.
    fn server_cpu(&self) -> &[usize] {
        &self.cpus[self.cpus.len() - 1..]
    }

    /// Up to four others, which is enough to fill one worker.
    fn client_cpus(&self) -> Result<&[usize]> {
        anyhow::ensure!(self.cpus.len() > 1, "this needs two CPUs, for the server and the client");
        Ok(&self.cpus[..4.min(self.cpus.len() - 1)])
    }

    /// Starts a server on as many CPUs as it has `workers`, and returns it with a place for its
    /// client. Neither has real-time priority, under which a thread that computes would keep the
    /// server's other threads from its CPU.
    fn start_unprivileged(
        &self,
        server: &Server,
        workload: &Workload,
        workers: usize,
    ) -> Result<(Running, Place)> {
        anyhow::ensure!(self.cpus.len() > 1, "this needs two CPUs");
        let (spare_cpus, server_cpus) = self.cpus.split_at(self.cpus.len() - workers);
        let client_cpus = if spare_cpus.is_empty() { server_cpus } else { spare_cpus };
        let (namespace, mut command) =
            (Namespace::new()?, self.launcher.command(server, workload)?);
        command.env("CORELANE_WORKERS", workers.to_string());
        let place = |cpus| Place::new(&namespace, cpus).map(Place::without_priority);
        let running = Running::start(&server.name, command, place(server_cpus)?, rig::LOOPBACK)?;
        Ok((running, place(client_cpus)?))
    }

    /// Starts a server in a new namespace, on the server's CPU.
    fn start(&self, server: &Server, workload: &Workload) -> Result<Running> {
        let place = Place::new(&Namespace::new()?, self.server_cpu())?;
        Running::start(&server.name, self.launcher.command(server, workload)?, place, rig::LOOPBACK)
    }
}
