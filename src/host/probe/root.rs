//! The files of a host, under `/` or under a folder that stands in for it.

use std::fs;
use std::path::{Path, PathBuf};

/// Where a host's `/proc`, `/sys` and `/etc` are. Paths are written as the host sees them.
#[derive(Clone, Debug)]
pub struct Root(PathBuf);

impl Root {
    /// The host under `dir`.
    pub fn new(dir: &Path) -> Self {
        Self(dir.to_owned())
    }

    /// Where one of the host's files really is.
    pub fn path(&self, path: &str) -> PathBuf {
        self.0.join(path.trim_start_matches('/'))
    }

    /// [`Self::path`] for writing. In an image, an absolute link leads to the real host's files.
    #[cfg(feature = "cli")]
    pub(in crate::host) fn confined(&self, path: &str) -> std::io::Result<PathBuf> {
        let path = self.path(path);
        let real = path.ancestors().find_map(|known| fs::canonicalize(known).ok());
        if real.unwrap_or_default().starts_with(fs::canonicalize(&self.0)?) {
            Ok(path)
        } else {
            Err(std::io::Error::other("a link leads out of --root"))
        }
    }

    pub(in crate::host) fn has(&self, path: &str) -> bool {
        self.path(path).exists()
    }

    /// A file's text without the white space around it, if it can be read.
    pub(in crate::host) fn read(&self, path: &str) -> Option<String> {
        let bytes = fs::read(self.path(path)).ok()?;
        Some(String::from_utf8_lossy(&bytes).trim().to_owned())
    }

    pub(in crate::host) fn number(&self, path: &str) -> Option<u64> {
        self.read(path)?.parse().ok()
    }

    /// The names in a folder, sorted. A folder that cannot be read has none.
    pub(in crate::host) fn list(&self, path: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(path)).into_iter().flatten().flatten();
        let mut names: Vec<_> =
            entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.sort();
        names
    }

    /// The last part of what a symbolic link points to.
    pub(in crate::host) fn link_name(&self, path: &str) -> Option<String> {
        Some(fs::read_link(self.path(path)).ok()?.file_name()?.to_str()?.to_owned())
    }

    /// The ids of the processes that can be seen.
    pub(in crate::host) fn processes(&self) -> impl Iterator<Item = u32> {
        self.list("/proc").into_iter().filter_map(|name| name.parse().ok())
    }

    pub(in crate::host) fn processes_named(&self, name: &str) -> Vec<u32> {
        let named = |pid: &u32| self.read(&format!("/proc/{pid}/comm")).as_deref() == Some(name);
        self.processes().filter(named).collect()
    }
}
