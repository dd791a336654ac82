//! The bounded queue that carries a streaming request body from its connection to its reader.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http::HeaderMap;
use http_body::Frame;

use crate::buffer::{MemoryAccount, Reservation};
use crate::message::{BodyError, map_overhead};

/// The connection stops reading while this much waits for the reader.
const CAPACITY: usize = 64 * 1024;
/// The capacity while input is short. A request may always hold as much.
const TIGHT_CAPACITY: usize = 4 * 1024;

/// About what a chunk that has been lent holds besides its bytes.
const LOAN_OVERHEAD: usize = 128;

pub(crate) fn pipe(memory: &Arc<MemoryAccount>) -> (Writer, Reader) {
    let pipe = Pipe(Arc::new(Mutex::new(Queue {
        data: Vec::new(),
        reservation: Reservation::for_input(0, memory),
        collected: Vec::new(),
        collected_reservation: Reservation::for_input(0, memory),
        lent: None,
        has_lent: false,
        is_full: false,
        end: None,
        trailers_reservation: Reservation::for_input(0, memory),
        demand: Demand::Unasked,
        reader: None,
        writer: None,
    })));
    (Writer(pipe.clone()), Reader(pipe))
}

/// What the reader is doing with the body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Demand {
    Unasked,
    Streaming,
    Buffering,
    Gone,
}

struct Queue {
    data: Vec<u8>,
    reservation: Reservation,
    /// What a reader that wants the whole body has of it. It is kept here so that a refusal frees
    /// it at once, or a burst of bodies would all be refused before any of their handlers ran.
    collected: Vec<u8>,
    collected_reservation: Reservation,
    /// The chunks that the reader still holds, if they are [counted](Writer::count_lent_chunks).
    lent: Option<Reservation>,
    has_lent: bool,
    /// The connection has been told that nothing more fits.
    is_full: bool,
    /// The trailers, if any are still to be read, or why the body broke off.
    end: Option<Result<Option<HeaderMap>, BodyError>>,
    trailers_reservation: Reservation,
    demand: Demand,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

impl Queue {
    fn clear(&mut self) {
        self.data = Vec::new();
        self.reservation.set(0);
        self.clear_collected();
    }

    fn clear_collected(&mut self) {
        self.collected = Vec::new();
        self.collected_reservation.set(0);
    }
}

#[derive(Clone)]
pub(crate) struct Pipe(Arc<Mutex<Queue>>);

impl Pipe {
    /// Tells the connection that the body is collected in memory, and so has a time limit in all.
    pub(super) fn start_buffering(&self) {
        let mut queue = self.lock();
        if queue.demand != Demand::Gone {
            queue.demand = Demand::Buffering;
            wake(&mut queue.writer);
        }
    }

    /// Whether the reader can get to the body's end without more from the connection.
    #[cfg(feature = "tower")]
    pub(crate) fn has_ended(&self) -> bool {
        self.lock().end.is_some()
    }

    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn wake(waker: &mut Option<Waker>) {
    if let Some(waker) = waker.take() {
        waker.wake();
    }
}

/// The connection's end. Dropping it before [`finish`](Self::finish) fails the body.
pub(crate) struct Writer(Pipe);

impl Writer {
    /// Keeps each chunk in the account until the reader drops it, or the body has ended. This is
    /// for a reader that may collect the body without saying so, as axum's extractors do. It counts
    /// as [buffering](Demand::Buffering) for as long as it holds the first chunk.
    pub(crate) fn count_lent_chunks(&self, memory: &Arc<MemoryAccount>) {
        self.0.lock().lent = Some(Reservation::for_input(0, memory));
    }

    /// What the reader does and how much more fits. `waker` is woken when the first changes, and
    /// when a full pipe is emptied.
    pub(crate) fn poll_room(&self, waker: &Waker) -> (Demand, usize) {
        let mut queue = self.0.lock();
        queue.writer = Some(waker.clone());
        let is_tight = queue.demand != Demand::Buffering && queue.reservation.is_input_short();
        let capacity = if is_tight { TIGHT_CAPACITY } else { CAPACITY };
        let room = capacity.saturating_sub(queue.data.len());
        queue.is_full |= room == 0;
        (queue.demand, room)
    }

    /// Takes all of `bytes`, even beyond the capacity, unless the account refuses them.
    pub(crate) fn write(&self, bytes: &[u8]) -> Result<(), BodyError> {
        let queue = &mut *self.0.lock();
        if queue.demand != Demand::Gone && !bytes.is_empty() {
            let holds_too_much = queue.lent.as_ref().is_some_and(|it| !it.may_grow(bytes.len()));
            if holds_too_much || !queue.reservation.append(&mut queue.data, bytes, u64::MAX) {
                queue.clear();
                return Err(BodyError::NO_MEMORY);
            }
            wake(&mut queue.reader);
        }
        Ok(())
    }

