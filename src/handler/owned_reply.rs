//! Calls inline code from inside async middleware, and makes an `http::Response` of its reply.

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response};

use super::async_handler::{AsyncHandler, AsyncRequest};
use super::call_state::CallState;
use super::draft::{Outcome, ReplyState};
use super::origin::Origin;
use super::signatures::{ErrorHandler, Handler};
use super::{Body, Error, Request};
use crate::buffer::BodyChunk;
use crate::message::{Refusal, RequestHead};

/// A reply that has a state of its own, since the worker's may be in use when middleware resumes.
pub(crate) struct OwnedReply(ReplyState);

impl OwnedReply {
    /// The reply for an error, as `on_error` shapes it.
    pub(crate) fn of_error(error: Error, on_error: Option<&ErrorHandler>) -> Self {
        let mut state = ReplyState::undated();
        state.stage_error(error, on_error);
        Self(state)
    }

    /// Lends `request` to `handler`. With a refusal for a `body`, only its middleware sees that.
    pub(crate) fn of_call(
        handler: &Handler,
        request: &AsyncRequest,
        body: Result<&[u8], &Refusal>,
        on_error: Option<&ErrorHandler>,
    ) -> Self {
        let (head, raw) = RequestHead::of_owned(request);
        let origin = Origin::of(request.extensions());
        let body_bytes = body.unwrap_or_default();
        let mut req = Request::new(&raw, &head, body_bytes, None, &origin.pattern, &origin.info);
        req.extensions = Some(request.extensions());

        let mut state = ReplyState::undated();
        state.head.negotiation = CallState::of(request).and_then(|call| call.negotiation);
        if let Err(error) = state.call(handler, &req, body.err()) {
            state.stage_error(error, on_error);
        }
        Self(state)
    }

    /// The async handler that is to answer, if the request was passed on.
    pub(crate) fn passed_to(&mut self) -> Option<AsyncHandler> {
        self.0.passed_to.take().filter(|_| self.0.outcome == Outcome::Passed)
    }

    /// `method` is the request's.
    pub(crate) fn into_response(mut self, method: &Method) -> Response<Body> {
        let mut headers = self.headers();
        if let Some(content_type) = self.0.head.default_type {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type.as_str()));
        }
        let body = match self.0.chunk.take() {
            Some(BodyChunk::Memory(bytes)) => bytes,
            Some(BodyChunk::File(_)) => unreachable!("no file was asked for"),
            None => Bytes::from(self.0.body),
        };
        if body.is_empty() && method == Method::HEAD {
            // For HEAD, the server takes an empty body for one that was left out.
            headers.insert(CONTENT_LENGTH, HeaderValue::from_static("0"));
        }
        let mut response = Response::new(body.into());
        *response.status_mut() = self.0.head.status;
        *response.headers_mut() = headers;
        response
    }

    /// Gives the response to a request that was passed on the headers that were set before.
    pub(crate) fn add_headers_to(&self, response: &mut Response<Body>) {
        let own = std::mem::replace(response.headers_mut(), self.headers());
        let headers = response.headers_mut();
        for (name, value) in &own {
            headers.append(name, value.clone());
        }
        for (name, value) in self.0.defaults.last_of_each_name().filter_map(owned) {
            headers.entry(name).or_insert(value);
        }
    }

    fn headers(&self) -> HeaderMap {
        let mut headers: HeaderMap = self.0.head.headers.iter().filter_map(owned).collect();
        if self.0.head.asks_to_close {
            headers.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        headers
    }
}

/// The reply has checked both, so only a name of more than 64 KiB gives `None`.
fn owned((name, value): (&[u8], &[u8])) -> Option<(HeaderName, HeaderValue)> {
    HeaderName::from_bytes(name).ok().zip(HeaderValue::from_bytes(value).ok())
}
