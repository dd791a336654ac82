//! Listening sockets, and the connections that come from them.

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use socket2::Socket;

use crate::message::PeerCredentials;
use crate::sys;

/// The most connections that are taken from a listener that is closing. Without a bound, a listener
/// that another process shares might never become empty.
const MAX_SWEPT: usize = 65_536;

/// A connection that has been accepted, and that no worker serves yet.
pub(crate) struct Accepted<S = Socket> {
    pub(crate) socket: S,
    /// The index of the server's address that the connection came to.
    pub(crate) address: usize,
    pub(crate) peer: Option<SocketAddr>,
}

/// What a worker needs to know about a new connection, to choose the worker that serves it and to
/// describe it to handlers.
pub(crate) trait NewSocket {
    /// Whether the connection's packets are received by the CPU that the calling thread runs on.
    fn arrives_on_this_cpu(&self) -> bool;

    /// Whether the connection's `peer` is on this host.
    fn is_from_this_host(&self, peer: IpAddr) -> bool;

    fn local_address(&self) -> Option<SocketAddr> {
        None
    }

    /// Who has connected to a Unix socket.
    fn peer_credentials(&self) -> Option<PeerCredentials> {
        None
    }
}

impl NewSocket for Socket {
    fn arrives_on_this_cpu(&self) -> bool {
        self.cpu_affinity().ok() == sys::current_cpu()
    }

    fn is_from_this_host(&self, peer: IpAddr) -> bool {
        peer.is_loopback() || self.local_address().is_some_and(|local| local.ip() == peer)
    }

    fn local_address(&self) -> Option<SocketAddr> {
        self.local_addr().ok()?.as_socket().map(canonical)
    }

    fn peer_credentials(&self) -> Option<PeerCredentials> {
        let libc::ucred { pid, uid, gid } = sys::socket::peer_credentials(self).ok()?;
        Some(PeerCredentials { uid, gid, pid: pid.cast_unsigned() })
    }
}

#[derive(Clone)]
pub(crate) struct ListenSocket {
    /// The listening socket, which is non-blocking. Other workers may share it.
    pub(crate) socket: Arc<Socket>,
    /// The index of the server's address that the socket listens on.
    pub(crate) address: usize,
    /// A connection wakes just one of the workers that share the socket. That one may be blocked,
    /// so this needs a rescuer.
    pub(crate) wakes_one: bool,
}

impl ListenSocket {
    /// The next connection in the queue, if there is one.
    pub(crate) fn accept(&self) -> io::Result<Option<Accepted>> {
        loop {
            match self.socket.accept4(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC) {
                Ok((socket, peer)) => {
                    let peer = peer.as_socket().map(canonical);
                    return Ok(Some(Accepted { socket, address: self.address, peer }));
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
                Err(error) if concerns_one_connection(&error) => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// The `EPOLL*` flags to wait for a connection with. io_uring's poll takes them too.
    pub(super) fn interest(&self) -> libc::c_int {
        if self.wakes_one { libc::EPOLLIN | libc::EPOLLEXCLUSIVE } else { libc::EPOLLIN }
    }
}

/// The listeners of one backend.
pub(super) struct Listeners {
    /// The listeners that the backend watches while it is `accepting`.
    pub(super) watched: Vec<ListenSocket>,
    pub(super) accepting: bool,
    /// The listeners that close as soon as their queues are empty.
    closing: Vec<ListenSocket>,
    /// The connections that have been taken from closing listeners.
    swept: VecDeque<Accepted>,
}

impl Listeners {
    pub(super) fn new(listeners: &[ListenSocket]) -> Self {
        Self {
            watched: listeners.to_vec(),
            accepting: false,
            closing: Vec::new(),
            swept: VecDeque::new(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.watched.is_empty() && self.closing.is_empty() && self.swept.is_empty()
    }

    /// Whether [`accept`](Self::accept) has work that no listener will announce.
    #[inline]
    pub(super) fn has_leftovers(&self) -> bool {
        self.accepting && !(self.swept.is_empty() && self.closing.is_empty())
    }

    /// The next connection of a watched listener, or else of those that are closing.
    pub(super) fn accept(&mut self, index: usize) -> io::Result<Option<Accepted>> {
        if let Some(listener) = self.watched.get(index) {
            return listener.accept();
        }
        let outcome = self.sweep();
        match self.swept.pop_front() {
            Some(accepted) => Ok(Some(accepted)),
            None => outcome.map(|()| None),
        }
    }

    /// Lets go of the listeners, which the backend no longer watches.
    pub(super) fn close(&mut self) {
        self.closing.append(&mut self.watched);
        // If descriptors run out, `accept` tries again, and reports it.
        let _ = self.sweep();
    }

    /// Empties the queues of the closing listeners, and closes them. A close resets every
    /// connection that is still in the queue.
    fn sweep(&mut self) -> io::Result<()> {
        while let Some(listener) = self.closing.last() {
            for _ in 0..MAX_SWEPT {
                match listener.accept() {
                    Ok(Some(accepted)) => self.swept.push_back(accepted),
                    Err(error) if !is_listener_dead(&error) => return Err(error),
                    Ok(None) | Err(_) => break,
                }
            }
            self.closing.pop();
        }
        Ok(())
    }
}

/// Whether this error of accept(2) is final. Any other is a shortage, which may pass.
pub(crate) fn is_listener_dead(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EBADF | libc::EINVAL | libc::ENOTSOCK))
}

/// Whether the error belongs to a connection that died in the queue. accept(2) passes such errors
/// on, and removes that connection.
fn concerns_one_connection(error: &io::Error) -> bool {
    use libc::{ECONNABORTED, EHOSTDOWN, EHOSTUNREACH, EINTR, ENETDOWN, ENETUNREACH, EPROTO};
    let codes = [ECONNABORTED, EHOSTDOWN, EHOSTUNREACH, EINTR, ENETDOWN, ENETUNREACH, EPROTO];
    error.raw_os_error().is_some_and(|code| codes.contains(&code))
}

/// A dual-stack listener reports an IPv4 client as ::ffff:a.b.c.d.
fn canonical(peer: SocketAddr) -> SocketAddr {
    match peer.ip().to_canonical() {
        ip if ip.is_ipv4() => SocketAddr::new(ip, peer.port()),
        _ => peer,
    }
}
