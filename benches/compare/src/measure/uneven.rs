//! The latency of quick requests on a few kept connections, while another asks for slow ones.

use std::slice;

use anyhow::{Result, ensure};
use indicatif::ProgressBar;

use super::load::{Load, Outcome};
use super::{Bench, curves};
use crate::client::Expect;
use crate::results::Figures;
use crate::rig::{self, Namespace, Place, Running};
use crate::servers::Server;
use crate::workloads::Workload;

const WORKERS: usize = 2;
/// Requests per second. The server has time to spare, so only its scheduling shows.
const QUICK_RATE: u32 = 8000;
const SLOW_RATE: u32 = 50;

pub fn measure(
    bench: &Bench,
    workload: &Workload,
    (slow_path, slow_body): (&str, &str),
    servers: &[Server],
    progress: &ProgressBar,
) -> Result<Figures> {
    ensure!(bench.cpus.len() >= WORKERS, "two workers need two CPUs");
    let expect = Expect::Exactly(slow_body.into());
    let slow = Workload { path: slow_path.into(), expect, connections: 1, ..workload.clone() };
    progress.set_length(servers.len() as u64 * u64::from(bench.long_rounds()));
    let mut all: Vec<Vec<Outcome>> = servers.iter().map(|_| Vec::new()).collect();
    for _ in 0..bench.long_rounds() {
        for (server, outcomes) in servers.iter().zip(&mut all) {
            outcomes.push(round(bench, server, workload, &slow)?);
            progress.inc(1);
        }
    }
    Ok(curves::percentiles(QUICK_RATE, servers, all))
}

fn round(bench: &Bench, server: &Server, quick: &Workload, slow: &Workload) -> Result<Outcome> {
    let (spare_cpus, server_cpus) = bench.cpus.split_at(bench.cpus.len() - WORKERS);
    let client_cpus = if spare_cpus.is_empty() { server_cpus } else { spare_cpus };
    let namespace = Namespace::new()?;
    let mut command = bench.launcher.command(server, quick)?;
    command.env("CORELANE_WORKERS", WORKERS.to_string());
    let place = Place::new(&namespace, server_cpus)?;
    let server = &Running::start(&server.name, command, place, rig::LOOPBACK)?;

    let client = Place::new(&namespace, client_cpus)?;
    let run = |workload: &Workload, rate| {
        let (connections, time) = (workload.connections, bench.fixed_rate_time());
        Load { server, workload, connections, rate: Some(rate), time }.run(slice::from_ref(&client))
    };
    std::thread::scope(|scope| {
        let slow_client = scope.spawn(|| run(slow, SLOW_RATE));
        let outcome = run(quick, QUICK_RATE);
        slow_client.join().expect("a client panicked").and(outcome)
    })
}
