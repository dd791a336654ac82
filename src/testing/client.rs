//! A client for users' tests.

use std::cell::RefCell;
use std::fmt;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http::{HeaderName, Request, Response};

use super::connection::{Clock, TestConnection};
use super::session::Session;
use super::wire;
use crate::config::Limits;
use crate::message::{REQUEST_ID, RequestIds};
use crate::proto::h1::{Decoded, Decoder};
use crate::router::Router;
use crate::state::WorkerState;
use crate::sys::Time;

/// Sends requests to a router in memory, through the same HTTP code that a server runs.
///
/// Each request has a connection of its own, from 127.0.0.1. Its extensions reach the handler. The
/// default limits and the routes' own apply, and timeouts follow tokio's clock, which a test may pause.
/// It is made for tests, so it panics where something is wrong.
///
/// ```
/// use corelane::{Router, TestClient};
///
/// let mut client = TestClient::new(Router::new().get("/", |_req, reply| reply.text("hi")));
/// assert_eq!(client.get("/").body(), b"hi");
/// assert_eq!(client.get("/elsewhere").status(), 404);
/// ```
#[derive(Debug)]
pub struct TestClient {
    server: Rc<RefCell<Session>>,
    clock: Clock,
}

impl TestClient {
    /// A client for `router`.
    ///
    /// # Panics
    ///
    /// If the routes conflict or are not valid.
    pub fn new(router: Router) -> Self {
        let server = Rc::new(RefCell::new(Session::new(router, Limits::new())));
        Self { server, clock: Clock::running() }
    }

    /// Sets the address that requests come from.
    #[must_use]
    pub fn peer_addr(self, address: SocketAddr) -> Self {
        self.server.borrow_mut().info.peer = Some(address);
        self
    }

    /// Changes the limits, as [`Server::limits`](crate::Server::limits) does.
    #[must_use]
    pub fn limits(self, change: impl FnOnce(Limits) -> Limits) -> Self {
        let mut server = self.server.borrow_mut();
        let limits = change(server.worker.limits.clone());
        let request_ids = server.worker.request_ids.take();
        server.worker = WorkerState::new(limits, Default::default(), Time::ZERO);
        server.worker.request_ids = request_ids;
        drop(server);
        self
    }

    /// Gives each request an id, as [`Server::request_id`](crate::Server::request_id) does.
    #[must_use]
    pub fn with_request_ids(self) -> Self {
        let ids = RequestIds::new(HeaderName::from_static(REQUEST_ID));
        self.server.borrow_mut().worker.request_ids = Some(Box::new(ids));
        self
    }

    /// Has requests come to the [listener](Router::listener) of this name.
    ///
    /// # Panics
    ///
    /// If the router has no routes for it.
    #[must_use]
    pub fn listener(self, name: &str) -> Self {
        let is_known = self.server.borrow().routes.has_listener(name);
        assert!(is_known, "the router has no routes for the listener {name:?}");
        self.server.borrow_mut().info.details_mut().listener = Some(name.into());
        self
    }

    /// Has requests come over TLS, with this name in SNI if there is one. No handshake takes place.
    #[cfg(feature = "tls")]
    #[must_use]
    pub fn tls(self, server_name: Option<&str>) -> Self {
        let name = server_name.map(|name| name.to_ascii_lowercase().into());
        self.server.borrow_mut().info.details_mut().tls.get_or_insert_default().server_name = name;
        self
    }

