//! A stream's response on its way to the client.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::server::SendResponse;
use h2::{Reason, SendStream};
use http::header::{CONTENT_LENGTH, DATE, SERVER};
use http::{HeaderValue, Response, StatusCode};
use http_body::Body as _;

use super::convert;
use crate::handler::{Body, BoxError};
use crate::proto::h1::Shared;
use crate::sys::Time;

/// A last piece up to this size is left with h2, to send when the window allows.
const SMALL: usize = 16 * 1024;
/// A body that is always ready still leaves others their turn.
const FRAMES_PER_TURN: usize = 256;

pub(super) struct Outlet {
    stream: SendStream<Bytes>,
    body: Body,
    /// Data that waits for the window to open, and since when.
    held: Bytes,
    pub(super) stalled_since: Option<Time>,
    /// What the `content-length` still promises.
    owed: Option<u64>,
    pub(super) sent: u64,
}

impl Outlet {
    /// Sends the head. Returns `None` if that is all, or if the client has reset the stream.
    pub(super) fn start(
        response: Response<Body>,
        head_only: bool,
        respond: &mut SendResponse<Bytes>,
        shared: &Shared,
    ) -> Option<Self> {
        let (mut parts, body) = response.into_parts();
        let headers = &mut parts.headers;
        convert::remove_connection_fields(headers);
        let declared = headers.remove(CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse().ok());
        let forbids_body =
            matches!(parts.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
        let owed = body.length(parts.status, head_only, declared).filter(|_| !forbids_body);
        headers.extend(owed.map(|length: u64| (CONTENT_LENGTH, length.into())));
        if let Ok(date) = HeaderValue::from_bytes(shared.draft.date()) {
            headers.insert(DATE, date);
        }
        headers.entry(SERVER).or_insert(const { HeaderValue::from_static("corelane") });

        let is_all = head_only
            || forbids_body
            || parts.status == StatusCode::RESET_CONTENT
            || body.is_end_stream();
        let stream = respond.send_response(Response::from_parts(parts, ()), is_all).ok()?;
        (!is_all).then(|| Self {
            stream,
            body,
            held: Bytes::new(),
            stalled_since: None,
            owed,
            sent: 0,
        })
    }

    /// Ready when the response is out, or the client has reset the stream.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>, now: Time) -> Poll<Result<(), BoxError>> {
        if self.stream.poll_reset(cx).is_ready() {
            return Poll::Ready(Ok(()));
        }
        for _ in 0..FRAMES_PER_TURN {
            while !self.held.is_empty() {
                self.stream.reserve_capacity(self.held.len());
                while self.stream.capacity() == 0 {
                    self.stalled_since.get_or_insert(now);
                    if !matches!(ready!(self.stream.poll_capacity(cx)), Some(Ok(_))) {
                        return Poll::Ready(Ok(()));
                    }
                }
                self.stalled_since = None;
                let piece = self.held.split_to(self.held.len().min(self.stream.capacity()));
                self.stream.send_data(piece, false)?;
            }
            let frame = ready!(Pin::new(&mut self.body).poll_frame(cx)).transpose()?;
            let (data, trailers) = match frame.map(http_body::Frame::into_data) {
                Some(Ok(data)) => (Some(data), None),
                Some(Err(frame)) => (None, frame.into_trailers().ok()),
                None => (None, None),
            };
            let is_last = data.is_none() || self.body.is_end_stream();
            self.held = data.unwrap_or_default();
            self.sent += self.held.len() as u64;
            if self.owed.is_some_and(|owed| self.sent > owed || is_last && self.sent < owed) {
                return Poll::Ready(Err("its length is not what it said".into()));
            }
            if let Some(mut trailers) = trailers {
                convert::remove_connection_fields(&mut trailers);
                return Poll::Ready(Ok(self.stream.send_trailers(trailers)?));
            }
            if is_last && self.held.len() <= SMALL {
                return Poll::Ready(Ok(self
                    .stream
                    .send_data(std::mem::take(&mut self.held), true)?));
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// A reset is how a body that broke off is kept from passing for complete.
    pub(super) fn reset(&mut self, reason: Reason) {
        self.stream.send_reset(reason);
    }
}
