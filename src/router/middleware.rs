//! Middleware, and putting the inline kind around a handler.

use std::fmt;
use std::rc::Rc;

use crate::handler::{Error, Handler, Reply, Request, Sent};

type Wrapper = dyn Fn(&Request<'_>, Reply<'_>, Next<'_>) -> Result<Sent, Error>;

#[derive(Clone)]
pub(super) enum Middleware {
    Inline(Rc<Wrapper>),
    /// Makes the handler that takes a route's place.
    #[cfg(feature = "tokio")]
    Async(Rc<dyn Fn(super::AsyncNext) -> crate::handler::AsyncHandler>),
}

impl Middleware {
    /// Whether `list` has this very middleware, from the same call of the builder.
    pub(super) fn is_among(&self, list: &[Self]) -> bool {
        list.iter().any(|other| self.address() == other.address())
    }

    fn address(&self) -> *const () {
        match self {
            Self::Inline(wrapper) => Rc::as_ptr(wrapper).cast(),
            #[cfg(feature = "tokio")]
            Self::Async(around) => Rc::as_ptr(around).cast(),
        }
    }

    pub(super) fn as_inline(&self) -> Option<&Rc<Wrapper>> {
        match self {
            Self::Inline(wrapper) => Some(wrapper),
            #[cfg(feature = "tokio")]
            Self::Async(_) => None,
        }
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
    fn shared(self) -> Rc<Wrapper>;
}

#[diagnostic::do_not_recommend]
impl<F> InlineMiddleware<Result<Sent, Error>> for F
where
    F: Fn(&Request<'_>, Reply<'_>, Next<'_>) -> Result<Sent, Error> + 'static,
{
    fn shared(self) -> Rc<Wrapper> {
        Rc::new(self)
    }
}

/// Puts inline middleware, from the innermost to the outermost, around a route's handler.
pub(super) fn chain(handler: Rc<Handler>, wrappers: &[&Rc<Wrapper>]) -> Rc<Handler> {
    let Some((&innermost, others)) = wrappers.split_first() else { return handler };
    // This is `unless_refused` without a call of its own.
    let innermost = Rc::clone(innermost);
    let inner: Rc<Handler> = Rc::new(move |req, reply| {
        let next: &Handler = if reply.state.refusal.is_some() { &refuse } else { &*handler };
        innermost(req, reply, Next(next))
    });
    others.iter().fold(inner, |inner, outer| around(outer, inner))
}

pub(super) fn around(outer: &Rc<Wrapper>, inner: Rc<Handler>) -> Rc<Handler> {
    let outer = Rc::clone(outer);
    Rc::new(move |req, reply| outer(req, reply, Next(&*inner)))
}

/// Keeps a request that the server has refused from `handler`.
#[cfg(feature = "tokio")]
pub(super) fn unless_refused(handler: Rc<Handler>) -> Rc<Handler> {
    Rc::new(move |req, reply| match reply.state.refusal {
        Some(_) => refuse(req, reply),
        None => handler(req, reply),
    })
}

/// Stands in for the handler of a request that the server has refused.
#[cold]
fn refuse(_req: &Request<'_>, reply: Reply<'_>) -> Result<Sent, Error> {
    Err(Error::refused(&reply.state.refusal.take().expect("the request was refused")))
}

/// The handler inside [middleware](crate::Router::wrap).
pub struct Next<'a>(pub(super) &'a Handler);

impl Next<'_> {
    /// Lets the handler answer.
    ///
    /// # Errors
    ///
    /// Those of an inline handler, or why the server has refused the body. An async handler runs
    /// later, when the middleware has returned.
    #[inline]
    pub fn run(self, req: &Request<'_>, reply: Reply<'_>) -> Result<Sent, Error> {
        reply.state.check()?;
        reply.state.keep_headers();
        (self.0)(req, reply)
    }
}

impl fmt::Debug for Next<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Next").finish_non_exhaustive()
    }
}
