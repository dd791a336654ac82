//! Which plots a run gives, and what each says.

use anyhow::Result;
use plotters::style::RGBColor;

use super::bars::{self, Bar};
use super::canvas::{FLOOR, LOSS, OURS, PEERS};
use super::lines::{self, Axis, Line};
use super::{figure, standing, whole};
use crate::results::{
    CoreUse, Cost, Curve, Figures, Footprint, Goodput, Percentile, Results, Rung, Spread,
    StormWait, SweepPoint,
};
use crate::servers::Side;

/// File names and their SVG.
pub fn all(results: &Results) -> Result<Vec<(String, String)>> {
    let mut plots = Vec::new();
    let mut add = |name: &str, svg| plots.push((format!("{name}.svg"), svg));
    let mut memory_bars = Vec::new();
    for section in &results.sections {
        match &section.figures {
            Figures::Cpu { costs, .. } => {
                add(
                    &format!("cpu-{}", section.workload.replace('/', "-")),
                    cpu(&section.about, costs)?,
                );
            }
            Figures::Memory { footprints } => {
                memory_bars.extend(memory(&section.about, footprints))
            }
            Figures::Sweep { curves } => {
                add("throughput", throughput(curves)?);
                add("latency", latency(curves)?);
            }
            Figures::Latency { rate, curves, .. } => {
                let name = match &*section.workload {
                    "latency" => "percentiles",
                    other => &format!("percentiles-{}", other.replace('/', "-")),
                };
                add(name, percentiles(&section.about, *rate, curves)?);
            }
            Figures::Ladder { rungs, .. } => add("ladder", ladder(rungs)?),
            Figures::Overload { curves } => add("overload", overload(curves)?),
            Figures::Storm { waits } => add("storm", storm(waits)?),
            Figures::OneConnection { uses } => add("one-connection", one_connection(uses)?),
            Figures::RoundTrip { .. } | Figures::Failed { .. } => {}
        }
    }
    if !memory_bars.is_empty() {
        let subtitle = "The process's own memory, without the kernel's sockets; shorter is better.";
        add("memory", bars::draw(["Bytes for each connection", subtitle], &memory_bars, None)?);
    }
    let mut standings = standing::all(results);
    standings.retain(|it| it.section.in_overview && !it.ours.ends_with(":epoll"));
    if !standings.is_empty() {
        add("overview", overview(&standings)?);
    }
    Ok(plots)
}

fn overview(standings: &[standing::Standing<'_>]) -> Result<String> {
    let bar = |it: &standing::Standing<'_>| Bar {
        group: it.section.about.clone(),
        name: it.ours.trim_end_matches(":io_uring").into(),
        value: it.ratio,
        label: format!("{} of {}", figure(it.ratio.median), it.theirs),
        colour: if it.ratio.median <= 1.0 { OURS } else { LOSS },
    };
    let titles = [
        "corelane's CPU per request, over that of the best peer",
        "Each bar is one example, on io_uring. Shorter is better; orange is a loss. Thin lines span the rounds.",
    ];
    bars::draw(titles, &standings.iter().map(bar).collect::<Vec<_>>(), Some((1.0, "the best peer")))
}

fn cpu(about: &str, costs: &[Cost]) -> Result<String> {
    let costs = standing::ranked(costs);
    let cheapest = costs.first().map_or("", |it| &it.server);
    let bars = costs.iter().filter_map(|cost| {
        let value = *cost.over.get(cheapest)?;
        let micros = figure(cost.nanoseconds.median / 1000.0);
        Some(server_bar(
            &cost.server,
            cost.side,
            value,
            format!("{}  ({micros} µs)", figure(value.median)),
        ))
    });
    let subtitle = format!(
        "Over that of {cheapest}; shorter is better. A floor parses nothing. Thin lines span the rounds."
    );
    bars::draw([&format!("CPU per request: {about}"), &subtitle], &bars.collect::<Vec<_>>(), None)
}

fn memory(about: &str, footprints: &[Footprint]) -> Vec<Bar> {
    let bar = |it: &Footprint| Bar {
        group: about.into(),
        ..server_bar(&it.server, it.side, Spread::of([it.bytes]), whole(it.bytes))
    };
    let mut bars: Vec<_> = footprints.iter().map(bar).collect();
    bars.sort_by(|a, b| a.value.median.total_cmp(&b.value.median));
    bars
}

fn ladder(rungs: &[Rung]) -> Result<String> {
    let bar = |rung: &Rung| {
        let value = rung.rates.per_second;
        Bar {
            group: String::new(),
            name: rung.step.clone(),
            value,
            label: thousands(value.median),
            colour: OURS,
        }
    };
    let subtitle = "Each step adds to those above; longer is better. Thin lines span the rounds.";
    let bars: Vec<_> = rungs.iter().map(bar).collect();
    bars::draw(["Requests per second over a veth pair", subtitle], &bars, None)
}

