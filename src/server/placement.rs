//! How many workers there are, and which CPUs they are pinned to.

use super::config::names::SettingNames;
use crate::server::error::ServerError;

const MAX_WORKERS: usize = 1024;

/// One entry for each worker: its CPU, if it is pinned.
pub(crate) fn place(
    workers: Option<usize>,
    cpus: Option<&[usize]>,
    allowed: &[usize],
    quota: Option<usize>,
    names: &SettingNames,
) -> Result<Vec<Option<usize>>, ServerError> {
    let usable = allowed.len().min(quota.unwrap_or(usize::MAX)).max(1);
    let count = workers.or(cpus.map(<[_]>::len)).unwrap_or(usable);
    if !(1..=MAX_WORKERS).contains(&count) {
        let setting =
            names.of(if workers.is_some() { "CORELANE_WORKERS" } else { "CORELANE_CPUS" });
        let accepted = format!("{setting} accepts 1 to {MAX_WORKERS}");
        return Err(ServerError::config(format!("cannot run {count} workers: {accepted}")));
    }
    let pinned = match cpus {
        Some(cpus) if cpus.len() < count => {
            return Err(ServerError::config(format!(
                "{} asks for {count} workers, but {} names only {}",
                names.of("CORELANE_WORKERS"),
                names.of("CORELANE_CPUS"),
                cpus.len()
            )));
        }
        Some(cpus) => &cpus[..count],
        None if count == allowed.len() => allowed,
        None => return Ok(vec![None; count]),
    };
    match (1..count).find(|&index| pinned[..index].contains(&pinned[index])) {
        Some(index) => Err(ServerError::config(format!(
            "CPU {} is named twice in {}",
            pinned[index],
            names.of("CORELANE_CPUS")
        ))),
        None => Ok(pinned.iter().copied().map(Some).collect()),
    }
}

#[cfg(test)]
mod tests {
    use super::{ServerError, SettingNames};

    fn place(
        workers: Option<usize>,
        cpus: Option<&[usize]>,
        allowed: &[usize],
        quota: Option<usize>,
    ) -> Result<Vec<Option<usize>>, ServerError> {
        super::place(workers, cpus, allowed, quota, &SettingNames::default())
    }

    #[test]
    fn one_pinned_worker_for_each_allowed_cpu() {
        assert_eq!(place(None, None, &[2, 5], None).unwrap(), [Some(2), Some(5)]);
        assert_eq!(place(Some(2), None, &[2, 5], Some(1)).unwrap(), [Some(2), Some(5)]);
    }

    #[test]
    fn a_quota_or_another_count_leaves_workers_unpinned() {
        assert_eq!(place(None, None, &[0, 1, 2, 3], Some(2)).unwrap(), [None, None]);
        assert_eq!(place(Some(3), None, &[0, 1], None).unwrap(), [None; 3]);
    }

    #[test]
    fn named_cpus_keep_their_order() {
        assert_eq!(place(None, Some(&[1, 0]), &[0, 1], Some(1)).unwrap(), [Some(1), Some(0)]);
        assert_eq!(place(Some(1), Some(&[1, 0]), &[0, 1], None).unwrap(), [Some(1)]);
    }

    #[test]
    fn impossible_placements_are_refused() {
        assert!(place(Some(0), None, &[0], None).is_err());
        assert!(place(None, Some(&[]), &[0], None).is_err());
        assert!(place(Some(3), Some(&[0, 1]), &[0, 1], None).is_err());
        assert!(place(None, Some(&[1, 1]), &[0, 1], None).is_err());
    }
}
