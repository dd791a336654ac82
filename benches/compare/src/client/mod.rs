//! The client's side of each protocol. It checks every reply.

mod compressed;
mod crawl;
mod http1;
mod http2;
mod http3;
mod reply;
mod socket;
mod websocket;

use anyhow::Result;

pub use compressed::Coding;
pub use http3::Http3;
pub use reply::{Checker, Expect};
pub use socket::{SERVER_NAME, Socket, tls_config, tls_session};

use crate::workloads::{Protocol, Workload};

/// One connection's requests and replies, without its socket.
pub trait Dialogue {
    /// Appends what opens the connection, and returns how many replies that draws.
    fn open(&mut self, _out: &mut Vec<u8>) -> usize {
        0
    }

    /// Appends one request.
    fn ask(&mut self, out: &mut Vec<u8>);

    /// Returns how many replies `input` completes, or what is wrong with one. It appends to `out`
    /// what the protocol has to answer.
    fn feed(&mut self, input: &[u8], out: &mut Vec<u8>) -> Result<usize>;

    /// The length of the latest body as it was sent, if it was compressed.
    fn compressed_len(&self) -> Option<usize> {
        None
    }
}

pub fn dialogue(workload: &Workload) -> Box<dyn Dialogue + '_> {
    if let Some(site) = workload.site {
        return Box::new(crawl::Crawl::new(workload, site));
    }
    match (workload.protocol, workload.coding) {
        (Protocol::Http1 | Protocol::Http1Close, None) => Box::new(http1::Http1::new(workload)),
        (Protocol::Http1 | Protocol::Http1Close, Some(coding)) => {
            Box::new(compressed::Compressed::new(workload, coding))
        }
        (Protocol::Http2 | Protocol::Grpc, _) => Box::new(http2::Http2::new(workload)),
        (Protocol::Http3, _) => unreachable!("HTTP/3 is no dialogue on one stream of bytes"),
        (Protocol::WebSocket, _) => Box::new(websocket::WebSocket::new(workload)),
    }
}
