//! A backend on a virtual clock, whose every choice comes from a seed.
//!
//! It takes each liberty that [`IoBackend`] allows, and panics when the worker takes one that it
//! does not. It never sleeps: its owner asks [`flush`](IoBackend::flush) whether a turn is due, and
//! moves the clock when none is.

mod network;
mod udp;
mod wire;

use std::cell::{RefCell, RefMut};
use std::io;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use fastrand::Rng;
pub(crate) use network::Network;
pub(crate) use udp::UdpSocket;
pub(crate) use wire::{Closure, Path, Progress, Transfer, Wire};

use crate::backend::{Accepted, ConnId, IoBackend, IoEvent, NewSocket, Table};
use crate::buffer::Output;
use crate::state::Clock;
use crate::sys::Time;
use crate::sys::counting_allocator::Counting;
use crate::sys::udp::{Inbox, Outbox};

/// A worker that turns this often with no event, no send and no sleep is spinning.
const MOST_EMPTY_TURNS: usize = 100;

/// How the imaginary kernel behaves.
#[derive(Clone, Debug)]
pub(crate) struct Kernel {
    /// Sends start at the next wait and are reported late, and reads outlast a pause, as on io_uring.
    pub(crate) completes_late: bool,
    /// How many reads a batch has buffers for, and their size.
    pub(crate) buffers: usize,
    pub(crate) buffer_size: usize,
    /// It tells how long input has waited, as for a TCP socket and not for a Unix socket.
    pub(crate) dates_input: bool,
    /// The time that the first output on a connection takes to make, as a TLS handshake does.
    pub(crate) handshake_cost: Duration,
    /// Print every call and event.
    pub(crate) trace: bool,
}

struct Sending {
    output: Output,
    offset: usize,
    /// The worker has yet to hear that the socket took only a part.
    fell_short: bool,
    has_stalled: bool,
}

struct SocketState {
    wire: usize,
    sending: Option<Sending>,
    reading: bool,
    /// Reads that still come although reading has stopped.
    stragglers: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Ready {
    Listener,
    Datagrams,
    Input(ConnId),
    Output(ConnId),
    Broken(ConnId),
}

pub(crate) struct SimBackend {
    network: Rc<RefCell<Network>>,
    worker: usize,
    listener: usize,
    kernel: Kernel,
    rng: Rng,
    conns: Table<SocketState>,
    open: Vec<ConnId>,
    batch: Vec<Ready>,
    /// The connections whose sends have been released, and have yet to be reported.
    released: Vec<ConnId>,
    buffers_left: usize,
    received: Vec<u8>,
    pub(crate) udp: UdpSocket,
    accepting: bool,
    pub(crate) stopped_listening: Time,
    pub(crate) alarm: Time,
    /// The next wait returns no events, like one that a stop signal has interrupted.
    pub(crate) is_interrupted: bool,
    empty_turns: usize,
}

impl SimBackend {
    pub(crate) fn new(
        network: Rc<RefCell<Network>>,
        worker: usize,
        kernel: Kernel,
        rng: Rng,
    ) -> Self {
        let listener = worker % network.borrow().listeners.len();
        network.borrow_mut().listeners[listener].workers += 1;
        Self {
            network,
            worker,
            listener,
            kernel,
            rng,
            conns: Table::new(),
            open: Vec::new(),
            batch: Vec::new(),
            released: Vec::new(),
            buffers_left: 0,
            received: Vec::new(),
            udp: UdpSocket::default(),
            accepting: false,
            stopped_listening: Time::NEVER,
            alarm: Time::NEVER,
            is_interrupted: false,
            empty_turns: 0,
        }
    }

    pub(crate) fn open_connections(&self) -> usize {
        self.open.len()
    }

    /// Whether a connection waits in this worker's listener.
    pub(crate) fn has_queue(&self) -> bool {
        !self.network.borrow().listeners[self.listener].queue.is_empty()
    }

    pub(crate) fn note_sleep(&mut self) {
        self.empty_turns = 0;
    }

    fn trace(&self, conn: ConnId, what: std::fmt::Arguments<'_>) {
        if let Some(state) = self.conns.get(conn).filter(|_| self.kernel.trace) {
            let now = self.now().since(Time::ZERO);
            println!("{now:>14.6?} worker {} wire {}: {what}", self.worker, state.wire);
        }
    }

