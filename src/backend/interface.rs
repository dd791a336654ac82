//! What a worker asks of a backend, and what it hears from it.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use socket2::Socket;

use super::listeners::{Accepted, ListenSocket, NewSocket};
use super::table::ConnId;
use crate::buffer::{MemoryBound, Output};
use crate::state::Clock;
use crate::sys::udp::{Inbox, Outbox};
use crate::sys::{EventFd, Time, queues};

/// A send above this size is tried at once. So if its buffer does not come back, the send has stalled.
pub(crate) const LARGE_SEND: usize = 64 * 1024;

/// What a backend is made from.
#[derive(Clone)]
pub(crate) struct Setup {
    pub(crate) listeners: Vec<ListenSocket>,
    /// The UDP sockets, which the backend only watches.
    pub(crate) udp_sockets: Vec<Arc<Socket>>,
    /// The eventfd by which another thread ends a wait.
    pub(crate) event_fd: Arc<EventFd>,
    /// The thread sleeps in a runtime that watches the backend's descriptor, not in the backend.
    pub(crate) on_runtime: bool,
    /// Whether to use the smallest rings and buffer pools that work, for tests of their exhaustion.
    pub(crate) tiny: bool,
    /// What the receive buffers are sized from, and count against.
    pub(crate) memory: Arc<MemoryBound>,
}

/// How the kernel polls the NIC before a wait goes to sleep.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct BusyPoll {
    pub(crate) micros: u32,
    /// Packets per poll. Zero leaves it to the kernel.
    pub(crate) budget: u16,
    pub(crate) prefer: bool,
}

/// How long a loop on a runtime keeps waiting in its backend, where alone the kernel busy-polls,
/// before it lets the runtime sleep. The runtime gets a turn after each slice.
#[derive(Clone, Copy, Default)]
#[cfg_attr(not(feature = "tokio"), allow(dead_code))]
pub(crate) struct BusyWait {
    pub(crate) total: Duration,
    pub(crate) slice: Duration,
}

// A tag of a whole word keeps the fields in whole words, which the loop then holds in registers.
#[repr(u64)]
pub(crate) enum IoEvent {
    /// This listener has connections to [accept](IoBackend::accept). It is reported in each batch
    /// for as long as it has.
    Incoming(usize),
    /// Datagrams have reached this UDP socket. It is reported again only when more do.
    Datagrams(usize),
    /// The bytes are in [`IoBackend::received`].
    Received(ConnId),
    /// Input, or its end, has reached a connection that is in [manual](IoBackend::read_manually) mode.
    /// With `is_end_ahead`, a short read does not prove that nothing is left: the end of the input,
    /// or urgent data, lies behind what it takes.
    Readable { conn: ConnId, is_end_ahead: bool },
    /// The peer will send no more.
    Ended(ConnId),
    /// The socket has taken what it could of a send, and the rest waits for the peer.
    Stalled(ConnId),
    /// A send is finished, and this is its buffer.
    Sent(ConnId, Output),
    /// A send is given up half-way, because its file has become shorter. The socket is sound.
    Truncated(ConnId),
    /// The connection is broken. It still has to be closed.
    Failed(ConnId),
}

/// The I/O of one worker. The worker starts operations, and takes their results as [`IoEvent`]s. No
/// event names a connection after [`close`](Self::close).
pub(crate) trait IoBackend {
    /// A connection that belongs to no backend, and so can move to another worker.
    type Socket: NewSocket;

    /// Whether a batch's input has all been read when the wait returns.
    const READS_IN_WAIT: bool = false;

    /// Starts what was queued, and collects a batch of events. With no timeout it may block.
    fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()>;

    /// Starts what was queued, and returns whether a `wait` would find something to do. If not,
    /// the backend's descriptor becomes readable when one would.
    #[cfg_attr(not(feature = "tokio"), allow(dead_code))]
    fn flush(&mut self) -> io::Result<bool>;

    /// The next event of the batch. The caller takes all of them before it waits again.
    fn next(&mut self) -> Option<IoEvent>;

    /// The bytes of the latest event, if that was [`IoEvent::Received`]. They may be overwritten.
    fn received(&mut self) -> &mut [u8];

    fn now(&self) -> Time {
        Time::now()
    }

    /// The clock that [`now`](Self::now) reads.
    fn clock(&self) -> Clock {
        Clock::Monotonic
    }

    /// The time of day, for the `Date` field.
    fn date(&self) -> SystemTime {
        SystemTime::now()
    }

    /// Makes a wait end at this time. It replaces the time that was set before.
    fn set_alarm(&mut self, at: Time);

    /// Sends all of `output`, which is not empty. A connection has one send at a time.
    ///
    /// The buffer comes back at once, or in [`IoEvent::Sent`]. A send that does not stall is not
    /// worth a wake-up: that event comes with the next batch, whenever that is.
    fn send(&mut self, conn: ConnId, output: Output) -> Option<Output>;

    /// Like [`send`](Self::send), for output that only the close will follow.
    fn send_last(&mut self, conn: ConnId, output: Output) -> Option<Output> {
        self.send(conn, output)
    }

    /// Says, once the batch is taken, that several connections are about to send. The backend may
    /// hold those sends, and the caller then calls [`next_held_send`](Self::next_held_send) until
    /// that returns `None`.
    fn hold_sends(&mut self) {}

    /// Has the sends that are held or queued made now, even within a batch. The caller then calls
    /// [`next_held_send`](Self::next_held_send) until that returns `None`.
    fn release_sends(&mut self) -> io::Result<()> {
        Ok(())
    }

    /// Says that the last turn was long, so that the next wait is to find all that has waited.
    fn catch_up(&mut self) {}

