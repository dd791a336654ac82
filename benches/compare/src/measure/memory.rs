//! What a connection costs in the server's own memory, once it has had one answer and gone quiet.

use anyhow::Result;
use indicatif::ProgressBar;

use super::Bench;
use super::batch::{BUFFER_SIZE, Batcher};
use crate::results::{Figures, Footprint};
use crate::rig::Running;
use crate::servers::Server;
use crate::workloads::Workload;

/// Connections arrive in groups of this many.
const GROUP: usize = 50;

pub fn measure(
    bench: &Bench,
    workload: &Workload,
    servers: &[Server],
    progress: &ProgressBar,
) -> Result<Figures> {
    progress.set_length(servers.len() as u64);
    let mut footprints = Vec::new();
    for server in servers {
        let running = bench.start(server, workload)?;
        let bytes = running.place.run(|| growth(bench, &running, workload));
        let bytes = bytes.map_err(|error| running.blame(error))?;
        footprints.push(Footprint { server: server.name.clone(), side: server.side(), bytes });
        progress.inc(1);
    }
    Ok(Figures::Memory { footprints })
}

fn growth(bench: &Bench, server: &Running, workload: &Workload) -> Result<f64> {
    let group = Workload { connections: GROUP, ..workload.clone() };
    let mut buffer = vec![0; BUFFER_SIZE];
    let mut open_group = || {
        let mut client = Batcher::new(bench, server, &group)?;
        client.exchange(&mut buffer).map(|()| client)
    };
    // What only the first requests allocate is not a cost of each connection.
    let mut open = vec![open_group()?];
    let before = server.memory()?;
    for _ in 0..workload.connections / GROUP {
        open.push(open_group()?);
    }
    Ok(server.memory()?.saturating_sub(before) as f64 / workload.connections as f64)
}
