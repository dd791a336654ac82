//! QUIC, on quinn-proto: its settings and its connection ids. Its TLS is in `tls/quic.rs`.

mod acceptor;
mod ids;

pub(crate) use acceptor::Acceptor;
