//! Completions, imitated on epoll.
//!
//! A connection is registered once, edge-triggered for both directions, so a request costs one
//! recv and one send and the registration never changes.

mod round;

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use libc::{EPOLLERR, EPOLLET, EPOLLHUP, EPOLLIN, EPOLLOUT, EPOLLPRI, EPOLLRDHUP};
use socket2::Socket;

use self::round::Round;
use super::interface::{
    BusyPoll, IoBackend, IoEvent, KernelBackend, LARGE_SEND, Setup, reset_on_close,
};
use super::listeners::{Accepted, Listeners};
use super::table::{ConnId, Table};
use super::write::{StalledSend, write_last, write_or_stall};
use crate::buffer::Output;
use crate::sys::{self, Alarm, Epoll, Readiness, Time};

/// The low half of a token is a connection's slot, or one of these values. The token of a listener or
/// of a UDP socket has its index in the high half.
const WAKEUP: u32 = u32::MAX;
const LISTENER: u32 = u32::MAX - 1;
const UDP_SOCKET: u32 = u32::MAX - 2;

struct SocketState {
    socket: Socket,
    stalled: Option<Box<StalledSend>>,
    /// The worker wants input.
    reading: bool,
    /// The worker reads by itself, and is told of each edge.
    is_manual: bool,
    /// An edge has come, and no read has reached the end of the input since.
    readable: bool,
    /// A short read does not prove that nothing is left: a FIN or urgent data lies ahead.
    read_to_the_end: bool,
    /// A read has met the end of the input.
    ended: bool,
    /// The connection is in the backend's list `unread`.
    queued: bool,
}

pub(crate) struct EpollBackend {
    epoll: Epoll,
    alarm: Alarm,
    listeners: Listeners,
    udp_sockets: Vec<Arc<Socket>>,
    conns: Table<SocketState>,
    ready: Vec<Readiness>,
    /// The entry of `ready` that is next.
    cursor: usize,
    /// Connections that have input and no edge to come. Each gets one read in a turn at most.
    unread: VecDeque<ConnId>,
    /// How many entries of `unread` are to be read in this turn.
    due: usize,
    /// The events of sends that were made outside of `next`.
    deferred: VecDeque<IoEvent>,
    round: Round,
    /// How much a turn reads for new edges, and again for `unread`. Handlers take their bodies
    /// between two turns, so without a limit many fast senders would fill the memory in one.
    quota: usize,
    /// What is left of the quota that is in use.
    quota_left: usize,
    is_reading_queue: bool,
}

impl EpollBackend {
    pub(crate) fn new(setup: &Setup) -> io::Result<Self> {
        let epoll = Epoll::new()?;
        let alarm = Alarm::new()?;
        epoll.add(&alarm, EPOLLIN | EPOLLET, WAKEUP.into())?;
        epoll.add(&*setup.event_fd, EPOLLIN | EPOLLET, WAKEUP.into())?;
        for (index, socket) in setup.udp_sockets.iter().enumerate() {
            epoll.add(socket, EPOLLIN | EPOLLET, (index as u64) << 32 | u64::from(UDP_SOCKET))?;
        }
        let (batch, read_size) = if setup.tiny { (1, 64) } else { (256, 64 * 1024) };
        Ok(Self {
            epoll,
            alarm,
            listeners: Listeners::new(&setup.listeners),
            udp_sockets: setup.udp_sockets.clone(),
            conns: Table::new(),
            ready: Vec::with_capacity(batch),
            cursor: 0,
            unread: VecDeque::new(),
            due: 0,
            deferred: VecDeque::new(),
            round: Round::new(read_size),
            quota: (setup.memory.worker_share() / 4).max(read_size),
            quota_left: 0,
            is_reading_queue: false,
        })
    }

    fn has_work(&self) -> bool {
        !self.unread.is_empty() || !self.deferred.is_empty() || self.listeners.has_leftovers()
    }

    fn unwatch_listeners(&self) {
        for listener in &self.listeners.watched {
            // The call fails only for a listener that is not watched.
            let _ = self.epoll.remove(&*listener.socket);
        }
    }

