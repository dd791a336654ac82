//! HTTP/1.1 as real clients speak it, on real sockets and on both backends.

mod limits;
mod ordinary;
mod refused;
mod replies;
mod timeouts;

use corelane::{Backend, Error, Limits, Router, ServerHandle, StatusCode};

use crate::common::{self, Client};

fn router() -> Router {
    let roomy = Router::new().post("/roomy", |req, reply| reply.display(req.body().len()));
    Router::new()
        .get("/", |_req, reply| reply.text("hello"))
        .any("/echo", |req, reply| reply.bytes(req.body()))
        .get("/query", |req, reply| reply.text(req.query().unwrap_or("none")))
        .get("/header/{name}", |req, reply| {
            reply.text(req.header(&req.param("name")?).unwrap_or("none"))
        })
        .get("/status/{code}", |req, reply| reply.status(req.param_as("code")?).text("body"))
        .get("/bytes/{n}", |req, reply| reply.display("x".repeat(req.param_as("n")?)))
        .get("/set/{name}/{value}", |req, reply| {
            reply.header(req.param("name")?, &*req.param("value")?).text("set")
        })
        .get("/panic", |_req, reply| {
            reply.display(std::fmt::from_fn(|f| f.write_str("half").map(|()| panic!("on purpose"))))
        })
        .get("/fail", |_req, reply| {
            let _ = reply.header("X-Lost", "yes").text("finished");
            Err(Error::new(StatusCode::CONFLICT, "two\nlines"))
        })
        .get("/secret", |_req, _reply| Err(std::io::Error::other("the password").into()))
        .post("/json", |req, reply| reply.json(&req.json::<serde_json::Value>()?))
        .post("/number", |req, reply| reply.json(&req.json::<u8>()?))
        .merge(roomy.max_body(4 << 20))
}

struct Site(ServerHandle);

impl Site {
    fn new(backend: Backend) -> Self {
        Self::with(backend, common::limits())
    }

    fn with(backend: Backend, limits: Limits) -> Self {
        Self(common::start(common::server(backend).limits(|_| limits), router))
    }

    fn connect(&self) -> Client {
        Client::connect(self.0.local_addr())
    }

    /// The answer to these bytes, on a connection of their own.
    #[track_caller]
    fn ask(&self, request: impl AsRef<[u8]>) -> common::Response {
        self.connect().send(request).response()
    }
}

const GET: &str = "GET / HTTP/1.1\r\nHost: a\r\n\r\n";
const POST: &str = "POST /echo HTTP/1.1\r\nHost: a\r\n";
