//! Calling a route: through its inline middleware, to its handler or its async middleware.

use std::cell::Cell;
use std::fmt;
use std::rc::Rc;

use crate::handler::{
    AsyncHandler, Draft, Error, InlineFn, Outcome, PlainOutput, Reply, Request, Sent,
};
use crate::message::Refusal;

pub(crate) type MiddlewareFn = dyn Fn(&Request<'_>, Reply<'_>, Next<'_>) -> Result<Sent, Error>;

/// What answers a route's requests, as seen from outside its middleware.
#[derive(Clone)]
pub(crate) enum Handler {
    Inline(Rc<InlineFn>),
    Async(AsyncHandler),
    InlineMiddleware(Rc<MiddlewareFn>, Rc<Handler>),
    /// It has the rest of the route inside it, in an [`AsyncNext`](super::AsyncNext).
    AsyncMiddleware(AsyncHandler),
}

impl Handler {
    /// Runs all that is inline, for the reply that has been begun in `draft`.
    ///
    /// With a `refusal`, no handler is called. Middleware can add headers and change the error. It
    /// cannot answer, since the body that it sees is not the one that was sent. If the outcome is
    /// no error, the request has been passed to async middleware.
    #[inline(always)]
    pub(crate) fn call(
        &self,
        request: &Request<'_>,
        draft: &mut Draft,
        plain: Option<PlainOutput<'_>>,
        refusal: Option<&Refusal>,
    ) -> Result<Outcome, Error> {
        match (self, refusal) {
            (Self::Inline(handler), None) => {
                Reply::lend(draft, plain, |reply| handler(request, reply))
            }
            (Self::Async(handler), None) => Ok(Outcome::Passed(handler.clone())),
            _ => self.call_through_middleware(request, draft, plain, refusal),
        }
    }

    #[inline(never)]
    fn call_through_middleware(
        &self,
        request: &Request<'_>,
        draft: &mut Draft,
        plain: Option<PlainOutput<'_>>,
        refusal: Option<&Refusal>,
    ) -> Result<Outcome, Error> {
        let is_delivered = Cell::new(false);
        let next = Next { handler: self, refusal, is_delivered: &is_delivered };
        let result = Reply::lend(draft, plain, |reply| Error::catch(|| next.call(request, reply)));
        match refusal {
            Some(refusal) if !is_delivered.get() => Err(Error::refused(refusal)),
            _ => result,
        }
    }
}

/// The handler inside [middleware](crate::Router::wrap).
pub struct Next<'a> {
    handler: &'a Handler,
    /// Why the server has refused the request, if it has.
    refusal: Option<&'a Refusal>,
    /// The refusal has come past all inline middleware.
    is_delivered: &'a Cell<bool>,
}

impl Next<'_> {
    /// Lets the handler answer.
    ///
    /// # Errors
    ///
    /// Those of an inline handler, a 500 for its panic, or why the server has refused the body. An
    /// async handler runs later, when the middleware has returned.
    #[inline]
    pub fn run(self, req: &Request<'_>, mut reply: Reply<'_>) -> Result<Sent, Error> {
        reply.keep_headers()?;
        Error::catch(|| self.call(req, reply))
    }

    /// Like [`run`](Self::run), and both kinds of handler find `value` with
    /// [`extension`](Request::extension). An inline one borrows it, so nothing is allocated.
    ///
    /// ```
    /// use corelane::Router;
    ///
    /// #[derive(Clone, serde::Serialize)]
    /// struct UserId(u64);
    ///
    /// let router = Router::new()
    ///     .get("/me", |req, reply| reply.json(&req.extension::<UserId>()))
    ///     .wrap(|req, reply, next| next.run_with(req, reply, UserId(7)));
    /// ```
    pub fn run_with<T>(self, req: &Request<'_>, reply: Reply<'_>, value: T) -> Result<Sent, Error>
    where
        T: Clone + Send + Sync + 'static,
    {
        let sent = req.with_extension(&value, |req| self.run(req, reply))?;
        Ok(sent.map_passed(|handler| handler.with_extension(value)))
    }

    fn call(self, request: &Request<'_>, reply: Reply<'_>) -> Result<Sent, Error> {
        match (self.handler, self.refusal) {
            (Handler::InlineMiddleware(middleware, inner), _) => {
                middleware(request, reply, Next { handler: inner, ..self })
            }
            (Handler::Inline(handler), None) => handler(request, reply),
            (Handler::Async(handler), None) => reply.pass(handler),
            (Handler::AsyncMiddleware(handler), _) => {
                self.is_delivered.set(true);
                reply.pass(handler)
            }
            (Handler::Inline(_) | Handler::Async(_), Some(refusal)) => {
                self.is_delivered.set(true);
                Err(Error::refused(refusal))
            }
        }
    }
}

impl fmt::Debug for Next<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Next").finish_non_exhaustive()
    }
}

/// Any `Fn(&Request, Reply, Next) -> Result<Sent, Error>`.
///
/// The trait only improves the compiler's errors, and is not for programs to implement. To pass
/// middleware on, write that `Fn` bound.
#[diagnostic::on_unimplemented(
    message = "middleware for `wrap` returns `Result<Sent, Error>`, and cannot be async",
    label = "this is not an `Fn(&Request, Reply, Next) -> Result<Sent, Error>`",
    note = "to await or to see the response, use `wrap_async`, with `async |req, next| {{ ... }}`",
    note = "otherwise, return what `next.run(req, reply)` or finishing the reply gives"
)]
pub trait InlineMiddleware<R>: Fn(&Request<'_>, Reply<'_>, Next<'_>) -> R + 'static {
    #[doc(hidden)]
    fn shared(self) -> Rc<MiddlewareFn>;
}

#[diagnostic::do_not_recommend]
impl<F> InlineMiddleware<Result<Sent, Error>> for F
where
    F: Fn(&Request<'_>, Reply<'_>, Next<'_>) -> Result<Sent, Error> + 'static,
{
    fn shared(self) -> Rc<MiddlewareFn> {
        Rc::new(self)
    }
}
