//! The io_uring backend: multishot recv, provided buffers, and one enter per turn.

#![allow(unsafe_code)]

mod accept;
mod buffers;
mod recv;
mod ring;
mod send;
#[cfg(test)]
mod teardown;

use std::collections::VecDeque;
use std::io;
use std::mem::ManuallyDrop;
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use io_uring::opcode;
use io_uring::types::Fd;
use socket2::Socket;

use self::accept::ListenerPoll;
use self::buffers::Buffers;
use self::recv::{LARGE, LentBuffer, SMALL};
use self::ring::{Completion, Op, Ring};
use self::send::Registration;
use super::listeners::{Arrival, Listeners};
use super::table::Table;
use super::write::{StalledSend, write_last};
use super::{Backend, BusyPoll, ConnId, Event, Setup, reset_on_close};
use crate::buffer::Output;
use crate::logging;
use crate::sys::{Alarm, Bell, Time};

/// The indexes that tell the two [`Op::Wakeup`] polls apart.
const BELL: usize = 0;
const ALARM: usize = 1;

/// One connection. Its slot stays taken after its close, until the last of its operations is over.
#[derive(Default)]
struct Conn {
    /// `None` once the connection is closed.
    socket: Option<Socket>,
    /// The kind of recv that is in the kernel, if there is one.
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
    /// The connection is in [`RingState::starved`].
    starved: bool,
}

impl Conn {
    #[inline]
    fn open(&mut self) -> Option<(Fd, &mut Self)> {
        Some((Fd(self.socket.as_ref()?.as_raw_fd()), self))
    }
}

/// Everything that the kernel may point into. It is leaked if the kernel's operations cannot be
/// ended.
struct RingState {
    ring: Ring,
    buffers: [Buffers; 2],
    conns: Table<Conn>,
    /// The quick sends that were queued since the ring's last turn.
    queued_sends: Vec<(ConnId, Vec<u8>)>,
    /// The quick sends that were submitted, and have yet to be reported.
    submitted_sends: Vec<(ConnId, Vec<u8>)>,
    /// The events of sends that were made with plain system calls.
    deferred: Vec<Event>,
    /// The connections whose operations may have to change before the next enter.
    to_arm: Vec<ConnId>,
    /// For each group, the connections whose recv found it empty, oldest first.
    starved: [VecDeque<ConnId>; 2],
    /// The completions of this batch, and the next one's index.
    batch: Vec<Completion>,
    cursor: usize,
    lent: Option<LentBuffer>,
    listeners: Listeners,
    listener_polls: Vec<ListenerPoll>,
    /// The listeners are to close as soon as their polls have ended.
    stops_listening: bool,
    bell: Arc<Bell>,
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

    pub(crate) fn busy_poll(&self, settings: BusyPoll) -> io::Result<()> {
        self.0.ring.busy_poll(settings)
    }
}

