//! The reply that an inline handler is making, which the server reads when the handler returns.

use std::time::SystemTime;

use super::async_handler::AsyncHandler;
use super::error::Error;
use super::plain_reply::Preamble;
use crate::buffer::BodyChunk;
use crate::message::{ContentType, Negotiation, ResponseHead};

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
    /// It was plain, and is in the output, with a body of this length.
    Written(usize),
    /// Its head is in [`ReplyState::head`], and its body in `chunk`, or else in `body`.
    Staged,
    /// The handler in [`ReplyState::passed_to`] is to answer.
    Passed,
}

/// Each worker has one, which it uses for one reply at a time.
pub(crate) struct ReplyState {
    pub(crate) head: ResponseHead,
    pub(crate) body: Vec<u8>,
    pub(crate) chunk: Option<BodyChunk>,
    pub(crate) passed_to: Option<AsyncHandler>,
    pub(crate) outcome: Outcome,
    pub(super) shortcuts: Shortcuts,
    pub(super) preamble: Preamble,
    /// How much of the headers came from middleware, and so survives an error.
    middleware_size: usize,
    /// The handler's misuse of the reply, which finishing it reports.
    pub(super) misuse: Option<&'static str>,
}

impl ReplyState {
    pub(crate) fn new() -> Self {
        let mut head = ResponseHead::new();
        head.set_date(SystemTime::now());
        Self {
            preamble: Preamble::new(&head.date),
            head,
            body: Vec::new(),
            chunk: None,
            passed_to: None,
            outcome: Outcome::Unfinished,
            shortcuts: Shortcuts::default(),
            middleware_size: 0,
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
        self.middleware_size = 0;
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
        self.middleware_size = self.head.headers.size();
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
        self.outcome = Outcome::Staged;
    }

    /// Replaces what a handler did before it failed.
    #[cold]
    pub(crate) fn stage_error(&mut self, error: &Error) {
        let mut kept = self.head.headers.clone();
        kept.truncate(self.middleware_size);
        let asks_to_close = self.head.asks_to_close;
        self.head.reset();
        self.head.add_headers(&kept);
        self.head.asks_to_close = asks_to_close;
        self.chunk = None;
        self.passed_to = None;

        let (status, text) = error.reply();
        self.head.status = status;
        self.body.clear();
        self.body.extend_from_slice(text.as_bytes());
        self.stage(Some(ContentType::Text));
    }
}
