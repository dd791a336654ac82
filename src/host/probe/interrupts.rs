//! `/proc/interrupts`, and how drivers name the interrupts of their queues.

use super::root::Root;

/// One numbered line of `/proc/interrupts`.
#[derive(Clone, Debug)]
pub struct Interrupt {
    /// Its number, which lasts only until a reboot or a reset of the driver.
    pub number: u32,
    /// How often it has fired, on all CPUs together.
    pub count: u64,
    /// The chip, the trigger and the handlers' names. Only the names have a fixed form.
    words: Vec<String>,
}

/// An interrupt that serves one queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Vector {
    /// The queue's index.
    pub queue: usize,
    /// Whether the vector only signals finished sends, while another one receives for the queue.
    pub tx_only: bool,
    /// The interrupt's number.
    pub irq: u32,
    /// How often it has fired.
    pub count: u64,
    /// How it is named in `/proc/interrupts`.
    pub name: VectorName,
}

/// The pattern by which a driver names the vectors of one direction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VectorName {
    prefix: String,
    /// The number in the name of queue 0.
    first: usize,
    suffix: String,
}

impl VectorName {
    /// The name that the vector of `queue` has, or will have once the queue exists.
    pub fn of_queue(&self, queue: usize) -> String {
        format!("{}{}{}", self.prefix, self.first + queue, self.suffix)
    }
}

/// What stands before the queue's index, in lower case, and whether such a vector only sends.
const MARKERS: [(&str, bool); 10] = [
    ("-tx-rx-", false), // ena
    ("-txrx-", false),  // ixgbevf, iavf, ice, bnxt
    ("-rxtx-", false),  // vmxnet3
    ("-rx-", false),    // Intel, with unpaired queues
    ("-tx-", true),     //
    ("-input.", false), // virtio
    ("-output.", true), //
    ("mlx5_comp", false),
    ("mana_q", false),
    (GVNIC, false),
];

const GVNIC: &str = "gve-ntfy-blk";

/// The control vectors of ice and i40e have these owners, and are named like queue 0.
const CONTROL_OWNERS: [&str; 2] = [":ctrl", ":fdir"];

/// Reads every numbered interrupt. There are none if the file is hidden.
pub(super) fn read(root: &Root) -> Vec<Interrupt> {
    let text = root.read("/proc/interrupts").unwrap_or_default();
    let mut lines = text.lines();
    let columns = lines.next().unwrap_or_default().split_whitespace().count();
    let parse = |line: &str| {
        let (number, rest) = line.split_once(':')?;
        let mut fields = rest.split_whitespace();
        let counts = fields.by_ref().take(columns).filter_map(|count| count.parse().ok());
        let count = counts.fold(0, u64::saturating_add);
        let words = fields.map(|word| word.trim_end_matches(',').to_owned()).collect();
        Some(Interrupt { number: number.trim().parse().ok()?, count, words })
    };
    lines.filter_map(parse).collect()
}

/// The queue vectors of a device that goes by `names` and holds the interrupts `owned`.
///
/// Neither clue is enough alone. Vectors keep a NIC's old name after a rename, which may by then
/// be another NIC's; and under Xen the kernel does not say which interrupts a device holds.
pub(super) fn vectors(interrupts: &[Interrupt], names: &[&str], owned: &[u32]) -> Vec<Vector> {
    let candidates =
        interrupts.iter().filter(|interrupt| owned.is_empty() || owned.contains(&interrupt.number));
    let all = candidates.flat_map(|interrupt| {
        interrupt.words.iter().filter_map(move |word| vector(interrupt, word))
    });
    let all = all.filter(|(owner, _)| !CONTROL_OWNERS.iter().any(|end| owner.ends_with(end)));
    let (named, others): (Vec<_>, Vec<_>) = all.partition(|(owner, _)| names.contains(owner));
    let chosen = if named.is_empty() && !owned.is_empty() { others } else { named };
    let mut vectors: Vec<_> = chosen.into_iter().map(|(_, vector)| vector).collect();
    if vectors.iter().all(|vector| vector.name.prefix == GVNIC) {
        split_directions(&mut vectors);
    }
    vectors.sort_by_key(|vector| (vector.queue, vector.tx_only));
    vectors.dedup_by_key(|vector| (vector.queue, vector.tx_only));
    vectors
}

/// gVNIC numbers its vectors in one run: the first half send, and the second half receive.
fn split_directions(vectors: &mut [Vector]) {
    let half = vectors.len() / 2;
    for vector in vectors {
        if vector.queue < half {
            vector.tx_only = true;
        } else {
            vector.queue -= half;
            vector.name.first = half;
        }
    }
}

/// Splits a handler's name into its owner and its queue.
fn vector<'a>(interrupt: &Interrupt, word: &'a str) -> Option<(&'a str, Vector)> {
    let (stem, device) = word.split_at(word.find("@pci:").unwrap_or(word.len()));
    let before = stem.trim_end_matches(|c: char| c.is_ascii_digit());
    let lower = before.to_ascii_lowercase();
    let &(marker, tx_only) = MARKERS.iter().find(|(marker, _)| lower.ends_with(marker))?;
    let vector = Vector {
        queue: stem[before.len()..].parse().ok()?,
        tx_only,
        irq: interrupt.number,
        count: interrupt.count,
        name: VectorName { prefix: before.to_owned(), first: 0, suffix: device.to_owned() },
    };
    Some((&before[..before.len() - marker.len()], vector))
}
