//! A reply's head and body while they are put together, before a protocol encodes them.

use std::cell::Cell;
use std::time::SystemTime;

use bytes::Bytes;
use http::header::{CONNECTION, HeaderValue};
use http::{HeaderMap, Response};

use super::body::Body;
use super::error::Error;
use super::spare_parts::set_only_type;
use crate::buffer::BodyChunk;
use crate::message::{ContentType, HeaderList, Negotiation, REQUEST_ID, ResponseHead};

/// A draft keeps a body's buffer of at most this size for the next reply.
pub(crate) const LARGEST_KEPT_BODY: usize = 256 * 1024;

/// It is used for one reply after another, so that its buffers are allocated once.
#[derive(Default)]
pub(crate) struct Draft {
    pub(crate) head: ResponseHead,
    /// The headers that `head` gets if it has none of their names.
    pub(super) defaults: HeaderList,
    /// The body, unless there is a `chunk`.
    pub(crate) body: Vec<u8>,
    pub(crate) chunk: Option<BodyChunk>,
    /// What the request accepts, if the reply is to be compressed.
    pub(crate) negotiation: Option<Negotiation>,
    /// The chunk may be a [`BodyChunk::File`].
    pub(crate) takes_file: bool,
    /// The id of the request that is being answered. It is empty unless requests get ids.
    request_id: Vec<u8>,
    /// Tells this reply from the thread's earlier ones.
    pub(super) id: u32,
    /// How much of the headers and of the defaults came from middleware, and so survives an error.
    middleware_sizes: (usize, usize),
    /// The handler's misuse of the reply, which finishing the reply reports.
    pub(super) misuse: Option<&'static str>,
}

/// The headers that were set before a request was passed on to an async handler.
pub(crate) struct Preset {
    headers: HeaderList,
    defaults: HeaderList,
    asks_to_close: bool,
}

impl Draft {
    pub(crate) fn set_date(&mut self, now: SystemTime) {
        self.head.set_date(now);
    }

    /// Says which request the next replies are for.
    #[inline]
    pub(crate) fn set_request_id(&mut self, id: Option<&[u8]>) {
        if let Some(id) = id {
            self.request_id.clear();
            self.request_id.extend_from_slice(id);
        }
    }

    /// Adds the request's id to the head, unless the program has set that header itself.
    #[inline(always)]
    pub(crate) fn add_request_id(&mut self) {
        if !self.request_id.is_empty() {
            std::hint::cold_path();
            if !self.head.headers.has(REQUEST_ID.as_bytes()) {
                self.head.headers.push(REQUEST_ID.as_bytes(), &self.request_id);
            }
        }
    }

    /// Starts a 200 without headers.
    #[inline(always)]
    pub(crate) fn begin(&mut self) {
        thread_local!(static LATEST_ID: Cell<u32> = const { Cell::new(0) });

        debug_assert!(self.chunk.is_none());
        self.id = LATEST_ID.get().wrapping_add(1);
        LATEST_ID.set(self.id);
        self.head.reset();
        self.defaults.truncate(0);
        self.negotiation = None;
        self.takes_file = false;
        self.middleware_sizes = (0, 0);
        self.misuse = None;
    }

    /// Starts the reply to a request that was passed on.
    #[inline]
    pub(crate) fn resume(&mut self, preset: Option<&Preset>) {
        self.begin();
        if let Some(preset) = preset {
            self.head.add_headers(&preset.headers);
            self.head.asks_to_close = preset.asks_to_close;
            self.defaults.clone_from(&preset.defaults);
            self.keep_headers();
        }
    }

    /// The headers that have been set, if any have.
    #[inline]
    pub(crate) fn preset(&self) -> Option<Box<Preset>> {
        let Self { head, defaults, .. } = self;
        let is_empty = head.headers.size() + defaults.size() == 0 && !head.asks_to_close;
        (!is_empty).then(|| {
            let (headers, asks_to_close) = (head.headers.clone(), head.asks_to_close);
            Box::new(Preset { headers, defaults: defaults.clone(), asks_to_close })
        })
    }

