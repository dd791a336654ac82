//! Giving the program's own errors their status, where they leave the code that returns them.

use std::rc::Rc;

use super::chain::Handler;
use crate::handler::{AsyncHandler, Error, Sent, contained};

/// All that [`map_error`](crate::Router::map_error) has given one route, the earliest first.
#[derive(Clone, Default)]
pub(crate) struct ErrorMap(Option<Rc<dyn Fn(Error) -> Error>>);

impl ErrorMap {
    pub(crate) fn push(&mut self, map: impl Fn(Error) -> Error + 'static) {
        let earlier = self.clone();
        self.0 = Some(Rc::new(move |error| map(earlier.apply(error))));
    }

    /// Has the outermost part of `handler` map its errors, so that middleware sees their status.
    pub(crate) fn around(&self, handler: Handler) -> Handler {
        if self.0.is_none() {
            return handler;
        }
        let map = self.clone();
        match handler {
            Handler::Inline(inner) => Handler::Inline(contained(move |request, reply| {
                map.of_result(inner(request, reply))
            })),
            Handler::InlineMiddleware(middleware, inner) => Handler::InlineMiddleware(
                Rc::new(move |request, reply, next| {
                    map.of_result(middleware(request, reply, next))
                }),
                inner,
            ),
            Handler::Async(inner) => Handler::Async(map.around_async(inner)),
            Handler::AsyncMiddleware(inner) => Handler::AsyncMiddleware(map.around_async(inner)),
        }
    }

    fn of_result(&self, result: Result<Sent, Error>) -> Result<Sent, Error> {
        match result {
            Ok(sent) => Ok(sent.map_passed(|handler| self.clone().around_async(handler))),
            Err(error) => Err(self.apply(error)),
        }
    }

    fn around_async(self, handler: AsyncHandler) -> AsyncHandler {
        AsyncHandler::of_futures(move |request| {
            let (response, map) = (handler.call(request), self.clone());
            Box::pin(async move { response.await.map_err(|error| map.apply(error)) })
        })
    }

    fn apply(&self, error: Error) -> Error {
        match &self.0 {
            Some(map) => map(error),
            None => error,
        }
    }
}
