//! A connection without a socket.

use std::fmt;
use std::future::poll_fn;
use std::net::Ipv4Addr;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use http::header::{CONTENT_LENGTH, HOST, TRANSFER_ENCODING};
use http::{HeaderMap, Method, Request, Response, StatusCode};

use crate::buffer::Output;
use crate::message::{BodyLength, ConnectionInfo, Headers, decimal};
use crate::proto::Connection;
use crate::proto::h1::{CONTINUE, Decoded, Decoder};
use crate::router::{Router, Routes};
use crate::service::{ConnContext, Limits, Service};
use crate::sys::Time;

/// The real state machine on a clock that stands still until it is told to move.
pub struct Session {
    routes: Routes,
    service: Service,
    connection: Connection,
    info: ConnectionInfo,
    /// A copy of the latest input, which a protocol may overwrite.
    input: Vec<u8>,
    out: Output,
}

impl Session {
    /// # Panics
    ///
    /// If the routes are not valid.
    pub fn new(router: Router, limits: Limits) -> Self {
        let routes = Routes::new(router).unwrap_or_else(|error| panic!("{error}"));
        let service = Service::new(limits, Default::default(), Time::ZERO);
        let connection = Connection::new(&service);
        let info =
            ConnectionInfo::new(Some((Ipv4Addr::LOCALHOST, 49152).into()), Default::default());
        Self { routes, service, connection, info, input: Vec::new(), out: Output::default() }
    }

    /// Lets the connection speak HTTP/2, if it starts with that preface.
    #[cfg(feature = "http2")]
    pub fn with_http2(mut self) -> Self {
        self.service.http2 = true;
        self.connection = Connection::new(&self.service);
        self
    }

    /// The bytes that the memory account holds.
    pub fn held_bytes(&self) -> usize {
        self.service.memory.total()
    }

    /// Delivers `input`, and returns what that adds to the output.
    pub fn feed(&mut self, input: &[u8]) -> &Output {
        self.out.clear();
        if !self.service.wakes.is_empty() {
            self.service.wakes.drain_into(&mut Vec::new());
        }
        if self.connection.deadline() <= self.service.now {
            self.connection.expire(&self.service);
        }
        self.input.clear();
        self.input.extend_from_slice(input);
        let Self { routes, service, connection, info, input, out } = self;
        let room = usize::MAX;
        let mut context = ConnContext { routes, service, out, room, direct: false, info, token: 0 };
        connection.advance(input, &mut context);
        // A large body is spliced in, which stops the output until it has been taken.
        while context.out.has_splice() {
            *context.out = context.out.parts(0).concat().into();
            connection.advance(&mut [], &mut context);
        }
        &self.out
    }

    /// Half-closes the connection, and returns what that adds to the output.
    pub fn end(&mut self) -> &Output {
        self.connection.end_input();
        self.feed(&[])
    }

    /// Lets time pass, and returns what that adds to the output.
    pub fn wait(&mut self, time: Duration) -> &Output {
        self.service.set_time(self.service.now + time);
        self.feed(&[])
    }

    /// Whether the server has ended the connection.
    pub fn is_over(&self) -> bool {
        self.connection.ending().is_some()
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").finish_non_exhaustive()
    }
}

/// Sends requests to a router in memory, through the same HTTP code that a server runs.
///
/// Each request has a connection of its own, from 127.0.0.1. The default limits apply, and no
/// timeout does. It is made for tests, so it panics where something is wrong.
///
/// ```
/// use corelane::{Router, TestClient};
///
/// let mut client = TestClient::new(Router::new().get("/", |_req, reply| reply.text("hi")));
/// assert_eq!(client.get("/").body(), b"hi");
/// assert_eq!(client.get("/elsewhere").status(), 404);
/// ```
#[derive(Debug)]
pub struct TestClient(Session);

impl TestClient {
    /// # Panics
    ///
    /// If the routes conflict or are not valid.
    pub fn new(router: Router) -> Self {
        Self(Session::new(router, Limits::new()))
    }

