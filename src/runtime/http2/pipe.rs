//! The bounded pipe in memory that `h2` takes for a socket.
//!
//! It keeps no waker: the connection is advanced anyway when there is new input or new room.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::proto::h1::Turn;

/// The most input that the pipe takes over while `h2` is not reading.
const CAPACITY: usize = 64 * 1024;

#[derive(Clone, Default)]
pub(super) struct Pipe(Rc<RefCell<State>>);

#[derive(Default)]
struct State {
    input: Vec<u8>,
    /// How much of it has been read.
    read: usize,
    ended: bool,
    /// The connection's own output buffer, on loan for one turn.
    output: Vec<u8>,
    room: usize,
}

impl Pipe {
    pub(super) fn attach(&self, turn: &mut Turn<'_, '_, '_>) {
        let state = &mut *self.0.borrow_mut();
        if state.input.is_empty() && !turn.link.is_full() {
            let taken = turn.input.split_off(..turn.input.len().min(CAPACITY));
            state.input.extend_from_slice(taken.unwrap_or_default());
        }
        state.ended = turn.ended && turn.input.is_empty();
        state.output = std::mem::take(&mut turn.link.out.buffer);
        state.room = turn.link.room.saturating_sub(turn.link.out.len());
    }

    pub(super) fn detach(&self, turn: &mut Turn<'_, '_, '_>) {
        let state = &mut *self.0.borrow_mut();
        turn.link.out.buffer = std::mem::take(&mut state.output);
        if state.read == state.input.len() {
            (state.input, state.read) = (Vec::new(), 0);
            let has_more = !turn.input.is_empty() || turn.ended && !state.ended;
            if has_more && !turn.link.is_full() {
                turn.waker.wake_by_ref();
            }
        }
    }
}

impl AsyncRead for Pipe {
    fn poll_read(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let state = &mut *self.0.borrow_mut();
        let unread = &state.input[state.read..];
        if unread.is_empty() && !state.ended {
            return Poll::Pending;
        }
        let len = unread.len().min(buffer.remaining());
        buffer.put_slice(&unread[..len]);
        state.read += len;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Pipe {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let state = &mut *self.0.borrow_mut();
        if state.output.len() >= state.room {
            return Poll::Pending;
        }
        Poll::Ready(io::Write::write_vectored(&mut state.output, parts))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
