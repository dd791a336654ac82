//! A connection in memory, on a clock that moves only when it is told to.

use std::convert::Infallible;
use std::time::Duration;

use corelane::http::Response;
use corelane::internal::Session;
use corelane::{Body, Bytes, Limits, Router, response};
use futures_util::stream;

use crate::common::http2::*;

pub const MOMENT: Duration = Duration::from_millis(1);

pub struct Link {
    pub session: Session,
    pub seen: Transcript,
}

impl Link {
    /// One with the default limits, and with windows that never shut.
    pub fn new() -> Self {
        Self::open(Limits::new(), wide_opening())
    }

    pub fn open(limits: Limits, opening: Vec<u8>) -> Self {
        Self::over(Session::new(router(), limits), opening)
    }

    pub fn over(session: Session, opening: Vec<u8>) -> Self {
        let mut link = Self { session: session.with_http2(), seen: Transcript::default() };
        link.send(opening);
        link
    }

    /// Delivers `bytes` in one read. Returns the length of the output.
    pub fn send(&mut self, bytes: impl IntoIterator<Item = u8>) -> usize {
        let output = self.session.feed(&Vec::from_iter(bytes)).parts(0).concat();
        self.seen.read(&output);
        output.len()
    }

    pub fn wait(&mut self, time: Duration) {
        self.seen.read(&self.session.wait(time).parts(0).concat());
    }

    /// Lets `time` pass, and checks that `has_happened` becomes true at its end and no sooner.
    #[track_caller]
    pub fn expect_after(&mut self, time: Duration, has_happened: impl Fn(&Transcript) -> bool) {
        self.wait(time - MOMENT);
        assert!(!has_happened(&self.seen), "it has happened too soon");
        self.wait(MOMENT);
        assert!(has_happened(&self.seen), "it has not happened");
    }

    /// Checks that a request on this new stream is answered.
    #[track_caller]
    pub fn assert_serves(&mut self, stream: u32) {
        self.send(get(stream, "/"));
        assert_eq!(self.seen.goaway, None);
        assert_eq!(self.seen.answer(stream).whole(), (200, "hello"));
    }
}

pub fn router() -> Router {
    let unlimited = Router::new()
        .post_async("/unlimited", async |mut req| Ok(response::text(count(req.body_mut()).await?)))
        .max_body(usize::MAX);
    Router::new()
        .post_async("/patient", async |mut req| Ok(response::text(count(req.body_mut()).await?)))
        .body_timeout(Duration::from_secs(600))
        .merge(unlimited)
        .get("/", |_req, reply| reply.text("hello"))
        .get("/bytes/{len}", |req, reply| reply.bytes(vec![b'x'; req.param_as("len")?]))
        .get("/header/{name}", |req, reply| {
            reply.text(req.header(&req.param("name")?).unwrap_or(""))
        })
        .post("/inline", |req, reply| reply.display(req.body().len()))
        .post_async("/count", async |mut req| Ok(response::text(count(req.body_mut()).await?)))
        .post_async("/relay", async |req| Ok(Response::new(Body::new(req.into_body()))))
        .any_async("/deaf", async |_req| Ok(response::text("no body is needed")))
        .any_async("/wait", async |_req| std::future::pending().await)
        .get_async("/endless", async |_req| {
            let block = Ok::<_, Infallible>(Bytes::from(vec![b'x'; 100_000]));
            Ok(Response::new(Body::from_stream(stream::repeat(block))))
        })
}

async fn count(body: &mut corelane::RequestBody) -> Result<String, corelane::Error> {
    let mut total = 0;
    while let Some(chunk) = body.chunk().await? {
        total += chunk.len();
    }
    Ok(total.to_string())
}
