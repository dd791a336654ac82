//! The body of an async handler's response.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::{fmt, io};

use bytes::Bytes;
use http_body::{Frame, SizeHint};

use super::error::BoxError;
use super::spare_parts::BodyBuffer;
use crate::buffer::{BodyChunk, MemoryAccount};
use crate::compression::CompressedBody;

type Stream = Pin<Box<dyn http_body::Body<Data = Bytes, Error = BoxError>>>;

/// What a connection can take of a [`FileSource`] now.
#[derive(Clone, Copy)]
pub(crate) struct Demand {
    /// The chunk may be a [`BodyChunk::File`].
    pub(crate) takes_file: bool,
    /// How many bytes can be sent at once. Any more have to wait in memory.
    pub(crate) window: usize,
}

/// A body of a known length whose parts may be sent straight from a file.
pub(crate) trait FileSource {
    /// The next chunk, while any is left.
    fn poll_chunk(&mut self, cx: &mut Context<'_>, demand: Demand) -> Poll<io::Result<BodyChunk>>;

    fn left(&self) -> u64;

    /// Counts what the source holds against the worker's memory, from now until it is dropped.
    fn count_against(&mut self, memory: &Arc<MemoryAccount>);

    fn held_bytes(&self) -> usize;
}

/// The body of an async handler's response: bytes, or a stream of them.
///
/// A stream is asked for more only while the client keeps up, but one of a stated length is asked
/// for its first frame at once. If it fails, the connection is
/// closed in a way that shows the client that the body is incomplete.
///
/// It is not `Send`, so that streams need not be. Let a task on another thread return bytes.
#[derive(Default)]
pub struct Body(Kind);

enum Kind {
    Whole(Bytes),
    Buffered(BodyBuffer),
    Stream(Stream),
    Compressed(Box<CompressedBody<Body>>),
    FileSource(Box<dyn FileSource>),
}

impl Default for Kind {
    fn default() -> Self {
        Self::Whole(Bytes::new())
    }
}

impl Body {
    /// No body.
    pub fn empty() -> Self {
        Self::default()
    }

    /// Streams any [`http_body::Body`], such as a [`RequestBody`](super::RequestBody).
    pub fn new<B>(body: B) -> Self
    where
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + 'static,
    {
        Self(Kind::Stream(Box::pin(Adapter { body })))
    }

    /// Streams each item as soon as it is made.
    pub fn from_stream<S, T, E>(stream: S) -> Self
    where
        S: futures_core::Stream<Item = Result<T, E>> + 'static,
        T: Into<Bytes>,
        E: Into<BoxError>,
    {
        Self(Kind::Stream(Box::pin(Items { stream })))
    }

    /// The bytes that `write` appends to a buffer of the thread's.
    #[inline]
    pub(super) fn written<E>(write: impl FnOnce(&mut Vec<u8>) -> Result<(), E>) -> Result<Self, E> {
        let mut buffer = BodyBuffer::take();
        write(&mut buffer.0)?;
        Ok(Self(Kind::Buffered(buffer)))
    }

    pub(super) fn copy_of(bytes: &[u8]) -> Self {
        let mut buffer = BodyBuffer::take();
        buffer.0.extend_from_slice(bytes);
        Self(Kind::Buffered(buffer))
    }

    pub(crate) fn from_file(source: impl FileSource + 'static) -> Self {
        Self(Kind::FileSource(Box::new(source)))
    }

    pub(crate) fn compressed(body: Box<CompressedBody<Self>>) -> Self {
        Self(Kind::Compressed(body))
    }

    /// Whether the server cannot tell what the body holds without asking it for a frame.
    pub(crate) fn is_opaque(&self) -> bool {
        matches!(self.0, Kind::Stream(_))
    }

    /// What the server holds to make this body.
    pub(crate) fn held_bytes(&self) -> usize {
        match &self.0 {
            Kind::Compressed(body) => body.held_bytes(),
            Kind::FileSource(source) => source.held_bytes(),
            Kind::Whole(_) | Kind::Buffered(_) | Kind::Stream(_) => 0,
        }
    }

    /// Has a body of the server's own count what it holds. A compressed one does so from the start.
    pub(crate) fn count_against(&mut self, memory: &Arc<MemoryAccount>) {
        if let Kind::FileSource(source) = &mut self.0 {
            source.count_against(memory);
        }
    }

