//! The server that the cases run against.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use corelane::http::{HeaderMap, Request, Response};
use corelane::http_body::Frame;
use corelane::{
    Backend, Body, Bytes, Error, LogFormat, RequestBody, RequestExt, Router, ServerHandle,
    StatusCode, response,
};
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, Full, StreamBody};
use serde_json::json;
use tempfile::NamedTempFile;

use crate::client::{Caller, Column};
use crate::common::any_client::test_certificate;
use crate::common::{self, Client, PATIENCE, eventually};

pub const MAX_BODY: usize = 400_000;
pub const MAX_HEAD: usize = 20_000;
pub const MAX_HEADERS: usize = 20;
pub const MAX_REQUEST_LINE: usize = 1000;
/// The timeout of the routes that are to run out of time.
const SHORT: Duration = Duration::from_millis(50);

pub struct Site {
    pub column: Column,
    handle: Mutex<Option<ServerHandle>>,
    addresses: Vec<std::net::SocketAddr>,
    admin: std::net::SocketAddr,
    log: NamedTempFile,
    /// Each handler that waits holds a clone.
    waiting: Arc<()>,
}

impl Site {
    pub fn start(backend: Backend, column: Column) -> Self {
        let (log, waiting) = (NamedTempFile::new().unwrap(), Arc::new(()));
        let server = common::server(backend)
            .listen_tls("127.0.0.1:0", test_certificate())
            .http3(column == Column::Http3)
            .admin("127.0.0.1:0")
            .access_log(log.path())
            .access_log_format(LogFormat::Json)
            .limits(|limits| {
                let limits = limits.max_body(MAX_BODY).max_request_line(MAX_REQUEST_LINE);
                limits.max_head(MAX_HEAD).max_headers(MAX_HEADERS).shutdown_timeout(PATIENCE)
            });
        let weak = Arc::downgrade(&waiting);
        let handle = common::start(server, move || router(weak.clone()));
        let (addresses, admin) = (handle.local_addrs().to_vec(), handle.admin_addr().unwrap());
        Self { column, handle: Mutex::new(Some(handle)), addresses, admin, log, waiting }
    }

    pub fn connect(&self) -> Caller {
        Caller::connect(self.column, &self.addresses)
    }

    pub fn waiting_handlers(&self) -> usize {
        Arc::strong_count(&self.waiting) - 1
    }

    pub fn shutdown(&self) {
        self.handle.lock().unwrap().take().unwrap().shutdown().unwrap();
    }

    pub fn is_draining(&self) -> bool {
        Client::connect(self.admin).get("/ready").status == 503
    }

    /// The counters of replies and faults, by names such as `replies 2xx` or `panics`.
    pub fn counters(&self) -> BTreeMap<String, u64> {
        let page = Client::connect(self.admin).get("/metrics");
        let mut counters = BTreeMap::new();
        for line in page.text().lines().filter_map(|line| line.strip_prefix("corelane_")) {
            let Some((name, rest)) = line.split_once("_total{") else { continue };
            if matches!(name, "replies" | "refusals" | "timeouts" | "panics") {
                let label = rest.split('"').skip(1).step_by(2).find(|&label| label != "0");
                let name = label.map_or(name.to_owned(), |label| format!("{name} {label}"));
                counters.insert(name, rest.rsplit(' ').next().unwrap().parse().unwrap());
            }
        }
        counters
    }

    /// Waits for `count` lines of the access log, and returns the status and the length in each.
    pub fn logged(&self, count: usize) -> Vec<(u64, u64)> {
        let read = || std::fs::read_to_string(self.log.path()).unwrap();
        eventually("the access log's lines", || read().matches('\n').count() >= count);
        let fields = |line: &str| {
            let line: serde_json::Value = serde_json::from_str(line).unwrap();
            (line["status"].as_u64().unwrap(), line["bytes"].as_u64().unwrap())
        };
        read().lines().map(fields).collect()
    }
}

fn router(waiting: std::sync::Weak<()>) -> Router {
    let group = || {
        routes(waiting.clone())
            .fallback(|_req, _reply| Err(Error::from_status(StatusCode::NOT_FOUND)))
    };
    let wrapped =
        group().wrap(|req, reply, next| next.run(req, reply.header("X-Middleware", "seen")));
    let awaited = group().wrap_async(async |req, next| {
        let mut response = next.run(req).await;
        tokio::task::yield_now().await;
        response.headers_mut().append("x-middleware", "seen".parse()?);
        Ok(response)
    });
    routes(waiting.clone()).nest("/wrapped", wrapped).nest("/awaited", awaited)
}

fn routes(waiting: std::sync::Weak<()>) -> Router {
    let wait = move || {
        let waiting = waiting.clone();
        async move |_req: Request<RequestBody>| {
            let _alive = waiting.upgrade();
            pending().await
        }
    };
    let impatient = Router::new()
        .post("/inline", |req, reply| reply.bytes(req.body()))
        .post_async("/async", collect)
        .body_timeout(SHORT);
    let hurried = Router::new()
        .post("/inline", |req, reply| reply.bytes(req.body()))
        .post_async("/async", collect)
        .body_total_timeout(SHORT);
    let guarded = Router::new()
        .any("/inline", |_req, _reply| Err(Error::new(StatusCode::CONFLICT, "taken")))
        .any_async("/async", async |_req| Err(Error::new(StatusCode::CONFLICT, "taken")))
        .wrap(|req, reply, next| match req.header("authorization") {
            Some(_) => next.run(req, reply.header("X-Guard", "passed")),
            None => reply.status(StatusCode::UNAUTHORIZED).text("who?"),
        });
    let mut router = Router::new()
        .get_async("/late", wait())
        .handler_timeout(SHORT)
        .merge(Router::new().get_async("/wait/cancels", wait()).cancel_on_close(true))
        .get_async("/wait", wait())
        .nest("/impatient", impatient)
        .nest("/hurried", hurried)
        .nest("/guarded", guarded)
        .nest("/inline", inline_routes())
        .nest("/async", async_routes());
    let collector = router.async_handler(collect);
    router.post("/passed", move |_req, reply| reply.pass(&collector))
}

