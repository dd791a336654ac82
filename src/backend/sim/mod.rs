//! A backend on a virtual clock, whose every choice comes from a seed.
//!
//! It takes each liberty that [`Backend`] allows, and panics when the worker takes one that it
//! does not.

#![cfg(feature = "tokio")]

mod wire;

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use fastrand::Rng;
pub(crate) use wire::{Closure, Transfer, Wire};

use super::table::Table;
use super::{Arrival, Backend, ConnId, Event, NewSocket};
use crate::buffer::Output;
use crate::sys::Time;

/// A worker that turns this often with no event and no send is spinning.
const MOST_EMPTY_TURNS: usize = 100;

/// How the imaginary kernel behaves.
#[derive(Clone, Debug)]
pub(crate) struct Kernel {
    /// Sends start at the next wait and are reported late, and reads outlast a pause, as on io_uring.
    pub(crate) completes_late: bool,
    /// How many reads a batch has buffers for, and their size.
    pub(crate) buffers: usize,
    pub(crate) buffer_size: usize,
    /// How many connections there are descriptors for.
    pub(crate) descriptors: usize,
    /// Print every call and event.
    pub(crate) trace: bool,
}

/// All that is not the worker.
pub(crate) trait World {
    /// Does what is possible at `network.now`, and returns when there will be more to do.
    fn act(&mut self, network: &mut Network) -> Time;

    /// Whether the worker's bell has rung since the last call.
    fn has_rung(&mut self) -> bool;
}

#[derive(Default)]
pub(crate) struct Network {
    pub(crate) now: Time,
    pub(crate) wires: Vec<Wire>,
    /// Those that wait to be accepted.
    queue: VecDeque<usize>,
    refusing: bool,
}

impl Network {
    /// The index of a new wire, unless the server has stopped listening.
    pub(crate) fn connect(&mut self, window: usize) -> Option<usize> {
        (!self.refusing).then(|| {
            self.queue.push_back(self.wires.len());
            self.wires.push(Wire::new(window, self.now));
            self.wires.len() - 1
        })
    }
}

struct Sending {
    output: Output,
    offset: usize,
    progress_at: Time,
    /// The worker has yet to hear that the socket took only a part.
    fell_short: bool,
    has_stalled: bool,
}

struct Conn {
    wire: usize,
    sending: Option<Sending>,
    reading: bool,
    /// Reads that still come although reading has stopped.
    stragglers: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Ready {
    Listener,
    Input(ConnId),
    Output(ConnId),
    Broken(ConnId),
}

pub(crate) struct SimBackend<W> {
    pub(crate) world: W,
    pub(crate) network: Network,
    kernel: Kernel,
    rng: Rng,
    conns: Table<Conn>,
    open: Vec<ConnId>,
    batch: Vec<Ready>,
    buffers_left: usize,
    received: Vec<u8>,
    accepting: bool,
    alarm: Time,
    empty_turns: usize,
}

impl<W: World> SimBackend<W> {
    pub(crate) fn new(world: W, kernel: Kernel, rng: Rng) -> Self {
        Self {
            world,
            network: Network::default(),
            kernel,
            rng,
            conns: Table::new(),
            open: Vec::new(),
            batch: Vec::new(),
            buffers_left: 0,
            received: Vec::new(),
            accepting: false,
            alarm: Time::NEVER,
            empty_turns: 0,
        }
    }

    pub(crate) fn open_connections(&self) -> usize {
        self.open.len()
    }

    fn trace(&self, conn: ConnId, what: std::fmt::Arguments<'_>) {
        if let Some(state) = self.conns.get(conn).filter(|_| self.kernel.trace) {
            println!("{:>14.6?} wire {}: {what}", self.network.now.since(Time::ZERO), state.wire);
        }
    }

    #[track_caller]
    fn parts(&mut self, conn: ConnId) -> (&mut Conn, &mut Wire) {
        let state = self.conns.get_mut(conn).expect("the worker uses a connection that it closed");
        let wire = &mut self.network.wires[state.wire];
        (state, wire)
    }

