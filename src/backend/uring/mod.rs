//! The io_uring backend: multishot recv, provided buffers, and one enter per turn.

#![allow(unsafe_code)]

mod buffers;
mod registration;
mod ring;
#[cfg(test)]
mod teardown;

use std::collections::VecDeque;
use std::io;
use std::mem::ManuallyDrop;
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use io_uring::squeue::Flags;
use io_uring::types::{Fd, Fixed};
use io_uring::{cqueue, opcode};
use socket2::Socket;

use self::buffers::Buffers;
use self::registration::Registration;
use self::ring::{Completion, Op, Ring};
use super::interface::{
    BusyPoll, IoBackend, IoEvent, KernelBackend, LARGE_SEND, Setup, reset_on_close,
};
use super::listeners::{Accepted, Listeners};
use super::table::{ConnId, Table};
use super::write::{StalledSend, write_last, write_or_stall};
use crate::buffer::{MemoryBound, Output};
use crate::logging;
use crate::sys::{self, Alarm, EventFd, Time};

/// The indexes that tell the [`Op::Wakeup`] polls apart. Each UDP socket has one.
const EVENT_FD: usize = 0;
const ALARM: usize = 1;
const FIRST_UDP_SOCKET: usize = 2;

/// The id of the ring's group of buffers.
const GROUP: u16 = 0;

/// This many small reads in a row end bulk mode. One alone may be just the tail of a large request.
const SMALL_READS_TO_END_BULK: u8 = 2;

/// The buffer that the latest event lends to the worker.
#[derive(Clone, Copy)]
enum LentBuffer {
    Provided { id: u16, len: usize },
    Bulk { len: usize },
}

/// The state of one listener's poll.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ListenerPoll {
    Off,
    Armed,
    Cancelling,
}

/// One connection. Its slot stays taken after its close, until the last of its operations is over.
#[derive(Default)]
struct SocketState {
    /// `None` once the connection is closed.
    socket: Option<Socket>,
    /// The recv that is in the kernel, or the poll in its place, if there is one.
    recv: Option<Op>,
    stalled: Option<Box<StalledSend>>,
    registration: Registration,
    /// A quick send is queued, or has yet to be reported.
    quick_send: bool,
    /// An [`Op::Watch`] is in the kernel.
    watching: bool,
    /// The result of a quick send that did not finish.
    fell_short: Option<i32>,
    /// The worker wants input.
    reading: bool,
    /// The worker reads by itself, and the watch tells it of each arrival.
    is_manual: bool,
    has_received: bool,
    /// A recv has met the end of the input.
    ended: bool,
    /// A cancel of the recv has been queued.
    cancelling: bool,
    /// How many more small reads it takes to end bulk mode. It is zero outside that mode.
    bulk_reads_left: u8,
    /// The connection is in [`RingState::to_arm`].
    needs_arming: bool,
    /// The connection is in [`RingState::starved`] or [`RingState::starved_new`].
    starved: bool,
}

impl SocketState {
    #[inline]
    fn open(&mut self) -> Option<(Fd, &mut Self)> {
        Some((Fd(self.socket.as_ref()?.as_raw_fd()), self))
    }

    fn wanted_recv(&self) -> Option<Op> {
        (self.reading && !self.ended).then_some(match self.bulk_reads_left {
            _ if !self.has_received => Op::FirstRecv,
            0 => Op::Recv,
            _ => Op::BulkPoll,
        })
    }
}

