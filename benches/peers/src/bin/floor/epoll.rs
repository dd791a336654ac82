//! One `recv` and one `send` for each readiness event.
//!
//! Where the kernel guards against speculation, every return that follows a system call is
//! mispredicted. So those two calls are rustix's inline instructions and not libc's functions, and
//! the loop around them is one function.

use std::io;
use std::net::TcpListener;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::ptr::null_mut;

use libc::epoll_event;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};

use crate::{Canned, READ, checked};

pub fn serve(listener: &TcpListener, mut canned: Canned) -> io::Result<()> {
    let listener = listener.as_raw_fd();
    // SAFETY: it takes no pointer.
    let epoll = checked(unsafe { libc::epoll_create1(0) })?;
    watch(epoll, listener, libc::EPOLLIN)?;
    let mut events = [epoll_event { events: 0, u64: 0 }; 512];
    let mut input = [0; READ];
    loop {
        // SAFETY: the kernel writes no more events than the array holds.
        let ready = unsafe { libc::epoll_wait(epoll, events.as_mut_ptr(), events.len() as _, -1) };
        for event in &events[..ready.max(0) as usize] {
            let mut socket = event.u64 as RawFd;
            let is_new = socket == listener;
            if is_new {
                // SAFETY: null asks for no address.
                socket = checked(unsafe {
                    libc::accept4(listener, null_mut(), null_mut(), libc::SOCK_NONBLOCK)
                })?;
            }
            // A connection whose only request is already here never has to be watched.
            if (canned.close || !is_new) && !exchange(socket, &mut input, &mut canned) {
                // SAFETY: the descriptor came from `accept4`, and closing it ends its events.
                unsafe { libc::close(socket) };
            } else if is_new {
                watch(epoll, socket, libc::EPOLLIN | libc::EPOLLET)?;
            }
        }
    }
}

fn watch(epoll: RawFd, socket: RawFd, events: libc::c_int) -> io::Result<()> {
    let mut event = epoll_event { events: events as u32, u64: socket as u64 };
    // SAFETY: `event` outlives the call.
    checked(unsafe { libc::epoll_ctl(epoll, libc::EPOLL_CTL_ADD, socket, &mut event) }).map(drop)
}

/// Answers what has arrived, and says whether the connection stays open.
#[inline(always)]
fn exchange(socket: RawFd, input: &mut [u8], canned: &mut Canned) -> bool {
    // SAFETY: the caller closes the descriptor only after this returns.
    let socket = unsafe { BorrowedFd::borrow_raw(socket) };
    match recv(socket, &mut *input, RecvFlags::empty()) {
        Ok((0, _)) => false,
        Ok((len, _)) => {
            _ = send(socket, canned.answer(&input[..len]), send_flags(canned));
            !canned.close
        }
        Err(error) => error == Errno::AGAIN,
    }
}

/// A last reply is held back, so that it and the FIN leave in one segment.
pub fn send_flags(canned: &Canned) -> SendFlags {
    if canned.close { SendFlags::NOSIGNAL | SendFlags::MORE } else { SendFlags::NOSIGNAL }
}
