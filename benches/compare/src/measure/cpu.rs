//! Rounds of CPU per request, and the ratios that come of them.

use anyhow::Result;
use indicatif::ProgressBar;

use super::batch::{BUFFER_SIZE, Batcher};
use super::{Bench, turns};
use crate::results::{Cost, Figures, Spread, median};
use crate::servers::Server;
use crate::workloads::Workload;

/// For each turn, each server's nanoseconds per request.
pub type Round = Vec<Vec<f64>>;

pub fn measure(
    bench: &Bench,
    workload: &Workload,
    servers: &[Server],
    progress: &ProgressBar,
) -> Result<Figures> {
    progress.set_length(bench.rounds.into());
    let mut rounds = Vec::new();
    for _ in 0..bench.rounds {
        // Where a process's memory happens to lie moves its cost by a few percent, for its life.
        let running = servers.iter().map(|server| bench.start(server, workload));
        rounds.push(turns::round(bench, &running.collect::<Result<Vec<_>>>()?, workload)?);
        progress.inc(1);
    }
    let against = workload.against.split_whitespace().map(String::from).collect();
    let mut costs = costs(servers, &rounds);
    if workload.coding.is_some() {
        for (cost, server) in costs.iter_mut().zip(servers) {
            cost.compressed_bytes = compressed_len(bench, server, workload)?;
        }
    }
    Ok(Figures::Cpu { against, costs })
}

fn compressed_len(bench: &Bench, server: &Server, workload: &Workload) -> Result<Option<usize>> {
    let running = bench.start(server, workload)?;
    running.place.run(|| {
        let mut client = Batcher::new(bench, &running, workload)?;
        client.exchange(&mut vec![0; BUFFER_SIZE])?;
        Ok(client.compressed_len())
    })
}

/// A ratio is taken within each turn, where both servers met the same machine, and only then averaged.
fn costs(servers: &[Server], rounds: &[Round]) -> Vec<Cost> {
    let spread = |of: &dyn Fn(&[f64]) -> f64| {
        Spread::of(rounds.iter().map(|turns| median(turns.iter().map(|turn| of(turn)))))
    };
    let cost = |(index, server): (usize, &Server)| {
        let over = |(other, it): (usize, &Server)| {
            (it.name.clone(), spread(&|turn| turn[index] / turn[other]))
        };
        Cost {
            server: server.name.clone(),
            side: server.side(),
            nanoseconds: spread(&|turn| turn[index]),
            over: servers.iter().enumerate().map(over).collect(),
            compressed_bytes: None,
        }
    };
    servers.iter().enumerate().map(cost).collect()
}

#[cfg(test)]
mod tests {
    use super::{Server, costs};

    #[test]
    fn ratios_ignore_drift_and_a_disturbed_turn() {
        let servers = ["hyper", "axum"].map(|name| Server::named(name).unwrap());
        let drifting = vec![vec![20.0, 10.0], vec![60.0, 30.0], vec![40.0, 900.0]];
        let rounds = [drifting, vec![vec![30.0, 20.0]], vec![vec![50.0, 20.0]]];
        let ratio = costs(&servers, &rounds)[0].over["axum"];
        assert_eq!((ratio.low, ratio.median, ratio.high), (1.5, 2.0, 2.5));
    }
}