/// Everything that the kernel may point into. It is leaked if the kernel's operations cannot be
/// ended.
struct RingState {
    ring: Ring,
    buffers: Buffers,
    /// The one buffer that all the connections in bulk mode read into, and how much of it they may fill.
    bulk_buffer: Box<[u8]>,
    bulk_read_size: usize,
    conns: Table<SocketState>,
    /// The quick sends that were queued since the ring's last turn.
    queued_sends: Vec<(ConnId, Vec<u8>)>,
    /// The quick sends that were submitted, and have yet to be reported.
    submitted_sends: Vec<(ConnId, Vec<u8>)>,
    /// The events of sends that were made with plain system calls.
    deferred: Vec<IoEvent>,
    /// The connections whose operations may have to change before the next enter.
    to_arm: Vec<ConnId>,
    /// The connections whose recv found no buffer, oldest first.
    starved: VecDeque<ConnId>,
    /// The same for new connections, which must not make the established ones wait.
    starved_new: VecDeque<ConnId>,
    /// The completions of this batch, and the next one's index.
    batch: Vec<Completion>,
    cursor: usize,
    lent: Option<LentBuffer>,
    udp_sockets: Vec<Arc<Socket>>,
    listeners: Listeners,
    listener_polls: Vec<ListenerPoll>,
    /// The listeners are to close as soon as their polls have ended.
    stops_listening: bool,
    /// The next wait has to [catch up](IoBackend::catch_up).
    is_behind: bool,
    event_fd: Arc<EventFd>,
    alarm: Alarm,
}

pub(crate) struct UringBackend(ManuallyDrop<RingState>);

impl UringBackend {
    /// Sets up the backend. Only the calling thread may use it.
    ///
    /// # Errors
    ///
    /// Text that names the cause and the cure.
    pub(crate) fn new(setup: &Setup) -> Result<Self, String> {
        RingState::new(setup).map(ManuallyDrop::new).map(Self).map_err(|error| explain(&error))
    }
}