    #[inline(always)]
    fn on_connection(&mut self, ready: Readiness) -> Option<IoEvent> {
        let conn = ConnId::from_token(ready.token());
        let Some(state) = self.conns.get_mut(conn) else {
            let index = (ready.token() >> 32) as usize;
            return (ready.token() as u32 == UDP_SOCKET).then_some(IoEvent::Datagrams(index));
        };
        if ready.has(EPOLLERR) {
            return Some(IoEvent::Failed(conn));
        }
        state.readable |= ready.has(EPOLLIN | EPOLLPRI | EPOLLRDHUP | EPOLLHUP);
        state.read_to_the_end |= ready.has(EPOLLPRI | EPOLLRDHUP | EPOLLHUP);
        if state.is_manual && ready.has(EPOLLIN | EPOLLPRI | EPOLLRDHUP | EPOLLHUP) {
            std::hint::cold_path();
            self.deferred
                .push_back(IoEvent::Readable { conn, is_end_ahead: state.read_to_the_end });
        }
        if state.stalled.is_some() && ready.has(EPOLLOUT | EPOLLHUP) {
            let event = StalledSend::resume(&mut state.stalled, &state.socket, conn);
            self.queue_if_unread(conn);
            return event;
        }
        if state.queued || self.quota_left == 0 {
            self.queue_if_unread(conn);
            return None;
        }
        self.read(conn)
    }

    /// Adds a read to the round, which is not full, or returns what has happened instead.
    #[inline(always)]
    fn read(&mut self, conn: ConnId) -> Option<IoEvent> {
        let state = self.conns.get_mut(conn).filter(|state| state.wants_read())?;
        let space = self.round.space();
        match sys::socket::recv(&state.socket, space) {
            Ok(0) => {
                state.ended = true;
                Some(IoEvent::Ended(conn))
            }
            Ok(len) => {
                state.readable = len == space.len() || state.read_to_the_end;
                if state.readable {
                    self.queue_if_unread(conn);
                }
                self.round.add_read(conn, len);
                self.quota_left = self.quota_left.saturating_sub(len);
                None
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                state.readable = false;
                None
            }
            Err(_) => Some(IoEvent::Failed(conn)),
        }
    }

    fn queue_if_unread(&mut self, conn: ConnId) {
        if let Some(state) =
            self.conns.get_mut(conn).filter(|state| state.wants_read() && !state.queued)
        {
            state.queued = true;
            self.unread.push_back(conn);
        }
    }

    /// Fills the round with reads, until it is full or something else happens.
    #[inline(always)]
    fn gather(&mut self) -> Option<IoEvent> {
        while let Some(&ready) = self.ready.get(self.cursor).filter(|_| !self.round.is_full()) {
            self.cursor += 1;
            if ready.token() as u32 == LISTENER && self.listeners.accepting {
                return Some(IoEvent::Incoming((ready.token() >> 32) as usize));
            }
            if let Some(event) = self.on_connection(ready) {
                return Some(event);
            }
        }
        if self.round.has_unreported() || !self.has_work() { None } else { self.next_queued() }
    }

    /// Returns `output` if the socket has taken all of it.
    #[inline(always)]
    fn send_now(&mut self, conn: ConnId, output: Output) -> Option<Output> {
        let state = self.conns.get_mut(conn)?;
        match write_or_stall(&mut state.stalled, &state.socket, conn, output) {
            Ok(output) => Some(output),
            Err(event) => {
                self.deferred.push_back(event);
                None
            }
        }
    }

    /// The events that no entry of `ready` stands for.
    #[inline(never)]
    fn next_queued(&mut self) -> Option<IoEvent> {
        while let Some(event) = self.deferred.pop_front() {
            match event {
                // The send may have finished in this very batch.
                IoEvent::Stalled(conn)
                    if self.conns.get(conn).is_none_or(|state| state.stalled.is_none()) => {}
                IoEvent::Failed(conn)
                | IoEvent::Truncated(conn)
                | IoEvent::Readable { conn, .. }
                    if self.conns.get(conn).is_none() => {}
                IoEvent::Incoming(_) if !self.listeners.accepting => {}
                event => return Some(event),
            }
        }
        if !std::mem::replace(&mut self.is_reading_queue, true) {
            self.quota_left = self.quota;
        }
        while self.due > 0 && self.quota_left > 0 && !self.round.is_full() {
            self.due -= 1;
            let conn = self.unread.pop_front()?;
            if let Some(state) = self.conns.get_mut(conn) {
                state.queued = false;
            }
            if let Some(event) = self.read(conn) {
                return Some(event);
            }
        }
        None
    }
}

impl SocketState {
    #[inline]
    fn wants_read(&self) -> bool {
        self.readable && self.reading && !self.ended
    }
}

