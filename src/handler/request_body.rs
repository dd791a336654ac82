//! The body of an async handler's request.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use serde::de::DeserializeOwned;

use super::call_state::CallState;
use super::error::Error;
use super::{parse, pipe};
use crate::buffer::{MemoryAccount, Reservation};
use crate::compression::decoder::{self, Decoder};
use crate::message::BodyError;
use crate::metrics::Counters;

type Polled = Poll<Option<Result<Frame<Bytes>, BodyError>>>;

/// The body of an async handler's request, which may still be arriving.
///
/// The connection is read only as fast as this is. If the client sent `Expect: 100-continue`, it
/// is told to go ahead when this is first read. What a handler leaves unread is discarded.
#[derive(Default)]
pub struct RequestBody {
    /// Bytes that are here already, and come before those of `stream`.
    ready: Bytes,
    stream: Option<Box<Stream>>,
    /// What has been buffered counts against the worker for as long as the request lives.
    held: Option<Box<Reservation>>,
}

enum Source {
    Pipe(pipe::Reader),
    /// A body that a tower layer has put in the place of the server's.
    Layer {
        /// The mutex is never locked. It keeps a request body `Sync`.
        body: Mutex<Pin<Box<dyn Body<Data = Bytes, Error = BodyError> + Send>>>,
        /// The pipe of the server's body, from which the layer's presumably reads.
        pipe: Option<pipe::Pipe>,
    },
}

impl Source {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Polled {
        match self {
            Self::Pipe(reader) => reader.poll_frame(cx),
            Self::Layer { body, .. } => {
                body.get_mut().unwrap_or_else(PoisonError::into_inner).as_mut().poll_frame(cx)
            }
        }
    }

    fn pipe(&self) -> Option<&pipe::Pipe> {
        match self {
            Self::Pipe(reader) => Some(reader.pipe()),
            Self::Layer { pipe, .. } => pipe.as_ref(),
        }
    }
}

struct Stream {
    source: Source,
    memory: Arc<MemoryAccount>,
    /// How much the reader has yet to deliver, if that is known.
    remaining: Option<u64>,
    decoder: Option<Box<Decoder>>,
    decoder_reservation: Option<Reservation>,
    /// Input that the decoder has yet to see.
    coded: Bytes,
    /// The trailers of a body that has been collected, which come after its bytes.
    trailers: Option<HeaderMap>,
    /// The trailers that [`RequestBody::chunk`] has passed over.
    skipped_trailers: Option<HeaderMap>,
    /// Kept so that reading on after an error cannot make the body look complete.
    failed: Option<BodyError>,
}

impl RequestBody {
    /// A whole body up to this size has no reservation of its own. It counts only if its handler waits.
    pub(crate) const SMALL: usize = 4096;

    #[inline]
    pub(crate) fn whole(ready: Bytes, memory: &Arc<MemoryAccount>) -> Self {
        let held = (ready.len() > Self::SMALL)
            .then(|| Box::new(Reservation::for_input(ready.len(), memory)));
        Self { ready, held, ..Self::default() }
    }

    pub(crate) fn streaming(
        reader: pipe::Reader,
        length: Option<u64>,
        decoder: Option<Box<Decoder>>,
        memory: &Arc<MemoryAccount>,
    ) -> Self {
        Self::of_source(Source::Pipe(reader), length, decoder, Arc::clone(memory))
    }

    /// Has the body end with these trailers, or with the reason why the server has refused it.
    pub(crate) fn end_with(
        &mut self,
        end: Result<HeaderMap, BodyError>,
        memory: &Arc<MemoryAccount>,
    ) {
        let (writer, reader) = pipe::pipe(memory);
        let length = end.is_ok().then_some(0);
        writer.finish(end.map(Some));
        self.stream = Self::streaming(reader, length, None, memory).stream;
    }

    /// A body that a layer has made. `call` is `None` if the layer has made the request too.
    pub(crate) fn of_layer(
        body: impl Body<Data = Bytes, Error = BodyError> + Send + 'static,
        call: Option<&CallState>,
    ) -> Self {
        if body.is_end_stream() {
            return Self::default();
        }
        let (memory, pipe) = match call {
            Some(call) => (Arc::clone(&call.memory), call.pipe.clone()),
            None => (MemoryAccount::unbounded(), None),
        };
        let length = body.size_hint().exact();
        Self::of_source(
            Source::Layer { body: Mutex::new(Box::pin(body)), pipe },
            length,
            None,
            memory,
        )
    }

    fn of_source(
        source: Source,
        length: Option<u64>,
        decoder: Option<Box<Decoder>>,
        memory: Arc<MemoryAccount>,
    ) -> Self {
        let remaining = length.filter(|_| decoder.is_none());
        let decoder_reservation = decoder::reserve(decoder.as_deref(), &memory);
        let stream = Stream {
            source,
            memory,
            remaining,
            decoder,
            decoder_reservation,
            coded: Bytes::new(),
            trailers: None,
            skipped_trailers: None,
            failed: None,
        };
        Self { stream: Some(Box::new(stream)), ..Self::default() }
    }

    pub(crate) fn pipe(&self) -> Option<pipe::Pipe> {
        self.stream.as_ref()?.source.pipe().cloned()
    }

    /// The bytes that are here already. After [`make_whole`](Self::make_whole) they are all.
    pub(crate) fn ready(&self) -> &[u8] {
        &self.ready
    }

    pub(crate) fn is_whole(&self) -> bool {
        self.stream.is_none()
    }

