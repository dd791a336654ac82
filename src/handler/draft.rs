//! The reply that an inline handler is making, which the server reads when the handler returns.

use std::time::SystemTime;

use super::async_handler::AsyncHandler;
use super::error::Error;
use super::plain_reply::Preamble;
use crate::buffer::BodyChunk;
use crate::message::{ContentType, HeaderList, Negotiation, Refusal, ResponseHead};

/// The shortcuts that a connection offers to the next reply.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Shortcuts {
    /// A [plain](super::plain_reply) reply may be written straight into the output.
    pub(crate) plain: bool,
    /// The body may be a [`BodyChunk::File`].
    pub(crate) file: bool,
}

/// How far a reply has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Unfinished,
    /// The reply was plain, and is in the output, with a body of this length.
    Written(usize),
    /// The reply's head is in [`ReplyState::head`], and its body in `chunk`, or else in `body`.
    Staged,
    /// The handler in [`ReplyState::passed_to`] is to answer.
    Passed,
}

/// Each worker has one, which it uses for one reply at a time.
pub(crate) struct ReplyState {
    pub(crate) head: ResponseHead,
    /// The headers that `head` gets if it has none of their names.
    pub(crate) defaults: HeaderList,
    pub(crate) body: Vec<u8>,
    pub(crate) chunk: Option<BodyChunk>,
    pub(crate) passed_to: Option<AsyncHandler>,
    pub(crate) outcome: Outcome,
    /// While middleware runs for a request that the server has refused, the reason. The stand-in
    /// for the handler takes it.
    pub(crate) refusal: Option<Refusal>,
    pub(super) shortcuts: Shortcuts,
    pub(super) preamble: Preamble,
    /// How much of the headers and of the defaults came from middleware, and so survives an error.
    middleware_sizes: (usize, usize),
    /// The handler's misuse of the reply, which finishing it reports.
    pub(super) misuse: Option<&'static str>,
}

impl ReplyState {
    pub(crate) fn new() -> Self {
        let mut state = Self::undated();
        state.set_date(SystemTime::now());
        state
    }

    /// The state for a reply that middleware gets as a response, and that so needs no `Date`.
    pub(super) fn undated() -> Self {
        let head = ResponseHead::new();
        Self {
            preamble: Preamble::new(&head.date),
            head,
            defaults: HeaderList::default(),
            refusal: None,
            body: Vec::new(),
            chunk: None,
            passed_to: None,
            outcome: Outcome::Unfinished,
            shortcuts: Shortcuts::default(),
            middleware_sizes: (0, 0),
            misuse: None,
        }
    }

    pub(crate) fn set_date(&mut self, now: SystemTime) {
        self.head.set_date(now);
        self.preamble = Preamble::new(&self.head.date);
    }

    #[inline(always)]
    pub(crate) fn begin(&mut self, shortcuts: Shortcuts) {
        debug_assert!(self.chunk.is_none() && self.passed_to.is_none());
        self.head.reset();
        self.outcome = Outcome::Unfinished;
        self.shortcuts = shortcuts;
        self.defaults.truncate(0);
        self.middleware_sizes = (0, 0);
        self.misuse = None;
    }

    /// Has the reply staged, so that the service can compress it.
    pub(crate) fn expect_compression(&mut self, negotiation: Negotiation) {
        self.head.negotiation = Some(negotiation);
        self.shortcuts.plain = false;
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

    /// Finishes the reply with the body that is in place.
    #[inline]
    pub(super) fn stage(&mut self, content_type: Option<ContentType>) {
        let needs_type = !self.head.has_content_type && !self.head.forbids_body();
        self.head.default_type = content_type.filter(|_| needs_type);
        self.apply_defaults();
        self.outcome = Outcome::Staged;
    }

    /// Completes the head with the defaults that the handler has not replaced.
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
        self.passed_to = None;
        self.misuse = None;
    }
}