impl IoBackend for EpollBackend {
    type Socket = Socket;

    #[inline]
    fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        self.cursor = 0;
        self.due = self.unread.len();
        (self.quota_left, self.is_reading_queue) = (self.quota, false);
        if self.listeners.has_leftovers() {
            self.deferred.push_back(IoEvent::Incoming(0));
        }
        let timeout = if self.has_work() { Some(Duration::ZERO) } else { timeout };
        self.epoll.wait(&mut self.ready, timeout)
    }

    fn flush(&mut self) -> io::Result<bool> {
        // A listener with connections left in its queue stays ready, and makes no new edge that
        // would wake the runtime.
        let is_listener = |ready: &Readiness| ready.token() as u32 == LISTENER;
        let is_cut_short =
            self.ready.len() == self.ready.capacity() || self.ready.iter().any(is_listener);
        Ok(self.has_work() || is_cut_short)
    }

    #[inline(always)]
    fn next(&mut self) -> Option<IoEvent> {
        loop {
            if let Some(conn) = self.round.next_read() {
                if self.conns.get(conn).is_some() {
                    return Some(IoEvent::Received(conn));
                }
            } else if let Some((conn, output)) = self.next_held_send() {
                return Some(IoEvent::Sent(conn, output));
            } else {
                let event = self.gather();
                if event.is_some() || !self.round.has_unreported() {
                    return event;
                }
            }
        }
    }

    #[inline]
    fn received(&mut self) -> &mut [u8] {
        self.round.received()
    }

    fn set_alarm(&mut self, at: Time) {
        self.alarm.set(at);
    }

    #[inline(always)]
    fn send(&mut self, conn: ConnId, output: Output) -> Option<Output> {
        let output = match output.into_buffer() {
            Ok(buffer) if buffer.len() <= LARGE_SEND && self.round.takes_send() => {
                self.round.add_send(conn, buffer);
                return None;
            }
            Ok(buffer) => buffer.into(),
            Err(output) => output,
        };
        self.send_now(conn, output)
    }

    fn send_last(&mut self, conn: ConnId, mut output: Output) -> Option<Output> {
        let socket = &self.conns.get(conn)?.socket;
        if write_last(socket, &mut output) { Some(output) } else { self.send_now(conn, output) }
    }

    fn hold_sends(&mut self) {
        self.round.hold_sends();
    }

    #[inline(always)]
    fn next_held_send(&mut self) -> Option<(ConnId, Output)> {
        while let Some((conn, buffer)) = self.round.next_send() {
            if let Some(output) = self.send_now(conn, buffer.into()) {
                return Some((conn, output));
            }
        }
        self.round.end_sending();
        None
    }

    fn set_reading(&mut self, conn: ConnId, reading: bool) {
        if let Some(state) = self.conns.get_mut(conn) {
            state.reading = reading;
        }
        self.queue_if_unread(conn);
    }

    fn limit_reads(&mut self, most: usize) {
        self.round.limit_reads(most);
    }

    fn read_manually(&mut self, conn: ConnId, is_manual: bool) {
        if let Some(state) = self.conns.get_mut(conn) {
            state.is_manual = is_manual;
        }
        self.set_reading(conn, !is_manual);
    }

    fn shutdown(&mut self, conn: ConnId) {
        if self.conns.get(conn).is_some_and(|state| state.socket.shutdown(Shutdown::Write).is_err())
        {
            self.deferred.push_back(IoEvent::Failed(conn));
        }
    }

    fn close(&mut self, conn: ConnId, abort: bool) {
        if let Some(state) = self.conns.remove(conn)
            && abort
        {
            reset_on_close(&state.socket);
        }
    }

    fn accept(&mut self, listener: usize) -> io::Result<Option<Accepted>> {
        self.listeners.accept(listener)
    }

    fn adopt(&mut self, socket: Socket) -> io::Result<ConnId> {
        let flags = EPOLLIN | EPOLLOUT | EPOLLPRI | EPOLLRDHUP | EPOLLET;
        self.epoll.add(&socket, flags, self.conns.next_id().token())?;
        Ok(self.conns.insert(SocketState {
            socket,
            stalled: None,
            reading: true,
            is_manual: false,
            readable: false,
            read_to_the_end: false,
            ended: false,
            queued: false,
        }))
    }

    fn set_accepting(&mut self, accepting: bool) -> io::Result<()> {
        if self.listeners.accepting == accepting {
            return Ok(());
        }
        self.listeners.accepting = accepting;
        if !accepting {
            self.unwatch_listeners();
            return Ok(());
        }
        for (index, listener) in self.listeners.watched.iter().enumerate() {
            let token = (index as u64) << 32 | u64::from(LISTENER);
            self.epoll.add(&*listener.socket, listener.interest(), token)?;
        }
        Ok(())
    }

    fn stop_listening(&mut self) {
        self.unwatch_listeners();
        self.listeners.close();
    }

    fn is_listening(&self) -> bool {
        !self.listeners.is_empty()
    }

    fn stalled_offset(&self, conn: ConnId) -> usize {
        self.conns
            .get(conn)
            .and_then(|state| state.stalled.as_deref())
            .map_or(0, StalledSend::offset)
    }

    fn udp_socket(&self, index: usize) -> Option<&Socket> {
        self.udp_sockets.get(index).map(Arc::as_ref)
    }

    fn socket(&self, conn: ConnId) -> Option<&Socket> {
        Some(&self.conns.get(conn)?.socket)
    }
}

