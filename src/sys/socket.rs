//! Reading and writing a socket.
//!
//! `recv` and `send` go around libc's wrappers, which in a threaded program are cancellation
//! points and pay two atomic operations each for it.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use socket2::Socket;

#[inline(always)]
pub(crate) fn recv(socket: &Socket, buffer: &mut [u8]) -> io::Result<usize> {
    // SAFETY: the kernel writes at most `buffer.len()` bytes there.
    unsafe { transfer(libc::SYS_recvfrom, socket, buffer.as_mut_ptr(), buffer.len(), 0) }
}

/// Like [`recv`], but the bytes stay in the socket.
pub(crate) fn peek(socket: &Socket, buffer: &mut [u8]) -> io::Result<usize> {
    let flags = libc::MSG_PEEK as usize;
    // SAFETY: the kernel writes at most `buffer.len()` bytes there.
    unsafe { transfer(libc::SYS_recvfrom, socket, buffer.as_mut_ptr(), buffer.len(), flags) }
}

#[inline(always)]
pub(crate) fn send(socket: &Socket, bytes: &[u8]) -> io::Result<usize> {
    let (at, flags) = (bytes.as_ptr().cast_mut(), libc::MSG_NOSIGNAL as usize);
    // SAFETY: the kernel only reads, and at most `bytes.len()` bytes.
    unsafe { transfer(libc::SYS_sendto, socket, at, bytes.len(), flags) }
}

/// Calls `recvfrom` or `sendto`, without an address.
///
/// # Safety
///
/// `at` is valid for what `call` does to `len` bytes.
#[inline(always)]
unsafe fn transfer(
    call: libc::c_long,
    socket: &Socket,
    at: *mut u8,
    len: usize,
    flags: usize,
) -> io::Result<usize> {
    let fd = socket.as_raw_fd() as usize;
    // The system call is made inline, because the CPU mispredicts the first return after the kernel
    // has run.
    #[cfg(target_arch = "x86_64")]
    {
        let result: libc::c_long;
        // SAFETY: these are the registers of the system call ABI, which overwrites only `rax`,
        // `rcx` and `r11`. The caller vouches for the memory.
        unsafe {
            std::arch::asm!(
                "syscall",
                inlateout("rax") call => result,
                in("rdi") fd, in("rsi") at, in("rdx") len, in("r10") flags,
                in("r8") 0usize, in("r9") 0usize,
                lateout("rcx") _, lateout("r11") _,
                options(nostack, preserves_flags),
            );
        }
        usize::try_from(result).map_err(|_| {
            std::hint::cold_path();
            io::Error::from_raw_os_error(-result as i32)
        })
    }
    #[cfg(not(target_arch = "x86_64"))]
    // SAFETY: the caller vouches for the memory.
    super::check(unsafe { libc::syscall(call, fd, at, len, flags, 0usize, 0usize) })
}

/// Sends up to `len` bytes of `file`, from `start` on, without copying them. It can raise SIGPIPE.
pub(crate) fn send_file(
    to: impl AsFd,
    file: impl AsFd,
    start: u64,
    len: usize,
) -> io::Result<usize> {
    let (to, from) = (to.as_fd().as_raw_fd(), file.as_fd().as_raw_fd());
    let mut start = libc::off_t::try_from(start).map_err(io::Error::other)?;
    // SAFETY: `start` is valid for reading and writing.
    super::check(unsafe { libc::sendfile(to, from, &raw mut start, len) } as i64)
}

/// The credentials with which the peer of a Unix socket has connected.
pub(crate) fn peer_credentials(socket: &Socket) -> io::Result<libc::ucred> {
    let mut credentials = libc::ucred { pid: 0, uid: u32::MAX, gid: u32::MAX };
    let mut len = size_of::<libc::ucred>() as libc::socklen_t;
    let (fd, at) = (socket.as_raw_fd(), (&raw mut credentials).cast());
    // SAFETY: the kernel writes at most `len` bytes to `credentials`, and any bytes are valid there.
    let result =
        unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, at, &raw mut len) };
    super::check(result).map(|_| credentials)
}
