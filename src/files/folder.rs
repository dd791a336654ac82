//! Opens files without leaving a folder. Everything here blocks.
//!
//! A name is opened one segment at a time, each relative to the descriptor of the one before and
//! with `O_NOFOLLOW`. No segment is `..`, so no rename or swap can lead that walk outside. A
//! symlink is first resolved to a path within the folder, and that path is then walked in the same
//! way: a race can make the walk fail, but not stray. `openat2` would refuse absolute links that stay
//! inside, and follow links to hidden files.

use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, fstat, openat, statat};
use rustix::io::Errno;

use super::key::Key;
use super::lock::lock;
use super::medium::Medium;
use super::open_file::OpenFile;
use super::path::{descends, is_hidden};
use super::stamp::Stamp;

/// The flags to open a folder with. They need the right to enter it, and not that to list it.
pub(super) const ENTER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// The flags to open a file with. It may have been replaced with something else since it was looked at.
pub(super) const READ: OFlags =
    OFlags::RDONLY.union(OFlags::NONBLOCK).union(OFlags::NOCTTY).union(OFlags::CLOEXEC);

/// What a name stands for.
pub(super) enum Node {
    File(Arc<OpenFile>, Stamp),
    Folder(OwnedFd),
    /// Nothing, or something that is hidden, outside, or neither file nor folder.
    Missing,
}

impl Node {
    pub(super) fn file(fd: OwnedFd, stamp: Stamp, medium: Medium) -> Self {
        Self::File(OpenFile::new(fd, &stamp, medium), stamp)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Folder {
    path: Arc<Path>,
    id: Key,
    /// The device that the path has last led to, and its medium.
    device: Arc<Mutex<(u64, Medium)>>,
    /// Whether names that start with a dot are served.
    pub(super) serves_hidden: bool,
    /// Whether a symlink may lead outside the folder.
    pub(super) follows_links_out: bool,
}

impl Folder {
    pub(super) fn new(path: &Path) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        let root = openat(enter(&path)?, ".", ENTER, Mode::empty())?;
        Ok(Self {
            id: Key::of(&path),
            device: Arc::new(Mutex::new((fstat(&root)?.st_dev, Medium::of(&root)?))),
            path: path.into(),
            serves_hidden: false,
            follows_links_out: false,
        })
    }

    /// Tells this folder's files from others' in the cache.
    pub(super) fn id(&self) -> Key {
        self.id
    }

    /// The folder's device and its medium, as of the latest [`open`](Self::open). It does not block.
    pub(super) fn device(&self) -> (u64, Medium) {
        *lock(&self.device)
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
        let root = match enter(&self.path) {
            Ok(root) => root,
            Err(error) => return missing_or_error(Err(error)),
        };
        let device = fstat(&root)?.st_dev;
        if device != self.device().0 {
            let medium = Medium::of(&root)?;
            *lock(&self.device) = (device, medium);
        }
        let node = match self.walk(root, name) {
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
        missing_or_error(enter(start).and_then(|start| self.walk(start, rest)))
    }

    /// Whether a symlink may lead to this path inside the folder.
    fn may_link_to(&self, inside: &Path) -> bool {
        // Kubernetes keeps a volume's files in a folder such as `..2026_01_31`, and links to them.
        let is_volume = |segment: &[u8]| matches!(segment, [b'.', b'.', b'0'..=b'9', ..]);
        inside.iter().map(OsStr::as_bytes).all(|segment| self.shows(segment) || is_volume(segment))
    }

    /// Opens `name` below `folder`, one segment at a time. It fails with `ELOOP` at a symlink.
    fn walk(&self, mut folder: OwnedFd, name: &[u8]) -> Result<Node, Errno> {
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
                    return self.open_file(&folder, segment);
                }
                _ => return Ok(Node::Missing),
            }
        }
        Ok(Node::Folder(folder))
    }

    fn open_file(&self, folder: &OwnedFd, name: &[u8]) -> Result<Node, Errno> {
        let fd = openat(folder, name, READ | OFlags::NOFOLLOW, Mode::empty())?;
        let stat = fstat(&fd)?;
        if FileType::from_raw_mode(stat.st_mode) != FileType::RegularFile {
            return Ok(Node::Missing);
        }
        let medium = match self.device() {
            (device, medium) if device == stat.st_dev => medium,
            _ => Medium::of(&fd)?,
        };
        Ok(Node::file(fd, Stamp::of(&stat), medium))
    }
}

fn enter(root: &Path) -> Result<OwnedFd, Errno> {
    rustix::fs::open(root, ENTER, Mode::empty())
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
