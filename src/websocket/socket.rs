//! The handler's end of a WebSocket.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;

use super::broadcast::Broadcast;
use super::channel::Channel;
use super::message::Message;
use crate::proto::websocket::{Closed, INTERNAL_ERROR, NORMAL, Opcode};

/// An open WebSocket. Dropping it closes it with 1000, or with 1011 in a panic.
///
/// Each of its futures can be dropped, as in a `select!`, without harm to the socket.
///
/// It is also a `Stream` and a `Sink` of messages. `StreamExt::split`, of the crate futures-util,
/// gives two halves that different tasks can use.
pub struct WebSocket {
    channel: Arc<Channel>,
    /// The stream has given its one error, and now ends.
    has_failed: bool,
}

impl WebSocket {
    pub(super) fn new(channel: Arc<Channel>) -> Self {
        Self { channel, has_failed: false }
    }

    /// The next message, or `None` once either side has closed the socket.
    ///
    /// While messages wait here, no ping or close behind them is read. After the client's close, the
    /// socket still sends the answers to its last messages, until it is dropped. That may take the
    /// [linger timeout](crate::Limits::linger_timeout). The first answer, and those that fill the
    /// output, have the [total one](crate::Limits::linger_total_timeout).
    ///
    /// # Errors
    ///
    /// The client broke the protocol or a limit, or the connection was lost.
    pub async fn recv(&mut self) -> Result<Option<Message>, Closed> {
        poll_fn(|cx| self.channel.lock().poll_recv(cx)).await
    }

    /// Queues `message`, after waiting until the client has read most of those before it.
    ///
    /// # Errors
    ///
    /// The socket is closed.
    pub async fn send(&mut self, message: Message) -> Result<(), Closed> {
        self.send_frame(message.into_frame()).await
    }

    /// Queues a ping, like [`send`](Self::send). The server takes care of the pong.
    ///
    /// # Errors
    ///
    /// The socket is closed.
    pub async fn ping(&mut self) -> Result<(), Closed> {
        self.send_frame((Opcode::Ping, Bytes::new())).await
    }

    /// Has the client get what is sent to `broadcast` from now on. Those messages do not pass
    /// through the handler, and one that the handler sends by itself may overtake them.
    pub fn subscribe(&mut self, broadcast: &Broadcast) {
        self.channel.lock().subscribe(broadcast);
    }

    /// Ends a subscription. Messages that were sent before still arrive.
    pub fn unsubscribe(&mut self, broadcast: &Broadcast) {
        self.channel.lock().unsubscribe(broadcast);
    }

    /// Closes the socket behind the messages that are queued.
    ///
    /// A `code` that may not be sent becomes 1011, and `reason` is cut to the 123 bytes that fit.
    pub fn close(self, code: u16, reason: &str) {
        self.channel.lock().close(Closed::orderly(code, reason));
    }

    #[inline]
    fn send_frame(
        &self,
        (opcode, mut payload): (Opcode, Bytes),
    ) -> impl Future<Output = Result<(), Closed>> {
        poll_fn(move |cx| {
            let mut queues = self.channel.lock();
            ready!(queues.poll_room(cx))?;
            queues.send((opcode, std::mem::take(&mut payload)));
            Poll::Ready(Ok(()))
        })
    }
}

/// The messages of [`recv`](WebSocket::recv). It ends after an error.
impl futures_core::Stream for WebSocket {
    type Item = Result<Message, Closed>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.has_failed {
            return Poll::Ready(None);
        }
        let received = ready!(self.channel.lock().poll_recv(cx));
        self.has_failed = received.is_err();
        Poll::Ready(received.transpose())
    }
}

/// The connection sends what is queued by itself, so a flush does not wait. Closing sends 1000.
impl futures_sink::Sink<Message> for WebSocket {
    type Error = Closed;

    fn poll_ready(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Closed>> {
        self.channel.lock().poll_room(cx)
    }

    fn start_send(self: Pin<&mut Self>, message: Message) -> Result<(), Closed> {
        let mut queues = self.channel.lock();
        queues.check_open()?;
        queues.send(message.into_frame());
        Ok(())
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Result<(), Closed>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Result<(), Closed>> {
        self.channel.lock().close(Closed::orderly(NORMAL, ""));
        Poll::Ready(Ok(()))
    }
}

impl Drop for WebSocket {
    fn drop(&mut self) {
        let code = if std::thread::panicking() { INTERNAL_ERROR } else { NORMAL };
        self.channel.lock().close(Closed::orderly(code, ""));
    }
}

impl fmt::Debug for WebSocket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let closed = &self.channel.lock().closed;
        f.debug_struct("WebSocket").field("closed", closed).finish_non_exhaustive()
    }
}
