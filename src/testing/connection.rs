//! The connection of one of a test client's requests.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Context;

use http::Request;

use super::session::Session;
use super::wire;
use crate::buffer::Output;
use crate::message::ConnectionInfo;
use crate::proto::Connection;
use crate::service::ConnContext;
use crate::state::WakeQueue;
use crate::sys::Time;

/// Whether time passes for the server.
#[derive(Clone, Copy, Debug)]
pub(super) enum Clock {
    Stopped,
    /// It follows tokio's clock, from this instant and this time on.
    #[cfg(feature = "tokio")]
    Since(tokio::time::Instant, Time),
}

impl Clock {
    /// Without tokio, no handler waits.
    pub(super) fn running() -> Self {
        #[cfg(feature = "tokio")]
        return Self::Since(tokio::time::Instant::now(), Time::now());
        #[cfg(not(feature = "tokio"))]
        Self::Stopped
    }
}

pub(super) struct TestConnection {
    connection: Connection,
    info: ConnectionInfo,
    /// The routes and the worker's state, which all of a client's connections share.
    server: Rc<RefCell<Session>>,
    /// It has a queue of its own, since each connection may be read by another task.
    wakes: Arc<WakeQueue>,
    #[cfg_attr(not(feature = "tokio"), expect(dead_code))]
    clock: Clock,
    #[cfg(feature = "tokio")]
    timer: Option<std::pin::Pin<Box<tokio::time::Sleep>>>,
    /// What the server has yet to get.
    request: Vec<u8>,
    /// What the server has sent, and the client has yet to read.
    pub(super) received: Vec<u8>,
}

impl TestConnection {
    pub(super) fn new(
        server: &Rc<RefCell<Session>>,
        clock: Clock,
        request: &Request<impl AsRef<[u8]>>,
    ) -> Self {
        let mut info = server.borrow().info.clone();
        info.details_mut().extensions = Some(Box::new(request.extensions().clone()));
        Self {
            info,
            connection: Connection::new(&server.borrow().worker),
            server: Rc::clone(server),
            wakes: Arc::default(),
            clock,
            #[cfg(feature = "tokio")]
            timer: None,
            request: wire::serialise(request),
            received: Vec::new(),
        }
    }

    /// Whether the server has no more to do for the request.
    pub(super) fn is_done(&self) -> bool {
        self.request.is_empty() && (self.connection.is_idle() || self.connection.ending().is_some())
    }

    /// Gives the server a turn. Unless it is then done, `cx` is woken when another is due.
    pub(super) fn turn(&mut self, cx: &mut Context<'_>) {
        self.wakes.set_worker(cx.waker().clone());
        self.wakes.drain_into(&mut Vec::new());
        if !self.request.is_empty() {
            self.server.borrow_mut().worker.set_time(Time::now());
        }
        #[cfg(feature = "tokio")]
        self.read_clock();
        let Session { routes, worker, service, .. } = &mut *self.server.borrow_mut();
        let info = &self.info;
        worker.wakes = Arc::clone(&self.wakes);
        let (out, room) = (&mut Output::default(), worker.limits.max_unsent.max(1));
        let mut context =
            ConnContext { routes, worker, service, out, room, direct: false, info, token: 0 };
        self.connection.advance(&mut std::mem::take(&mut self.request), &mut context);
        if context.is_full() {
            cx.waker().wake_by_ref();
        }
        self.received.extend(out.parts(0).concat());
    }

    /// Moves the server's time on, and acts on a deadline that has passed.
    #[cfg(feature = "tokio")]
    fn read_clock(&mut self) {
        let Clock::Since(start, time) = self.clock else { return };
        let worker = &mut self.server.borrow_mut().worker;
        worker.set_time(time + start.elapsed());
        if self.request.is_empty() && self.connection.deadline() <= worker.now {
            self.connection.expire(worker);
        }
    }

    /// Has `cx` woken at the connection's deadline, if the test runs on tokio.
    #[cfg(feature = "tokio")]
    pub(super) fn set_timer(&mut self, cx: &mut Context<'_>) {
        let deadline = self.connection.deadline();
        let (Clock::Since(start, time), false) = (self.clock, deadline == Time::NEVER) else {
            return;
        };
        if tokio::runtime::Handle::try_current().is_err() {
            return;
        }
        let timer = tokio::time::sleep_until(start + deadline.since(time));
        if self.timer.insert(Box::pin(timer)).as_mut().poll(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
    }

    #[cfg(not(feature = "tokio"))]
    pub(super) fn set_timer(&mut self, _: &mut Context<'_>) {}
}
