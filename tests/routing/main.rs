//! The router and what a handler reads of its request, without a socket.

mod api;
mod misuse;
mod requests;
mod router;
