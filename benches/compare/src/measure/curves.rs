//! Throughput and latency as a client on another CPU sees them.

use anyhow::Result;
use hdrhistogram::Histogram;
use indicatif::ProgressBar;

use super::Bench;
use super::load::{Load, Outcome};
use crate::results::{Curve, Figures, Percentile, Rates, Spread, SweepPoint, Trip, median};
use crate::rig::Place;
use crate::servers::Server;
use crate::workloads::Workload;

const CONNECTIONS: [usize; 6] = [16, 64, 256, 1024, 4096, 10_000];
const PERCENTILES: [f64; 11] = [50., 75., 90., 95., 98., 99., 99.5, 99.8, 99.9, 99.97, 99.99];

/// With one connection, so that every request has to wake the server.
pub fn round_trip(
    bench: &Bench,
    workload: &Workload,
    servers: &[Server],
    progress: &ProgressBar,
) -> Result<Figures> {
    progress.set_length(servers.len() as u64 * u64::from(bench.long_rounds()));
    let outcomes = interleave(bench, workload, servers, workload.connections, None, progress)?;
    let trips = servers
        .iter()
        .zip(outcomes)
        .map(|(server, outcomes)| Trip { server: server.name.clone(), rates: rates(&outcomes) });
    Ok(Figures::RoundTrip { trips: trips.collect() })
}

/// As fast as it goes, with more and more connections.
pub fn sweep(
    bench: &Bench,
    workload: &Workload,
    servers: &[Server],
    progress: &ProgressBar,
) -> Result<Figures> {
    let counts: &[usize] = if bench.quick { &[16, 256, 4096] } else { &CONNECTIONS };
    progress.set_length((counts.len() * servers.len()) as u64 * u64::from(bench.long_rounds()));
    let mut curves: Vec<_> = servers.iter().map(Curve::new).collect();
    for &connections in counts {
        let outcomes = interleave(bench, workload, servers, connections, None, progress)?;
        for (curve, outcomes) in curves.iter_mut().zip(outcomes) {
            curve.points.push(SweepPoint { connections, rates: rates(&outcomes) });
        }
    }
    Ok(Figures::Sweep { curves })
}

/// At a fixed rate.
pub fn latency(
    bench: &Bench,
    workload: &Workload,
    servers: &[Server],
    progress: &ProgressBar,
) -> Result<Figures> {
    progress.set_length(servers.len() as u64 * u64::from(bench.long_rounds()));
    let rate = Some(bench.rate);
    let outcomes = interleave(bench, workload, servers, workload.connections, rate, progress)?;
    Ok(percentiles(bench.rate, servers, outcomes))
}

/// The rounds' samples are pooled, since the rare slow ones are the point.
pub fn percentiles(rate: u32, servers: &[Server], outcomes: Vec<Vec<Outcome>>) -> Figures {
    let (mut curves, mut samples) = (Vec::new(), u64::MAX);
    for (server, outcomes) in servers.iter().zip(outcomes) {
        let pooled: Histogram<u64> = outcomes.into_iter().map(|it| it.latencies).sum();
        samples = samples.min(pooled.len());
        let point = |percentile| Percentile { percentile, micros: micros(&pooled, percentile) };
        curves.push(Curve { points: PERCENTILES.map(point).into(), ..Curve::new(server) });
    }
    Figures::Latency { rate, samples, curves }
}

/// Each server's outcomes, from rounds in which all take a turn.
fn interleave(
    bench: &Bench,
    workload: &Workload,
    servers: &[Server],
    connections: usize,
    rate: Option<u32>,
    progress: &ProgressBar,
) -> Result<Vec<Vec<Outcome>>> {
    // A sweep has many points to get through.
    let time = if rate.is_some() { bench.fixed_rate_time() } else { bench.seconds.mul_f64(0.3) };
    let mut all: Vec<Vec<Outcome>> = servers.iter().map(|_| Vec::new()).collect();
    for _ in 0..bench.long_rounds() {
        for (server, outcomes) in servers.iter().zip(&mut all) {
            let server = &bench.start(server, workload)?;
            let place = |&cpu| Place::new(&server.place.namespace, &[cpu]);
            let cpus = bench.client_cpus()?.iter().take(connections);
            let places = cpus.map(place).collect::<Result<Vec<_>>>()?;
            outcomes.push(Load { server, workload, connections, rate, time }.run(&places)?);
            progress.inc(1);
        }
    }
    Ok(all)
}

/// The median of each figure over the rounds.
pub fn rates(outcomes: &[Outcome]) -> Rates {
    let middle = |of: fn(&Outcome) -> f64| median(outcomes.iter().map(of));
    Rates {
        per_second: Spread::of(outcomes.iter().map(|it| it.per_second)),
        p50_micros: middle(|it| micros(&it.latencies, 50.0)),
        p99_micros: middle(|it| micros(&it.latencies, 99.0)),
        server_cpus: middle(|it| it.server_cpus),
    }
}

fn micros(latencies: &Histogram<u64>, percentile: f64) -> f64 {
    latencies.value_at_percentile(percentile) as f64 / 1000.0
}
