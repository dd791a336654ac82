//! Opens files on the worker, from what the kernel has cached.
//!
//! The kernel resolves the whole name, and refuses where that would take the disk, a symlink or
//! another mount. Any error but a missing file leaves the name to the [`Folder`], on the pool.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Mutex;

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, StatxFlags};
use rustix::fs::{fstat, makedev, openat2, statx};
use rustix::io::Errno;

use super::folder::{ENTER, Folder, Node, READ};
use super::key::Key;
use super::lock::lock;
use super::medium::Medium;
use super::stamp::Stamp;

/// The served folder, as it was when it was opened.
pub(super) struct Root {
    fd: OwnedFd,
    medium: Medium,
    /// The [states](Self::folder_state) that have been read, by their folders' names.
    folders: Mutex<foldhash::HashMap<Key, Option<Key>>>,
}

impl Root {
    /// It fails with `EXDEV` unless the folder is known to be on a disk or in memory.
    pub(super) fn open(folder: &Folder) -> io::Result<Self> {
        let (known_device, medium) = folder.device();
        if medium == Medium::Remote {
            return Err(Errno::XDEV.into());
        }
        let fd = openat2(CWD, folder.path(), ENTER, Mode::empty(), ResolveFlags::CACHED)?;
        let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
        let stat = statx(&fd, c"", flags, StatxFlags::empty())?;
        if makedev(stat.stx_dev_major, stat.stx_dev_minor) != known_device {
            return Err(Errno::XDEV.into());
        }
        Ok(Self { fd, medium, folders: Mutex::default() })
    }

    /// A value that changes whenever the folder that holds the file `name` gains or loses an entry.
    /// It is read once for each folder, so it is as old as this root at most.
    pub(super) fn folder_state(&self, name: &[u8]) -> Option<Key> {
        let folder = memchr::memrchr(b'/', name).map_or(&b"."[..], |slash| &name[..slash]);
        let read = || {
            let Ok(Node::Folder(fd)) = self.open_below(folder, false) else { return None };
            let stamp = Stamp::of(&fstat(fd).ok()?);
            (stamp.age() > stamp.tick()).then(|| Key::of(stamp))
        };
        *lock(&self.folders).entry(Key::of(folder)).or_insert_with(read)
    }

    /// Whether the way to `name` leaves the folder's own mount. It may wait for the folder's disk.
    pub(super) fn leaves_mount(&self, name: &[u8]) -> bool {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let opened = openat2(&self.fd, name, flags, Mode::empty(), ResolveFlags::NO_XDEV);
        matches!(opened, Err(Errno::XDEV))
    }

    /// Opens `name`, which is not empty. `was_file` says that it has been seen to be a regular file.
    pub(super) fn open_below(&self, name: &[u8], was_file: bool) -> io::Result<Node> {
        // To open a device or a FIFO has effects of its own, so look first.
        let flags = if was_file { READ } else { OFlags::PATH | OFlags::CLOEXEC };
        let mut resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
        // tmpfs does not cache that a name is missing, and never waits to find that out.
        resolve.set(ResolveFlags::CACHED, self.medium != Medium::Memory);
        let fd = match openat2(&self.fd, name, flags, Mode::empty(), resolve) {
            Err(Errno::NOENT | Errno::NOTDIR) => return Ok(Node::Missing),
            opened => opened?,
        };
        let stat = fstat(&fd)?;
        match FileType::from_raw_mode(stat.st_mode) {
            FileType::RegularFile if was_file => Ok(Node::file(fd, Stamp::of(&stat), self.medium)),
            FileType::RegularFile => self.open_below(name, true),
            FileType::Directory => Ok(Node::Folder(fd)),
            _ => Ok(Node::Missing),
        }
    }
}
