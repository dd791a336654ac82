//! Opens files without leaving a folder. Everything here blocks.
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

use super::path::{descends, is_hidden};

/// The flags to open a folder with. They need the right to enter it, and not that to list it.
const ENTER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// What a name stands for.
pub(super) enum Node {
    File(File, Metadata),
    Folder(OwnedFd),
    /// Nothing, or something that is hidden, outside, or neither file nor folder.
    Missing,
}

#[derive(Clone, Debug)]
pub(super) struct Folder {
    path: Arc<Path>,
    /// Whether names that start with a dot are served.
    pub(super) serves_hidden: bool,
    /// Whether a symlink may lead outside the folder.
    pub(super) follows_links_out: bool,
}

impl Folder {
    pub(super) fn new(path: &Path) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        openat(enter(&path)?, ".", ENTER, Mode::empty())?;
        Ok(Self { path: path.into(), serves_hidden: false, follows_links_out: false })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Whether a file or folder may be served under this one segment of a path.
    pub(super) fn shows(&self, segment: &[u8]) -> bool {
        descends(segment) && (self.serves_hidden || !is_hidden(segment))
    }

    /// Opens `name`, whose segments all descend. An empty name is the folder itself.
    pub(super) fn open(&self, name: &[u8]) -> io::Result<Node> {
        let node = match walk(&self.path, name) {
            Err(Errno::LOOP) => return self.follow(name),
            node => node,
        };
        missing_or_error(node)
    }

    /// Opens a name that has a symlink in it, if the link leads to something that may be served.
    fn follow(&self, name: &[u8]) -> io::Result<Node> {
        let root = self.path.canonicalize()?;
        // Any failure looks the same, or it would tell what exists outside.
        let Ok(target) = root.join(OsStr::from_bytes(name)).canonicalize() else {
            return Ok(Node::Missing);
        };
        let (start, rest) = match target.strip_prefix(&root) {
            Ok(inside) if self.may_link_to(inside) => (&*root, inside.as_os_str().as_bytes()),
            Err(_) if self.follows_links_out => {
                (Path::new("/"), &target.as_os_str().as_bytes()[1..])
            }
            _ => return Ok(Node::Missing),
        };
        missing_or_error(walk(start, rest))
    }

    /// Whether a symlink may lead to this path inside the folder.
    fn may_link_to(&self, inside: &Path) -> bool {
        // Kubernetes keeps a volume's files in a folder such as `..2026_01_31`, and links to them.
        let is_volume = |segment: &[u8]| matches!(segment, [b'.', b'.', b'0'..=b'9', ..]);
        inside.iter().map(OsStr::as_bytes).all(|segment| self.shows(segment) || is_volume(segment))
    }
}

fn enter(root: &Path) -> Result<OwnedFd, Errno> {
    rustix::fs::open(root, ENTER, Mode::empty())
}

/// Opens `name` below `root`, one segment at a time. It fails with `ELOOP` at a symlink.
fn walk(root: &Path, name: &[u8]) -> Result<Node, Errno> {
    let mut folder = enter(root)?;
    let mut segments = name.split(|&byte| byte == b'/').filter(|it| !it.is_empty()).peekable();
    while let Some(segment) = segments.next() {
        debug_assert!(descends(segment));
        // To open a device or a FIFO has effects of its own, so look first.
        let stat = statat(&folder, segment, AtFlags::SYMLINK_NOFOLLOW)?;
        match FileType::from_raw_mode(stat.st_mode) {
            FileType::Symlink => return Err(Errno::LOOP),
            FileType::Directory => {
                folder = openat(&folder, segment, ENTER | OFlags::NOFOLLOW, Mode::empty())?;
            }
            FileType::RegularFile if segments.peek().is_none() => {
                return open_file(&folder, segment);
            }
            _ => return Ok(Node::Missing),
        }
    }
    Ok(Node::Folder(folder))
}

fn open_file(folder: &OwnedFd, name: &[u8]) -> Result<Node, Errno> {
    // The file may have been replaced with something else since `walk` looked at it.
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
