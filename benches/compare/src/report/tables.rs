//! Markdown tables, padded so that they read well in a terminal too.

use super::standing::Standing;
use super::{figure, standing, whole};
use crate::results::{
    Cost, Curve, Figures, Goodput, Percentile, Results, Rung, Section, Spread, SweepPoint,
};

type Row = Vec<String>;

/// From this share on, the host's stalls show in latency and throughput.
const NOTABLY_STOLEN: f64 = 0.01;

pub fn document(results: &Results, against: &[String]) -> String {
    let mut text = format!("# Results\n\n{}\n\n{}\n", machine(results), standings(results));
    text.extend(results.sections.iter().map(|section| table(section, against) + "\n"));
    text
}

pub fn machine(results: &Results) -> String {
    let Results { machine, rounds, seconds, .. } = results;
    let commit = machine.commit.as_ref().map(|it| format!(" Commit {it}.")).unwrap_or_default();
    format!(
        "{} CPUs ({}), Linux {}, load average {} at the start. \
         Rounds: {rounds} of {seconds} s.{commit}",
        machine.cpus, machine.cpu, machine.kernel, machine.load,
    )
}

pub fn standings(results: &Results) -> String {
    let standings = standing::all(results);
    if standings.is_empty() {
        return String::new();
    }
    format!("## corelane beside the best peer\n\n{}", verdicts(&standings))
}

