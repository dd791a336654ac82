//! The CPU time and the memory that this process's control groups allow it.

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
    let quotas = group_folders(root, process, "cpu").into_iter().filter_map(|folder| {
        let read = |file| root.read(&format!("{folder}/{file}"));
        match read("cpu.max") {
            Some(limit) => limit.split_once(' ').and_then(|(quota, per)| whole_cpus(quota, per)),
            None => whole_cpus(&read("cpu.cfs_quota_us")?, &read("cpu.cfs_period_us")?),
        }
    });
    quotas.min()
}

/// The bytes of memory that this process may use: the host's, or its groups' limit if that is less.
pub fn memory_limit(root: &Path) -> Option<u64> {
    let root = Root::new(root);
    let limits = group_folders(&root, "self", "memory").into_iter().flat_map(|folder| {
        ["memory.max", "memory.limit_in_bytes"].map(|file| root.number(&format!("{folder}/{file}")))
    });
    limits.chain([host_memory(&root)]).flatten().min()
}

/// The bytes of memory that the host has.
pub(in crate::host) fn host_memory(root: &Root) -> Option<u64> {
    let text = root.read("/proc/meminfo")?;
    let total = text.lines().find_map(|line| line.strip_prefix("MemTotal:"))?;
    total.split_whitespace().next()?.parse::<u64>().ok()?.checked_mul(1024)
}

/// The folders of a process's group and of its visible ancestors, wherever `controller` can be.
fn group_folders(root: &Root, process: &str, controller: &str) -> Vec<String> {
    let groups = root.read(&format!("/proc/{process}/cgroup")).unwrap_or_default();
    let mounts = root.read("/proc/self/mountinfo").unwrap_or_default();
    let mounts = mounts.lines().filter_map(|line| Mount::parse(line, controller));
    mounts.filter_map(|mount| mount.folders(&groups, controller)).flatten().collect()
}

/// A mounted hierarchy that can hold a controller.
struct Mount {
    /// The group that appears at `point`. In a container it is seldom the hierarchy's top.
    group: String,
    point: String,
    v2: bool,
}

impl Mount {
    fn parse(line: &str, controller: &str) -> Option<Self> {
        let (mount, filesystem) = line.split_once(" - ")?;
        let v2 = match filesystem.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup2", ..] => true,
            ["cgroup", _, options] if names(options, controller) => false,
            _ => return None,
        };
        let mut fields = mount.split(' ').skip(3).map(unescape);
        Some(Self { group: fields.next()?, point: fields.next()?, v2 })
    }

    fn folders(&self, groups: &str, controller: &str) -> Option<Vec<String>> {
        let group = groups.lines().find_map(|line| {
            let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
            let ours =
                if self.v2 { controllers.is_empty() } else { names(controllers, controller) };
            ours.then_some(group)
        })?;
        let below = Path::new(group).strip_prefix(&self.group).ok()?;
        Some(below.ancestors().map(|group| format!("{}/{}", self.point, group.display())).collect())
    }
}

fn names(controllers: &str, controller: &str) -> bool {
    controllers.split(',').any(|name| name == controller)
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
        cpu_quota(host_with(files).path())
    }

    fn host_with(files: &[(&str, &str)]) -> tempfile::TempDir {
        let dir = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = dir.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        dir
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
    fn memory_is_the_least_of_the_hosts_and_the_groups() {
        let limit = |ancestor| {
            let files = [
                V2,
                ("proc/meminfo", "MemTotal:       4 kB\nMemFree:       1 kB\n"),
                ("proc/self/cgroup", "0::/a/b\n"),
                ("cg/a/memory.max", ancestor),
                ("cg/a/b/memory.max", "max\n"),
            ];
            memory_limit(host_with(&files).path())
        };
        assert_eq!(limit("1000\n"), Some(1000));
        assert_eq!(limit("5000\n"), Some(4096));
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
