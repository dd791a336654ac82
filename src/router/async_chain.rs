//! How async middleware joins what is inline.

use std::rc::Rc;

use http::Response;

use super::async_next::AsyncNext;
use super::middleware::{self, Middleware};
use super::route::{Route, RouteKind};
use crate::handler::{
    AsyncHandler, AsyncRequest, Body, CallState, Error, ErrorHandler, Handler, OwnedReply,
};

/// A route's handler with some of its middleware around it, in the form of the outermost so far.
enum Chain {
    Inline(Rc<Handler>),
    Async(AsyncHandler),
}

/// Puts middleware of both kinds, from the innermost to the outermost, around a route's handler.
pub(super) fn chain(route: &Route, middleware: &[Middleware]) -> Rc<Handler> {
    let mut chain = match (&route.passes_to, middleware.first()) {
        (Some(handler), Some(Middleware::Async(_))) => {
            Chain::Async(unless_refused(handler.clone()))
        }
        _ => Chain::Inline(middleware::unless_refused(Rc::clone(&route.handler))),
    };
    for middleware in middleware {
        chain = match middleware {
            Middleware::Inline(outer) => {
                Chain::Inline(middleware::around(outer, chain.into_inline(route)))
            }
            Middleware::Async(around) => Chain::Async(around(chain.into_next(route))),
        };
    }
    chain.into_inline(route)
}

impl Chain {
    fn into_next(self, route: &Route) -> AsyncNext {
        let (on_error, takes_body) = (route.on_error.clone(), route.kind == RouteKind::Inline);
        let handler = match self {
            Self::Async(handler) => handler,
            Self::Inline(handler) => AsyncHandler(Rc::new(move |request| {
                Box::pin(call_inline(Rc::clone(&handler), takes_body, on_error.clone(), request))
            })),
        };
        AsyncNext { handler, on_error: route.on_error.clone() }
    }

    fn into_inline(self, route: &Route) -> Rc<Handler> {
        if let Self::Inline(handler) = self {
            return handler;
        }
        let next = self.into_next(route);
        let handler = AsyncHandler(Rc::new(move |request| {
            let next = next.clone();
            Box::pin(async move { Ok(next.run(request).await) })
        }));
        Rc::new(move |_, reply| reply.pass(&handler))
    }
}

fn unless_refused(handler: AsyncHandler) -> AsyncHandler {
    AsyncHandler(Rc::new(move |request| {
        match CallState::of(&request).and_then(|call| call.refusal.as_ref()) {
            Some(refusal) => Box::pin(std::future::ready(Err(Error::refused(refusal)))),
            None => (handler.0)(request),
        }
    }))
}

/// `takes_body` says that the route is an inline one, and so gets its body whole.
async fn call_inline(
    handler: Rc<Handler>,
    takes_body: bool,
    on_error: Option<ErrorHandler>,
    mut request: AsyncRequest,
) -> Result<Response<Body>, Error> {
    let body = match CallState::of(&request).and_then(|call| call.refusal.clone()) {
        Some(refusal) => Err(refusal),
        None if takes_body => request.body_mut().peek_all().await,
        None => Ok(bytes::Bytes::new()),
    };
    let mut reply = OwnedReply::of_call(&*handler, &request, body.as_deref(), on_error.as_ref());
    let Some(handler) = reply.passed_to() else { return Ok(reply.into_response(request.method())) };
    let mut response = AsyncNext { handler, on_error }.run(request).await;
    reply.add_headers_to(&mut response);
    Ok(response)
}
