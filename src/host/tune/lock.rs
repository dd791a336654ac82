//! The lock that keeps two runs from interleaving. The kernel drops it if its holder is killed.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::PathBuf;

use super::journal::FOLDER;
use crate::host::probe::root::Root;

/// Held for a whole run. It leaves nothing behind: no file, and no empty folder.
pub(super) struct Lock {
    _file: File,
    folder: PathBuf,
}

impl Lock {
    /// Takes the lock, and calls `waiting` before it waits for another run.
    pub fn take(root: &Root, waiting: impl FnMut()) -> Result<Self, String> {
        let folder = root.path(FOLDER);
        root.confined(FOLDER).and_then(|folder| Self::take_in(folder, waiting)).map_err(|error| {
            let cure =
                if error.kind() == ErrorKind::PermissionDenied { "; run as root" } else { "" };
            format!("cannot keep a journal in {}: {error}{cure}", folder.display())
        })
    }

    fn take_in(folder: PathBuf, mut waiting: impl FnMut()) -> io::Result<Self> {
        let path = folder.join("lock");
        loop {
            // Mode 0600, since whoever can open a file can hold its lock for ever.
            let open = || OpenOptions::new().append(true).create(true).mode(0o600).open(&path);
            let file = match open() {
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    fs::create_dir_all(&folder)?;
                    // These fail if a run that is ending has removed the folder again.
                    let _ = fs::set_permissions(&folder, fs::Permissions::from_mode(0o755));
                    let _ = File::open(folder.join("..")).and_then(|parent| parent.sync_all());
                    match open() {
                        Err(_) if !folder.exists() => continue,
                        opened => opened?,
                    }
                }
                opened => opened?,
            };
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => {
                    waiting();
                    file.lock()?;
                }
                locked => locked?,
            }
            // The last holder removed its file, and a lock on a removed file would exclude nobody.
            let ours = file.metadata()?.ino();
            if fs::metadata(&path).is_ok_and(|named| named.ino() == ours) {
                return Ok(Self { _file: file, folder });
            }
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.folder.join("lock"));
        // This fails, as it should, while there is a journal.
        let _ = fs::remove_dir(&self.folder);
    }
}
