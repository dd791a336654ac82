//! What the kernel holds for a connection, and whether its peer is still there.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::LazyLock;
use std::time::Duration;

use socket2::{Socket, TcpKeepalive};

/// A new connection transmits this much without waiting for its peer. It is less than the window of
/// the smallest receive buffer that Linux allows, and than any first congestion window.
pub(crate) const SMALLEST_FIRST_WINDOW: u64 = 1024;

/// The output that the peer has yet to acknowledge. A FIN counts as one byte.
///
/// For a Unix socket it is the memory of what the peer has yet to read, which is somewhat more.
pub(crate) fn unacknowledged(socket: &Socket) -> usize {
    queue_length(socket, libc::TIOCOUTQ)
}

/// The output that has not been transmitted even once. A Unix socket has none.
pub(crate) fn untransmitted(socket: &Socket) -> usize {
    queue_length(socket, libc::SIOCOUTQNSD as _)
}

/// Makes the socket take output only while little of what it has is untransmitted.
pub(crate) fn limit_untransmitted(socket: &Socket) {
    // The call fails for a Unix socket, whose queue is short anyway.
    let _ = socket.set_tcp_notsent_lowat(32 * 1024);
}

/// The input that waits to be read.
pub(crate) fn unread(socket: &Socket) -> usize {
    queue_length(socket, libc::FIONREAD)
}

/// How long ago at least the latest input reached a TCP socket. Time in the listener's queue counts.
pub(crate) fn input_age(socket: &Socket) -> Option<Duration> {
    /// The place of `tcpi_last_data_recv` among the words of `struct tcp_info`.
    const LAST_DATA_RECV: usize = 13;
    let mut info = [0u32; LAST_DATA_RECV + 1];
    let mut len = size_of_val(&info) as libc::socklen_t;
    let (fd, at) = (socket.as_raw_fd(), info.as_mut_ptr().cast());
    // SAFETY: the kernel writes at most `len` bytes to `info`, and any bytes are valid there.
    let result = unsafe { libc::getsockopt(fd, libc::SOL_TCP, libc::TCP_INFO, at, &raw mut len) };
    super::check(result).ok()?;
    // The kernel counts ticks of its timer, and the first may have come at once.
    Some(Duration::from_millis(info[LAST_DATA_RECV].into()).saturating_sub(*TIMER_TICK))
}

static TIMER_TICK: LazyLock<Duration> = LazyLock::new(|| {
    let mut tick = super::timespec(Duration::from_millis(10));
    // SAFETY: `tick` is valid for writing.
    unsafe { libc::clock_getres(libc::CLOCK_MONOTONIC_COARSE, &raw mut tick) };
    Duration::from_nanos(tick.tv_nsec as u64)
});

/// The length of the queue that `request` asks about, or zero for a socket that has no such queue.
fn queue_length(socket: &Socket, request: libc::Ioctl) -> usize {
    let mut len: libc::c_int = 0;
    // SAFETY: each of the three requests writes one `int`, or fails and writes nothing.
    unsafe { libc::ioctl(socket.as_raw_fd(), request, &raw mut len) };
    len.try_into().unwrap_or(0)
}

/// Makes TCP probe the peer after each `interval` of silence. If the peer has gone, the connection
/// then fails.
pub(crate) fn start_probes(socket: &Socket, interval: Duration) {
    // The kernel counts whole seconds.
    let interval = interval.max(Duration::from_secs(1));
    let keepalive = TcpKeepalive::new().with_time(interval).with_interval(interval);
    // The call fails for a Unix socket, which needs no probe: see `has_hung_up`.
    let _ = socket.set_tcp_keepalive(&keepalive);
}

/// Whether both directions are shut, as they are when a Unix socket's peer has closed it.
pub(crate) fn has_hung_up(socket: &Socket) -> bool {
    let mut entry = [libc::pollfd { fd: socket.as_raw_fd(), events: 0, revents: 0 }];
    poll(&mut entry, 0);
    entry[0].revents & libc::POLLHUP != 0
}

/// Whether the peer has said that it will send no more. Input may still wait to be read.
pub(crate) fn has_peer_shut_down(socket: &Socket) -> bool {
    let mut entry = [libc::pollfd { fd: socket.as_raw_fd(), events: libc::POLLRDHUP, revents: 0 }];
    poll(&mut entry, 0);
    entry[0].revents & libc::POLLRDHUP != 0
}

/// Whether each of `fds` is readable. With `wait`, the call blocks until one is, or until a signal
/// arrives.
pub(crate) fn readable(fds: &[BorrowedFd<'_>], wait: bool) -> Vec<bool> {
    let entry =
        |fd: &BorrowedFd<'_>| libc::pollfd { fd: fd.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    let mut entries: Vec<_> = fds.iter().map(entry).collect();
    poll(&mut entries, if wait { -1 } else { 0 });
    entries.iter().map(|entry| entry.revents != 0).collect()
}

/// A failure leaves every entry without events.
fn poll(entries: &mut [libc::pollfd], timeout_millis: libc::c_int) {
    // SAFETY: the kernel reads and writes as many entries as the slice has.
    unsafe { libc::poll(entries.as_mut_ptr(), entries.len() as _, timeout_millis) };
}
