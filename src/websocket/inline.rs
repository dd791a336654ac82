//! A WebSocket that is served by a callback, in the worker's loop.

use std::fmt;
use std::task::Waker;

use super::broadcast::Broadcast;
use super::log::Pace;
use super::subscriptions::Subscriptions;
use crate::buffer::Ticket;
use crate::handler::{TunnelContext, panic};
use crate::proto::websocket::{
    Closed, Demand, Endpoint, INTERNAL_ERROR, Opcode, Payload, write_frame,
};

/// What has happened to an [inline socket](super::Upgrade::accept_inline).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The socket is open. This comes first.
    Open,
    /// A whole message of text, borrowed from the buffer that it arrived in.
    Text(&'a str),
    /// A whole message of bytes.
    Binary(&'a [u8]),
    /// Either side has closed the socket, or it is lost. This comes last, and always after `Open`.
    Closed(&'a Closed),
}

/// The socket, as an inline callback borrows it. Once it is closed, its methods do nothing.
///
/// Sending never waits. While the client does not read, its next messages are not read either.
pub struct InlineSocket<'a> {
    /// `None` once it is closed.
    open: Option<Open<'a>>,
    /// The close that the callback has asked for.
    closing: Option<Closed>,
}

struct Open<'a> {
    out: &'a mut Vec<u8>,
    subscriptions: &'a mut Option<Box<Subscriptions>>,
}

impl InlineSocket<'_> {
    /// Sends a message of text.
    #[inline]
    pub fn send_text(&mut self, text: &str) {
        if let Some(open) = &mut self.open {
            write_frame(Opcode::Text, text.as_bytes(), open.out);
        }
    }

    /// Sends a message of bytes.
    #[inline]
    pub fn send_binary(&mut self, bytes: &[u8]) {
        if let Some(open) = &mut self.open {
            write_frame(Opcode::Binary, bytes, open.out);
        }
    }

    /// Has the socket get what is sent to `broadcast` from now on. A message that the callback sends
    /// by itself may overtake those.
    pub fn subscribe(&mut self, broadcast: &Broadcast) {
        if let Some(Open { subscriptions, .. }) = &mut self.open {
            subscriptions.get_or_insert_default().join(broadcast, Pace::KeepsUp);
        }
    }

    /// Ends a subscription. Messages that were sent before still arrive.
    pub fn unsubscribe(&mut self, broadcast: &Broadcast) {
        if let Some(Open { subscriptions: Some(subscriptions), .. }) = &mut self.open {
            subscriptions.leave(broadcast);
        }
    }

    /// Closes the socket behind the messages that were sent, like
    /// [`WebSocket::close`](super::WebSocket::close).
    pub fn close(&mut self, code: u16, reason: &str) {
        if self.open.take().is_some() {
            self.closing = Some(Closed::orderly(code, reason));
        }
    }
}

impl fmt::Debug for InlineSocket<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_open = self.open.is_some();
        f.debug_struct("InlineSocket").field("is_open", &is_open).finish_non_exhaustive()
    }
}

pub(super) struct InlineEndpoint<F> {
    /// `None` once it has been told of the close.
    callback: Option<F>,
    subscriptions: Option<Box<Subscriptions>>,
}

impl<F: FnMut(&mut InlineSocket<'_>, Event<'_>)> InlineEndpoint<F> {
    pub(super) fn new(callback: F) -> Self {
        Self { callback: Some(callback), subscriptions: None }
    }

    #[inline(always)]
    fn call(&mut self, event: Event<'_>, context: &mut TunnelContext<'_>) -> Result<(), Closed> {
        let Self { callback: Some(callback), subscriptions } = self else { return Ok(()) };
        let open = Some(Open { out: &mut context.out.buffer, subscriptions });
        let mut socket = InlineSocket { open, closing: None };
        if panic::contain(|| callback(&mut socket, event)).is_err() {
            return Err(Closed::failed(INTERNAL_ERROR, ""));
        }
        let closing = socket.closing;
        if Ticket::is_issued() {
            subscriptions.get_or_insert_default().take_ticket();
        }
        closing.map_or(Ok(()), Err)
    }
}

impl<F: FnMut(&mut InlineSocket<'_>, Event<'_>)> Endpoint for InlineEndpoint<F> {
    fn open(&mut self, context: &mut TunnelContext<'_>) -> Result<(), Closed> {
        self.call(Event::Open, context)
    }

    #[inline(always)]
    fn demand(&self, context: &TunnelContext<'_>) -> Demand {
        let is_held_back = self.subscriptions.as_deref().is_some_and(Subscriptions::has_ticket);
        if context.is_full() || is_held_back { Demand::Nothing } else { Demand::Anything }
    }

    #[inline(always)]
    fn deliver(
        &mut self,
        message: Payload<'_>,
        context: &mut TunnelContext<'_>,
    ) -> Result<(), Closed> {
        match message {
            Payload::Text(text) => self.call(Event::Text(&text), context),
            Payload::Binary(bytes) => self.call(Event::Binary(&bytes), context),
        }
    }

    fn send_pong(&mut self, payload: &[u8], context: &mut TunnelContext<'_>) {
        write_frame(Opcode::Pong, payload, &mut context.out.buffer);
    }

    #[inline(always)]
    fn flush(&mut self, waker: &Waker, context: &mut TunnelContext<'_>) -> Result<(), Closed> {
        let Some(subscriptions) = &mut self.subscriptions else { return Ok(()) };
        subscriptions.flush(waker, context)?;
        subscriptions.may_read(waker);
        Ok(())
    }

    fn close(&mut self, closed: Closed, context: Option<&mut TunnelContext<'_>>) -> Closed {
        let closed = match (self.subscriptions.take(), context) {
            (Some(subscriptions), Some(context)) => {
                subscriptions.finish(context).err().unwrap_or(closed)
            }
            _ => closed,
        };
        if let Some(mut callback) = self.callback.take() {
            let mut socket = InlineSocket { open: None, closing: None };
            let _ = panic::contain(|| callback(&mut socket, Event::Closed(&closed)));
            let _ = panic::contain(|| drop(callback));
        }
        closed
    }

    #[inline(always)]
    fn needs_waker(&self) -> bool {
        self.subscriptions.is_some()
    }

    #[inline(always)]
    fn held_bytes(&self) -> usize {
        self.subscriptions.as_ref().map_or(0, |subscriptions| subscriptions.held_bytes())
    }
}
