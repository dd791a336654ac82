//! A worker's one UDP socket.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::SystemTime;

use fastrand::Rng;

use crate::sys::Time;
use crate::sys::udp::{Inbox, LARGEST_MESSAGE, Message, Outbox};

#[derive(Default)]
pub(crate) struct UdpSocket {
    /// Each with its sender and its arrival.
    received: VecDeque<(SocketAddr, Vec<u8>, Time)>,
    /// A datagram has come since the last event.
    pub(super) has_news: bool,
    /// What the worker has sent, and to whom.
    pub(crate) sent: Vec<(SocketAddr, Vec<u8>)>,
}

impl UdpSocket {
    pub(crate) fn deliver(&mut self, from: SocketAddr, datagram: Vec<u8>, at: Time) {
        self.received.push_back((from, datagram, at));
        self.has_news = true;
    }

    /// Returns whether there may be more.
    pub(super) fn receive(&mut self, inbox: &mut Inbox) -> bool {
        inbox.messages.clear();
        for start in (0..inbox.buffer.len()).step_by(LARGEST_MESSAGE) {
            let Some((peer, datagram, at)) = self.received.pop_front() else { return false };
            let bytes = start..start + datagram.len();
            inbox.buffer[bytes.clone()].copy_from_slice(&datagram);
            let message = Message { peer, local: None, bytes, segment: datagram.len() };
            inbox.messages.push((message, Some(SystemTime::UNIX_EPOCH + at.since(Time::ZERO))));
        }
        true
    }

    /// Now and then its buffer is full, and it takes only some of the messages.
    pub(super) fn send(&mut self, outbox: &mut Outbox, rng: &mut Rng) {
        let all = outbox.messages.len();
        let taken = if rng.u8(..20) == 0 { rng.usize(..=all) } else { all };
        for Message { peer, bytes, segment, .. } in outbox.messages.drain(..taken) {
            self.sent.extend(outbox.buffer[bytes].chunks(segment).map(|it| (peer, it.to_vec())));
        }
        if outbox.messages.is_empty() {
            outbox.buffer.clear();
        }
    }
}
