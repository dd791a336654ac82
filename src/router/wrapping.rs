//! Putting a route's middleware and its compression around its handler.

use std::rc::Rc;

use super::compress;
use super::middleware::{self, Middleware, Next};
use super::route::{Route, Wrapping};

impl Route {
    /// `middleware` is in order from the innermost to the outermost. A route is wrapped only once.
    pub(super) fn wrapped(mut self, middleware: &[Middleware]) -> Self {
        debug_assert_eq!(self.wrapping, Wrapping::None);
        match middleware.iter().map(Middleware::as_inline).collect::<Option<Vec<_>>>() {
            Some(wrappers) if wrappers.is_empty() => {}
            Some(wrappers) => {
                self.handler = middleware::chain(self.handler, &wrappers);
                self.wrapping = Wrapping::Inline;
            }
            None => {
                #[cfg(feature = "tokio")]
                {
                    self.handler = super::async_chain::chain(&self, middleware);
                }
                self.wrapping = Wrapping::Async;
            }
        }
        if self.compresses {
            let inner = self.handler;
            self.handler =
                Rc::new(move |req, reply| compress::negotiate(req, reply, Next(&*inner)));
        }
        self
    }
}
