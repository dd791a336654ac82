//! Accepting.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd};

use io_uring::opcode;
use io_uring::types::Fd;
use socket2::Socket;

use super::ring::{Completion, Op};
use super::{Conn, State};
use crate::backend::Event;
use crate::backend::intake::{Arrival, concerns_one_connection};

/// The state of one listener's multishot accept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Accept {
    Off,
    Armed,
    Cancelling,
}

impl State {
    /// Brings each listener's accept in line with what the worker wants.
    pub(super) fn arm_accepts(&mut self) {
        let wanted = self.intake.accepting && !self.unlistening;
        for (index, listener) in self.intake.listeners.iter().enumerate() {
            match (self.accepts[index], wanted) {
                (Accept::Off, true) => {
                    let accept = opcode::AcceptMulti::new(Fd(listener.as_raw_fd()));
                    let entry = accept.flags(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK).build();
                    // SAFETY: a multishot accept points to no memory.
                    unsafe { self.ring.push(&entry.user_data(Op::Accept.on(index))) };
                    self.accepts[index] = Accept::Armed;
                }
                (Accept::Armed, false) => {
                    self.ring.cancel(Op::Accept.on(index));
                    self.accepts[index] = Accept::Cancelling;
                }
                _ => {}
            }
        }
        if self.unlistening && self.accepts.iter().all(|accept| *accept == Accept::Off) {
            self.intake.close();
        }
    }

    /// A multishot accept empties the listener's queue before it can be stopped. What the worker
    /// has no room for waits in the intake, as it would have in that queue.
    pub(super) fn on_accept(&mut self, completion: Completion) -> Option<Event> {
        if completion.result >= 0 {
            // SAFETY: the result is a new descriptor, which nothing else owns.
            let socket = unsafe { Socket::from_raw_fd(completion.result) };
            // A connection without a peer has been reset already.
            if let Ok(peer) = socket.peer_addr() {
                self.intake.waiting.push_back(Arrival::new(socket, completion.index, &peer));
            }
        } else {
            let error = io::Error::from_raw_os_error(-completion.result);
            let passes = matches!(-completion.result, libc::ECANCELED | libc::EAGAIN);
            if !passes && !concerns_one_connection(&error) {
                self.accept_error = Some(error);
            }
        }
        if completion.is_last() {
            self.accepts[completion.index] = Accept::Off;
            // Those that came before the error are still to be served.
            if self.accept_error.is_none() {
                self.arm_accepts();
            }
        }
        self.next_arrival()
    }

    pub(super) fn next_arrival(&mut self) -> Option<Event> {
        let Some(Arrival { socket, listener, peer }) = self.intake.next_arrival() else {
            let error = self.accept_error.take()?;
            self.intake.accepting = false;
            self.arm_accepts();
            return Some(Event::AcceptFailed(error));
        };
        let conn =
            self.conns.insert(Conn { socket: Some(socket), reading: true, ..Conn::default() });
        self.mark(conn);
        Some(Event::Accepted { conn, listener, peer })
    }
}