/// Tries whether this process can use io_uring. The kernel's version cannot tell, because features
/// are backported.
pub fn probe_io_uring() -> Result<(), String> {
    let probe = || {
        let event_fd = Arc::new(EventFd::new().map_err(|error| explain(&error))?);
        UringBackend::new(&Setup {
            listeners: Vec::new(),
            udp_sockets: Vec::new(),
            event_fd,
            on_runtime: false,
            tiny: false,
            memory: MemoryBound::new(0, usize::MAX, 1),
        })
        .map(drop)
    };
    // The end of a ring interrupts the thread that used it, some milliseconds later.
    let thread = std::thread::Builder::new().spawn(probe).map_err(|error| explain(&error))?;
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn explain(error: &io::Error) -> String {
    let disabled = std::fs::read_to_string("/proc/sys/kernel/io_uring_disabled");
    let cause = match error.raw_os_error() {
        Some(libc::EPERM) if disabled.is_ok_and(|value| value.trim() != "0") => {
            "is turned off here (EPERM): set the sysctl kernel.io_uring_disabled to 0"
        }
        Some(libc::EPERM | libc::EACCES) => {
            "is blocked here (EPERM, usually a container's seccomp profile): allow io_uring_setup, \
             io_uring_enter and io_uring_register"
        }
        Some(libc::ENOSYS) => {
            "is missing here (ENOSYS): it needs Linux 6.1 or later, and a seccomp profile that \
             allows it"
        }
        Some(libc::EINVAL) => "is too old here (EINVAL): it needs Linux 6.1 or later",
        Some(libc::ENOMEM) => {
            "cannot lock its rings in memory (ENOMEM): raise RLIMIT_MEMLOCK, with `ulimit -l` or \
             LimitMEMLOCK="
        }
        _ => return format!("io_uring cannot be set up: {error}"),
    };
    format!("io_uring {cause}")
}

/// The count and the size of the small buffers, which get a fifth of a worker's `share` of memory.
fn small_buffers(share: usize) -> (u16, usize) {
    const SIZE: usize = 4096;
    (1 << (share / 5 / SIZE).clamp(8, 64).ilog2(), SIZE)
}

/// The buffer for bulk mode gets the rest.
fn bulk_size(share: usize) -> usize {
    1 << (share / 5 * 4).clamp(16 << 10, 64 << 10).ilog2()
}

impl RingState {
    fn new(setup: &Setup) -> io::Result<Self> {
        let share = setup.memory.worker_share();
        // Small rings and pools stay in cache, and measure faster than large ones.
        let (entries, (count, size), bulk_size) = match setup.tiny {
            false => (256, small_buffers(share), bulk_size(share)),
            true => (2, (2, 64), 256),
        };
        let ring = Ring::new(entries, setup.on_runtime)?;
        // SAFETY: no recv is armed until a `UringBackend` owns these, and its `drop` ends them all.
        let buffers = unsafe { Buffers::new(&ring, GROUP, count, size)? };
        setup.memory.set_aside_for_worker(usize::from(count) * size + bulk_size);
        let mut state = Self {
            ring,
            buffers,
            bulk_buffer: vec![0; bulk_size].into(),
            bulk_read_size: bulk_size,
            conns: Table::new(),
            queued_sends: Vec::with_capacity(entries as usize),
            submitted_sends: Vec::with_capacity(entries as usize),
            deferred: Vec::new(),
            to_arm: Vec::new(),
            starved: VecDeque::new(),
            starved_new: VecDeque::new(),
            batch: Vec::with_capacity(entries as usize * 4),
            cursor: 0,
            lent: None,
            udp_sockets: setup.udp_sockets.clone(),
            listeners: Listeners::new(&setup.listeners),
            listener_polls: vec![ListenerPoll::Off; setup.listeners.len()],
            stops_listening: false,
            is_behind: false,
            event_fd: Arc::clone(&setup.event_fd),
            alarm: Alarm::new()?,
        };
        for which in 0..FIRST_UDP_SOCKET + setup.udp_sockets.len() {
            state.arm_wakeup(which);
        }
        Ok(state)
    }

    fn arm_wakeup(&mut self, which: usize) {
        let fd = match which {
            EVENT_FD => self.event_fd.as_fd().as_raw_fd(),
            ALARM => self.alarm.as_fd().as_raw_fd(),
            _ => self.udp_sockets[which - FIRST_UDP_SOCKET].as_raw_fd(),
        };
        let poll = opcode::PollAdd::new(Fd(fd), libc::POLLIN as u32).multi(true).build();
        // SAFETY: a poll points to no memory.
        unsafe { self.ring.push(&poll.user_data(Op::Wakeup.on(which))) };
    }

    /// Readies the ring for an enter, and returns whether there is work that no event will bring.
    #[inline]
    fn prepare(&mut self) -> bool {
        self.take_back_buffer();
        self.buffers.publish();
        let is_starved = |state: &Self| !state.starved_new.is_empty() || !state.starved.is_empty();
        if !self.to_arm.is_empty() || is_starved(self) {
            self.arm_receives();
        }
        is_starved(self) || !self.deferred.is_empty() || self.listeners.has_leftovers()
    }

    #[inline(always)]
    fn take_back_buffer(&mut self) {
        if let Some(LentBuffer::Provided { id, .. }) = self.lent.take() {
            self.buffers.give_back(id);
        }
    }

    fn release_if_unused(&mut self, conn: ConnId) {
        let is_unused =
            |state: &SocketState| state.recv.is_none() && !state.quick_send && !state.watching;
        if self.conns.get(conn).is_some_and(is_unused) {
            self.conns.remove(conn);
        }
    }

    #[inline(never)]
    fn next_of_any_kind(&mut self) -> Option<IoEvent> {
        loop {
            self.take_back_buffer();
            let event = if let Some((conn, buffer)) = self.submitted_sends.pop() {
                self.on_quick_send(conn, buffer.into())
            } else if let Some(&completion) = self.batch.get(self.cursor) {
                self.cursor += 1;
                self.on_completion(completion)
            } else {
                return self.next_queued();
            };
            if event.is_some() {
                return event;
            }
        }
    }

    fn on_completion(&mut self, completion: Completion) -> Option<IoEvent> {
        match completion.op {
            Op::FirstRecv | Op::Recv | Op::BulkPoll => return self.on_recv(completion),
            Op::Watch => return self.on_watch(completion),
            Op::Listen => return self.on_listener(completion),
            Op::Wakeup if completion.is_last() => self.arm_wakeup(completion.index),
            Op::Wakeup => {}
            Op::QuickSend | Op::Ignored => return None,
        }
        completion.index.checked_sub(FIRST_UDP_SOCKET).map(IoEvent::Datagrams)
    }

    fn next_queued(&mut self) -> Option<IoEvent> {
        while let Some(event) = self.deferred.pop() {
            let open = |conn| self.conns.get(conn).filter(|state| state.socket.is_some());
            match event {
                // The send may have finished in this very batch.
                IoEvent::Stalled(conn)
                    if open(conn).is_none_or(|state| state.stalled.is_none()) => {}
                IoEvent::Failed(conn)
                | IoEvent::Truncated(conn)
                | IoEvent::Readable { conn, .. }
                    if open(conn).is_none() => {}
                IoEvent::Incoming(_) if !self.listeners.accepting => {}
                event => return Some(event),
            }
        }
        None
    }

    // Receiving.
    //
    // A connection has a multishot recv into small buffers. That has no back-pressure, and would let
    // one fast sender take every buffer in every turn. So a connection that fills a buffer moves to
    // *bulk* mode, until its reads are small again. There the ring only polls it. It gets one plain
    // read in each turn, right before it is served, and its output is sent at once. So its bytes
    // pass through one buffer in each direction, which stays in the CPU's cache.
    //
    // The first recv is a single one too. A connection that closes after one request then has nothing
    // to cancel.

    /// Queues the connection for the next call of [`arm_receives`](Self::arm_receives).
    fn arm_later(&mut self, conn: ConnId) {
        if let Some(state) = self.conns.get_mut(conn).filter(|state| !state.needs_arming) {
            state.needs_arming = true;
            self.to_arm.push(conn);
        }
    }

    /// Submits or cancels operations, so that each queued connection has those that it needs.
    #[inline(never)]
    fn arm_receives(&mut self) {
        // To arm more than there are buffers for would only starve them again, in every turn.
        let count = self.buffers.count();
        // New connections get what the established ones leave, and a quarter at least.
        let new = count.saturating_sub(self.starved.len()).max(count.div_ceil(4));
        let new = new.min(self.starved_new.len());
        self.arm_starved(count - new, |state| state.starved.pop_front());
        self.arm_starved(new, |state| state.starved_new.pop_front());
        let mut to_arm = std::mem::take(&mut self.to_arm);
        for conn in to_arm.drain(..) {
            if let Some(state) = self.conns.get_mut(conn) {
                state.needs_arming = false;
            }
            self.arm(conn);
        }
        self.to_arm = to_arm;
    }

    fn arm_starved(&mut self, most: usize, next: fn(&mut Self) -> Option<ConnId>) {
        for _ in 0..most {
            let Some(conn) = next(self) else { break };
            if let Some(state) = self.conns.get_mut(conn) {
                state.starved = false;
            }
            self.arm(conn);
        }
    }

    fn arm(&mut self, conn: ConnId) {
        let Some((fd, state)) = self.conns.get_mut(conn).and_then(SocketState::open) else {
            return;
        };
        let index = conn.index();
        let wanted = state.wanted_recv();
        let needs_watch = wanted.is_none() || state.stalled.is_some();
        if needs_watch && !state.watching {
            state.watching = true;
            // A multishot poll reports edges. A single one would report a half-close again and again.
            let input =
                if state.is_manual { libc::POLLIN | libc::POLLPRI | libc::POLLRDHUP } else { 0 };
            let events = (libc::POLLOUT | libc::POLLERR | input) as u32;
            let watch = opcode::PollAdd::new(fd, events).multi(true).build();
            // SAFETY: a poll points to no memory.
            unsafe { self.ring.push(&watch.user_data(Op::Watch.on(index))) };
        }
        match (state.recv, wanted) {
            (None, Some(op)) if !state.starved => {
                state.recv = wanted;
                let entry = match op {
                    Op::Recv => opcode::RecvMulti::new(fd, GROUP).build(),
                    Op::BulkPoll => opcode::PollAdd::new(fd, libc::POLLIN as u32).build(),
                    _ => {
                        let recv = opcode::Recv::new(fd, std::ptr::null_mut(), 0);
                        recv.buf_group(GROUP).build().flags(Flags::BUFFER_SELECT)
                    }
                };
                // SAFETY: the buffers are not freed until every slot's recv is over.
                unsafe { self.ring.push(&entry.user_data(op.on(index))) };
            }
            (Some(Op::Recv), _) if wanted != state.recv && !state.cancelling => {
                state.cancelling = true;
                self.ring.cancel(Op::Recv.on(index));
            }
            _ => {}
        }
    }

    /// Takes the next completion if it is a small read that changes nothing for its connection.
    #[inline(always)]
    fn next_usual_recv(&mut self) -> Option<ConnId> {
        let completion =
            self.batch.get(self.cursor).filter(|next| next.op == Op::Recv && !next.is_last())?;
        let len = Some(completion.result as usize).filter(|&len| len < self.buffers.offered())?;
        let (conn, _) =
            self.conns.at(completion.index).filter(|(_, state)| state.socket.is_some())?;
        self.lent =
            Some(LentBuffer::Provided { id: cqueue::buffer_select(completion.flags)?, len });
        self.cursor += 1;
        Some(conn)
    }

    fn on_recv(&mut self, completion: Completion) -> Option<IoEvent> {
        let len = completion.result.max(0) as usize;
        self.lent =
            cqueue::buffer_select(completion.flags).map(|id| LentBuffer::Provided { id, len });
        let (conn, state) = self.conns.at(completion.index)?;
        if completion.is_last() {
            state.recv = None;
            state.cancelling = false;
        }
        let Some(socket) = &state.socket else {
            self.release_if_unused(conn);
            return None;
        };
        let result = match completion.result {
            result if completion.op != Op::BulkPoll || result < 0 => result,
            _ if !state.reading => -libc::EAGAIN,
            _ => match sys::socket::recv(socket, &mut self.bulk_buffer[..self.bulk_read_size]) {
                Ok(len) => {
                    self.lent = Some(LentBuffer::Bulk { len });
                    len as i32
                }
                Err(error) => -error.raw_os_error().unwrap_or(libc::EIO),
            },
        };
        let event = match result {
            len @ 1.. => {
                state.has_received = true;
                let is_large = len as usize >= self.buffers.offered();
                state.bulk_reads_left = if is_large {
                    SMALL_READS_TO_END_BULK
                } else {
                    state.bulk_reads_left.saturating_sub(1)
                };
                Some(IoEvent::Received(conn))
            }
            0 => {
                state.ended = true;
                Some(IoEvent::Ended(conn))
            }
            error if error == -libc::ENOBUFS => {
                state.starved = true;
                if completion.op == Op::FirstRecv {
                    self.starved_new.push_back(conn);
                } else {
                    self.starved.push_back(conn);
                }
                None
            }
            error if matches!(-error, libc::ECANCELED | libc::EINTR | libc::EAGAIN) => None,
            _ => Some(IoEvent::Failed(conn)),
        };
        self.arm_later(conn);
        event
    }

    fn on_watch(&mut self, completion: Completion) -> Option<IoEvent> {
        let (conn, state) = self.conns.at(completion.index)?;
        if completion.is_last() {
            state.watching = false;
        }
        let Some(socket) = &state.socket else {
            self.release_if_unused(conn);
            return None;
        };
        if completion.result == -libc::ECANCELED {
            self.arm_later(conn);
            return None;
        }
        // The kernel also reports a half-close, which is no failure.
        if completion.result < 0 || completion.result & i32::from(libc::POLLERR) != 0 {
            return Some(IoEvent::Failed(conn));
        }
        let has = |flags: libc::c_short| completion.result & i32::from(flags) != 0;
        let is_end_ahead = has(libc::POLLPRI | libc::POLLRDHUP | libc::POLLHUP);
        if state.is_manual && (is_end_ahead || has(libc::POLLIN)) {
            self.deferred.push(IoEvent::Readable { conn, is_end_ahead });
        }
        let event = StalledSend::resume(&mut state.stalled, socket, conn);
        if completion.is_last() {
            self.arm_later(conn);
        }
        event
    }

    // Sending.
    //
    // A *quick send* is a send on the ring that may not wait. It is over when the enter that submits
    // it returns, and it makes a completion only if it falls short. That saves the completion and, on
    // a quiet server, a second system call. The rest of a short send, and output that is large or not
    // contiguous, is written with plain system calls whenever the connection's watch reports room. So
    // the kernel never keeps a pointer to output.

    #[inline(always)]
    fn send(&mut self, conn: ConnId, output: Output) -> Option<Output> {
        let (fd, state) = self.conns.get_mut(conn).and_then(SocketState::open)?;
        let buffer = match output.into_buffer() {
            Ok(buffer) if buffer.len() <= LARGE_SEND && state.bulk_reads_left == 0 => buffer,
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
                if matches!(event, IoEvent::Stalled(_)) {
                    self.arm_later(conn);
                }
                self.deferred.push(event);
                None
            }
        }
    }

    fn stall(&mut self, conn: ConnId, output: Output, offset: usize) -> IoEvent {
        if let Some(state) = self.conns.get_mut(conn) {
            state.stalled = Some(StalledSend::new(output, offset));
        }
        self.arm_later(conn);
        IoEvent::Stalled(conn)
    }

    /// Notes which quick sends fell short. All of them have been submitted.
    #[inline]
    fn record_short_sends(&mut self) {
        for (index, result) in self.ring.short_sends.drain(..) {
            if let Some((_, state)) = self.conns.at(index) {
                state.fell_short = Some(result);
            }
        }
        if self.submitted_sends.is_empty() {
            std::mem::swap(&mut self.queued_sends, &mut self.submitted_sends);
        } else {
            self.submitted_sends.append(&mut self.queued_sends);
        }
    }

    /// Returns whether the send has simply finished. If not, it is left for `on_quick_send`.
    #[inline(always)]
    fn finish_quick_send(&mut self, conn: ConnId) -> bool {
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
    fn on_quick_send(&mut self, conn: ConnId, output: Output) -> Option<IoEvent> {
        let state = self.conns.get_mut(conn)?;
        state.quick_send = false;
        if state.socket.is_none() {
            self.release_if_unused(conn);
            return None;
        }
        Some(match state.fell_short.take() {
            None => IoEvent::Sent(conn, output),
            Some(len @ 0..) => self.stall(conn, output, len as usize),
            Some(error) if error == -libc::EAGAIN => self.stall(conn, output, 0),
            Some(_) => IoEvent::Failed(conn),
        })
    }

    // Watching the listeners.
    //
    // The ring only polls them, and the worker calls accept(2). An accept on the ring would go on
    // taking connections while a handler blocks the thread, where nobody else could reach them. A
    // multishot one would also get every wake-up of a listener that several rings share.

    /// Brings each listener's poll in line with what the worker wants.
    fn arm_listeners(&mut self) {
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

    fn polls_a_listener(&self) -> bool {
        self.listener_polls.iter().any(|poll| *poll != ListenerPoll::Off)
    }

    /// Handles the end of a listener's poll. The next poll is submitted after the worker has
    /// accepted, so it reports any connections that the worker has left in the queue.
    fn on_listener(&mut self, completion: Completion) -> Option<IoEvent> {
        self.listener_polls[completion.index] = ListenerPoll::Off;
        self.arm_listeners();
        let is_cancelled = completion.result == -libc::ECANCELED;
        (self.listeners.accepting && !is_cancelled).then_some(IoEvent::Incoming(completion.index))
    }
}

impl KernelBackend for UringBackend {
    fn busy_poll(&self, settings: BusyPoll) -> io::Result<()> {
        self.0.ring.busy_poll(settings)
    }
}

impl IoBackend for UringBackend {
    type Socket = Socket;

    const READS_IN_WAIT: bool = true;

    #[inline]
    fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        let state = &mut *self.0;
        let timeout = if state.prepare() { Some(Duration::ZERO) } else { timeout };
        if std::mem::take(&mut state.is_behind) {
            state.ring.run_all_deferred()?;
        }
        state.ring.turn(timeout)?;
        state.record_short_sends();
        state.batch.clear();
        std::mem::swap(&mut state.batch, &mut state.ring.completions);
        state.cursor = 0;
        if state.listeners.has_leftovers() {
            state.deferred.push(IoEvent::Incoming(0));
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<bool> {
        let has_work = self.0.prepare();
        Ok(self.0.ring.flush()? || has_work)
    }

    #[inline(always)]
    fn next(&mut self) -> Option<IoEvent> {
        let state = &mut *self.0;
        state.take_back_buffer();
        // Sends come first, so that a connection's next request finds it free to send.
        if let Some(&(conn, _)) = state.submitted_sends.last() {
            if state.finish_quick_send(conn) {
                return state
                    .submitted_sends
                    .pop()
                    .map(|(conn, buffer)| IoEvent::Sent(conn, buffer.into()));
            }
        } else if let Some(conn) = state.next_usual_recv() {
            return Some(IoEvent::Received(conn));
        }
        state.next_of_any_kind()
    }

    #[inline]
    fn received(&mut self) -> &mut [u8] {
        match self.0.lent {
            // SAFETY: `lent` is what a completion reported, and is cleared when it is given back.
            Some(LentBuffer::Provided { id, len }) => unsafe { self.0.buffers.filled(id, len) },
            Some(LentBuffer::Bulk { len }) => &mut self.0.bulk_buffer[..len],
            None => &mut [],
        }
    }

    fn set_alarm(&mut self, at: Time) {
        self.0.alarm.set(at);
    }

    #[inline(always)]
    fn send(&mut self, conn: ConnId, output: Output) -> Option<Output> {
        self.0.send(conn, output)
    }

    fn send_last(&mut self, conn: ConnId, mut output: Output) -> Option<Output> {
        if write_last(self.socket(conn)?, &mut output) {
            Some(output)
        } else {
            self.send(conn, output)
        }
    }

    fn release_sends(&mut self) -> io::Result<()> {
        if !self.0.queued_sends.is_empty() {
            // The completions that this takes from the ring belong to the next batch.
            self.0.ring.turn(Some(Duration::ZERO))?;
            self.0.record_short_sends();
        }
        Ok(())
    }

    fn next_held_send(&mut self) -> Option<(ConnId, Output)> {
        let state = &mut *self.0;
        while let Some((conn, buffer)) = state.submitted_sends.pop() {
            match state.on_quick_send(conn, buffer.into()) {
                Some(IoEvent::Sent(conn, output)) => return Some((conn, output)),
                other => state.deferred.extend(other),
            }
        }
        None
    }

    fn catch_up(&mut self) {
        self.0.is_behind = true;
    }

    fn set_reading(&mut self, conn: ConnId, reading: bool) {
        if let Some(state) = self.0.conns.get_mut(conn) {
            state.reading = reading;
        }
        self.0.arm_later(conn);
    }

    fn limit_reads(&mut self, most: usize) {
        // One multishot recv can take all the small buffers.
        self.0.buffers.offer(most / 8);
        self.0.bulk_read_size = most.min(self.0.bulk_buffer.len());
    }

    fn shrink_buffers(&mut self) -> bool {
        let RingState { ring, buffers, batch, cursor, lent, .. } = &mut *self.0;
        if ring.completes_at_any_time() || !buffers.has_been_used() {
            return true;
        }
        let are_empty = lent.is_none() && *cursor == batch.len() && !ring.has_completions();
        if are_empty {
            // SAFETY: every buffer that was filled has been given back, and this ring fills them
            // only in an enter.
            unsafe { buffers.discard() };
        }
        are_empty
    }

    fn read_manually(&mut self, conn: ConnId, is_manual: bool) {
        let Some(state) = self.0.conns.get_mut(conn) else { return };
        state.is_manual = is_manual;
        if state.watching {
            // The watch would go on reporting each arrival.
            self.0.ring.cancel(Op::Watch.on(conn.index()));
        }
        self.set_reading(conn, !is_manual);
    }

    fn shutdown(&mut self, conn: ConnId) {
        // If this fails, the connection's recv reports why.
        if let Some(socket) = self.socket(conn) {
            let _ = socket.shutdown(Shutdown::Write);
        }
    }

    fn close(&mut self, conn: ConnId, abort: bool) {
        let RingState { conns, ring, .. } = &mut *self.0;
        let Some(state) = conns.get_mut(conn) else { return };
        let Some(socket) = state.socket.take() else { return };
        if abort {
            reset_on_close(&socket);
        }
        state.stalled = None;
        // A close cancels nothing, and each operation keeps the socket open.
        if let Some(recv) = state.recv {
            ring.cancel(recv.on(conn.index()));
        }
        if state.watching {
            ring.cancel(Op::Watch.on(conn.index()));
        }
        if state.registration == Registration::Done {
            ring.unregister(conn.index());
        }
        ring.close(socket);
        self.0.release_if_unused(conn);
    }

    fn accept(&mut self, listener: usize) -> io::Result<Option<Accepted>> {
        self.0.listeners.accept(listener)
    }

    fn adopt(&mut self, socket: Socket) -> io::Result<ConnId> {
        let state = SocketState { socket: Some(socket), reading: true, ..SocketState::default() };
        let conn = self.0.conns.insert(state);
        self.0.arm_later(conn);
        Ok(conn)
    }

    fn set_accepting(&mut self, accepting: bool) -> io::Result<()> {
        self.0.listeners.accepting = accepting;
        self.0.arm_listeners();
        Ok(())
    }

    fn stop_listening(&mut self) {
        self.0.stops_listening = true;
        self.0.arm_listeners();
    }

    fn is_listening(&self) -> bool {
        !self.0.listeners.is_empty()
    }

    fn stalled_offset(&self, conn: ConnId) -> usize {
        self.0
            .conns
            .get(conn)
            .and_then(|state| state.stalled.as_deref())
            .map_or(0, StalledSend::offset)
    }

    fn udp_socket(&self, index: usize) -> Option<&Socket> {
        self.0.udp_sockets.get(index).map(Arc::as_ref)
    }

    fn socket(&self, conn: ConnId) -> Option<&Socket> {
        self.0.conns.get(conn)?.socket.as_ref()
    }
}

impl UringBackend {
    /// Ends every operation that points to memory, and returns whether the kernel has confirmed it.
    fn quiesce(&mut self) -> bool {
        self.0.listeners.accepting = false;
        self.0.arm_listeners();
        for conn in self.0.conns.ids() {
            self.close(conn, false);
        }
        let deadline = Time::now() + Duration::from_secs(2);
        // The queued cancels and closes have to be submitted, even if no slot is taken.
        let mut has_entered = false;
        loop {
            // A panic may have left a batch half taken.
            while self.next().is_some() {}
            if has_entered && self.0.conns.is_empty() && !self.0.polls_a_listener() {
                return true;
            }
            let timeout = if has_entered { Duration::from_millis(10) } else { Duration::ZERO };
            if Time::now() > deadline || self.wait(Some(timeout)).is_err() {
                return false;
            }
            has_entered = true;
        }
    }
}

impl Drop for UringBackend {
    fn drop(&mut self) {
        // Closing a ring does not wait for its operations, so they have to be over before.
        if self.quiesce() {
            // SAFETY: the state is not used again, and the kernel points into none of it.
            unsafe { ManuallyDrop::drop(&mut self.0) };
        } else {
            logging::error!("io_uring did not let go of its buffers, so they are not freed");
        }
    }
}

impl AsFd for UringBackend {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.ring.as_fd()
    }
}
