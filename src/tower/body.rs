//! The bodies of a tower service's responses.

use std::any::Any;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http::Response;
use http_body::{Body as _, Frame, SizeHint};

use crate::handler::{Body, BoxError};
use crate::state::pool;

/// A body of at most this stated length is asked for its bytes before the client has room for them.
const LARGEST_TAKEN: u64 = 16 * 1024;

#[inline(always)]
pub(super) fn from_service<B>(response: Response<B>) -> Response<Body>
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + 'static,
{
    let (head, body) = response.into_parts();
    let body = match downcast(body) {
        Ok(body) => from_axum(body),
        Err(body) => Body::new(Streamed { first: None, body }),
    };
    Response::from_parts(head, body)
}

/// Most of axum's bodies are one piece, which is cheaper to send as bytes than as a stream.
#[inline(always)]
fn from_axum(mut body: axum::body::Body) -> Body {
    let mut first = None;
    if let Some(len @ 1..=LARGEST_TAKEN) = body.size_hint().exact() {
        let cx = &mut Context::from_waker(Waker::noop());
        match pool::enter(|| Pin::new(&mut body).poll_frame(cx)) {
            Poll::Ready(Some(Ok(frame))) => match frame.into_data() {
                Ok(data) if data.len() as u64 == len && body.is_end_stream() => return data.into(),
                Ok(data) => first = Some(Some(Ok(Frame::data(data)))),
                Err(frame) => first = Some(Some(Ok(frame))),
            },
            Poll::Ready(end) => first = Some(end.map(|it| it.map_err(Into::into))),
            Poll::Pending => {}
        }
        return Body::new(Streamed { first: first.map(|polled| Taken { polled, len }), body });
    }
    if body.is_end_stream() { Body::empty() } else { Body::new(Streamed { first: None, body }) }
}

/// What a body has given when it was asked early, and the length that it had stated.
struct Taken {
    polled: Option<Result<Frame<Bytes>, BoxError>>,
    len: u64,
}

pin_project_lite::pin_project! {
    /// A body that is polled in the pool's context, as its service's future was.
    struct Streamed<B> {
        first: Option<Taken>,
        #[pin]
        body: B,
    }
}

impl<B: http_body::Body<Data = Bytes, Error: Into<BoxError>>> http_body::Body for Streamed<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.project();
        match this.first.take() {
            Some(first) => Poll::Ready(first.polled),
            None => pool::enter(|| this.body.poll_frame(cx)).map_err(Into::into),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.first.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.first.as_ref().map_or_else(|| self.body.size_hint(), |it| SizeHint::with_exact(it.len))
    }
}

/// Gives `value` as a `T` if it is one. The test is made when the code is compiled.
#[inline(always)]
pub(super) fn downcast<T: 'static, V: 'static>(value: V) -> Result<T, V> {
    let mut slot = Some(value);
    match (&mut slot as &mut dyn Any).downcast_mut::<Option<T>>().and_then(Option::take) {
        Some(value) => Ok(value),
        None => Err(slot.expect("the value was not taken")),
    }
}
