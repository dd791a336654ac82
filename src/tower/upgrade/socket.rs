//! The service's end of a tunnel, and the two bounded queues that join it to the connection.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use hyper::rt::ReadBufCursor;

/// What each queue holds at most.
pub(super) const CAPACITY: usize = 64 * 1024;

/// Both ends lock it, perhaps on different threads.
#[derive(Default)]
pub(super) struct Link(Mutex<Queues>);

impl Link {
    pub(super) fn lock(&self) -> MutexGuard<'_, Queues> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What follows the bytes in the inbox.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Input {
    #[default]
    More,
    End,
    /// The connection has broken off.
    Reset,
}

/// A queue has a buffer only while it holds bytes.
#[derive(Default)]
pub(super) struct Queues {
    /// The service has read the first `read` bytes of it.
    pub(super) inbox: Vec<u8>,
    read: usize,
    pub(super) input: Input,
    pub(super) outbox: Vec<u8>,
    /// One end has closed, so the outbox takes no more.
    pub(super) is_closed: bool,
    pub(super) reader: Option<Waker>,
    pub(super) writer: Option<Waker>,
    pub(super) connection: Option<Waker>,
}

pub(super) fn wake(waker: &mut Option<Waker>) {
    if let Some(waker) = waker.take() {
        waker.wake();
    }
}

pub(super) struct Socket(Arc<Link>);

impl Socket {
    pub(super) fn new(link: Arc<Link>) -> Self {
        Self(link)
    }

    pub(super) fn poll_read(
        &self,
        cx: &Context<'_>,
        mut buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        let queues = &mut *self.0.lock();
        let unread = &queues.inbox[queues.read..];
        if unread.is_empty() {
            return match queues.input {
                Input::More => {
                    queues.reader = Some(cx.waker().clone());
                    Poll::Pending
                }
                Input::End => Poll::Ready(Ok(())),
                Input::Reset => Poll::Ready(Err(io::ErrorKind::ConnectionReset.into())),
            };
        }
        let len = unread.len().min(buffer.remaining());
        buffer.put_slice(&unread[..len]);
        queues.read += len;
        if queues.read == queues.inbox.len() {
            queues.inbox = Vec::new();
            queues.read = 0;
            wake(&mut queues.connection);
        }
        Poll::Ready(Ok(()))
    }

    pub(super) fn poll_write(&self, cx: &Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let mut queues = self.0.lock();
        if queues.is_closed {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        let room = CAPACITY - queues.outbox.len();
        if room == 0 {
            queues.writer = Some(cx.waker().clone());
            return Poll::Pending;
        }
        let len = bytes.len().min(room);
        queues.outbox.extend_from_slice(&bytes[..len]);
        wake(&mut queues.connection);
        Poll::Ready(Ok(len))
    }

    /// Ends the tunnel, behind what has been written.
    pub(super) fn shut_down(&self) {
        let mut queues = self.0.lock();
        queues.is_closed = true;
        wake(&mut queues.connection);
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.shut_down();
    }
}
