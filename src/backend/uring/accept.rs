//! Watching the listeners.
//!
//! The ring only polls them, and the worker calls accept(2). An accept on the ring would go on
//! taking connections while a handler blocks the thread, where nobody else could reach them. A
//! multishot one would also get every wake-up of a listener that several rings share.

use std::os::fd::AsRawFd;

use io_uring::opcode;
use io_uring::types::Fd;

use super::RingState;
use super::ring::{Completion, Op};
use crate::backend::Event;

/// The state of one listener's poll.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ListenerPoll {
    Off,
    Armed,
    Cancelling,
}

impl RingState {
    /// Brings each listener's poll in line with what the worker wants.
    pub(super) fn arm_listeners(&mut self) {
        let wanted = self.listeners.accepting && !self.stops_listening;
        for (index, listener) in self.listeners.watched.iter().enumerate() {
            match (self.listener_polls[index], wanted) {
                (ListenerPoll::Off, true) => {
                    let fd = Fd(listener.socket.as_raw_fd());
                    let poll = opcode::PollAdd::new(fd, listener.interest() as u32).build();
                    // SAFETY: a poll points to no memory.
                    unsafe { self.ring.push(&poll.user_data(Op::Listen.on(index))) };
                    self.listener_polls[index] = ListenerPoll::Armed;
                }
                (ListenerPoll::Armed, false) => {
                    self.ring.cancel(Op::Listen.on(index));
                    self.listener_polls[index] = ListenerPoll::Cancelling;
                }
                _ => {}
            }
        }
        // A poll keeps its listener open, and would let connections in after the last sweep.
        if self.stops_listening && !self.polls_a_listener() {
            self.listeners.close();
        }
    }

    pub(super) fn polls_a_listener(&self) -> bool {
        self.listener_polls.iter().any(|poll| *poll != ListenerPoll::Off)
    }

    /// Handles the end of a listener's poll. The next poll is submitted after the worker has
    /// accepted, so it reports any connections that the worker has left in the queue.
    pub(super) fn on_listener(&mut self, completion: Completion) -> Option<Event> {
        self.listener_polls[completion.index] = ListenerPoll::Off;
        self.arm_listeners();
        let is_cancelled = completion.result == -libc::ECANCELED;
        (self.listeners.accepting && !is_cancelled).then_some(Event::Incoming(completion.index))
    }
}
