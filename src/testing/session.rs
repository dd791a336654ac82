//! A connection without a socket.

use std::fmt;
use std::net::Ipv4Addr;
use std::time::Duration;

use crate::buffer::Output;
use crate::config::Limits;
use crate::message::ConnectionInfo;
use crate::proto::Connection;
use crate::router::{Router, Routes};
use crate::service::{ConnContext, Service};
use crate::state::WorkerState;
use crate::sys::Time;

/// The real state machine on a clock that stands still until it is told to move.
pub struct Session {
    pub(super) routes: Routes,
    pub(super) worker: WorkerState,
    pub(super) service: Service,
    connection: Connection,
    pub(super) info: ConnectionInfo,
    /// A copy of the latest input, which a protocol may overwrite.
    input: Vec<u8>,
    out: Output,
    /// How much output each call may make.
    room: usize,
}

impl Session {
    /// # Panics
    ///
    /// If the routes are not valid.
    pub fn new(router: Router, limits: Limits) -> Self {
        let routes = router.into_routes().unwrap_or_else(|error| panic!("{error}"));
        let worker = WorkerState::new(limits, Default::default(), Time::ZERO);
        let connection = Connection::new(&worker);
        let info =
            ConnectionInfo::new(Some((Ipv4Addr::LOCALHOST, 49152).into()), Default::default());
        Self {
            routes,
            worker,
            service: Service::new(),
            connection,
            info,
            input: Vec::new(),
            out: Output::default(),
            room: usize::MAX,
        }
    }

    /// Lets the connection speak HTTP/2, if it starts with that preface.
    #[cfg(feature = "http2")]
    pub fn with_http2(mut self) -> Self {
        self.worker.http2 = true;
        self.connection = Connection::new(&self.worker);
        self
    }

    /// Bounds the output of each call, as a socket that is slow to take it does.
    pub fn with_room(mut self, room: usize) -> Self {
        self.room = room;
        self
    }

    /// How long it is until the connection's next timeout.
    pub fn time_to_deadline(&self) -> Duration {
        self.connection.deadline().since(self.worker.now)
    }

    /// The bytes that the memory account holds.
    pub fn held_bytes(&self) -> usize {
        self.worker.memory.total()
    }

    /// Delivers `input`, and returns what that adds to the output.
    pub fn feed(&mut self, input: &[u8]) -> &Output {
        self.out.clear();
        if !self.worker.wakes.is_empty() {
            self.worker.wakes.drain_into(&mut Vec::new());
        }
        if self.connection.deadline() <= self.worker.now {
            self.connection.expire(&self.worker);
        }
        self.input.clear();
        self.input.extend_from_slice(input);
        let Self { routes, worker, service, connection, info, input, out, room } = self;
        let room = *room;
        let mut context =
            ConnContext { routes, worker, service, out, room, direct: false, info, token: 0 };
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
        self.worker.set_time(self.worker.now + time);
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
