//! WebSocket (RFC 6455), over HTTP/1.1.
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
//! The server answers pings, and pings a client that has been silent for half of the
//! [idle timeout](crate::Limits::idle_timeout). At shutdown it closes each socket with 1001.

mod pipe;
mod session;
mod socket;
mod upgrade;

pub use socket::{Closed, Message, WebSocket};
pub use upgrade::Upgrade;
