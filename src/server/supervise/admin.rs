//! The admin listener: one more worker, which is not pinned, and whose requests are not counted.

use std::sync::Arc;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};

use super::health::Health;
use crate::config::{Backend, Config, Limits};
use crate::handler::{AsyncHandler, Body, response};
use crate::router::Router;

/// `/ready` and `/metrics` await the program's functions, so that `/live` never waits behind them.
/// Their futures need no runtime.
pub(crate) fn router(health: &Arc<Health>) -> Router {
    let [live, ready, metrics] = [(); 3].map(|()| Arc::clone(health));
    let live = AsyncHandler::new(async move |_| Ok(probe(live.live(), "live\n")));
    let ready = AsyncHandler::new(async move |_| Ok(probe(ready.ready().await, "ready\n")));
    let metrics = AsyncHandler::new(async move |_| {
        let mut page = response::text(metrics.metrics().await);
        let format = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
        page.headers_mut().insert(CONTENT_TYPE, format);
        Ok(page)
    });
    Router::new()
        .get("/live", move |_, reply| reply.pass(&live))
        .get("/ready", move |_, reply| reply.pass(&ready))
        .get("/metrics", move |_, reply| reply.pass(&metrics))
}

fn probe(state: Result<(), String>, good: &'static str) -> Response<Body> {
    let Err(why) = state else { return response::text(good) };
    let mut refusal = response::text(why + "\n");
    *refusal.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
    refusal
}

/// The admin listener has settings of its own, so that none of the service's can lock a probe
/// out. A scraper keeps its connection open, and must not hold up the end of the process for long.
pub(crate) fn config() -> Config {
    let limits = Limits::new()
        .max_connections(256)
        .max_head(16 << 10)
        .max_body(4 << 10)
        .drain_grace(Duration::from_millis(250))
        .shutdown_timeout(Duration::from_secs(1));
    Config { backend: Backend::Epoll, http2: false, limits, ..Config::default() }
}
