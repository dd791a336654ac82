//! What the peers have in common. Each is a binary that gives the answers of corelane's examples.
//! All but `axum-threads` have one worker thread.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, TcpListener};
use std::sync::LazyLock;

use socket2::{Domain, Socket, Type};

/// Where every peer listens. The benchmark gives each a network namespace.
pub const ADDRESS: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 8080));

/// The answer to `/plaintext`.
pub const GREETING: &str = "Hello, World!";

/// The answer to `/json`, serialised for each request.
#[derive(Debug, serde::Serialize)]
pub struct Greeting {
    message: &'static str,
}

impl Default for Greeting {
    fn default() -> Self {
        Self { message: GREETING }
    }
}

/// The answer to `/records`, serialised for each request.
pub static RECORDS: LazyLock<Vec<Record>> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../../examples/records.json")).expect("valid records")
});

/// One of [`RECORDS`].
#[derive(Debug, serde::Deserialize, serde::Serialize)]
pub struct Record {
    id: u64,
    name: String,
    email: String,
    active: bool,
    score: f64,
    created_at: String,
    manager_id: Option<u64>,
    tags: Vec<String>,
    notes: String,
}

/// A non-blocking listener on [`ADDRESS`]. Its connections inherit `TCP_NODELAY`, which saves a
/// system call on each.
pub fn listen() -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM.nonblocking(), None)?;
    socket.set_reuse_address(true)?;
    socket.set_tcp_nodelay(true)?;
    socket.bind(&ADDRESS.into())?;
    socket.listen(4096)?;
    Ok(socket.into())
}
