//! The handler's end of a WebSocket.

use std::fmt;
use std::future::poll_fn;
use std::task::Poll;

use bytes::Bytes;
use tungstenite::protocol::frame::coding::CloseCode;

use super::session::Channel;

/// A whole message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Message {
    /// Text.
    Text(String),
    /// Bytes.
    Binary(Bytes),
}

/// The socket is closed, and this is why.
#[derive(Clone, Debug)]
pub struct Closed {
    pub(super) code: CloseCode,
    pub(super) reason: String,
    /// One side has closed it on purpose.
    pub(super) is_orderly: bool,
}

impl Closed {
    /// The status code of RFC 6455, 7.4. It is 1006 if the connection was lost.
    pub fn code(&self) -> u16 {
        self.code.into()
    }

    /// The reason that the closing side gave.
    pub fn reason(&self) -> &str {
        &self.reason
    }
}

impl fmt::Display for Closed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the WebSocket is closed, with {} {:?}", self.code, self.reason)
    }
}

impl std::error::Error for Closed {}

/// An open WebSocket. Dropping it closes it with 1000, or with 1011 in a panic.
///
/// Each of its futures can be dropped, as in a `select!`, without harm to the socket.
pub struct WebSocket(pub(super) Channel);

impl WebSocket {
    /// The next message, or `None` once either side has closed the socket.
    ///
    /// While a message waits here, nothing behind it is read, not even a ping.
    ///
    /// # Errors
    ///
    /// The client broke the protocol or a limit, or the connection was lost.
    pub async fn recv(&mut self) -> Result<Option<Message>, Closed> {
        poll_fn(|cx| {
            let mut state = self.0.lock();
            state.read();
            state.wake_connection();
            match (state.inbox.take(), &state.closed) {
                (None, None) => {
                    state.handler = Some(cx.waker().clone());
                    Poll::Pending
                }
                (None, Some(closed)) if !closed.is_orderly => Poll::Ready(Err(closed.clone())),
                (message, _) => Poll::Ready(Ok(message)),
            }
        })
        .await
    }

    /// Queues `message`, after waiting until the client has read most of those before it.
    ///
    /// # Errors
    ///
    /// The socket is closed.
    pub async fn send(&mut self, message: Message) -> Result<(), Closed> {
        self.write(match message {
            Message::Text(text) => tungstenite::Message::text(text),
            Message::Binary(bytes) => tungstenite::Message::Binary(bytes),
        })
        .await
    }

    /// Queues a ping, like [`send`](Self::send). The server takes care of the pong.
    ///
    /// # Errors
    ///
    /// The socket is closed.
    pub async fn ping(&mut self) -> Result<(), Closed> {
        self.write(tungstenite::Message::Ping(Bytes::new())).await
    }

    /// Closes the socket behind the messages that are queued.
    ///
    /// A `code` that may not be sent becomes 1011, and `reason` is cut to the 123 bytes that fit.
    pub fn close(self, code: u16, reason: &str) {
        let code = Some(CloseCode::from(code)).filter(|code| code.is_allowed());
        let reason = &reason[..reason.floor_char_boundary(123)];
        self.0.lock().close(code.unwrap_or(CloseCode::Error), reason, true);
    }

    async fn write(&mut self, message: tungstenite::Message) -> Result<(), Closed> {
        let mut message = Some(message);
        poll_fn(|cx| {
            let mut state = self.0.lock();
            if let Some(closed) = &state.closed {
                return Poll::Ready(Err(closed.clone()));
            }
            if state.is_full() {
                state.handler = Some(cx.waker().clone());
                return Poll::Pending;
            }
            message.take().into_iter().for_each(|message| state.write(message));
            Poll::Ready(Ok(()))
        })
        .await
    }
}

impl Drop for WebSocket {
    fn drop(&mut self) {
        let code = if std::thread::panicking() { CloseCode::Error } else { CloseCode::Normal };
        self.0.lock().close(code, "", true);
    }
}

impl fmt::Debug for WebSocket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WebSocket").field("closed", &self.0.lock().closed).finish_non_exhaustive()
    }
}