pub fn verdicts(standings: &[Standing<'_>]) -> String {
    let rows = standings.iter().map(|it| {
        row([&it.section.about, it.ours, it.theirs, &with_range(it.ratio, figure), it.verdict()])
    });
    markdown(row(["workload", "corelane", "best peer", "CPU ratio (range)", "verdict"]), rows)
}

pub fn ratios(standings: &[Standing<'_>]) -> String {
    let rows = standings
        .iter()
        .map(|it| row([&it.section.about, it.ours, it.theirs, &with_range(it.ratio, figure)]));
    markdown(row(["workload", "corelane", "over", "CPU ratio (range)"]), rows)
}

/// `against` names the servers to give ratios over, if not the workload's own choice.
pub fn table(section: &Section, against: &[String]) -> String {
    format!("## {}: {}\n\n{}", section.workload, section.about, body(section, against))
}

/// A section's tables and notes, without its heading.
pub fn body(section: &Section, against: &[String]) -> String {
    let mut text = match &section.figures {
        Figures::Cpu { against: usual, costs } => {
            cpu(costs, if against.is_empty() { usual } else { against })
        }
        Figures::Memory { footprints } => {
            let rows = footprints.iter().map(|it| row([&it.server, &whole(it.bytes)]));
            markdown(row(["server", "bytes a connection"]), rows)
        }
        Figures::RoundTrip { trips } => {
            let rows = trips.iter().map(|it| {
                row([&it.server, &figure(it.rates.p50_micros), &figure(it.rates.p99_micros)])
            });
            markdown(row(["server", "p50 µs", "p99 µs"]), rows)
        }
        Figures::Sweep { curves } => sweep(curves),
        Figures::Latency { rate, samples, curves } => format!(
            "Microseconds, at {} requests/s. At least {} samples for each server.\n\n{}",
            whole(f64::from(*rate)),
            whole(*samples as f64),
            latency(curves)
        ),
        Figures::Ladder { workers, shares_cpus, rungs } => {
            let client = if *shares_cpus {
                "The client shares their CPUs, so pinning and steering cannot keep a request on a \
                 CPU of the server's own, and busy polling takes time from the client."
            } else {
                "The client has CPUs of its own."
            };
            format!("{workers} workers. {client}\n\n{}", ladder(rungs))
        }
        Figures::Overload { curves } => overload(curves),
        Figures::Storm { waits } => {
            let rows = waits.iter().map(|it| {
                let worst = with_range(it.worst_millis, figure);
                row([&it.server, &figure(it.median_millis), &worst, &figure(it.seconds)])
            });
            let head =
                ["server", "median wait, ms", "worst wait, ms (range)", "all served after, s"];
            markdown(row(head), rows)
        }
        Figures::OneConnection { uses } => {
            let rows = uses.iter().map(|it| {
                let cost = figure(1000.0 * it.cpus.median / it.per_second.median);
                row([&it.server, &with_range(it.per_second, whole), &figure(it.cpus.median), &cost])
            });
            markdown(row(["server", "requests/s (range)", "CPUs busy", "ms of CPU each"]), rows)
        }
        Figures::Failed { why } => format!("FAILED\n\n    {}\n", why.replace('\n', "\n    ")),
    };
    if section.stolen >= NOTABLY_STOLEN {
        let percent = section.stolen * 100.0;
        text += &format!("\nThe machine's host took {percent:.0}% of its CPU time meanwhile.\n");
    }
    text
}

fn cpu(costs: &[Cost], against: &[String]) -> String {
    let against = against.iter().filter(|name| costs.iter().any(|it| it.server == **name));
    let mut head = row(["server", "µs of CPU"]);
    head.extend(against.clone().map(|name| format!("over {name}")));
    if costs.iter().any(|it| it.compressed_bytes.is_some()) {
        head.push("bytes of body".into());
    }
    let rows = standing::ranked(costs).into_iter().map(|cost| {
        let mut cells = row([&cost.server, &figure(cost.nanoseconds.median / 1000.0)]);
        cells.extend(against.clone().map(|name| match cost.over.get(name) {
            Some(&ratio) if *name != cost.server => with_range(ratio, figure),
            _ => String::new(),
        }));
        cells.extend(cost.compressed_bytes.map(|bytes| whole(bytes as f64)));
        cells
    });
    markdown(head, rows)
}

fn sweep(curves: &[Curve<SweepPoint>]) -> String {
    let mut head = row(["server"]);
    head.extend(
        curves.iter().take(1).flat_map(|it| &it.points).map(|it| whole(it.connections as f64)),
    );
    let part = |title: &str, cell: fn(&SweepPoint) -> String| {
        let rows = curves.iter().map(|curve| {
            [curve.server.clone()].into_iter().chain(curve.points.iter().map(cell)).collect()
        });
        format!("{title}, by connections:\n\n{}", markdown(head.clone(), rows))
    };
    let throughput = part("Thousands of requests/s (and how busy the server's CPU was)", |it| {
        let busy = it.rates.server_cpus * 100.0;
        format!("{} ({busy:.0}%)", whole(it.rates.per_second.median / 1000.0))
    });
    format!(
        "{throughput}\n{}",
        part("p99 in milliseconds", |it| figure(it.rates.p99_micros / 1000.0))
    )
}

fn overload(curves: &[Curve<Goodput>]) -> String {
    let mut head = row(["server", "capacity, requests/s"]);
    head.extend(curves.iter().take(1).flat_map(|it| &it.points).map(|it| format!("{}×", it.load)));
    let rows = curves.iter().map(|curve| {
        let mut cells = row([&curve.server]);
        cells.extend(curve.points.first().map(|it| whole(it.capacity)));
        cells.extend(curve.points.iter().map(|it| format!("{:.0}%", it.percent())));
        cells
    });
    format!("Useful answers as a share of capacity, by offered load:\n\n{}", markdown(head, rows))
}

fn latency(curves: &[Curve<Percentile>]) -> String {
    const SHOWN: [f64; 5] = [50.0, 90.0, 99.0, 99.9, 99.99];
    let mut head = row(["server"]);
    head.extend(SHOWN.map(|percentile| format!("p{percentile}")));
    let rows = curves.iter().map(|curve| {
        let shown = curve.points.iter().filter(|it| SHOWN.contains(&it.percentile));
        [curve.server.clone()].into_iter().chain(shown.map(|it| whole(it.micros))).collect()
    });
    markdown(head, rows)
}

fn ladder(rungs: &[Rung]) -> String {
    let head =
        ["step", "thousand requests/s (range)", "p99 ms", "µs of CPU", "busy-polled packets"];
    let rows = rungs.iter().map(|Rung { step, rates, busy_polled_packets }| {
        row([
            step,
            &with_range(rates.per_second, |it| whole(it / 1000.0)),
            &figure(rates.p99_micros / 1000.0),
            &figure(rates.server_cpus * 1e6 / rates.per_second.median),
            &whole(*busy_polled_packets),
        ])
    });
    markdown(row(head), rows)
}

fn with_range(spread: Spread, show: fn(f64) -> String) -> String {
    let Spread { median, low, high } = spread;
    if low == high {
        show(median)
    } else {
        format!("{} ({}-{})", show(median), show(low), show(high))
    }
}

fn row<const N: usize>(cells: [&str; N]) -> Row {
    cells.map(String::from).into()
}

fn markdown(head: Row, rows: impl Iterator<Item = Row>) -> String {
    let mut rows: Vec<Row> = [head].into_iter().chain(rows).collect();
    let width = |column| {
        rows.iter().filter_map(|it| it.get(column)).map(|it: &String| it.chars().count()).max()
    };
    let widths: Vec<usize> = (0..rows[0].len()).filter_map(width).collect();
    rows.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
    let line = |row: &Row| {
        let cells = row.iter().zip(&widths).map(|(cell, &width)| format!("| {cell:width$} "));
        cells.collect::<String>() + "|\n"
    };
    rows.iter().map(line).collect()
}