    /// Sends a `GET` for `target`, like [`send`](Self::send).
    pub fn get(&mut self, target: &str) -> Response<Vec<u8>> {
        self.send(Request::get(target).body([]).expect("the target is not valid"))
    }

    /// Sends `request`, with a `Host` and a `Content-Length` if it has none. For no body, give `""`.
    ///
    /// # Panics
    ///
    /// If the handler has to wait, which takes [`send_async`](Self::send_async), or if its body
    /// breaks off.
    pub fn send(&mut self, request: Request<impl AsRef<[u8]>>) -> Response<Vec<u8>> {
        let mut response = std::pin::pin!(self.send_async(request));
        // A body that is always ready still yields now and then.
        for _ in 0..1024 {
            if let Poll::Ready(it) = response.as_mut().poll(&mut Context::from_waker(Waker::noop()))
            {
                return it;
            }
        }
        panic!("the handler has to wait: use `send_async`");
    }

    /// Like [`send`](Self::send) for any handler, which runs on the caller's task. It returns when the
    /// body has ended, so an endless stream takes a real server.
    pub async fn send_async(&mut self, request: Request<impl AsRef<[u8]>>) -> Response<Vec<u8>> {
        let session = &mut self.0;
        session.connection = Connection::new(&session.service);
        let mut wire = session.feed(&serialise(&request)).parts(0).concat();
        poll_fn(|cx| {
            session.service.wakes.set_worker(cx.waker().clone());
            wire.extend(session.feed(&[]).parts(0).concat());
            if session.is_over() || session.connection.is_idle() {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await;
        parse_response(&wire, request.method()).expect("the response is incomplete")
    }
}

fn serialise(request: &Request<impl AsRef<[u8]>>) -> Vec<u8> {
    let body = request.body().as_ref();
    let mut headers = request.headers().clone();
    headers.entry(HOST).or_insert(const { http::HeaderValue::from_static("localhost") });
    if !body.is_empty() && !headers.contains_key(TRANSFER_ENCODING) {
        headers.entry(CONTENT_LENGTH).or_insert(body.len().into());
    }
    let mut wire = format!("{} {} HTTP/1.1\r\n", request.method(), request.uri()).into_bytes();
    for (name, value) in &headers {
        wire.extend([name.as_ref(), &b": "[..], value.as_bytes(), b"\r\n"].concat());
    }
    [&wire, &b"\r\n"[..], body].concat()
}

fn parse_response(wire: &[u8], method: &Method) -> Option<Response<Vec<u8>>> {
    let wire = wire.strip_prefix(CONTINUE).unwrap_or(wire);
    let (head, mut rest) = wire.split_at(memchr::memmem::find(wire, b"\r\n\r\n")? + 4);
    let mut headers = HeaderMap::new();
    for (name, value) in Headers::in_lines(&head[memchr::memchr(b'\n', head)? + 1..]) {
        headers.append(http::HeaderName::from_bytes(name).ok()?, value.try_into().ok()?);
    }
    let length = match headers.get(CONTENT_LENGTH) {
        _ if method == Method::HEAD => BodyLength::Exactly(0),
        Some(length) => BodyLength::Exactly(decimal(length.as_bytes())?),
        None if headers.contains_key(TRANSFER_ENCODING) => BodyLength::Unknown,
        None => BodyLength::Exactly(0),
    };
    let mut response = Response::new(Vec::new());
    *response.status_mut() = StatusCode::from_bytes(head.get(9..12)?).ok()?;
    *response.headers_mut() = headers;
    let mut decoder = Decoder::new(length);
    loop {
        match decoder.next(&mut rest, usize::MAX, &Limits::new()).ok()? {
            Decoded::Data(data) => response.body_mut().extend_from_slice(data),
            Decoded::End(_) => return Some(response),
            Decoded::NeedMore => return None,
        }
    }
}
