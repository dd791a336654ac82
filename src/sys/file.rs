//! Reading a file into memory that has not been initialised.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use super::check;

/// Appends at most `len` bytes of `file`, from `offset` on, and returns how many.
pub(crate) fn read(
    file: impl AsFd,
    to: &mut Vec<u8>,
    offset: u64,
    len: usize,
) -> io::Result<usize> {
    let fd = file.as_fd().as_raw_fd();
    // SAFETY: `part` is valid for writing, and the call returns how much of it was filled.
    unsafe { append(to, len, |part| libc::pread(fd, part.iov_base, part.iov_len, offset as _)) }
}

/// Like [`read`], for what the page cache has. It fails if that has none of the bytes, or if the
/// file system cannot tell.
pub(crate) fn read_cached(
    file: impl AsFd,
    to: &mut Vec<u8>,
    offset: u64,
    len: usize,
) -> io::Result<usize> {
    let fd = file.as_fd().as_raw_fd();
    // SAFETY: `part` is valid for writing, and the call returns how much of it was filled.
    unsafe { append(to, len, |part| libc::preadv2(fd, part, 1, offset as _, libc::RWF_NOWAIT)) }
}

/// # Safety
///
/// `fill` returns -1, or else the number of bytes that it has written to the start of its part.
unsafe fn append(
    to: &mut Vec<u8>,
    len: usize,
    fill: impl Fn(&libc::iovec) -> isize,
) -> io::Result<usize> {
    to.reserve_exact(len);
    let part = libc::iovec { iov_base: to.spare_capacity_mut().as_mut_ptr().cast(), iov_len: len };
    loop {
        match check(fill(&part) as i64) {
            Ok(filled) => {
                // SAFETY: that many of the spare bytes are written, as the caller promises.
                unsafe { to.set_len(to.len() + filled) };
                return Ok(filled);
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}
