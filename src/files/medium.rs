//! The kinds of file system, by whether a worker may touch them.

use std::os::fd::AsFd;

use rustix::fs::fstatfs;

use super::pool::Lane;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Medium {
    /// Nothing here waits for a disk.
    Memory,
    /// What the kernel has cached of it can be opened and read without waiting.
    Disk,
    /// A network or FUSE file system, or an unknown one. Any call may wait.
    Remote,
}

impl Medium {
    /// The medium that holds `file`. Asking may block.
    pub(super) fn of(file: impl AsFd) -> rustix::io::Result<Self> {
        const TMPFS: u32 = 0x0102_1994;
        const RAMFS: u32 = 0x8584_58f6;
        const BCACHEFS: u32 = 0xca45_1a4e;
        const BTRFS: u32 = 0x9123_683e;
        const EROFS: u32 = 0xe0f5_e1e2;
        const EXT4: u32 = 0xef53;
        const F2FS: u32 = 0xf2f5_2010;
        const OVERLAYFS: u32 = 0x794c_7630;
        const SQUASHFS: u32 = 0x7371_7368;
        const XFS: u32 = 0x5846_5342;
        const ZFS: u32 = 0x2fc1_2fc1;
        Ok(match fstatfs(file)?.f_type as u32 {
            TMPFS | RAMFS => Self::Memory,
            BCACHEFS | BTRFS | EROFS | EXT4 | F2FS | OVERLAYFS | SQUASHFS | XFS | ZFS => Self::Disk,
            _ => Self::Remote,
        })
    }

    pub(super) fn lane(self) -> Lane {
        if self == Self::Remote { Lane::Remote } else { Lane::Local }
    }
}
