//! A body that is compressed a step at a time, as the client takes it.

use std::error::Error;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::{Buf, Bytes};
use http::HeaderMap;
use http_body::{Body, Frame};

use super::codings::{self, STEP};
use super::encoder::{Encoder, Flush};
use crate::buffer::{BodyChunk, MemoryAccount, Reservation};
use crate::message::ResponseCoding;

type BoxError = Box<dyn Error + Send + Sync>;

/// A frame counts as this many bytes of a step at least, so that empty ones end a step too.
const FRAME_COST: usize = 256;

/// Whatever the source has yielded goes out when the source has to wait.
pub(crate) struct CompressedBody<B> {
    source: B,
    /// How much more the source has to yield, if its length was stated.
    owed: Option<u64>,
    /// What is left of the source's last frame.
    input: Bytes,
    /// The share of the memory account for a frame that takes more than a step.
    input_reservation: Option<Reservation>,
    trailers: Option<HeaderMap>,
    coding: ResponseCoding,
    /// `None` once the compressed data has ended.
    encoder: Option<Box<dyn Encoder>>,
    encoder_reservation: Reservation,
    /// The encoder has input that the client cannot decode yet.
    needs_flush: bool,
    /// The bytes that were compressed since other connections last had their turn.
    spent: usize,
    memory: Arc<MemoryAccount>,
}

impl<B: Body<Data = Bytes, Error = BoxError> + Default + Unpin> CompressedBody<B> {
    /// Takes `source`, which has `len` bytes if that is known.
    ///
    /// It leaves the body where it is if the encoder would take more than half of the memory.
    /// So no connection is closed for the sake of compression.
    pub(crate) fn new(
        source: &mut B,
        len: Option<u64>,
        coding: ResponseCoding,
        memory: &Arc<MemoryAccount>,
    ) -> Option<Box<Self>> {
        let size = codings::memory_bound(coding);
        if size > memory.spare() {
            return None;
        }
        Some(Box::new(Self {
            encoder: Some(codings::take(coding, len).ok()?),
            encoder_reservation: Reservation::for_output(size, memory),
            source: std::mem::take(source),
            owed: len,
            input: Bytes::new(),
            input_reservation: None,
            trailers: None,
            coding,
            needs_flush: false,
            spent: 0,
            memory: Arc::clone(memory),
        }))
    }

    pub(crate) fn held_bytes(&self) -> usize {
        let input = self.input_reservation.as_ref().map_or(0, Reservation::bytes);
        self.encoder_reservation.bytes() + input
    }

    pub(crate) fn is_end_stream(&self) -> bool {
        self.encoder.is_none() && self.trailers.is_none()
    }

    pub(crate) fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let mut out = Vec::new();
        while self.encoder.is_some() {
            if self.spent >= STEP {
                if !out.is_empty() {
                    break;
                }
                self.spent = 0;
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            if !self.input.is_empty() {
                self.compress_input(&mut out)?;
            } else if self.owed.is_some_and(|owed| owed > 0) && !out.is_empty() {
                // A file that is asked for more holds a turn at the disk until it is polled again,
                // so it is asked only when the client has room.
                break;
            } else if self.poll_source(cx, &mut out)?.is_pending() {
                if std::mem::take(&mut self.needs_flush) {
                    self.encode(&[], Flush::Sync, &mut out)?;
                }
                if out.is_empty() {
                    self.spent = 0;
                    return Poll::Pending;
                }
                break;
            }
        }
        if out.is_empty() {
            return Poll::Ready(self.trailers.take().map(Frame::trailers).map(Ok));
        }
        Poll::Ready(Some(Ok(Frame::data(out.into()))))
    }

    /// Takes the source's next frame, and finishes the data if there is no more.
    fn poll_source(
        &mut self,
        cx: &mut Context<'_>,
        out: &mut Vec<u8>,
    ) -> Poll<Result<(), BoxError>> {
        let frame = std::task::ready!(Pin::new(&mut self.source).poll_frame(cx));
        // Behind the stated length only trailers count, as in a body that is not compressed.
        let is_trailers =
            |frame: &Result<Frame<Bytes>, _>| frame.as_ref().is_ok_and(Frame::is_trailers);
        let frame = frame.filter(|frame| self.owed != Some(0) || is_trailers(frame)).transpose()?;
        self.spent += FRAME_COST;
        Poll::Ready(match frame.map(Frame::into_data) {
            Some(Ok(data)) => self.accept(data),
            _ if self.owed.is_some_and(|owed| owed > 0) => Err("it is shorter than it said".into()),
            end => {
                self.trailers = end.and_then(|frame| frame.err()?.into_trailers().ok());
                self.encode(&[], Flush::Finish, out)
            }
        })
    }

    fn accept(&mut self, data: Bytes) -> Result<(), BoxError> {
        if let Some(owed) = &mut self.owed {
            *owed = owed.checked_sub(data.len() as u64).ok_or("it is longer than it said")?;
        }
        let chunk = BodyChunk::Memory(data);
        if chunk.len() > STEP {
            self.input_reservation = Some(Reservation::for_chunk(&chunk, &self.memory));
        }
        if let BodyChunk::Memory(data) = chunk {
            self.input = data;
        }
        Ok(())
    }

    fn compress_input(&mut self, out: &mut Vec<u8>) -> Result<(), BoxError> {
        let mut input = std::mem::take(&mut self.input);
        let len = input.len().min(STEP);
        let has_ended = self.source.is_end_stream() && self.owed.is_none_or(|owed| owed == 0);
        let is_last = has_ended && len == input.len();
        let flush = match self.owed {
            _ if is_last => Flush::Finish,
            Some(_) if len == input.len() => Flush::Sync,
            _ => Flush::No,
        };
        self.encode(&input[..len], flush, out)?;
        self.needs_flush = flush == Flush::No;
        self.spent += len;
        input.advance(len);
        if input.is_empty() {
            self.input_reservation = None;
        } else {
            self.input = input;
        }
        Ok(())
    }

    fn encode(&mut self, input: &[u8], flush: Flush, out: &mut Vec<u8>) -> Result<(), BoxError> {
        self.encoder.as_mut().expect("the data has not ended").encode(input, flush, out)?;
        if let Some(encoder) = self.encoder.take_if(|_| flush == Flush::Finish) {
            codings::give_back(self.coding, encoder);
            self.encoder_reservation.set(0);
        }
        Ok(())
    }
}
