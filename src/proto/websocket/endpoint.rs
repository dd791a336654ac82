//! The program's side of a WebSocket, as the framing sees it.

use std::borrow::Cow;
use std::task::Waker;

use super::close::Closed;
use crate::handler::TunnelContext;

/// A whole message from the client. It is borrowed if it came in one frame and one read.
pub(crate) enum Payload<'a> {
    Text(Cow<'a, str>),
    Binary(Cow<'a, [u8]>),
}

/// Which frames an endpoint can take now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Demand {
    Anything,
    /// The program has yet to see earlier messages. A ping or a close must not overtake them.
    OnlyData,
    Nothing,
}

/// An error says that the program wants the socket closed.
///
/// [`open`](Self::open) comes first and [`close`](Self::close) last, each once.
pub(crate) trait Endpoint {
    fn open(&mut self, context: &mut TunnelContext<'_>) -> Result<(), Closed>;

    fn demand(&self, context: &TunnelContext<'_>) -> Demand;

    fn deliver(
        &mut self,
        message: Payload<'_>,
        context: &mut TunnelContext<'_>,
    ) -> Result<(), Closed>;

    /// Answers a ping, behind the messages that the program has sent so far.
    fn send_pong(&mut self, payload: &[u8], context: &mut TunnelContext<'_>);

    /// Moves what is queued to the output, as far as that has room. `waker` is to be woken when
    /// there is more, or more demand.
    fn flush(&mut self, waker: &Waker, context: &mut TunnelContext<'_>) -> Result<(), Closed>;

    /// Tells the program that no more messages come, and returns whether it may have yet to answer
    /// those that it has taken. If so, it can send until [`flush`](Self::flush) gives an error.
    fn end_input(&mut self, _closed: &Closed) -> bool {
        false
    }

    /// Whether the program has taken a message, and has neither sent nor asked for one since.
    fn owes_answer(&self) -> bool {
        false
    }

    /// Tells the program, and moves the rest of its messages to the output. There is no `context`
    /// if the connection is gone. It returns what to tell the client: `closed`, unless that would
    /// hide that messages are missing.
    fn close(&mut self, closed: Closed, context: Option<&mut TunnelContext<'_>>) -> Closed;

    /// Whether [`flush`](Self::flush) makes use of its waker.
    fn needs_waker(&self) -> bool;

    fn held_bytes(&self) -> usize;
}
