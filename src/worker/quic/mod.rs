//! A worker's QUIC connections. A build without HTTP/3 has `no_quic.rs` in the place of this.
//!
//! `ports` is what the loop calls. A `port` is one UDP socket with its endpoint: it reads a batch of
//! datagrams, and hands each to its `slot`, which is a connection. Those then have their slices of
//! time one after another, and what they send leaves in batches too.

mod port;
mod ports;
mod slot;

pub(crate) use ports::QuicPorts;
