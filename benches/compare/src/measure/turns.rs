//! CPU per request, with the servers and the client on one CPU.
//!
//! A turn lasts milliseconds, so a change in the machine's speed falls on all servers alike.

use std::time::Instant;

use anyhow::{Result, ensure};

use super::Bench;
use super::batch::{BUFFER_SIZE, Batcher};
use super::cpu::Round;
use crate::rig::{self, Running};
use crate::workloads::{Method, Workload};

pub fn round(bench: &Bench, servers: &[Running], workload: &Workload) -> Result<Round> {
    ensure!(workload.method == Method::Cpu, "{} does not measure CPU per request", workload.name);
    rig::allow_connections(workload.connections * servers.len())?;
    // The first batches of a turn bring the server back into the CPU's caches. With thousands of
    // connections no cache holds it, and one batch is long enough to time.
    let (untimed, timed) = if workload.connections > 1000 { (1, 1) } else { (3, 8) };
    let requests = (timed * workload.connections * workload.depth) as f64;

    servers[0].place.run(|| {
        let clients = servers.iter().map(|it| Batcher::new(bench, it, workload));
        let mut clients = clients.collect::<Result<Vec<_>>>()?;
        let mut buffer = vec![0; BUFFER_SIZE];
        // A server may work on a file when it first meets it, so each meets all before any is timed.
        for (server, client) in servers.iter().zip(&mut clients) {
            let batches = workload.site.map_or(0, |site| site.files.div_ceil(workload.connections));
            let crawled = (0..batches).try_for_each(|_| client.exchange(&mut buffer));
            crawled.map_err(|error| server.blame(error))?;
        }
        let mut turn = |index: usize| {
            let (server, client) = (&servers[index], &mut clients[index]);
            (0..untimed).try_for_each(|_| client.exchange(&mut buffer))?;
            let before = server.cpu_time()?;
            (0..timed).try_for_each(|_| client.exchange(&mut buffer))?;
            Ok((server.cpu_time()? - before).as_nanos() as f64 / requests)
        };
        let mut one_each = || -> Result<Vec<f64>> {
            (0..servers.len())
                .map(|it| turn(it).map_err(|error| servers[it].blame(error)))
                .collect()
        };

        // This one connects, and fills the servers' pools.
        one_each()?;
        let (began, mut turns) = (Instant::now(), Vec::new());
        while turns.is_empty() || began.elapsed() < bench.seconds {
            turns.push(one_each()?);
        }
        Ok(turns)
    })
}