    /// Has requests come over TLS, from a client whose chain of certificates the listener has accepted.
    /// The client's own comes first.
    ///
    /// # Panics
    ///
    /// If `pem` holds no certificate.
    #[cfg(feature = "tls")]
    #[must_use]
    pub fn client_certificate(self, pem: impl AsRef<[u8]>) -> Self {
        use rustls::pki_types::CertificateDer;
        use rustls::pki_types::pem::PemObject;

        let chain: Result<Box<[_]>, _> = CertificateDer::pem_slice_iter(pem.as_ref()).collect();
        let chain = chain.expect("the client's certificate is not valid PEM");
        assert!(!chain.is_empty(), "the text holds no certificate in PEM");
        self.server.borrow_mut().info.details_mut().tls.get_or_insert_default().certificates =
            chain;
        self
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
        let mut response = std::pin::pin!(self.collect(request, Clock::Stopped));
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
    /// body has ended, so an endless stream takes [`open`](Self::open).
    ///
    /// # Panics
    ///
    /// If the body breaks off.
    pub async fn send_async(&mut self, request: Request<impl AsRef<[u8]>>) -> Response<Vec<u8>> {
        self.collect(request, self.clock).await
    }

    /// Like [`send_async`](Self::send_async), but it returns as soon as the head is there.
    ///
    /// Other requests may be sent while the body is open.
    pub async fn open(&mut self, request: Request<impl AsRef<[u8]>>) -> Response<TestBody> {
        self.head(request, self.clock).await
    }

    async fn head(&self, request: Request<impl AsRef<[u8]>>, clock: Clock) -> Response<TestBody> {
        let mut connection = TestConnection::new(&self.server, clock, &request);
        let head = poll_fn(|cx| {
            connection.turn(cx);
            if let Some(head) = wire::take_head(&mut connection.received, request.method()) {
                return Poll::Ready(head);
            }
            wait(&mut connection, cx)
        });
        head.await.map(|length| TestBody {
            connection,
            decoder: Some(Decoder::new(length)),
            read: 0,
        })
    }

    async fn collect(&self, request: Request<impl AsRef<[u8]>>, clock: Clock) -> Response<Vec<u8>> {
        let (head, mut body) = self.head(request, clock).await.into_parts();
        let mut bytes = Vec::new();
        while let Some(chunk) = body.chunk().await {
            bytes.extend_from_slice(&chunk);
        }
        Response::from_parts(head, bytes)
    }
}

/// Waits for more of a response.
fn wait<T>(connection: &mut TestConnection, cx: &mut Context<'_>) -> Poll<T> {
    assert!(!connection.is_done(), "the response is incomplete");
    connection.set_timer(cx);
    Poll::Pending
}

/// The body of a response that a [`TestClient`] has [opened](TestClient::open).
///
/// The handler's stream is polled only while the body is read. Dropping the body drops the stream,
/// as a client that leaves does.
pub struct TestBody {
    connection: TestConnection,
    /// `None` once the body has ended.
    decoder: Option<Decoder>,
    /// How much of what the connection has received is decoded.
    read: usize,
}

impl TestBody {
    /// The next piece, as the handler's stream has yielded it, or `None` at the end.
    ///
    /// # Panics
    ///
    /// If the body breaks off.
    pub async fn chunk(&mut self) -> Option<Bytes> {
        poll_fn(|cx| {
            if let Some(chunk) = self.decode() {
                return Poll::Ready(Some(chunk));
            }
            self.connection.received.drain(..std::mem::take(&mut self.read));
            if !self.connection.is_done() {
                self.connection.turn(cx);
            }
            match self.decode() {
                None if self.decoder.is_none() && self.connection.is_done() => Poll::Ready(None),
                None => wait(&mut self.connection, cx),
                chunk => Poll::Ready(chunk),
            }
        })
        .await
    }

    /// The next piece among the bytes that have been received.
    fn decode(&mut self) -> Option<Bytes> {
        let mut rest = &self.connection.received[self.read..];
        let decoded = self.decoder.as_mut()?.next(&mut rest, usize::MAX, &Limits::new());
        self.read = self.connection.received.len() - rest.len();
        match decoded.expect("the response is incomplete") {
            Decoded::Data(data) => return Some(Bytes::copy_from_slice(data)),
            Decoded::End(_) => self.decoder = None,
            Decoded::NeedMore => {}
        }
        None
    }
}

impl fmt::Debug for TestBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestBody").finish_non_exhaustive()
    }
}
