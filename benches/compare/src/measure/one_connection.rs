//! How many CPUs a server puts to work for one HTTP/2 connection whose requests are costly.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use indicatif::ProgressBar;

use super::Bench;
use crate::client::{Socket, dialogue};
use crate::results::{CoreUse, Figures, Spread};
use crate::rig::Running;
use crate::servers::Server;
use crate::workloads::Workload;

const WORKERS: usize = 2;
const PATIENCE: Duration = Duration::from_secs(10);

struct Round {
    per_second: f64,
    cpus: f64,
}

pub fn measure(
    bench: &Bench,
    workload: &Workload,
    servers: &[Server],
    progress: &ProgressBar,
) -> Result<Figures> {
    progress.set_length(servers.len() as u64 * u64::from(bench.long_rounds()));
    let mut all: Vec<Vec<Round>> = servers.iter().map(|_| Vec::new()).collect();
    for _ in 0..bench.long_rounds() {
        for (server, rounds) in servers.iter().zip(&mut all) {
            let (server, client) = &bench.start_unprivileged(server, workload, WORKERS)?;
            let round = client.run(|| round(server, workload, bench.seconds));
            rounds.push(round.map_err(|error| server.blame(error))?);
            progress.inc(1);
        }
    }
    let uses = servers.iter().zip(all).map(|(server, rounds)| CoreUse {
        server: server.name.clone(),
        side: server.side(),
        per_second: Spread::of(rounds.iter().map(|it| it.per_second)),
        cpus: Spread::of(rounds.iter().map(|it| it.cpus)),
    });
    Ok(Figures::OneConnection { uses: uses.collect() })
}

/// Keeps the workload's number of streams open: for a warm-up, and then for the `time` that counts.
fn round(server: &Running, workload: &Workload, time: Duration) -> Result<Round> {
    let stream = server.connect()?;
    stream.set_nonblocking(false)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    let (mut socket, mut dialogue) = (Socket::new(stream, None)?, dialogue(workload));
    let (mut in_flight, mut buffer) = (dialogue.open(&mut socket.unsent), [0; 4096]);
    let mut run_for = |time: Duration| {
        let (began, used, mut answered) = (Instant::now(), server.cpu_time()?, 0);
        while began.elapsed() < time {
            (in_flight..workload.depth).for_each(|_| dialogue.ask(&mut socket.unsent));
            socket.flush()?;
            let len = socket.receive(&mut buffer)?.context("it has stopped answering")?;
            let replies = dialogue.feed(&buffer[..len], &mut socket.unsent)?;
            (in_flight, answered) = (workload.depth - replies, answered + replies);
        }
        let (took, used) = (began.elapsed(), server.cpu_time()? - used);
        let per_second = answered as f64 / took.as_secs_f64();
        anyhow::Ok(Round { per_second, cpus: used.div_duration_f64(took) })
    };
    run_for(time / 2)?;
    run_for(time)
}