    pub(crate) fn held_bytes(&self) -> usize {
        let queue = self.0.lock();
        let lent = queue.lent.as_ref().map_or(0, Reservation::bytes);
        queue.reservation.bytes() + queue.collected_reservation.bytes() + lent
    }

    /// Ends the body. Only the first call counts.
    pub(crate) fn finish(&self, end: Result<Option<HeaderMap>, BodyError>) {
        let mut queue = self.0.lock();
        if let Ok(Some(trailers)) = queue.end.get_or_insert(end) {
            let text = trailers.iter().map(|(name, value)| name.as_str().len() + value.len());
            let size = map_overhead(trailers) + text.sum::<usize>();
            queue.trailers_reservation.set(size);
        }
        queue.lent = None;
        queue.writer = None;
        wake(&mut queue.reader);
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.finish(Err(BodyError::CUT_SHORT));
    }
}

/// The handler's end.
pub(crate) struct Reader(Pipe);

impl Reader {
    pub(crate) fn poll_frame(
        &self,
        cx: &Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let queue = &mut *self.0.lock();
        if queue.demand == Demand::Unasked {
            queue.demand = Demand::Streaming;
            wake(&mut queue.writer);
        }
        if !queue.data.is_empty() {
            // A connection that waits in line for memory may no longer have to.
            let may_wait = queue.data.len() >= CAPACITY || queue.reservation.is_input_short();
            if std::mem::take(&mut queue.is_full) || may_wait {
                wake(&mut queue.writer);
            }
            queue.reservation.set(0);
            return Poll::Ready(Some(Ok(Frame::data(self.take_chunk(queue)))));
        }
        match &mut queue.end {
            Some(Ok(trailers)) => Poll::Ready(trailers.take().map(Frame::trailers).map(Ok)),
            Some(Err(error)) => Poll::Ready(Some(Err(error.clone()))),
            None => {
                queue.reader = Some(cx.waker().clone());
                Poll::Pending
            }
        }
    }

    pub(super) fn start_collecting(&self) -> Collection {
        self.0.start_buffering();
        Collection(self.0.clone())
    }

    pub(super) fn pipe(&self) -> &Pipe {
        &self.0
    }

    fn take_chunk(&self, queue: &mut Queue) -> Bytes {
        let data = std::mem::take(&mut queue.data);
        let Some(lent) = &mut queue.lent else { return data.into() };
        let is_first = !std::mem::replace(&mut queue.has_lent, true);
        let loan = Loan { data, is_first, queue: Arc::downgrade(&self.0.0) };
        lent.set(lent.bytes() + loan.size());
        if is_first {
            queue.demand = Demand::Buffering;
            wake(&mut queue.writer);
        }
        Bytes::from_owner(loan)
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let mut queue = self.0.lock();
        queue.demand = Demand::Gone;
        queue.clear();
        wake(&mut queue.writer);
    }
}

/// The chunks that the reader has put together so far. Dropping it frees them.
pub(crate) struct Collection(Pipe);

impl Collection {
    /// A collection that belongs to no connection's pipe, for chunks that a layer has made.
    pub(super) fn detached(memory: &Arc<MemoryAccount>) -> Self {
        Self(pipe(memory).1.0.clone())
    }

    /// Appends `chunk`, unless the worker has no room. The whole is not expected to pass `most`.
    #[must_use]
    pub(crate) fn append(&self, chunk: &[u8], most: u64) -> bool {
        let queue = &mut *self.0.lock();
        queue.collected_reservation.append(&mut queue.collected, chunk, most)
    }

    pub(crate) fn finish(self) -> Vec<u8> {
        std::mem::take(&mut self.0.lock().collected)
    }
}

impl Drop for Collection {
    fn drop(&mut self) {
        self.0.lock().clear_collected();
    }
}

/// A chunk that counts against the worker while the reader holds it.
struct Loan {
    data: Vec<u8>,
    is_first: bool,
    queue: Weak<Mutex<Queue>>,
}

impl Loan {
    fn size(&self) -> usize {
        self.data.capacity() + LOAN_OVERHEAD
    }
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let Some(pipe) = self.queue.upgrade().map(Pipe) else { return };
        let queue = &mut *pipe.lock();
        if let Some(lent) = &mut queue.lent {
            lent.set(lent.bytes() - self.size());
        }
        if self.is_first && queue.demand == Demand::Buffering {
            queue.demand = Demand::Streaming;
            wake(&mut queue.writer);
        }
    }
}
