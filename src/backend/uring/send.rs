//! Sending.
//!
//! A *quick send* is a send on the ring that may not wait. It is over when the enter that submits
//! it returns, and it makes a completion only if it falls short. That saves the completion and, on
//! a quiet server, a second system call. The rest of a short send, and output that is large or not
//! contiguous, is written with plain system calls whenever the connection's watch reports room. So
//! the kernel never keeps a pointer to output.

use io_uring::opcode;
use io_uring::squeue::Flags;
use io_uring::types::{Fd, Fixed};

use super::ring::{Op, Ring};
use super::{Conn, RingState};
use crate::backend::write::{StalledSend, write_or_stall};
use crate::backend::{ConnId, Event, LARGE_SEND};
use crate::buffer::Output;

/// After this many sends, a connection is likely to repay the system call that registers its
/// socket.
///
/// The number must be above zero, so that the ring has been entered since the slot's last
/// connection was closed.
const SENDS_BEFORE_REGISTERING: u8 = 4;

/// Whether a connection's socket is in the ring's table of registered files. That spares each send
/// the kernel's look-up and two atomic operations. All other operations use the ordinary
/// descriptor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Registration {
    /// The socket is not registered yet, and has made this many sends.
    Pending(u8),
    Done,
    Refused,
}

impl Default for Registration {
    fn default() -> Self {
        Self::Pending(0)
    }
}

impl Registration {
    #[inline]
    fn count_send(&mut self, ring: &Ring, slot: usize, fd: Fd) {
        *self = match *self {
            Self::Pending(sends @ ..SENDS_BEFORE_REGISTERING) => Self::Pending(sends + 1),
            Self::Pending(_) if ring.register(slot, fd) => Self::Done,
            _ => Self::Refused,
        };
    }
}

impl RingState {
    #[inline(always)]
    pub(super) fn send(&mut self, conn: ConnId, output: Output) -> Option<Output> {
        let (fd, state) = self.conns.get_mut(conn).and_then(Conn::open)?;
        let buffer = match output.into_buffer() {
            Ok(buffer) if buffer.len() <= LARGE_SEND => buffer,
            Ok(buffer) => return self.send_directly(conn, buffer.into()),
            Err(output) => return self.send_directly(conn, output),
        };
        // With `MSG_WAITALL` a short send counts as a failure, and so is reported.
        let flags = libc::MSG_DONTWAIT | libc::MSG_WAITALL | libc::MSG_NOSIGNAL;
        let (at, len) = (buffer.as_ptr(), buffer.len() as u32);
        let entry = match state.registration {
            Registration::Done => opcode::Send::new(Fixed(conn.index() as u32), at, len),
            _ => {
                state.registration.count_send(&self.ring, conn.index(), fd);
                opcode::Send::new(fd, at, len)
            }
        };
        let entry = entry.flags(flags).build();
        debug_assert!(
            !state.quick_send && state.stalled.is_none(),
            "a connection has one send at a time"
        );
        state.quick_send = true;
        self.queued_sends.push((conn, buffer));
        // SAFETY: `queued_sends` keeps the bytes, on the heap, until a turn of the ring has
        // submitted this. The buffer is used again after that, so the send must be over by then. It
        // is: with `MSG_DONTWAIT` the kernel fails a send that finds no room, and never defers it
        // to a poll or to one of its threads. A kernel that did would transmit a recycled buffer,
        // which is what `send_to_a_full_socket_is_never_deferred` looks for.
        unsafe {
            self.ring
                .push(&entry.flags(Flags::SKIP_SUCCESS).user_data(Op::QuickSend.on(conn.index())))
        };
        None
    }

    #[inline(never)]
    fn send_directly(&mut self, conn: ConnId, output: Output) -> Option<Output> {
        let state = self.conns.get_mut(conn)?;
        match write_or_stall(&mut state.stalled, state.socket.as_ref()?, conn, output) {
            Ok(output) => Some(output),
            Err(event) => {
                if matches!(event, Event::Stalled(_)) {
                    self.arm_later(conn);
                }
                self.deferred.push(event);
                None
            }
        }
    }

    fn stall(&mut self, conn: ConnId, output: Output, offset: usize) -> Event {
        if let Some(state) = self.conns.get_mut(conn) {
            state.stalled = Some(StalledSend::new(output, offset));
        }
        self.arm_later(conn);
        Event::Stalled(conn)
    }

    /// Notes which quick sends fell short. All of them have been submitted.
    #[inline]
    pub(super) fn record_short_sends(&mut self) {
        for (index, result) in self.ring.short_sends.drain(..) {
            if let Some((_, state)) = self.conns.at(index) {
                state.fell_short = Some(result);
            }
        }
        std::mem::swap(&mut self.queued_sends, &mut self.submitted_sends);
    }

    /// Returns whether the send has simply finished. If not, it is left for `on_quick_send`.
    #[inline(always)]
    pub(super) fn finish_quick_send(&mut self, conn: ConnId) -> bool {
        match self.conns.get_mut(conn) {
            Some(state) if state.socket.is_some() && state.fell_short.is_none() => {
                state.quick_send = false;
                true
            }
            _ => false,
        }
    }

    /// Handles the end of a quick send. This runs before the batch's completions, so that a report
    /// of room finds the send already stalled.
    pub(super) fn on_quick_send(&mut self, conn: ConnId, output: Output) -> Option<Event> {
        let state = self.conns.get_mut(conn)?;
        state.quick_send = false;
        if state.socket.is_none() {
            self.release_if_unused(conn);
            return None;
        }
        Some(match state.fell_short.take() {
            None => Event::Sent(conn, output),
            Some(len @ 0..) => self.stall(conn, output, len as usize),
            Some(error) if error == -libc::EAGAIN => self.stall(conn, output, 0),
            Some(_) => Event::Failed(conn),
        })
    }
}
