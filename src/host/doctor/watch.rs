//! Rates for each queue, from two readings of the counters.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use super::Target;
use super::counters::{Counters, NicCounters};
use crate::host::machine::Machine;
use crate::host::probe::cpulist::format_cpu_list;
use crate::host::text::{printable, table};
use crate::host::tune::{self, Options};

/// How drivers name a queue's counters, with `#` for its index: ENA, Intel and virtio, mlx5, iavf.
const RECEIVED: &[&str] = &["queue_#_rx_cnt", "rx_queue_#_packets", "rx#_packets", "rx-#.packets"];
const SENT: &[&str] = &["queue_#_tx_cnt", "tx_queue_#_packets", "tx#_packets", "tx-#.packets"];
const DROPPED: &[&str] = &["queue_#_rx_drops", "rx_queue_#_drops"];

/// The counters at one moment.
#[derive(Clone, Debug)]
pub struct Sample(Counters);

/// What happened per second between two samples. A rate is `None` if the driver does not count it.
#[derive(Clone, Debug, Serialize)]
pub struct Rates {
    version: u32,
    nics: Vec<NicRates>,
    softnet_drops: Option<u64>,
    softnet_squeezes: Option<u64>,
}

#[derive(Clone, Debug, Serialize)]
struct NicRates {
    name: String,
    queues: Vec<Traffic>,
    total: Traffic,
    allowances: BTreeMap<String, Allowance>,
}

#[derive(Clone, Debug, Serialize)]
struct Traffic {
    irq_cpus: Vec<usize>,
    rx_packets: Option<u64>,
    tx_packets: Option<u64>,
    interrupts: Option<u64>,
    drops: Option<u64>,
}

#[derive(Clone, Debug, Serialize)]
struct Allowance {
    value: u64,
    per_second: Option<u64>,
}

impl Sample {
    /// Reads the counters of the target's NICs.
    ///
    /// # Errors
    ///
    /// A NIC that was named does not exist.
    pub fn take(machine: &dyn Machine, target: &Target) -> Result<Self, String> {
        let saved = tune::saved(machine.root()).ok().flatten();
        let options = Options { steps: [].into(), ..target.options(saved.as_ref()) };
        Ok(Self(Counters::read(machine, &tune::inspect(machine, &options)?.nics)))
    }

    /// The rates since an `earlier` sample.
    pub fn since(&self, earlier: &Self, elapsed: Duration) -> Rates {
        // A counter that fell was reset with its driver.
        let rate = |now: Option<u64>, then: Option<u64>| {
            Some((now?.checked_sub(then?)? as f64 / elapsed.as_secs_f64()).round() as u64)
        };
        let rates = |now: &NicCounters| {
            let then = earlier.0.nics.iter().find(|then| then.nic.id == now.nic.id);
            let of =
                |read: &dyn Fn(&NicCounters) -> Option<u64>| rate(read(now), then.and_then(read));
            let queue = |index: usize| Traffic {
                irq_cpus: now.nic.queues[index].affinity.clone(),
                rx_packets: of(&|sample| sample.queue_counter(RECEIVED, index)),
                tx_packets: of(&|sample| sample.queue_counter(SENT, index)),
                interrupts: of(&|sample| sample.interrupts(|queue| queue == index)),
                drops: of(&|sample| sample.queue_counter(DROPPED, index)),
            };
            let allowances = now.driver.iter().filter(|(name, _)| name.contains("_allowance_"));
            let allowances = allowances.map(|(name, &value)| {
                let per_second = of(&|sample| sample.driver.get(name).copied());
                let per_second = per_second.filter(|_| name.ends_with("_exceeded"));
                (name.clone(), Allowance { value, per_second })
            });
            NicRates {
                name: now.nic.name.clone(),
                queues: (0..now.nic.queues.len()).map(queue).collect(),
                total: Traffic {
                    irq_cpus: Vec::new(),
                    rx_packets: of(&|sample| sample.received),
                    tx_packets: of(&|sample| sample.sent),
                    interrupts: of(&|sample| sample.interrupts(|_| true)),
                    drops: of(&|sample| {
                        sample.dropped.iter().map(|&(_, count)| count).reduce(u64::saturating_add)
                    }),
                },
                allowances: allowances.collect(),
            }
        };
        Rates {
            version: 1,
            nics: self.0.nics.iter().map(rates).collect(),
            softnet_drops: rate(Some(self.0.softnet_dropped), Some(earlier.0.softnet_dropped)),
            softnet_squeezes: rate(Some(self.0.softnet_squeezed), Some(earlier.0.softnet_squeezed)),
        }
    }
}

fn cell(rate: Option<u64>) -> String {
    rate.map_or("-".to_owned(), |rate| rate.to_string())
}

impl Rates {
    /// The rates for a terminal.
    pub fn to_text(&self) -> String {
        let mut text = String::new();
        for nic in &self.nics {
            let row = |name: String, traffic: &Traffic| {
                let rates =
                    [traffic.rx_packets, traffic.tx_packets, traffic.interrupts, traffic.drops];
                let rates = rates.map(|rate| format!("{:>12}", cell(rate)));
                [[name, format_cpu_list(&traffic.irq_cpus)].as_slice(), &rates].concat()
            };
            let units =
                ["rx/s", "tx/s", "interrupts/s", "drops/s"].map(|unit| format!("{unit:>12}"));
            let mut rows = vec![[[nic.name.clone(), "CPU".to_owned()].as_slice(), &units].concat()];
            rows.extend(
                nic.queues.iter().enumerate().map(|(n, queue)| row(format!("  queue {n}"), queue)),
            );
            rows.push(row("  all".to_owned(), &nic.total));
            text += &table("", &rows);
            for (name, Allowance { value, per_second }) in &nic.allowances {
                let rise = per_second.map(|rate| format!(" (+{rate}/s)")).unwrap_or_default();
                text += &format!("  {}: {value}{rise}\n", printable(name));
            }
        }
        let (drops, squeezes) = (cell(self.softnet_drops), cell(self.softnet_squeezes));
        text + &format!("all CPUs (softnet): {drops} drops/s; packets put off {squeezes} times/s\n")
    }
}