    #[track_caller]
    fn wire(&self, conn: ConnId) -> RefMut<'_, Wire> {
        let state = self.conns.get(conn).expect("the worker uses a connection that it closed");
        RefMut::map(self.network.borrow_mut(), |network| &mut network.wires[state.wire])
    }

    #[track_caller]
    fn parts(&mut self, conn: ConnId) -> (&mut SocketState, RefMut<'_, Wire>) {
        let state = self.conns.get_mut(conn).expect("the worker uses a connection that it closed");
        let wire = RefMut::map(self.network.borrow_mut(), |network| &mut network.wires[state.wire]);
        (state, wire)
    }

    /// Gives the socket what it takes of the send under way.
    fn push(&mut self, conn: ConnId) {
        let now = self.now();
        let (SocketState { sending: Some(sending), .. }, mut wire) = self.parts(conn) else {
            return;
        };
        let has_to_wait = sending.has_stalled && !wire.is_writable();
        if sending.offset == sending.output.len() || has_to_wait || wire.is_broken() {
            return;
        }
        for part in sending.output.parts(sending.offset) {
            let len = part.len().min(wire.room());
            wire.output.extend_from_slice(&part[..len]);
            sending.offset += len;
        }
        let transfer = wire.transfers.last_mut().unwrap();
        if sending.offset == sending.output.len() {
            transfer.done = now;
        } else {
            transfer.has_stalled = true;
            sending.has_stalled = true;
            sending.fell_short = true;
        }
        wire.advance(now);
    }

    /// Fills the batch, and returns whether anything in it is worth a wake-up.
    fn collect(&mut self) -> bool {
        let mut unannounced = 0;
        for index in 0..self.open.len() {
            let conn = self.open[index];
            self.push(conn);
            let state = self.conns.get(conn).unwrap();
            let wire = &self.network.borrow().wires[state.wire];
            if wire.reset != Time::NEVER {
                self.batch.push(Ready::Broken(conn));
            }
            let has_input = wire.unread() > 0 || wire.half_closed && wire.ended == Time::NEVER;
            if has_input && (state.reading || state.stragglers > 0) {
                self.batch.extend([Ready::Input(conn); 2]);
            }
            if let Some(sending) = &state.sending
                && (sending.fell_short || sending.offset == sending.output.len())
            {
                self.batch.push(Ready::Output(conn));
                unannounced += usize::from(!sending.has_stalled);
            }
        }
        if self.accepting && self.has_queue() {
            self.batch.push(Ready::Listener);
        }
        if self.udp.has_news {
            self.batch.push(Ready::Datagrams);
        }
        self.batch.len() > unannounced
    }

    fn on_input(&mut self, conn: ConnId) -> Option<IoEvent> {
        let state = self.conns.get_mut(conn).filter(|it| it.reading || it.stragglers > 0)?;
        self.buffers_left = self.buffers_left.checked_sub(1)?;
        state.stragglers = state.stragglers.saturating_sub(1);
        let mut network = self.network.borrow_mut();
        let now = network.now;
        let wire = &mut network.wires[state.wire];
        if wire.unread() > 0 {
            let size = self.kernel.buffer_size;
            let most = if self.rng.bool() { size } else { self.rng.usize(1..=size) };
            self.received.extend_from_slice(wire.deliver(most, now));
            drop(network);
            self.trace(conn, format_args!("received {:.200}", text(&self.received)));
            Some(IoEvent::Received(conn))
        } else if wire.half_closed && wire.ended == Time::NEVER {
            wire.ended = now;
            drop(network);
            self.trace(conn, format_args!("ended"));
            Some(IoEvent::Ended(conn))
        } else {
            None
        }
    }

    fn on_output(&mut self, conn: ConnId) -> Option<IoEvent> {
        let slot = &mut self.conns.get_mut(conn)?.sending;
        if let Some(sending) = slot.take_if(|it| it.offset == it.output.len()) {
            self.trace(conn, format_args!("sent"));
            return Some(IoEvent::Sent(conn, sending.output));
        }
        // The send that the batch was to report may have been released, and another begun.
        slot.as_mut().filter(|sending| sending.fell_short)?.fell_short = false;
        self.trace(conn, format_args!("stalled"));
        Some(IoEvent::Stalled(conn))
    }
}

