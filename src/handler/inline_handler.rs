//! The shape of an inline handler, as a trait, so that the compiler can say what to
//! use in the place of one that does not fit.
//!
//! The parameter `R` lets the compiler infer an async closure's arguments. Without it, the first
//! error would be that it cannot.
//!
//! For a function with the wrong number of arguments, the compiler leaves these messages out and
//! quotes the line of the bound. So the advice is also a comment on that line, in `Router`.

use std::rc::Rc;

use super::error::Error;
use super::reply::{Reply, Sent};
use super::request::Request;

/// An inline handler that has been [`contained`], and so does not panic.
pub(crate) type InlineFn = dyn Fn(&Request<'_>, Reply<'_>) -> Result<Sent, Error>;

/// Turns the handler's panics into errors. Here the compiler inlines that into the handler, where
/// it costs nothing. Around the dynamic call it would be a call of its own.
pub(crate) fn contained(
    handler: impl Fn(&Request<'_>, Reply<'_>) -> Result<Sent, Error> + 'static,
) -> Rc<InlineFn> {
    Rc::new(move |request, reply| Error::catch(|| handler(request, reply)))
}

/// Any `Fn(&Request, Reply) -> Result<Sent, Error>`.
///
/// The trait only improves the compiler's errors, and is not for programs to implement. To pass a
/// handler on, write that `Fn` bound.
#[diagnostic::on_unimplemented(
    message = "an inline handler returns `Result<Sent, Error>`, and cannot be async",
    label = "this is not an `Fn(&Request, Reply) -> Result<Sent, Error>`",
    note = "to await, use `get_async`, `post_async` and so on, with `async |req| {{ ... }}`",
    note = "otherwise, return what finishing the reply gives, such as `reply.text(...)`"
)]
pub trait InlineHandler<R>: Fn(&Request<'_>, Reply<'_>) -> R + 'static {
    #[doc(hidden)]
    fn shared(self) -> Rc<InlineFn>;
}

#[diagnostic::do_not_recommend]
impl<F> InlineHandler<Result<Sent, Error>> for F
where
    F: Fn(&Request<'_>, Reply<'_>) -> Result<Sent, Error> + 'static,
{
    fn shared(self) -> Rc<InlineFn> {
        contained(self)
    }
}
