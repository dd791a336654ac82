//! How much memory the process has, and how much more its limits allow.

/// What the limit on data leaves, if there is one.
pub(crate) fn data_left() -> Option<usize> {
    // SAFETY: `limit` is valid for writing.
    left(|limit| unsafe { libc::getrlimit(libc::RLIMIT_DATA, limit) }, "VmData:")
}

/// What the limit on address space leaves, if there is one.
pub(crate) fn address_space_left() -> Option<usize> {
    // SAFETY: `limit` is valid for writing.
    left(|limit| unsafe { libc::getrlimit(libc::RLIMIT_AS, limit) }, "VmSize:")
}

/// The resident memory that no file backs, or zero if the kernel does not tell.
pub(crate) fn resident_memory() -> usize {
    status("RssAnon:").unwrap_or(0)
}

fn left(get: impl FnOnce(&mut libc::rlimit) -> libc::c_int, used: &str) -> Option<usize> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    let is_limited = get(&mut limit) == 0 && limit.rlim_cur != libc::RLIM_INFINITY;
    is_limited.then(|| (limit.rlim_cur as usize).saturating_sub(status(used).unwrap_or(0)))
}

fn status(name: &str) -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let size = status.lines().find_map(|line| line.strip_prefix(name))?;
    Some(size.split_whitespace().next()?.parse::<usize>().ok()? * 1024)
}