impl KernelBackend for EpollBackend {
    fn busy_poll(&self, settings: BusyPoll) -> io::Result<()> {
        self.epoll.busy_poll(settings.micros, settings.budget, settings.prefer)
    }
}

impl AsFd for EpollBackend {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use socket2::{Domain, Type};

    use super::*;

    fn backend() -> EpollBackend {
        let event_fd = sys::EventFd::new().unwrap().into();
        EpollBackend::new(&Setup {
            listeners: vec![],
            udp_sockets: vec![],
            event_fd,
            on_runtime: false,
            tiny: false,
            memory: crate::buffer::MemoryBound::new(0, usize::MAX, 1),
        })
        .unwrap()
    }

    fn pair() -> (Socket, Socket) {
        Socket::pair(Domain::UNIX, Type::STREAM.nonblocking(), None).unwrap()
    }

    #[test]
    fn sends_that_lead_to_more_sends_do_not_hold_the_turn() {
        let mut backend = backend();
        let _peers = [(); 3].map(|()| {
            let (socket, peer) = pair();
            peer.send(b"request").unwrap();
            backend.adopt(socket).unwrap();
            peer
        });
        backend.wait(None).unwrap();
        let mut events = 0;
        while let Some(IoEvent::Received(conn) | IoEvent::Sent(conn, _)) = backend.next() {
            backend.send(conn, b"more".to_vec().into());
            events += 1;
        }
        assert_eq!(events, 6);
    }

    #[test]
    fn held_sends_go_out_in_order_and_the_next_ones_at_once() {
        let mut backend = backend();
        let [first, closed, last] = [(); 3].map(|()| {
            let (socket, peer) = pair();
            (backend.adopt(socket).unwrap(), peer)
        });
        backend.hold_sends();
        for conn in [first.0, closed.0, last.0] {
            assert!(backend.send(conn, b"held".to_vec().into()).is_none());
        }
        backend.close(closed.0, false);
        for (conn, mut peer) in [first, last] {
            assert_eq!(backend.next_held_send().unwrap().0, conn);
            assert!(backend.send(conn, b", more".to_vec().into()).is_some());
            let mut received = Vec::new();
            peer.read_to_end(&mut received).unwrap_err();
            assert_eq!(received, b"held, more");
        }
        assert!(backend.next_held_send().is_none());
    }

    #[test]
    fn a_large_send_is_never_held() {
        let (mut backend, (socket, _peer)) = (backend(), pair());
        let conn = backend.adopt(socket).unwrap();
        backend.hold_sends();
        assert!(backend.send(conn, vec![0; LARGE_SEND + 1].into()).is_some());
    }

    #[test]
    fn a_send_that_has_finished_is_not_reported_as_stalled() {
        let (mut backend, (socket, mut peer)) = (backend(), pair());
        while socket.send(&[0; 4096]).is_ok() {}
        let conn = backend.adopt(socket).unwrap();
        let mut output = Output::default();
        output.push(b"reply");
        assert!(backend.send(conn, output).is_none());
        peer.read_to_end(&mut Vec::new()).unwrap_err();
        backend.wait(None).unwrap();
        assert!(matches!(backend.next(), Some(IoEvent::Sent(..))));
        assert!(backend.next().is_none());
    }
}