    /// Waits for all of the body. Its bytes and its trailers, or its error, can then still be read.
    pub(crate) async fn make_whole(&mut self) -> Result<(), BodyError> {
        let all = self.bytes().await;
        let Some(mut stream) = self.stream.take() else { return all.map(|all| self.ready = all) };
        match all {
            Ok(all) => self.ready = all,
            Err(error) => {
                stream.failed = Some(error.clone());
                self.stream = Some(stream);
                return Err(error);
            }
        }
        if stream.skipped_trailers.is_some() {
            stream.trailers = stream.skipped_trailers.take();
            self.stream = Some(stream);
        }
        Ok(())
    }

    /// The next chunk, or `None` at the end. Trailers are skipped.
    ///
    /// # Errors
    ///
    /// The body is too large, too slow, malformed or cut short.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, BodyError> {
        let frame = poll_fn(|cx| Pin::new(&mut *self).poll_frame(cx)).await.transpose()?;
        Ok(match frame.map(Frame::into_data) {
            Some(Ok(data)) => Some(data),
            Some(Err(trailers)) => {
                if let Some(stream) = &mut self.stream {
                    stream.skipped_trailers = trailers.into_trailers().ok();
                }
                None
            }
            None => None,
        })
    }

    /// All that has not been read yet.
    ///
    /// # Errors
    ///
    /// Those of [`chunk`](Self::chunk), and a 503 if the body cannot fit in memory.
    pub async fn bytes(&mut self) -> Result<Bytes, BodyError> {
        let Some(stream) = &self.stream else { return Ok(std::mem::take(&mut self.ready)) };
        let collection = match &stream.source {
            Source::Pipe(reader) => reader.start_collecting(),
            Source::Layer { pipe, .. } => {
                if let Some(pipe) = pipe {
                    pipe.start_buffering();
                }
                pipe::Collection::detached(&stream.memory)
            }
        };
        let most = stream.remaining.unwrap_or(u64::MAX);
        let mut reservation = Reservation::for_input(0, &stream.memory);
        while let Some(chunk) = self.chunk().await? {
            if !collection.append(&chunk, most) {
                return Err(counted(BodyError::NO_MEMORY));
            }
        }
        let all = collection.finish();
        reservation.set(all.capacity());
        self.held.get_or_insert(reservation.into());
        Ok(all.into())
    }

    /// Reads the body as JSON, like [`Request::json`](super::Request::json).
    ///
    /// # Errors
    ///
    /// Those of [`bytes`](Self::bytes), and a 400 that names the cause.
    pub async fn json<T: DeserializeOwned>(&mut self) -> Result<T, Error> {
        parse::json(&self.bytes().await?)
    }

    /// Reads the body as a URL-encoded form, like [`Request::form`](super::Request::form).
    ///
    /// # Errors
    ///
    /// Those of [`bytes`](Self::bytes), and a 400 that names the cause.
    pub async fn form<T: DeserializeOwned>(&mut self) -> Result<T, Error> {
        parse::form(&self.bytes().await?, "form")
    }
}

impl Stream {
    fn end_decoding(&mut self) -> Result<(), BodyError> {
        self.decoder_reservation = None;
        self.decoder.take().map_or(Ok(()), |decoder| decoder.finish().map_err(counted))
    }

    fn poll_decoded(&mut self, cx: &mut Context<'_>) -> Polled {
        while let Some(decoder) = &mut self.decoder {
            if self.coded.is_empty() {
                let Some(frame) = ready!(self.source.poll_frame(cx)).transpose()? else {
                    self.end_decoding()?;
                    break;
                };
                match frame.into_data() {
                    Ok(coded) => self.coded = coded,
                    Err(trailers) => {
                        self.end_decoding()?;
                        return Poll::Ready(Some(Ok(trailers)));
                    }
                }
            }
            let mut rest = &self.coded[..];
            let decoded = decoder.step(&mut rest).map_err(counted)?;
            self.coded.advance(self.coded.len() - rest.len());
            if !decoded.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(decoded.into()))));
            }
        }
        if let Some(trailers) = self.trailers.take() {
            return Poll::Ready(Some(Ok(Frame::trailers(trailers))));
        }
        let frame = ready!(self.source.poll_frame(cx)).transpose()?;
        let data = frame.as_ref().and_then(Frame::data_ref);
        if let (Some(remaining), Some(data)) = (&mut self.remaining, data) {
            *remaining = remaining.saturating_sub(data.len() as u64);
        }
        Poll::Ready(frame.map(Ok))
    }
}

/// Counts an error that arises on the handler's side of the pipe. The connection counts its own.
fn counted(error: BodyError) -> BodyError {
    Counters::with_current(|counters| counters.count_refusal(&error));
    error
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        if !self.ready.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.ready)))));
        }
        let Some(stream) = &mut self.stream else { return Poll::Ready(None) };
        if let Some(error) = &stream.failed {
            return Poll::Ready(Some(Err(error.clone())));
        }
        stream.poll_decoded(cx).map_err(|error| stream.failed.insert(error).clone())
    }

    fn is_end_stream(&self) -> bool {
        self.ready.is_empty() && self.stream.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        let streaming = self.stream.as_ref().map_or(Some(0), |stream| stream.remaining);
        streaming
            .map_or_else(SizeHint::new, |len| SizeHint::with_exact(len + self.ready.len() as u64))
    }
}

/// A body that is whole already, such as a test makes.
impl From<Bytes> for RequestBody {
    fn from(ready: Bytes) -> Self {
        Self { ready, ..Self::default() }
    }
}

impl fmt::Debug for RequestBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestBody").field("size", &self.size_hint()).finish_non_exhaustive()
    }
}
