//! The bound on memory of a server that is given none.

use std::path::Path;

use crate::{host, sys};

/// The data that a worker maps and mostly never touches: two stacks, and its tables.
const MAPPED_BY_WORKER: usize = 12 << 20;
/// The address space that glibc sets aside for each heap. It makes at most eight for each CPU.
const HEAP_SPACE: usize = 64 << 20;
/// The threads that a server has besides its workers' two each.
const OTHER_THREADS: usize = 6;

const LEAST: usize = 4 << 20;

/// A third of the memory. In an upgrade, a predecessor that still drains may have another third,
/// and the rest is for the programs themselves and the kernel's buffers.
pub(super) fn default_bound(workers: usize) -> usize {
    let resident = host::memory_limit(Path::new("/")).map(|bytes| bytes as usize);
    let mapped = workers * MAPPED_BY_WORKER;
    let heaps = (2 * workers + OTHER_THREADS).min(8 * sys::allowed_cpus().len()) * HEAP_SPACE;
    // glibc makes do with fewer heaps if there is no space for more.
    let after = |left: usize, taken: usize| left.saturating_sub(taken).max(left / 4);
    let data = sys::data_left().map(|left| after(left, mapped));
    let space = sys::address_space_left().map(|left| after(left, mapped + heaps));
    let least = [resident, data, space].into_iter().flatten().min();
    least.map_or(usize::MAX, |bytes| ((bytes / 3) >> 20 << 20).max(LEAST))
}

/// The bound, as the start-up line shows it.
pub(super) fn describe(bound: usize) -> String {
    match bound {
        usize::MAX => "off".into(),
        _ if bound.is_multiple_of(1 << 20) => format!("{}MiB", bound >> 20),
        _ => format!("{}KiB", bound >> 10),
    }
}
