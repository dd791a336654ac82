//! A WebSocket echo on fastwebsockets, with hyper for the upgrade, on a single-threaded runtime.

use std::error::Error;

use fastwebsockets::upgrade::{UpgradeFut, upgrade};
use fastwebsockets::{FragmentCollector, OpCode, Role, WebSocket};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::io::Result<()> {
    let listener = TcpListener::from_std(corelane_peers::listen()?)?;
    loop {
        let stream = TokioIo::new(listener.accept().await?.0);
        let service = service_fn(async |request| {
            upgrade(request).map(|(response, upgrading)| {
                tokio::spawn(echo(upgrading));
                response
            })
        });
        tokio::spawn(http1::Builder::new().serve_connection(stream, service).with_upgrades());
    }
}

async fn echo(upgrading: UpgradeFut) -> Result<(), Box<dyn Error + Send + Sync>> {
    // The bare socket spares each message hyper's dynamic calls, and frees hyper's buffer. A client
    // sends nothing before it has the 101, so that buffer is empty.
    let upgraded = upgrading.await?.into_inner().into_inner();
    let parts = upgraded.downcast::<TokioIo<TcpStream>>().map_err(|_| "it is not TCP")?;
    drop(parts.read_buf);
    let socket = WebSocket::after_handshake(parts.io.into_inner(), Role::Server);
    let mut socket = FragmentCollector::new(socket);
    loop {
        let frame = socket.read_frame().await?;
        match frame.opcode {
            OpCode::Text | OpCode::Binary => socket.write_frame(frame).await?,
            OpCode::Close => return Ok(()),
            _ => {}
        }
    }
}
