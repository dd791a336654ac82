//! One `recv` and one `send` for each readiness event.
//!
//! A round of connections is read before any is answered, which keeps each of the kernel's two paths
//! in the CPU's caches.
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

/// The most connections in a round.
const ROUND: usize = 32;

pub fn serve(listener: &TcpListener, mut canned: Canned) -> io::Result<()> {
    let listener = listener.as_raw_fd();
    // SAFETY: it takes no pointer.
    let epoll = checked(unsafe { libc::epoll_create1(0) })?;
    watch(epoll, listener, libc::EPOLLIN)?;
    let mut events = [epoll_event { events: 0, u64: 0 }; 512];
    let mut input = [0; READ];
    let mut owed = Vec::with_capacity(ROUND);
    loop {
        // SAFETY: the kernel writes no more events than the array holds.
        let ready = unsafe { libc::epoll_wait(epoll, events.as_mut_ptr(), events.len() as _, -1) };
        for round in events[..ready.max(0) as usize].chunks(ROUND) {
            for event in round {
                let mut socket = event.u64 as RawFd;
                let is_new = socket == listener;
                if is_new {
                    socket = accept(listener)?;
                }
                // A connection whose only request is already here never has to be watched.
                let received = match is_new && !canned.close {
                    true => Err(Errno::AGAIN),
                    false => recv(borrow(socket), &mut input, RecvFlags::empty()),
                };
                match received {
                    Ok((len @ 1.., _)) => owed.push((socket, canned.answer(&input[..len]))),
                    Err(Errno::AGAIN) if is_new => {
                        watch(epoll, socket, libc::EPOLLIN | libc::EPOLLET)?;
                    }
                    Err(Errno::AGAIN) => {}
                    _ => close(socket),
                }
            }
            for (socket, replies) in owed.drain(..) {
                _ = send(borrow(socket), replies, send_flags(&canned));
                if canned.close {
                    close(socket);
                }
            }
        }
    }
}

fn accept(listener: RawFd) -> io::Result<RawFd> {
    // SAFETY: null asks for no address.
    checked(unsafe { libc::accept4(listener, null_mut(), null_mut(), libc::SOCK_NONBLOCK) })
}

fn watch(epoll: RawFd, socket: RawFd, events: libc::c_int) -> io::Result<()> {
    let mut event = epoll_event { events: events as u32, u64: socket as u64 };
    // SAFETY: `event` outlives the call.
    checked(unsafe { libc::epoll_ctl(epoll, libc::EPOLL_CTL_ADD, socket, &mut event) }).map(drop)
}

fn borrow<'a>(socket: RawFd) -> BorrowedFd<'a> {
    // SAFETY: each borrow lasts for one system call, and a socket is closed only after its last.
    unsafe { BorrowedFd::borrow_raw(socket) }
}

fn close(socket: RawFd) {
    // SAFETY: the descriptor came from `accept`, and closing it ends its events.
    unsafe { libc::close(socket) };
}

/// A last reply is held back, so that it and the FIN leave in one segment.
pub fn send_flags(canned: &Canned) -> SendFlags {
    if canned.close { SendFlags::NOSIGNAL | SendFlags::MORE } else { SendFlags::NOSIGNAL }
}
