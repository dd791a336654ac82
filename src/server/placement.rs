//! How many workers there are, and which CPUs they are pinned to.

use super::error::ServerError;
use crate::config::{Config, MAX_WORKERS};

/// One entry for each worker: its CPU, if it is pinned. `allowed` are the CPUs of the process, and
/// `quota` is the number of CPUs that its cgroup may keep busy.
pub(crate) fn place(
    config: &Config,
    allowed: &[usize],
    quota: Option<usize>,
) -> Result<Vec<Option<usize>>, ServerError> {
    let usable = allowed.len().min(quota.unwrap_or(usize::MAX)).clamp(1, MAX_WORKERS);
    let cpus = config.cpus.as_deref();
    let count = config.workers.or(cpus.map(<[_]>::len)).unwrap_or(usable);
    let pinned = match cpus {
        Some(cpus) if cpus.len() < count => {
            return Err(ServerError::config(format!(
                "{} asks for {count} workers, but {} names only {}",
                config.sources.workers,
                config.sources.cpus,
                cpus.len()
            )));
        }
        Some(cpus) => &cpus[..count],
        None if count == allowed.len() => allowed,
        None => return Ok(vec![None; count]),
    };
    Ok(pinned.iter().map(|&cpu| config.pin.then_some(cpu)).collect())
}

#[cfg(test)]
mod tests {
    use super::{Config, ServerError};

    fn place(
        workers: Option<usize>,
        cpus: Option<&[usize]>,
        allowed: &[usize],
        quota: Option<usize>,
    ) -> Result<Vec<Option<usize>>, ServerError> {
        let config = Config { workers, cpus: cpus.map(<[_]>::to_vec), ..Config::default() };
        config.check().map_err(ServerError::config)?;
        super::place(&config, allowed, quota)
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
