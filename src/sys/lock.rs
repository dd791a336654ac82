//! A number that a process leaves on a socket, for other processes to read.
//!
//! It is a POSIX record lock on the byte at that offset. So it ends with its process, however that
//! ends, or when the process closes any descriptor of the socket.

use std::io;
use std::os::fd::AsRawFd;

use socket2::Socket;

use super::check;

/// Marks `socket` with `number`, until this process closes it.
pub(crate) fn mark(socket: &Socket, number: u32) -> io::Result<()> {
    control(socket, libc::F_SETLK, number.into(), 1).map(drop)
}

/// The number with which another process has marked `socket`, if one has.
pub(crate) fn mark_of(socket: &Socket) -> io::Result<Option<u32>> {
    // A length of zero reaches to the end.
    let found = control(socket, libc::F_GETLK, 0, 0)?;
    Ok((found.l_type != libc::F_UNLCK as libc::c_short).then_some(found.l_start as u32))
}

fn control(socket: &Socket, command: libc::c_int, start: i64, len: i64) -> io::Result<libc::flock> {
    let (l_type, l_whence) = (libc::F_WRLCK as _, libc::SEEK_SET as _);
    let mut lock = libc::flock { l_type, l_whence, l_start: start, l_len: len, l_pid: 0 };
    // SAFETY: both commands take a `flock`, and this one is valid for reading and writing.
    check(unsafe { libc::fcntl(socket.as_raw_fd(), command, &raw mut lock) })?;
    Ok(lock)
}
