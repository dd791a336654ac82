//! Safe wrappers over libc and the CPU's vector instructions.

#![allow(unsafe_code)]

mod append;
mod clock;
#[cfg(all(test, feature = "tokio"))]
pub(crate) mod counting_allocator;
mod cpu_list;
mod descriptors;
mod epoll;
#[cfg(feature = "files")]
pub(crate) mod file;
mod header_value;
#[cfg_attr(not(target_env = "gnu"), path = "no_heap.rs")]
mod heap;
pub(crate) mod id_steering;
mod interfaces;
pub(crate) mod lock;
mod memory;
mod process;
pub(crate) mod queues;
pub(crate) mod scan;
pub(crate) mod socket;
mod steering;
mod successor;
mod thread_clock;
#[cfg(feature = "tokio")]
pub(crate) mod tokio;
pub(crate) mod udp;
mod wakeup;

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

pub(crate) use append::{SpareCapacity, append, append_with};
pub use clock::Time;
pub use cpu_list::parse_cpu_list;
pub(crate) use descriptors::{
    inode, receive_message, send_message, take_inherited_socket, take_passed_listeners,
};
pub(crate) use epoll::{Epoll, Readiness};
pub(crate) use header_value::header_value;
pub(crate) use heap::{FreeBlocks, keep_spare_memory, trim_heaps};
pub(crate) use interfaces::interface_addresses;
pub(crate) use memory::{address_space_left, data_left, resident_memory};
#[cfg(feature = "files")]
pub(crate) use process::ignores_sigpipe;
pub(crate) use process::{
    allowed_cpus, block_file_size_signal, current_cpu, grow_descriptor_table, pin_to_cpu,
    raise_descriptor_limit, stderr_stays_full,
};
pub(crate) use steering::{Loopback, spread_over_first, steer_by_cpu, stop_steering};
pub(crate) use successor::{SuccessorProcess, executed_path};
pub(crate) use thread_clock::ThreadClock;
pub(crate) use wakeup::{Alarm, EventFd};

/// Turns a system call's return value into a count, or into `errno`.
#[inline]
fn check(result: impl Into<i64>) -> io::Result<usize> {
    usize::try_from(result.into()).map_err(|_| io::Error::last_os_error())
}

/// Takes the descriptor that a system call has returned.
///
/// # Safety
///
/// `result` is negative, or an open descriptor that nothing else owns.
unsafe fn own(result: libc::c_int) -> io::Result<OwnedFd> {
    check(result)?;
    // SAFETY: it is not negative, so the caller vouches for it.
    Ok(unsafe { OwnedFd::from_raw_fd(result) })
}

fn timespec(span: std::time::Duration) -> libc::timespec {
    libc::timespec { tv_sec: span.as_secs() as _, tv_nsec: span.subsec_nanos().into() }
}

fn set_option<T>(
    socket: &impl AsRawFd,
    level: libc::c_int,
    name: libc::c_int,
    value: &T,
) -> io::Result<()> {
    let (at, len) = (std::ptr::from_ref(value).cast(), size_of::<T>() as libc::socklen_t);
    // SAFETY: `at` is valid for `len` bytes. The kernel only reads them, and what they point to.
    check(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, at, len) }).map(drop)
}

/// Bytes from the kernel's generator, which gives up to 256 in one piece.
pub(crate) fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    // SAFETY: the kernel writes at most `N` bytes there.
    check(unsafe { libc::getrandom(bytes.as_mut_ptr().cast(), N, 0) } as i64).map(|_| bytes)
}