fn overload(curves: &[Curve<Goodput>]) -> Result<String> {
    let mut lines = lines(curves, |it| (it.load, it.percent()));
    // Several of these are corelane's, and have to be told apart too.
    let ours = lines.iter_mut().filter(|line| line.colour == OURS);
    ours.zip([OURS, PEERS[4], PEERS[2], PEERS[5]]).for_each(|(line, colour)| line.colour = colour);
    let most = curves.iter().flat_map(|it| &it.points).map(|it| it.load).fold(1.0, f64::max);
    let axes = [
        Axis::linear(most, |it| format!("{it}×")),
        Axis::linear(extent(&lines).1.max(100.0), |it| format!("{it}%")),
    ];
    let subtitle =
        "Answers within a second, as a share of each server's own capacity; higher is better.";
    lines::draw(
        ["Useful answers under overload", subtitle],
        "offered load, over capacity",
        axes,
        &lines,
    )
}

fn storm(waits: &[StormWait]) -> Result<String> {
    let bars = waits.iter().map(|it| {
        let (worst, all) = (figure(it.worst_millis.median), figure(it.seconds));
        server_bar(
            &it.server,
            it.side,
            it.worst_millis,
            format!("{worst} ms  (all served in {all} s)"),
        )
    });
    let titles = [
        "An established client's worst wait in a reconnect storm",
        "One worker, and 3,000 new TLS clients at once; shorter is better. Thin lines span the rounds.",
    ];
    bars::draw(titles, &bars.collect::<Vec<_>>(), None)
}

fn one_connection(uses: &[CoreUse]) -> Result<String> {
    let bars = uses.iter().map(|it| {
        let (cpus, rate) = (figure(it.cpus.median), whole(it.per_second.median));
        server_bar(&it.server, it.side, it.cpus, format!("{cpus}  ({rate} requests/s)"))
    });
    let titles = [
        "CPUs at work for one HTTP/2 connection",
        "Two CPUs, and 16 streams of costly requests; longer is better. Thin lines span the rounds.",
    ];
    bars::draw(titles, &bars.collect::<Vec<_>>(), None)
}

fn throughput(curves: &[Curve<SweepPoint>]) -> Result<String> {
    let lines = lines(curves, |it| (it.connections as f64, it.rates.per_second.median));
    let axes = [connections(curves), Axis::linear(extent(&lines).1, thousands)];
    let subtitle =
        "One worker, and the client on another CPU; higher is better. The floor parses nothing.";
    lines::draw(["JSON requests per second", subtitle], "connections", axes, &lines)
}

fn latency(curves: &[Curve<SweepPoint>]) -> Result<String> {
    let lines = lines(curves, |it| (it.connections as f64, it.rates.p99_micros));
    let axes = [connections(curves), times(&lines)];
    let subtitle =
        "One worker, with a request always in flight on each connection; lower is better.";
    lines::draw(["p99 latency at full load", subtitle], "connections", axes, &lines)
}

fn percentiles(about: &str, rate: u32, curves: &[Curve<Percentile>]) -> Result<String> {
    let one_in = |percentile: f64| 100.0 / (100.0 - percentile);
    let lines = lines(curves, |it| (one_in(it.percentile), it.micros));
    let ticks = [50.0, 90.0, 99.0, 99.9, 99.99].map(|it| (one_in(it), format!("p{it}"))).into();
    let title = format!("Latency: {about}");
    let subtitle = format!(
        "At {} requests per second, counted from when each was due; lower is better.",
        whole(rate.into())
    );
    lines::draw(
        [&title, &subtitle],
        "percentile",
        [Axis { ticks, is_log: true }, times(&lines)],
        &lines,
    )
}

fn server_bar(server: &str, side: Side, value: Spread, label: String) -> Bar {
    Bar {
        group: String::new(),
        name: full_name(server, side),
        value,
        label,
        colour: colour(side, 0),
    }
}

fn full_name(server: &str, side: Side) -> String {
    if side == Side::Corelane { format!("corelane {server}") } else { server.into() }
}

fn colour(side: Side, peer: usize) -> RGBColor {
    match side {
        Side::Corelane => OURS,
        Side::Floor => FLOOR,
        Side::Peer => PEERS[peer % PEERS.len()],
    }
}

fn lines<Point>(curves: &[Curve<Point>], point: impl Fn(&Point) -> (f64, f64)) -> Vec<Line> {
    let line = |(index, curve): (usize, &Curve<Point>)| Line {
        name: full_name(&curve.server, curve.side),
        colour: colour(
            curve.side,
            curves[..index].iter().filter(|it| it.side == Side::Peer).count(),
        ),
        width: if curve.side == Side::Corelane { 3 } else { 2 },
        points: curve.points.iter().map(&point).collect(),
    };
    curves.iter().enumerate().map(line).collect()
}

/// The lowest and the highest value.
fn extent(lines: &[Line]) -> (f64, f64) {
    let values = lines.iter().flat_map(|line| &line.points).map(|point| point.1);
    values.fold((f64::MAX, 0.0), |(least, most), it| (least.min(it), it.max(most)))
}

fn connections(curves: &[Curve<SweepPoint>]) -> Axis {
    let counts = curves.iter().take(1).flat_map(|it| &it.points).map(|it| it.connections as f64);
    Axis { ticks: counts.map(|it| (it, whole(it))).collect(), is_log: true }
}

fn times(lines: &[Line]) -> Axis {
    let (least, most) = extent(lines);
    Axis::log(least, most, |micros| match micros {
        ..1000.0 => format!("{micros} µs"),
        _ => format!("{} ms", whole(micros / 1000.0)),
    })
}

fn thousands(value: f64) -> String {
    if value == 0.0 { "0".into() } else { format!("{}k", whole(value / 1000.0)) }
}
