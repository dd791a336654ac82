//! The CPU time that this process's control groups allow it.

use std::path::Path;

use super::root::Root;

/// This process's CPU quota in whole CPUs, or `None` if it has none.
///
/// It is the smallest quota of the process's group and its visible ancestors, in cgroup v1 or v2,
/// rounded down but at least 1: a worker beyond the quota would get all the others throttled.
pub fn cpu_quota(root: &Path) -> Option<usize> {
    quota_of(&Root::new(root), "self")
}

/// The quota of a process, named as it is under `/proc`.
pub(in crate::host) fn quota_of(root: &Root, process: &str) -> Option<usize> {
    let groups = root.read(&format!("/proc/{process}/cgroup"))?;
    let mounts = root.read("/proc/self/mountinfo")?;
    mounts.lines().filter_map(Mount::parse).filter_map(|mount| mount.quota(root, &groups)).min()
}

/// A mounted hierarchy that can hold the `cpu` controller.
struct Mount {
    /// The group that appears at `point`. In a container it is seldom the hierarchy's top.
    group: String,
    point: String,
    v2: bool,
}

impl Mount {
    fn parse(line: &str) -> Option<Self> {
        let (mount, filesystem) = line.split_once(" - ")?;
        let v2 = match filesystem.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup2", ..] => true,
            ["cgroup", _, options] if names_cpu(options) => false,
            _ => return None,
        };
        let mut fields = mount.split(' ').skip(3).map(unescape);
        Some(Self { group: fields.next()?, point: fields.next()?, v2 })
    }

    fn quota(&self, root: &Root, groups: &str) -> Option<usize> {
        let group = groups.lines().find_map(|line| {
            let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
            let ours = if self.v2 { controllers.is_empty() } else { names_cpu(controllers) };
            ours.then_some(group)
        })?;
        let below = Path::new(group).strip_prefix(&self.group).ok()?;
        let quotas = below.ancestors().filter_map(|group| {
            let read = |file| root.read(&format!("{}/{}/{file}", self.point, group.display()));
            if self.v2 {
                let limit = read("cpu.max")?;
                let (quota, period) = limit.split_once(' ')?;
                whole_cpus(quota, period)
            } else {
                whole_cpus(&read("cpu.cfs_quota_us")?, &read("cpu.cfs_period_us")?)
            }
        });
        quotas.min()
    }
}

fn names_cpu(controllers: &str) -> bool {
    controllers.split(',').any(|name| name == "cpu")
}

/// "No limit" is `max` in v2 and `-1` in v1; neither parses.
fn whole_cpus(quota: &str, period: &str) -> Option<usize> {
    Some(quota.parse::<usize>().ok()?.checked_div(period.parse().ok()?)?.max(1))
}

fn unescape(field: &str) -> String {
    field.replace("\\040", " ").replace("\\011", "\t").replace("\\134", "\\")
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn quota_in(files: &[(&str, &str)]) -> Option<usize> {
        let dir = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = dir.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        cpu_quota(dir.path())
    }

    const V2: (&str, &str) = ("proc/self/mountinfo", "1 0 0:1 / /cg rw - cgroup2 cgroup2 rw\n");

    #[test]
    fn smallest_quota_among_the_ancestors_counts() {
        let files = [
            V2,
            ("proc/self/cgroup", "0::/a/b/c\n"),
            ("cg/a/cpu.max", "250000 100000\n"),
            ("cg/a/b/cpu.max", "max 100000\n"),
            ("cg/a/b/c/cpu.max", "800000 100000\n"),
        ];
        assert_eq!(quota_in(&files), Some(2));
    }

    #[test]
    fn fraction_of_a_cpu_counts_as_one() {
        let files = [V2, ("proc/self/cgroup", "0::/\n"), ("cg/cpu.max", "10000 100000\n")];
        assert_eq!(quota_in(&files), Some(1));
    }

    #[test]
    fn v1_container_finds_its_group_at_the_mount_point() {
        let files = |quota| {
            [
                ("proc/self/mountinfo", "1 0 0:1 /d/1 /cg ro - cgroup cgroup rw,cpu,cpuacct\n"),
                ("proc/self/cgroup", "3:cpuset:/\n2:cpu,cpuacct:/d/1\n"),
                ("cg/cpu.cfs_quota_us", quota),
                ("cg/cpu.cfs_period_us", "100000\n"),
            ]
        };
        assert_eq!(quota_in(&files("300000\n")), Some(3));
        assert_eq!(quota_in(&files("-1\n")), None);
    }
}
