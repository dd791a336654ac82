//! Opens files without ever leaving a folder. Everything here blocks.
//!
//! A name is opened one segment at a time, each relative to the descriptor of the one before and
//! with `O_NOFOLLOW`. No segment is `..`, so no rename or swap can lead that walk outside. A
//! symlink is first resolved to a path within the folder, and that path is then walked in the same
//! way: a race can make the walk fail, but not stray. `openat2` would need Linux 5.6, refuse
//! absolute links that stay inside, and follow links to hidden files.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{AtFlags, FileType, Mode, OFlags, openat, statat};
use rustix::io::Errno;

use super::path::is_visible;

/// Needs the right to enter a folder, and not to list it.
const ENTER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// What a name stands for.
pub(super) enum Node {
    File(File, Metadata),
    Folder,
    /// Also what is hidden, outside, or neither file nor folder.
    Missing,
}

#[derive(Clone, Debug)]
pub(super) struct Folder(Arc<Path>);

impl Folder {
    pub(super) fn new(path: &Path) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        openat(enter(&path)?, ".", ENTER, Mode::empty())?;
        Ok(Self(path.into()))
    }

    /// `name` has been through [`decode`](super::path::decode).
    pub(super) fn open(&self, name: &[u8]) -> io::Result<Node> {
        let node = match walk(&self.0, name) {
            Err(Errno::LOOP) => return self.follow(name),
            node => node,
        };
        missing_or_error(node)
    }

    /// Opens a name that has a symlink in it, if it leads to something that is served anyway.
    fn follow(&self, name: &[u8]) -> io::Result<Node> {
        let root = self.0.canonicalize()?;
        // Any failure looks the same, or it would tell what exists outside.
        let Ok(target) = root.join(OsStr::from_bytes(name)).canonicalize() else {
            return Ok(Node::Missing);
        };
        let Ok(inside) = target.strip_prefix(&root) else { return Ok(Node::Missing) };
        let mut segments = inside.iter().map(OsStr::as_bytes).peekable();
        // Kubernetes keeps a volume's files in a folder such as `..2026_01_31`, and links to them.
        segments.next_if(|first| matches!(first, [b'.', b'.', b'0'..=b'9', ..]));
        if inside.as_os_str().is_empty() {
            Ok(Node::Folder)
        } else if segments.all(is_visible) {
            missing_or_error(walk(&root, inside.as_os_str().as_bytes()))
        } else {
            Ok(Node::Missing)
        }
    }
}

fn enter(root: &Path) -> Result<OwnedFd, Errno> {
    rustix::fs::open(root, ENTER, Mode::empty())
}

/// Fails with `ELOOP` at a symlink.
fn walk(root: &Path, name: &[u8]) -> Result<Node, Errno> {
    let mut folder = enter(root)?;
    let mut segments = name.split(|&byte| byte == b'/').peekable();
    while let Some(segment) = segments.next() {
        // To open a device or a FIFO has effects of its own, so look first.
        let stat = statat(&folder, segment, AtFlags::SYMLINK_NOFOLLOW)?;
        match (FileType::from_raw_mode(stat.st_mode), segments.peek()) {
            (FileType::Symlink, _) => return Err(Errno::LOOP),
            (FileType::Directory, None) => return Ok(Node::Folder),
            (FileType::Directory, Some(_)) => {
                folder = openat(&folder, segment, ENTER | OFlags::NOFOLLOW, Mode::empty())?;
            }
            (FileType::RegularFile, None) => return open_file(&folder, segment),
            _ => break,
        }
    }
    Ok(Node::Missing)
}

fn open_file(folder: &OwnedFd, name: &[u8]) -> Result<Node, Errno> {
    // It may have become something else since it was looked at.
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(openat(folder, name, OFlags::RDONLY | flags, Mode::empty())?);
    let metadata = file.metadata().map_err(|it| Errno::from_io_error(&it).unwrap_or(Errno::IO))?;
    Ok(if metadata.is_file() { Node::File(file, metadata) } else { Node::Missing })
}

/// Sorts the errors that only say that there is no such file from those that are faults.
fn missing_or_error(node: Result<Node, Errno>) -> io::Result<Node> {
    match node {
        // Some file systems answer a name that they cannot hold with `EINVAL` or `EILSEQ`.
        Err(
            Errno::NOENT
            | Errno::NOTDIR
            | Errno::LOOP
            | Errno::NAMETOOLONG
            | Errno::INVAL
            | Errno::ILSEQ,
        ) => Ok(Node::Missing),
        node => Ok(node?),
    }
}