/// Bytes for the trace, which are escaped only if it is on.
fn text(bytes: &[u8]) -> impl std::fmt::Display {
    std::fmt::from_fn(|f| f.pad(&format!("{}: {}", bytes.len(), bytes.escape_ascii())))
}

/// The index of a wire that has been accepted.
pub(crate) struct SimSocket(usize);

impl NewSocket for SimSocket {
    fn arrives_on_this_cpu(&self) -> bool {
        false
    }

    fn is_from_this_host(&self, _: std::net::IpAddr) -> bool {
        false
    }
}

impl IoBackend for SimBackend {
    type Socket = SimSocket;

    fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        let _kernel = Counting::set(false);
        assert!(self.batch.is_empty(), "the worker waits with events left in its batch");
        self.empty_turns += 1;
        assert!(self.empty_turns < MOST_EMPTY_TURNS, "the worker spins");
        // A signal interrupts only a wait that sleeps.
        if !std::mem::take(&mut self.is_interrupted) || timeout == Some(Duration::ZERO) {
            self.collect();
        }
        if self.alarm <= self.now() {
            self.alarm = Time::NEVER;
        }
        self.rng.shuffle(&mut self.batch);
        self.buffers_left = self.kernel.buffers;
        Ok(())
    }

    fn flush(&mut self) -> io::Result<bool> {
        let _kernel = Counting::set(false);
        let has_events = self.is_interrupted || self.collect();
        self.batch.clear();
        Ok(has_events || self.alarm <= self.now())
    }

    fn next(&mut self) -> Option<IoEvent> {
        let _kernel = Counting::set(false);
        self.received.clear();
        loop {
            let event = match self.batch.pop()? {
                Ready::Listener => self.accepting.then_some(IoEvent::Incoming(0)),
                Ready::Datagrams => {
                    std::mem::take(&mut self.udp.has_news).then_some(IoEvent::Datagrams(0))
                }
                Ready::Input(conn) => self.on_input(conn),
                Ready::Output(conn) => self.on_output(conn),
                Ready::Broken(conn) => self.conns.get(conn).map(|_| IoEvent::Failed(conn)),
            };
            if event.is_some() {
                self.empty_turns = 0;
                return event;
            }
        }
    }

    fn received(&mut self) -> &mut [u8] {
        &mut self.received
    }

    fn now(&self) -> Time {
        self.network.borrow().now
    }

    fn clock(&self) -> Clock {
        let network = Rc::clone(&self.network);
        Clock::Virtual(Box::new(move || network.borrow().now))
    }

    fn release_sends(&mut self) -> io::Result<()> {
        let _kernel = Counting::set(false);
        self.released = self.open.clone();
        Ok(())
    }

    fn next_held_send(&mut self) -> Option<(ConnId, Output)> {
        while let Some(conn) = self.released.pop() {
            if self.conns.get(conn).is_none() {
                continue;
            }
            self.push(conn);
            if let Some(sent) =
                self.parts(conn).0.sending.take_if(|it| it.offset == it.output.len())
            {
                return Some((conn, sent.output));
            }
        }
        None
    }

    fn date(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + self.now().since(Time::ZERO)
    }

    fn set_alarm(&mut self, at: Time) {
        self.alarm = at;
    }

    fn send(&mut self, conn: ConnId, output: Output) -> Option<Output> {
        let _kernel = Counting::set(false);
        self.trace(
            conn,
            format_args!("send {} in all, {:.200}", output.len(), text(&output.buffer)),
        );
        self.empty_turns = 0;
        if self.wire(conn).transfers.is_empty() {
            self.network.borrow_mut().spend(self.kernel.handshake_cost);
        }
        let queued = self.now();
        let (state, mut wire) = self.parts(conn);
        assert!(!output.is_empty(), "the worker sends nothing");
        assert!(state.sending.is_none(), "the worker has two sends under way");
        assert!(wire.shut == Time::NEVER, "the worker sends after a shutdown");
        let end = wire.output.len() + output.len();
        wire.transfers.push(Transfer { end, queued, done: Time::NEVER, has_stalled: false });
        state.sending = Some(Sending { output, offset: 0, fell_short: false, has_stalled: false });
        drop(wire);
        if self.kernel.completes_late {
            return None;
        }
        self.push(conn);
        self.parts(conn).0.sending.take_if(|it| it.offset == it.output.len()).map(|it| it.output)
    }

    fn set_reading(&mut self, conn: ConnId, reading: bool) {
        let _kernel = Counting::set(false);
        self.trace(conn, format_args!("reading: {reading}"));
        let stragglers =
            if self.kernel.completes_late && !reading { self.rng.usize(..3) } else { 0 };
        let (state, _) = self.parts(conn);
        state.reading = reading;
        state.stragglers = stragglers;
    }

    fn read_manually(&mut self, _: ConnId, _: bool) {
        unreachable!("only Unix sockets are read manually, and every wire is TCP");
    }

    fn shutdown(&mut self, conn: ConnId) {
        let _kernel = Counting::set(false);
        self.trace(conn, format_args!("shutdown"));
        let now = self.now();
        let (state, mut wire) = self.parts(conn);
        assert!(state.sending.is_none(), "the worker shuts down under a send");
        wire.shut = now;
    }

    fn close(&mut self, conn: ConnId, abort: bool) {
        let _kernel = Counting::set(false);
        self.trace(conn, format_args!("close, abort: {abort}"));
        let now = self.now();
        self.wire(conn).close(abort, self.open.len(), now);
        self.network.borrow_mut().free_descriptors += 1;
        self.conns.remove(conn);
        self.open.retain(|open| *open != conn);
    }

    fn accept(&mut self, _: usize) -> io::Result<Option<Accepted<SimSocket>>> {
        let _kernel = Counting::set(false);
        let wire = self.network.borrow_mut().accept(self.listener, self.worker)?;
        Ok(wire.map(|wire| Accepted { socket: SimSocket(wire), address: 0, peer: None }))
    }

    fn adopt(&mut self, SimSocket(wire): SimSocket) -> io::Result<ConnId> {
        let _kernel = Counting::set(false);
        let conn =
            self.conns.insert(SocketState { wire, sending: None, reading: true, stragglers: 0 });
        self.open.push(conn);
        self.trace(conn, format_args!("adopted in slot {}", conn.index()));
        let now = self.now();
        let mut wire = self.wire(conn);
        wire.worker = Some(self.worker);
        wire.adopted = now;
        Ok(conn)
    }

    fn set_accepting(&mut self, accepting: bool) -> io::Result<()> {
        self.accepting = accepting;
        Ok(())
    }

    fn stop_listening(&mut self) {
        let _kernel = Counting::set(false);
        self.stopped_listening = self.now();
        self.network.borrow_mut().listeners[self.listener].workers -= 1;
    }

    fn is_listening(&self) -> bool {
        self.stopped_listening == Time::NEVER || self.has_queue()
    }

    fn receive_datagrams(&mut self, _: usize, inbox: &mut Inbox) -> bool {
        self.udp.receive(inbox)
    }

    fn send_datagrams(&mut self, _: usize, outbox: &mut Outbox) {
        self.empty_turns = 0;
        self.udp.send(outbox, &mut self.rng);
    }

    fn stalled_offset(&self, conn: ConnId) -> usize {
        let sending = self.conns.get(conn).and_then(|state| state.sending.as_ref());
        sending.map_or(0, |sending| sending.offset)
    }

    fn socket(&self, _: ConnId) -> Option<&socket2::Socket> {
        None
    }

    fn unacknowledged(&self, conn: ConnId) -> usize {
        let now = self.now();
        let wire = self.wire(conn);
        wire.unacknowledged() + usize::from(wire.is_fin_unacknowledged(now))
    }

    fn has_transmitted(&self, conn: ConnId, _: u64) -> bool {
        self.wire(conn).untransmitted() == 0
    }

    fn unread(&self, conn: ConnId) -> usize {
        self.wire(conn).unread()
    }

    fn input_age(&self, conn: ConnId) -> Option<Duration> {
        let now = self.now();
        let wire = self.wire(conn);
        self.kernel.dates_input.then(|| now.since(wire.arrived.time_of(wire.input.len())))
    }

    fn start_probes(&mut self, conn: ConnId, interval: Duration) {
        self.trace(conn, format_args!("probes every {interval:?}"));
        let now = self.now();
        self.wire(conn).start_probes(interval, now);
    }
}