/// Tries whether this process can use io_uring. The kernel's version cannot tell, because features
/// are backported.
pub fn probe_io_uring() -> Result<(), String> {
    let probe = || {
        let bell = Arc::new(Bell::new().map_err(|error| explain(&error))?);
        UringBackend::new(&Setup { listeners: Vec::new(), bell, hosted: false, tiny: false })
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

impl RingState {
    fn new(setup: &Setup) -> io::Result<Self> {
        // Small rings and pools stay in cache, and measure faster than large ones.
        let (entries, small, large) = match setup.tiny {
            false => (256, (64, 4096), (16, 64 * 1024)),
            true => (2, (2, 64), (1, 256)),
        };
        let ring = Ring::new(entries, setup.hosted)?;
        // SAFETY: no recv is armed until a `UringBackend` owns these, and its `drop` ends them all.
        let buffers = unsafe {
            [
                Buffers::new(&ring, SMALL as u16, small.0, small.1)?,
                Buffers::new(&ring, LARGE as u16, large.0, large.1)?,
            ]
        };
        let mut state = Self {
            ring,
            buffers,
            conns: Table::new(),
            queued_sends: Vec::with_capacity(entries as usize),
            submitted_sends: Vec::with_capacity(entries as usize),
            deferred: Vec::new(),
            to_arm: Vec::new(),
            starved: Default::default(),
            batch: Vec::with_capacity(entries as usize * 4),
            cursor: 0,
            lent: None,
            listeners: Listeners::new(&setup.listeners),
            listener_polls: vec![ListenerPoll::Off; setup.listeners.len()],
            stops_listening: false,
            bell: Arc::clone(&setup.bell),
            alarm: Alarm::new()?,
        };
        state.arm_wakeup(BELL);
        state.arm_wakeup(ALARM);
        Ok(state)
    }

    fn arm_wakeup(&mut self, which: usize) {
        let fd = if which == BELL { self.bell.as_fd() } else { self.alarm.as_fd() }.as_raw_fd();
        let poll = opcode::PollAdd::new(Fd(fd), libc::POLLIN as u32).multi(true).build();
        // SAFETY: a poll points to no memory.
        unsafe { self.ring.push(&poll.user_data(Op::Wakeup.on(which))) };
    }

    /// Readies the ring for an enter, and returns whether there is work that no event will bring.
    #[inline]
    fn prepare(&mut self) -> bool {
        self.take_back_buffer();
        for buffers in &mut self.buffers {
            buffers.publish();
        }
        let is_starved = |state: &Self| state.starved.iter().any(|queue| !queue.is_empty());
        if !self.to_arm.is_empty() || is_starved(self) {
            self.arm_receives();
        }
        is_starved(self) || !self.deferred.is_empty() || self.listeners.has_leftovers()
    }

    #[inline(always)]
    fn take_back_buffer(&mut self) {
        if let Some(LentBuffer { group, id, .. }) = self.lent.take() {
            self.buffers[group & 1].give_back(id);
        }
    }

    fn release_if_unused(&mut self, conn: ConnId) {
        let is_unused = |it: &Conn| it.recv.is_none() && !it.quick_send && !it.watching;
        if self.conns.get(conn).is_some_and(is_unused) {
            self.conns.remove(conn);
        }
    }

    #[inline(never)]
    fn next_of_any_kind(&mut self) -> Option<Event> {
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

    fn on_completion(&mut self, completion: Completion) -> Option<Event> {
        match completion.op {
            Op::FirstRecv | Op::Recv | Op::BulkRecv => return self.on_recv(completion),
            Op::Watch => return self.on_watch(completion),
            Op::Listen => return self.on_listener(completion),
            Op::Wakeup if completion.is_last() => self.arm_wakeup(completion.index),
            Op::Wakeup | Op::QuickSend | Op::Ignored => {}
        }
        None
    }

    fn next_queued(&mut self) -> Option<Event> {
        while let Some(event) = self.deferred.pop() {
            let open = |conn| self.conns.get(conn).filter(|it| it.socket.is_some());
            match event {
                // The send may have finished in this very batch.
                Event::Stalled(conn) if open(conn).is_none_or(|it| it.stalled.is_none()) => {}
                Event::Failed(conn) | Event::Truncated(conn) | Event::Readable(conn)
                    if open(conn).is_none() => {}
                Event::Incoming(_) if !self.listeners.accepting => {}
                event => return Some(event),
            }
        }
        None
    }
}

impl Backend for UringBackend {
    type Socket = Socket;

    #[inline]
    fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        let state = &mut *self.0;
        let timeout = if state.prepare() { Some(Duration::ZERO) } else { timeout };
        state.ring.turn(timeout)?;
        state.record_short_sends();
        state.batch.clear();
        std::mem::swap(&mut state.batch, &mut state.ring.completions);
        state.cursor = 0;
        if state.listeners.has_leftovers() {
            state.deferred.push(Event::Incoming(0));
        }
        Ok(())
    }

    #[cfg(feature = "tokio")]
    fn flush(&mut self) -> io::Result<bool> {
        let has_work = self.0.prepare();
        Ok(self.0.ring.flush()? || has_work)
    }

    #[inline(always)]
    fn next(&mut self) -> Option<Event> {
        let state = &mut *self.0;
        state.take_back_buffer();
        // Sends come first, so that a connection's next request finds it free to send.
        if let Some(&(conn, _)) = state.submitted_sends.last() {
            if state.finish_quick_send(conn) {
                return state
                    .submitted_sends
                    .pop()
                    .map(|(conn, buffer)| Event::Sent(conn, buffer.into()));
            }
        } else if let Some(conn) = state.next_usual_recv() {
            return Some(Event::Received(conn));
        }
        state.next_of_any_kind()
    }

    #[inline]
    fn received(&mut self) -> &mut [u8] {
        let Some(LentBuffer { group, id, len }) = self.0.lent else { return &mut [] };
        // SAFETY: `lent` is what a completion reported, and is cleared when it is given back.
        unsafe { self.0.buffers[group & 1].filled(id, len) }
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

    fn set_reading(&mut self, conn: ConnId, reading: bool) {
        if let Some(state) = self.0.conns.get_mut(conn) {
            state.reading = reading;
        }
        self.0.arm_later(conn);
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

    fn accept(&mut self, listener: usize) -> io::Result<Option<Arrival>> {
        self.0.listeners.accept(listener)
    }

    fn adopt(&mut self, socket: Socket) -> io::Result<ConnId> {
        let state = Conn { socket: Some(socket), reading: true, ..Conn::default() };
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
