//! The routes of the service, and the middleware around them.

mod devices;
mod notes;
mod uploads;
mod users;

use std::sync::Arc;
use std::time::Duration;

use corelane::http::header::{AUTHORIZATION, CONTENT_TYPE, LOCATION};
use corelane::http::{HeaderName, HeaderValue, Request};
use corelane::{Error, Reply, RequestBody, RequestExt, Router, Sent, ShutdownHandle};
use serde_json::json;
use tower_http::cors::CorsLayer;
use tower_http::request_id::{MakeRequestUuid, PropagateRequestIdLayer, SetRequestIdLayer};
use tower_http::trace::{DefaultOnResponse, TraceLayer};
use tracing::{Level, Span};

pub use devices::tls;
use notes::Notes;
use users::User;
pub use users::Users;

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

/// What all workers share.
#[derive(Debug)]
pub struct App {
    users: Arc<Users>,
    notes: Arc<Notes>,
    origin: HeaderValue,
}

impl App {
    /// `origin` is the web app whose scripts may call the service.
    pub fn new(users: Users, origin: HeaderValue) -> Self {
        Self { users: Arc::new(users), notes: Arc::new(Notes::new()), origin }
    }

    /// One worker's router.
    pub fn router(&self, server: ShutdownHandle) -> Router {
        let users = Arc::clone(&self.users);
        // A route that is added to this group cannot be left unguarded.
        let signed_in = Router::new()
            .get("/me", |req, reply| reply.json(User::of(req.extensions())?))
            .merge(notes::routes(&self.notes, server))
            .merge(uploads::routes())
            .wrap_async(async move |mut req, next| {
                let user = users.authenticate(req.headers()).await?;
                req.extensions_mut().insert(user);
                Ok(next.run(req).await)
            });
        let cors = CorsLayer::new()
            .allow_origin([self.origin.clone()])
            .allow_headers([AUTHORIZATION, CONTENT_TYPE])
            .expose_headers([LOCATION, REQUEST_ID]);
        let trace = TraceLayer::new_for_http()
            .make_span_with(span)
            .on_response(DefaultOnResponse::new().level(Level::INFO));

        // The middleware that is added last runs first.
        Router::new()
            .nest("/v1", signed_in)
            .get("/device", devices::identify)
            .handler_timeout(Duration::from_secs(30))
            .wrap(|req, reply, next| {
                next.run(req, reply.default_header("Cache-Control", "no-store"))
            })
            .layer(cors)
            .layer(PropagateRequestIdLayer::new(REQUEST_ID))
            .layer(trace)
            .layer(SetRequestIdLayer::new(REQUEST_ID, MakeRequestUuid))
            // This route comes after the middleware, so it is not traced and allocates nothing.
            .get("/health", |_req, reply| reply.text("ok"))
            .handle_error(json_error)
    }
}

fn json_error(error: &Error, reply: Reply<'_>) -> Result<Sent, Error> {
    reply.json(&json!({ "status": error.status().as_u16(), "error": error.message() }))
}

fn span(req: &Request<RequestBody>) -> Span {
    tracing::info_span!(
        "request",
        id = req.headers().get(REQUEST_ID).and_then(|id| id.to_str().ok()),
        method = %req.method(),
        route = req.matched_path(),
        client = req.client_ip().map(tracing::field::display),
    )
}
