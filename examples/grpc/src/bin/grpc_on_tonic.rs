//! The same service on tonic's own server, with one thread, to compare with.
//!
//! It listens on the address that is its argument, or on `127.0.0.1:8080`.

use corelane_grpc_example::Echoer;
use corelane_grpc_example::proto::echo_server::EchoServer;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let address = std::env::args().nth(1).as_deref().unwrap_or("127.0.0.1:8080").parse()?;
    Ok(tonic::transport::Server::builder().serve(address, EchoServer::new(Echoer)).await?)
}
