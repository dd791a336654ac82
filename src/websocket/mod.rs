//! WebSocket (RFC 6455), over HTTP/1.1 and HTTP/2.
//!
//! An async handler gets a [`WebSocket`], which it uses in a task of its own:
//!
//! ```
//! use corelane::Router;
//! use corelane::websocket::Upgrade;
//!
//! let router = Router::new().get_async("/ws", async |req| {
//!     Ok(Upgrade::new(&req)?.accept(async |mut socket| {
//!         while let Ok(Some(message)) = socket.recv().await {
//!             if socket.send(message).await.is_err() {
//!                 break;
//!             }
//!         }
//!     }))
//! });
//! ```
//!
//! An inline handler gives a callback, which borrows each message and needs no task. Both forms
//! can subscribe to a [`Broadcast`].
//!
//! ```
//! use corelane::Router;
//! use corelane::websocket::{Event, Upgrade};
//!
//! let router = Router::new().get("/ws", |req, reply| {
//!     Upgrade::new_inline(req)?.accept_inline(reply, |socket, event| {
//!         if let Event::Text(text) = event {
//!             socket.send_text(text);
//!         }
//!     })
//! });
//! ```
//!
//! The server answers pings, and pings a client that has been silent for half of the
//! [idle timeout](crate::Limits::idle_timeout). At shutdown it closes each socket with 1001.

mod broadcast;
mod channel;
mod inline;
mod log;
mod message;
mod socket;
mod subscriptions;
mod upgrade;

pub use broadcast::Broadcast;
pub use inline::{Event, InlineSocket};
pub use message::Message;
pub use socket::WebSocket;
pub use upgrade::Upgrade;

pub use crate::proto::websocket::Closed;