    /// Lets the headers that have been set so far survive an error.
    #[inline]
    pub(crate) fn keep_headers(&mut self) {
        self.middleware_sizes = (self.head.headers.size(), self.defaults.size());
    }

    /// Refuses a reply that the handler got wrong.
    #[inline]
    pub(crate) fn check(&self) -> Result<(), Error> {
        match self.misuse {
            Some(misuse) => Err(Error::internal(misuse)),
            None if self.head.status.is_informational() => {
                Err(Error::internal("a 1xx status cannot be the answer to a request"))
            }
            None => Ok(()),
        }
    }

    /// `content_type` is that of the kind of body.
    #[inline]
    pub(super) fn complete_head(&mut self, content_type: Option<ContentType>) {
        let needs_type = !self.head.has_content_type && !self.head.forbids_body();
        self.head.default_type = content_type.filter(|_| needs_type);
        self.apply_defaults();
    }

    /// Adds the defaults that the handler has not replaced.
    #[inline]
    pub(crate) fn apply_defaults(&mut self) {
        if self.defaults.size() > 0 {
            self.head.add_missing_headers(&self.defaults);
        }
    }

    /// Goes back to what middleware has set, and adds the error's status and headers.
    pub(super) fn begin_error(&mut self, error: &Error) {
        let (headers_size, defaults_size) = self.middleware_sizes;
        let mut kept = self.head.headers.clone();
        kept.truncate(headers_size);
        self.defaults.truncate(defaults_size);
        let asks_to_close = self.head.asks_to_close;
        self.head.reset();
        self.head.asks_to_close = asks_to_close;
        self.head.status = error.status();
        self.head.add_headers(&kept);
        self.head.add_headers(error.headers());
        self.chunk = None;
        self.negotiation = None;
        self.takes_file = false;
        self.misuse = None;
    }

    /// A reply that is finished, for async middleware.
    pub(crate) fn take_response(&mut self) -> Response<Body> {
        let body = if self.chunk.is_some() || self.body.len() >= LARGEST_KEPT_BODY {
            Body::from(self.take_body().into_bytes())
        } else {
            Body::copy_of(&self.body)
        };
        let mut response = Response::new(body);
        *response.status_mut() = self.head.status;
        if let Some(content_type) = self.head.default_type {
            set_only_type(response.headers_mut(), content_type);
        }
        add_to_map(&self.head.headers, self.head.asks_to_close, response.headers_mut());
        response
    }

    #[inline]
    pub(crate) fn body_len(&self) -> usize {
        self.chunk.as_ref().map_or(self.body.len(), BodyChunk::len)
    }

    /// Gives the body away. A small one is copied, so that its buffer stays.
    pub(crate) fn take_body(&mut self) -> BodyChunk {
        match self.chunk.take() {
            Some(chunk) => chunk,
            None if self.body.len() >= LARGEST_KEPT_BODY => {
                BodyChunk::Memory(std::mem::take(&mut self.body).into())
            }
            None => BodyChunk::Memory(Bytes::copy_from_slice(&self.body)),
        }
    }
}

impl Preset {
    /// Puts these headers before a response's own, and the defaults behind them.
    pub(crate) fn add_to(&self, headers: &mut HeaderMap) {
        let own = std::mem::take(headers);
        add_to_map(&self.headers, self.asks_to_close, headers);
        for (name, value) in &own {
            headers.append(name, value.clone());
        }
        for (name, value) in HeaderList::owned(self.defaults.last_of_each_name()) {
            headers.entry(name).or_insert(value);
        }
    }
}

fn add_to_map(headers: &HeaderList, asks_to_close: bool, map: &mut HeaderMap) {
    for (name, value) in HeaderList::owned(headers.iter()) {
        map.append(name, value);
    }
    if asks_to_close {
        map.insert(CONNECTION, HeaderValue::from_static("close"));
    }
}