    /// Gives the socket what it takes of the send under way.
    fn push(&mut self, conn: ConnId) {
        let now = self.network.now;
        let (Conn { sending: Some(sending), .. }, wire) = self.parts(conn) else { return };
        if sending.offset == sending.output.len() || wire.reset != Time::NEVER {
            return;
        }
        let before = sending.offset;
        for part in sending.output.parts(before) {
            let len = part.len().min(wire.room());
            wire.output.extend_from_slice(&part[..len]);
            sending.offset += len;
        }
        if sending.offset > before {
            wire.longest_stall = wire.longest_stall.max(now.since(sending.progress_at));
            sending.progress_at = now;
        }
        if sending.offset == sending.output.len() {
            wire.transfers.last_mut().unwrap().done = now;
        } else if sending.offset > before || !sending.has_stalled {
            (sending.fell_short, sending.has_stalled) = (true, true);
        }
    }

    /// Fills the batch, and returns whether anything in it is worth a wake-up.
    fn collect(&mut self) -> bool {
        self.batch.clear();
        let mut unannounced = 0;
        for index in 0..self.open.len() {
            let conn = self.open[index];
            self.push(conn);
            let state = self.conns.get(conn).unwrap();
            let wire = &self.network.wires[state.wire];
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
        if self.accepting {
            self.batch.extend(self.network.queue.iter().map(|_| Ready::Listener));
        }
        self.batch.len() > unannounced
    }

    fn on_input(&mut self, conn: ConnId) -> Option<Event> {
        let state = self.conns.get_mut(conn).filter(|it| it.reading || it.stragglers > 0)?;
        let (wire, now) = (&mut self.network.wires[state.wire], self.network.now);
        self.buffers_left = self.buffers_left.checked_sub(1)?;
        state.stragglers = state.stragglers.saturating_sub(1);
        if wire.unread() > 0 {
            let size = self.kernel.buffer_size;
            let most = if self.rng.bool() { size } else { self.rng.usize(1..=size) };
            self.received.extend_from_slice(wire.deliver(most, now));
            self.trace(conn, format_args!("received {:.200}", text(&self.received)));
            Some(Event::Received(conn))
        } else if wire.half_closed && wire.ended == Time::NEVER {
            wire.ended = now;
            self.trace(conn, format_args!("ended"));
            Some(Event::Ended(conn))
        } else {
            None
        }
    }

    fn on_output(&mut self, conn: ConnId) -> Option<Event> {
        let slot = &mut self.conns.get_mut(conn)?.sending;
        if let Some(sending) = slot.take_if(|it| it.offset == it.output.len()) {
            self.trace(conn, format_args!("sent"));
            return Some(Event::Sent(conn, sending.output));
        }
        slot.as_mut()?.fell_short = false;
        self.trace(conn, format_args!("stalled"));
        Some(Event::Stalled(conn))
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

impl<W: World> Backend for SimBackend<W> {
    type Socket = SimSocket;

    fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        assert!(self.batch.is_empty(), "the worker waits with events left in its batch");
        self.empty_turns += 1;
        assert!(self.empty_turns < MOST_EMPTY_TURNS, "the worker spins");
        // The last turn took some time.
        self.network.now = self.network.now + Duration::from_nanos(self.rng.u64(1..20_000));
        let give_up = timeout.map_or(Time::NEVER, |timeout| self.network.now + timeout);
        loop {
            self.open.clone().into_iter().for_each(|conn| self.push(conn));
            let next = self.world.act(&mut self.network).min(give_up).min(self.alarm);
            let now = self.network.now;
            if self.collect() | self.world.has_rung() || now >= give_up.min(self.alarm) {
                break;
            }
            // Output that has just reached the socket may be what a client is waiting for.
            let next = next.min(self.world.act(&mut self.network));
            if self.collect() | self.world.has_rung() {
                break;
            }
            assert!(next != Time::NEVER, "the worker would sleep for ever");
            (self.network.now, self.empty_turns) = (next.max(now), 0);
        }
        if self.alarm <= self.network.now {
            self.alarm = Time::NEVER;
        }
        self.rng.shuffle(&mut self.batch);
        self.buffers_left = self.kernel.buffers;
        Ok(())
    }

    fn flush(&mut self) -> io::Result<bool> {
        unreachable!("no runtime hosts a simulated worker")
    }

    fn next(&mut self) -> Option<Event> {
        self.received.clear();
        loop {
            let event = match self.batch.pop()? {
                Ready::Listener => self.accepting.then_some(Event::Incoming(0)),
                Ready::Input(conn) => self.on_input(conn),
                Ready::Output(conn) => self.on_output(conn),
                Ready::Broken(conn) => self.conns.get(conn).map(|_| Event::Failed(conn)),
            };
            if event.is_some() {
                self.empty_turns = 0;
                return event;
            }
        }
    }

    fn received(&self) -> &[u8] {
        &self.received
    }

    fn now(&self) -> Time {
        self.network.now
    }

    fn set_alarm(&mut self, at: Time) {
        self.alarm = at;
    }

    fn send(&mut self, conn: ConnId, output: Output) -> Option<Output> {
        self.trace(
            conn,
            format_args!("send {} in all, {:.200}", output.len(), text(&output.buffer)),
        );
        self.empty_turns = 0;
        let now = self.network.now;
        let (state, wire) = self.parts(conn);
        assert!(!output.is_empty(), "the worker sends nothing");
        assert!(state.sending.is_none(), "the worker has two sends under way");
        assert!(wire.shut == Time::NEVER, "the worker sends after a shutdown");
        let end = wire.output.len() + output.len();
        wire.transfers.push(Transfer { end, queued: now, done: Time::NEVER });
        state.sending = Some(Sending {
            output,
            offset: 0,
            progress_at: now,
            fell_short: false,
            has_stalled: false,
        });
        if self.kernel.completes_late {
            return None;
        }
        self.push(conn);
        self.parts(conn).0.sending.take_if(|it| it.offset == it.output.len()).map(|it| it.output)
    }

    fn set_reading(&mut self, conn: ConnId, reading: bool) {
        self.trace(conn, format_args!("reading: {reading}"));
        let stragglers =
            if self.kernel.completes_late && !reading { self.rng.usize(..3) } else { 0 };
        let (state, _) = self.parts(conn);
        (state.reading, state.stragglers) = (reading, stragglers);
    }

    fn shutdown(&mut self, conn: ConnId) {
        self.trace(conn, format_args!("shutdown"));
        let now = self.network.now;
        let (state, wire) = self.parts(conn);
        assert!(state.sending.is_none(), "the worker shuts down under a send");
        wire.shut = now;
    }

    fn close(&mut self, conn: ConnId, abort: bool) {
        self.trace(conn, format_args!("close, abort: {abort}"));
        let (at, open) = (self.network.now, self.open.len());
        let (state, wire) = self.parts(conn);
        let unfinished = state.sending.as_ref().filter(|it| it.offset < it.output.len());
        let stuck_since = unfinished.map(|sending| sending.progress_at);
        let unread_since = (wire.unread() > 0).then_some(wire.input_changed);
        if unread_since.is_none() {
            wire.end_silence(at);
        }
        wire.closure = Some(Closure { at, abort, stuck_since, unread_since, open });
        self.conns.remove(conn);
        self.open.retain(|open| *open != conn);
    }

    fn accept(&mut self, _: usize) -> io::Result<Option<Arrival<SimSocket>>> {
        if self.open.len() >= self.kernel.descriptors {
            return Err(io::Error::from_raw_os_error(libc::EMFILE));
        }
        let arrival = |wire| Arrival { socket: SimSocket(wire), address: 0, peer: None };
        Ok(self.network.queue.pop_front().map(arrival))
    }

    fn adopt(&mut self, SimSocket(wire): SimSocket) -> io::Result<ConnId> {
        self.network.wires[wire].accepted = self.network.now;
        let conn = self.conns.insert(Conn { wire, sending: None, reading: true, stragglers: 0 });
        self.open.push(conn);
        self.trace(conn, format_args!("accepted in slot {}", conn.index()));
        Ok(conn)
    }

    fn set_accepting(&mut self, accepting: bool) -> io::Result<()> {
        self.accepting = accepting;
        Ok(())
    }

    fn stop_listening(&mut self) {
        self.network.refusing = true;
    }

    fn is_listening(&self) -> bool {
        !self.network.refusing || !self.network.queue.is_empty()
    }

    fn unread(&self, conn: ConnId) -> usize {
        self.network.wires[self.conns.get(conn).unwrap().wire].unread()
    }

    fn socket(&self, _: ConnId) -> Option<&socket2::Socket> {
        None
    }
}