fn inline_routes() -> Router {
    Router::new()
        .get("/text", |_req, reply| reply.text("hello"))
        .get("/bytes/{len}", |req, reply| reply.bytes(vec![b'x'; req.param_as("len")?]))
        .get("/status/{code}", |req, reply| reply.status(req.param_as("code")?).text("body"))
        .get("/headers", |_req, reply| {
            let reply = reply.header("Set-Cookie", "a").header("Set-Cookie", "b");
            reply.header("Server", "mine").header("Content-Length", "99").text("hello")
        })
        .get("/bad-header", |_req, reply| reply.header("X-Bad", "a\r\nb").text("hello"))
        .get("/seen/{name}", |req, reply| {
            let is_local = req.peer_addr().is_some_and(|peer| peer.ip().is_loopback());
            let (host, note) = (req.header("host"), req.header("x-note"));
            reply.json(&json!([req.param("name")?, req.query(), host, note, is_local]))
        })
        .get("/error", |_req, _reply| Err(Error::internal("a secret")))
        .get("/panic", |_req, _reply| panic!("on purpose"))
        .post("/echo", |req, reply| reply.bytes(req.body()))
}

fn async_routes() -> Router {
    Router::new()
        .get_async("/text", async |_req| Ok(response::text("hello")))
        .get_async("/bytes/{len}", async |req| {
            Ok(Response::new(vec![b'x'; req.param("len")?.parse()?].into()))
        })
        .get_async("/status/{code}", async |req| {
            Ok(Response::builder().status(&*req.param("code")?).body("body".into())?)
        })
        .get_async("/headers", async |_req| {
            let head = Response::builder().header("Set-Cookie", "a").header("Set-Cookie", "b");
            Ok(head.header("Server", "mine").header("Content-Length", "99").body("hello".into())?)
        })
        .get_async("/seen/{name}", async |req| {
            let is_local = req.peer_addr().is_some_and(|peer| peer.ip().is_loopback());
            let header = |name| req.headers().get(name).and_then(|value| value.to_str().ok());
            let (host, note) = (header("host"), header("x-note"));
            response::json(&json!([req.param("name")?, req.uri().query(), host, note, is_local]))
        })
        .get_async("/error", async |_req| Err(Error::internal("a secret")))
        .get_async("/panic", async |_req| panic!("on purpose"))
        .post_async("/echo", collect)
        .get_async("/sleep/{then}", async |req| {
            tokio::time::sleep(2 * SHORT).await;
            assert!(req.param("then")? != "panic", "on purpose");
            Ok(response::text("slept"))
        })
        .post_async("/ignore", async |_req| Ok(response::text("ignored")))
        .post_async("/relay", async |req| Ok(Response::new(Body::new(req.into_body()))))
        .post_async("/trailers", async |req| {
            let body = req.into_body().collect().await?;
            let sum = body.trailers().and_then(|trailers| trailers.get("x-sum"));
            Ok(response::text(sum.map_or(Vec::new(), |sum| sum.as_bytes().to_vec())))
        })
        .get_async("/trailers", async |_req| {
            let trailers = HeaderMap::from_iter([("x-sum".parse()?, "5".parse()?)]);
            let frames = [Frame::data(Bytes::from("hello")), Frame::trailers(trailers)];
            let frames = stream::iter(frames).map(Ok::<_, Infallible>);
            Ok(Response::new(Body::new(StreamBody::new(frames))))
        })
        .get_async("/trailed/{len}", trailed)
        .merge(Router::new().get_async("/compressed/{len}", trailed).compress())
        .get_async("/stream/{parts}", stream_parts)
}

/// A body of a known length with trailers. A query has the head announce them.
async fn trailed(req: Request<RequestBody>) -> Result<Response<Body>, Error> {
    let trailers = HeaderMap::from_iter([("x-sum".parse()?, "5".parse()?)]);
    let body = Full::new(Bytes::from(vec![b'x'; req.param_as("len")?]));
    let body = body.with_trailers(async {
        tokio::task::yield_now().await;
        Some(Ok(trailers))
    });
    let mut head = Response::builder().header("content-type", "text/plain");
    if req.uri().query().is_some() {
        head = head.header("trailer", "x-sum");
    }
    Ok(head.body(Body::new(body))?)
}

async fn collect(mut req: Request<RequestBody>) -> Result<Response<Body>, Error> {
    Ok(Response::new(req.body_mut().bytes().await?.into()))
}

/// Streams the parts between commas, of which `fail` and `panic` do that. A query is the length.
async fn stream_parts(req: Request<RequestBody>) -> Result<Response<Body>, Error> {
    let parts: Vec<_> = req.param("parts")?.split(',').map(str::to_owned).collect();
    let parts = stream::iter(parts).map(|part| match part.as_str() {
        "fail" => Err("on purpose"),
        "panic" => panic!("on purpose"),
        _ => Ok(part),
    });
    let mut head = Response::builder();
    if let Some(length) = req.uri().query() {
        head = head.header("content-length", length);
    }
    Ok(head.body(Body::from_stream(parts))?)
}
