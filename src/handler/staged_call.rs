//! Calling the program's code for a reply that is staged, and never written straight into the output.

use http::StatusCode;

use super::draft::{Outcome, ReplyState, Shortcuts};
use super::error::Error;
use super::panic;
use super::reply::Reply;
use super::request::Request;
use super::signatures::{ErrorHandler, Handler};
use crate::buffer::Output;
use crate::message::{ContentType, Refusal};

impl ReplyState {
    /// Calls `handler` without shortcuts, so that the reply is staged or passed on.
    ///
    /// With a `refusal`, `handler` has to be a chain of middleware. That can add headers, change
    /// the error or pass the request on. It cannot answer, since the body that it sees is not the
    /// one that was sent.
    pub(crate) fn call(
        &mut self,
        handler: &Handler,
        request: &Request<'_>,
        refusal: Option<&Refusal>,
    ) -> Result<(), Error> {
        self.refusal = refusal.cloned();
        let result = self.run(|reply| handler(request, reply));
        let has_missed_refusal = self.refusal.take().is_some();
        match (refusal, result) {
            (_, Ok(())) if self.outcome == Outcome::Passed => Ok(()),
            (Some(_), Err(error)) if !has_missed_refusal => Err(error),
            (Some(refusal), _) => Err(Error::refused(refusal)),
            (None, result) => result,
        }
    }

    fn run<T>(&mut self, code: impl FnOnce(Reply<'_>) -> Result<T, Error>) -> Result<(), Error> {
        self.shortcuts = Shortcuts::default();
        self.outcome = Outcome::Unfinished;
        match panic::contain(|| code(Reply { state: self, out: &mut Output::default() })) {
            Ok(Ok(_)) if self.outcome == Outcome::Unfinished => Err(Error::unfinished()),
            Ok(result) => result.map(drop),
            Err(_) => Err(Error::from_status(StatusCode::INTERNAL_SERVER_ERROR)),
        }
    }

    /// Replaces what a handler did before it failed. Without `on_error`, or if that fails too, the
    /// body is a line of text.
    #[cold]
    pub(crate) fn stage_error(&mut self, error: Error, on_error: Option<&ErrorHandler>) {
        let error = error.logged();
        if let Some(on_error) = on_error {
            self.begin_error(&error);
            match self.run(|reply| on_error(&error, reply)) {
                Ok(()) if self.outcome == Outcome::Staged => return,
                Ok(()) => drop(Error::internal("an error's reply cannot be passed on").logged()),
                Err(second) => drop(second.logged()),
            }
        }
        self.begin_error(&error);
        self.body.clear();
        self.body.extend_from_slice(error.line().as_bytes());
        self.stage(Some(ContentType::Text));
    }
}