    /// Makes sends that were held until one is finished, and returns what [`IoEvent::Sent`] would.
    fn next_held_send(&mut self) -> Option<(ConnId, Output)> {
        None
    }

    /// Stops or resumes reading. Bytes that were on their way may still arrive.
    fn set_reading(&mut self, conn: ConnId, reading: bool);

    /// Makes reads so small that a connection gets little more than `most` bytes before the worker
    /// can stop reading it. That is at least 4 KiB, and `usize::MAX` lifts the limit.
    fn limit_reads(&mut self, _most: usize) {}

    /// Gives the memory of the receive buffers back to the kernel, until they are filled again.
    /// Returns `false` if some are in use, so that it has to be tried later.
    fn shrink_buffers(&mut self) -> bool {
        true
    }

    /// Leaves a new connection's reading to the caller, who gets [`IoEvent::Readable`] at each
    /// arrival, or takes it back and resumes reading.
    fn read_manually(&mut self, conn: ConnId, is_manual: bool);

    /// Shuts down the write side. No send is under way.
    fn shutdown(&mut self, conn: ConnId);

    /// Closes the connection, with a reset if `abort`, and gives up a send that is under way.
    fn close(&mut self, conn: ConnId, abort: bool);

    /// Takes the next connection of the listener that [`IoEvent::Incoming`] has named.
    fn accept(&mut self, listener: usize) -> io::Result<Option<Accepted<Self::Socket>>>;

    /// Starts to read from a new connection.
    fn adopt(&mut self, socket: Self::Socket) -> io::Result<ConnId>;

    /// Stops or resumes [`IoEvent::Incoming`], at once. A new backend does not accept.
    fn set_accepting(&mut self, accepting: bool) -> io::Result<()>;

    /// Takes the connections that wait in the listeners' queues, and lets go of the listeners.
    fn stop_listening(&mut self);

    /// Whether [`IoEvent::Incoming`] may still come.
    fn is_listening(&self) -> bool;

    /// The UDP socket with this index, which the two methods below use.
    fn udp_socket(&self, _index: usize) -> Option<&Socket> {
        None
    }

    /// Fills `inbox` from a UDP socket, and returns whether that may have more.
    fn receive_datagrams(&mut self, index: usize, inbox: &mut Inbox) -> bool {
        self.udp_socket(index).is_some_and(|socket| inbox.receive(socket))
    }

    /// Sends from `outbox` as much as a UDP socket has room for.
    fn send_datagrams(&mut self, index: usize, outbox: &mut Outbox) {
        self.udp_socket(index).into_iter().for_each(|socket| outbox.send(socket));
    }

    /// The connection's socket, which the methods below query.
    fn socket(&self, conn: ConnId) -> Option<&Socket>;

    /// How much of the output that the socket has taken the peer has yet to acknowledge. A FIN
    /// counts as one byte.
    fn unacknowledged(&self, conn: ConnId) -> usize {
        self.socket(conn).map_or(0, queues::unacknowledged)
    }

    /// How much of a send that has stalled the socket has taken.
    fn stalled_offset(&self, conn: ConnId) -> usize;

    /// Whether all the output has been transmitted. `written` is its length since the connection
    /// began, and so little as fits any first window is taken to be.
    fn has_transmitted(&self, conn: ConnId, written: u64) -> bool {
        written <= queues::SMALLEST_FIRST_WINDOW
            || self.socket(conn).is_none_or(|socket| queues::untransmitted(socket) == 0)
    }

    /// Makes the socket take output only while little of what it has is untransmitted.
    fn limit_untransmitted(&mut self, conn: ConnId) {
        if let Some(socket) = self.socket(conn) {
            queues::limit_untransmitted(socket);
        }
    }

    /// How much input waits in the socket.
    fn unread(&self, conn: ConnId) -> usize {
        self.socket(conn).map_or(0, queues::unread)
    }

    /// How long ago at least the latest input reached the socket, if the kernel can tell.
    fn input_age(&self, conn: ConnId) -> Option<Duration> {
        self.socket(conn).and_then(queues::input_age)
    }

    /// Whether the peer has closed its side, even if that lies behind unread input.
    fn has_peer_shut_down(&self, conn: ConnId) -> bool {
        self.socket(conn).is_some_and(queues::has_peer_shut_down)
    }

    /// Makes the kernel probe a silent peer. A peer that has gone leads to [`IoEvent::Failed`].
    fn start_probes(&mut self, conn: ConnId, interval: Duration) {
        if let Some(socket) = self.socket(conn) {
            queues::start_probes(socket, interval);
        }
    }

    /// Sets whether any close resets a TCP connection, even the one at the death of the process.
    fn set_reset_on_close(&mut self, conn: ConnId, resets: bool) {
        if let Some(socket) = self.socket(conn) {
            // If this fails, the socket is dead already.
            let _ = socket.set_linger(resets.then_some(Duration::ZERO));
        }
    }

    /// Whether the peer has closed both directions. Only a Unix socket can tell without a probe.
    fn has_hung_up(&self, conn: ConnId) -> bool {
        self.socket(conn).is_some_and(queues::has_hung_up)
    }
}

/// A backend on real sockets. A runtime can watch its descriptor.
pub(crate) trait KernelBackend: IoBackend<Socket = Socket> + AsFd + 'static {
    fn busy_poll(&self, settings: BusyPoll) -> io::Result<()>;
}

/// Makes the next close of `socket` send a reset.
pub(super) fn reset_on_close(socket: &Socket) {
    // If this fails, the socket is dead already.
    let _ = socket.set_linger(Some(Duration::ZERO));
}
