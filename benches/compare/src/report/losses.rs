//! Every place where a peer does better than one of corelane's servers.

use super::tables::verdicts;
use super::{standing, whole};
use crate::results::{Curve, Figures, Footprint, Percentile, Results, Section, SweepPoint};
use crate::servers::Side;

/// A latency or a throughput has to be worse by this factor, since less is within their noise.
const MARGIN: f64 = 1.1;

pub fn all(results: &Results) -> String {
    let mut standings = standing::all(results);
    standings.retain(|it| it.ratio.median > 1.0);
    let cpu = if standings.is_empty() {
        "No peer took less CPU than one of corelane's servers.\n".into()
    } else {
        verdicts(&standings)
    };
    let others: String = results.sections.iter().flat_map(sentences).collect();
    format!("{cpu}\n{others}")
}

/// The losses in anything but CPU per request, as items of a list.
fn sentences(section: &Section) -> Vec<String> {
    let losses = match &section.figures {
        Figures::Memory { footprints } => memory(footprints),
        Figures::Latency { curves, .. } => latency(curves),
        Figures::Sweep { curves } => sweep(curves),
        _ => Vec::new(),
    };
    losses.iter().map(|loss| format!("- **{}.** {loss}\n", capitalised(&section.about))).collect()
}

fn capitalised(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

fn memory(footprints: &[Footprint]) -> Vec<String> {
    let of = |side| footprints.iter().filter(move |it| it.side == side);
    let Some(best) = of(Side::Peer).min_by(|a, b| a.bytes.total_cmp(&b.bytes)) else {
        return Vec::new();
    };
    let sentence = |it: &Footprint| {
        let (ours, theirs) = (whole(it.bytes), whole(best.bytes));
        format!("`{}` holds {ours} bytes a connection, and {} {theirs}.", it.server, best.server)
    };
    of(Side::Corelane).filter(|it| it.bytes > best.bytes).map(sentence).collect()
}

fn latency(curves: &[Curve<Percentile>]) -> Vec<String> {
    let is_shown = |it: &Percentile| [50.0, 90.0, 99.0, 99.9].contains(&it.percentile);
    let behind = points_behind(curves, |it| it.micros).filter(|(_, ours, ..)| is_shown(ours));
    let sentence = |(server, ours, peer, theirs): Behind<'_, Percentile>| {
        let (ours, percentile, theirs) =
            (whole(ours.micros), ours.percentile, whole(theirs.micros));
        format!("At p{percentile}, `{server}` takes {ours} µs, and {peer} {theirs}.")
    };
    let sentences: Vec<_> = behind.map(sentence).collect();
    if sentences.is_empty() { sentences } else { vec![sentences.join(" ")] }
}

fn sweep(curves: &[Curve<SweepPoint>]) -> Vec<String> {
    let sentence = |what: &str, cost: fn(&SweepPoint) -> f64| {
        let counts = points_behind(curves, cost)
            .map(|(_, ours, peer, _)| format!("{} ({peer})", whole(ours.connections as f64)));
        let counts = counts.collect::<Vec<_>>().join(", ");
        (!counts.is_empty()).then(|| format!("A peer has {what} at these counts: {counts}."))
    };
    let throughput = sentence("more throughput", |it| it.rates.per_second.median.recip());
    throughput.into_iter().chain(sentence("a lower p99", |it| it.rates.p99_micros)).collect()
}

/// One of corelane's servers and its point, with the best peer there and its point.
type Behind<'a, Point> = (&'a str, &'a Point, &'a str, &'a Point);

fn points_behind<Point>(
    curves: &[Curve<Point>],
    cost: fn(&Point) -> f64,
) -> impl Iterator<Item = Behind<'_, Point>> {
    let of = move |side| curves.iter().filter(move |it| it.side == side);
    of(Side::Corelane).flat_map(move |curve| {
        curve.points.iter().enumerate().filter_map(move |(index, ours)| {
            let peers = of(Side::Peer).filter_map(|it| Some((&*it.server, it.points.get(index)?)));
            let (peer, theirs) = peers.min_by(|a, b| cost(a.1).total_cmp(&cost(b.1)))?;
            (cost(ours) > cost(theirs) * MARGIN).then_some((&*curve.server, ours, peer, theirs))
        })
    })
}

#[test]
fn only_percentiles_that_are_clearly_behind_are_named() {
    let curve = |server: &str, side, micros: [f64; 3]| {
        let points = [50.0, 90.0, 99.0].into_iter().zip(micros);
        let points = points.map(|(percentile, micros)| Percentile { percentile, micros });
        Curve { server: server.into(), side, points: points.collect() }
    };
    let curves = [
        curve("floor", Side::Floor, [1.0, 1.0, 1.0]),
        curve("echo", Side::Corelane, [40.0, 52.0, 900.0]),
        curve("axum", Side::Peer, [50.0, 50.0, 80.0]),
    ];
    assert_eq!(latency(&curves), ["At p99, `echo` takes 900 µs, and axum 80."]);
}