    /// Like `poll_frame`, for a connection that may be able to send a file.
    pub(crate) fn poll_chunk(
        &mut self,
        cx: &mut Context<'_>,
        demand: impl FnOnce() -> Demand,
    ) -> Poll<Option<Result<Frame<BodyChunk>, BoxError>>> {
        match &mut self.0 {
            Kind::Whole(_) | Kind::Buffered(_) => {
                let bytes = self.take_whole().filter(|bytes| !bytes.is_empty());
                Poll::Ready(bytes.map(|bytes| Ok(Frame::data(BodyChunk::Memory(bytes)))))
            }
            Kind::Stream(stream) => {
                stream.as_mut().poll_frame(cx).map_ok(|frame| frame.map_data(BodyChunk::Memory))
            }
            Kind::Compressed(body) => {
                body.poll_frame(cx).map_ok(|frame| frame.map_data(BodyChunk::Memory))
            }
            Kind::FileSource(source) if source.left() > 0 => source
                .poll_chunk(cx, demand())
                .map(|chunk| Some(chunk.map(Frame::data).map_err(Into::into))),
            Kind::FileSource(_) => Poll::Ready(None),
        }
    }

    /// The length that a response with this body has, if it is known. `declared` is the handler's
    /// own `Content-Length`.
    #[inline]
    pub(crate) fn length(&self, head_only: bool, declared: Option<u64>) -> Option<u64> {
        let exact = http_body::Body::size_hint(self).exact();
        if head_only {
            // For HEAD, a handler may leave the body out, and then only it knows the length.
            declared.or(exact.filter(|&len| len > 0))
        } else {
            exact.or(declared)
        }
    }

    /// All the bytes, unless the body is a stream.
    #[inline]
    pub(crate) fn whole(&self) -> Option<&[u8]> {
        match &self.0 {
            Kind::Whole(bytes) => Some(bytes),
            Kind::Buffered(buffer) => Some(&buffer.0),
            Kind::Stream(_) | Kind::Compressed(_) | Kind::FileSource(_) => None,
        }
    }

    /// Like [`whole`](Self::whole), and it leaves the body empty.
    pub(crate) fn take_whole(&mut self) -> Option<Bytes> {
        let bytes = match &mut self.0 {
            Kind::Whole(bytes) => std::mem::take(bytes),
            Kind::Buffered(buffer) => buffer.detach(),
            Kind::Stream(_) | Kind::Compressed(_) | Kind::FileSource(_) => return None,
        };
        *self = Self::empty();
        Some(bytes)
    }
}

macro_rules! from_bytes {
    ($($source:ty),*) => {$(
        impl From<$source> for Body {
            fn from(bytes: $source) -> Self {
                Self(Kind::Whole(bytes.into()))
            }
        }
    )*};
}

from_bytes!(Bytes, Vec<u8>, String, &'static str, &'static [u8]);

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let demand = || Demand { takes_file: false, window: usize::MAX };
        self.get_mut().poll_chunk(cx, demand).map_ok(|frame| frame.map_data(BodyChunk::into_bytes))
    }

    fn is_end_stream(&self) -> bool {
        match &self.0 {
            Kind::Whole(bytes) => bytes.is_empty(),
            Kind::Buffered(buffer) => buffer.0.is_empty(),
            Kind::FileSource(source) => source.left() == 0,
            Kind::Stream(stream) => stream.is_end_stream(),
            Kind::Compressed(body) => body.is_end_stream(),
        }
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Kind::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Kind::Buffered(buffer) => SizeHint::with_exact(buffer.0.len() as u64),
            Kind::FileSource(source) => SizeHint::with_exact(source.left()),
            Kind::Stream(stream) => stream.size_hint(),
            Kind::Compressed(_) => SizeHint::default(),
        }
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").field("size", &http_body::Body::size_hint(self)).finish()
    }
}

pin_project_lite::pin_project! {
    /// Boxes a body's errors.
    struct Adapter<B> {
        #[pin]
        body: B,
    }
}

impl<B: http_body::Body<Data = Bytes, Error: Into<BoxError>>> http_body::Body for Adapter<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        self.project().body.poll_frame(cx).map_err(Into::into)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

pin_project_lite::pin_project! {
    /// Makes frames of a stream's items.
    struct Items<S> {
        #[pin]
        stream: S,
    }
}

impl<S, T, E> http_body::Body for Items<S>
where
    S: futures_core::Stream<Item = Result<T, E>>,
    T: Into<Bytes>,
    E: Into<BoxError>,
{
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let item = self.project().stream.poll_next(cx);
        item.map_ok(|item| Frame::data(item.into())).map_err(Into::into)
    }
}
