//! Has hyper make an `OnUpgrade`, which has no public constructor.
//!
//! hyper's HTTP/1 server reads a made-up upgrade request from memory. The `OnUpgrade` of that request
//! resolves to the server's I/O once the server has written its 101, which goes nowhere.

use std::cell::Cell;
use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use http::{Response, StatusCode};
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;

use super::socket::Socket;

const REQUEST: &[u8] = b"GET / HTTP/1.1\r\nupgrade: any\r\n\r\n";

/// hyper's server, halted between the request and the 101.
pub(super) struct Handshake {
    server: Pin<Box<dyn Future<Output = hyper::Result<()>>>>,
    may_answer: Rc<Cell<bool>>,
}

impl Handshake {
    pub(super) fn begin(socket: Socket) -> (Self, Option<OnUpgrade>) {
        let on_upgrade = Rc::new(Cell::new(None));
        let may_answer = Rc::new(Cell::new(false));
        let service = service_fn({
            let (on_upgrade, may_answer) = (Rc::clone(&on_upgrade), Rc::clone(&may_answer));
            move |request| {
                on_upgrade.set(Some(hyper::upgrade::on(request)));
                let may_answer = Rc::clone(&may_answer);
                poll_fn(
                    move |_| if may_answer.get() { Poll::Ready(switch()) } else { Poll::Pending },
                )
            }
        });
        let server = http1::Builder::new()
            .auto_date_header(false)
            .header_read_timeout(None)
            .serve_connection(Io { step: HandshakeStep::Request, socket }, service)
            .with_upgrades();
        let mut handshake = Self { server: Box::pin(server), may_answer };
        let poll = handshake.poll();
        debug_assert!(poll.is_pending(), "the server waits for leave to answer");
        (handshake, on_upgrade.take())
    }

    /// Resolves the `OnUpgrade`.
    pub(super) fn finish(mut self) {
        self.may_answer.set(true);
        let poll = self.poll();
        debug_assert!(matches!(poll, Poll::Ready(Ok(()))), "nothing in memory has to wait");
    }

    fn poll(&mut self) -> Poll<hyper::Result<()>> {
        self.server.as_mut().poll(&mut Context::from_waker(Waker::noop()))
    }
}

fn switch() -> Result<Response<String>, Infallible> {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
    Ok(response)
}

enum HandshakeStep {
    /// hyper has yet to read the made-up request.
    Request,
    /// hyper has yet to write its 101.
    Response,
    Upgraded,
}

/// What hyper serves, and then hands to the service.
struct Io {
    step: HandshakeStep,
    socket: Socket,
}

impl Read for Io {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        mut buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        match self.step {
            HandshakeStep::Request => {
                buffer.put_slice(REQUEST);
                self.step = HandshakeStep::Response;
                Poll::Ready(Ok(()))
            }
            HandshakeStep::Response => Poll::Pending,
            HandshakeStep::Upgraded => self.socket.poll_read(cx, buffer),
        }
    }
}

impl Write for Io {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if matches!(self.step, HandshakeStep::Upgraded) {
            return self.socket.poll_write(cx, bytes);
        }
        if bytes.ends_with(b"\r\n\r\n") {
            self.step = HandshakeStep::Upgraded;
        }
        Poll::Ready(Ok(bytes.len()))
    }

    /// What has been written is on its way without a flush, as it is on a socket.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.shut_down();
        Poll::Ready(Ok(()))
    }
}
