//! The bounded queue that carries a streaming request body from its connection to its reader.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http::HeaderMap;
use http_body::Frame;

use super::BodyError;
use crate::buffer::{MemoryAccount, Reservation};

/// The connection stops reading while this much waits for the reader.
const CAPACITY: usize = 64 * 1024;

pub(crate) fn pipe(budget: &Arc<MemoryAccount>) -> (Writer, Reader) {
    let shared = Shared(Arc::new(Mutex::new(State {
        data: Vec::new(),
        reservation: Reservation::new(budget),
        end: None,
        demand: Demand::Unasked,
        reader: None,
        writer: None,
    })));
    (Writer(shared.clone()), Reader(shared))
}

/// What the reader is doing with the body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Demand {
    Unasked,
    Streaming,
    Buffering,
    Gone,
}

struct State {
    data: Vec<u8>,
    reservation: Reservation,
    /// The trailers, if any are still to be read, or why the body broke off.
    end: Option<Result<Option<HeaderMap>, BodyError>>,
    demand: Demand,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

#[derive(Clone)]
struct Shared(Arc<Mutex<State>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn wake(waker: &mut Option<Waker>) {
    waker.take().into_iter().for_each(Waker::wake);
}

/// The connection's end. Dropping it before [`finish`](Self::finish) fails the body.
pub(crate) struct Writer(Shared);

impl Writer {
    /// What the reader does and how much more fits. `waker` is woken when the first changes, and
    /// when a full pipe is emptied.
    pub(crate) fn poll_room(&self, waker: &Waker) -> (Demand, usize) {
        let mut state = self.0.lock();
        state.writer = Some(waker.clone());
        (state.demand, CAPACITY.saturating_sub(state.data.len()))
    }

    pub(crate) fn write(&self, bytes: &[u8]) {
        let state = &mut *self.0.lock();
        if state.demand != Demand::Gone && !bytes.is_empty() {
            state.data.extend_from_slice(bytes);
            state.reservation.set(state.data.capacity());
            wake(&mut state.reader);
        }
    }

    /// Ends the body. Only the first call counts.
    pub(crate) fn finish(&self, end: Result<Option<HeaderMap>, BodyError>) {
        let mut state = self.0.lock();
        state.end.get_or_insert(end);
        state.writer = None;
        wake(&mut state.reader);
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.finish(Err(BodyError::CUT_SHORT));
    }
}

/// The handler's end.
pub(crate) struct Reader(Shared);

impl Reader {
    pub(crate) fn poll_frame(
        &self,
        cx: &Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let state = &mut *self.0.lock();
        if state.demand == Demand::Unasked {
            state.demand = Demand::Streaming;
            wake(&mut state.writer);
        }
        if !state.data.is_empty() {
            if state.data.len() >= CAPACITY {
                wake(&mut state.writer);
            }
            state.reservation.set(0);
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut state.data).into()))));
        }
        match &mut state.end {
            Some(Ok(trailers)) => Poll::Ready(trailers.take().map(Frame::trailers).map(Ok)),
            Some(Err(error)) => Poll::Ready(Some(Err(error.clone()))),
            None => {
                state.reader = Some(cx.waker().clone());
                Poll::Pending
            }
        }
    }

    /// Tells the connection that the body is collected in memory, and so has a time limit in all.
    pub(crate) fn start_buffering(&self) {
        let mut state = self.0.lock();
        state.demand = Demand::Buffering;
        wake(&mut state.writer);
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        (state.demand, state.data) = (Demand::Gone, Vec::new());
        state.reservation.set(0);
        wake(&mut state.writer);
    }
}
