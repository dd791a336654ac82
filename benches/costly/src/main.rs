//! A quick route and a costly one, on 127.0.0.1:8080. `/work/{ms}` takes that much CPU time.
//!
//! | argument | server |
//! |---|---|
//! | `native` | corelane, with inline handlers |
//! | `drop-in` | an axum app under `corelane::serve` |
//! | `axum` | the same app under `axum::serve`, or under hyper and rustls for TLS |
//!
//! All three take their number of threads from `CORELANE_WORKERS`, and a certificate with its key
//! from `CORELANE_TLS_CERT`.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::Path;
use axum::routing::get;
use corelane::{BoxError, Server};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use nix::time::ClockId;
use tokio::net::{TcpListener, TcpSocket};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

const GREETING: &str = "Hello, World!";

fn main() -> Result<(), BoxError> {
    match std::env::args().nth(1).as_deref() {
        Some("native") => Ok(Server::from_env()?.serve(|_worker| native_router())?),
        Some("drop-in") => on_tokio(async |listener| Ok(corelane::serve(listener, app()).await?)),
        Some("axum") => on_tokio(async |listener| match std::env::var("CORELANE_TLS_CERT") {
            Ok(pem) => serve_tls(listener, &pem).await,
            Err(_) => Ok(axum::serve(listener, app()).await?),
        }),
        _ => Err("usage: costly native | drop-in | axum".into()),
    }
}

/// The thread's own clock makes the cost the same however often the thread is interrupted.
fn work(millis: u8) -> &'static str {
    let used = || Duration::from(ClockId::CLOCK_THREAD_CPUTIME_ID.now().expect("Linux has it"));
    let until = used() + Duration::from_millis(millis.into());
    while used() < until {}
    GREETING
}

fn native_router() -> corelane::Router {
    corelane::Router::new()
        .get("/plaintext", |_req, reply| reply.text(GREETING))
        .get("/work/{ms}", |req, reply| reply.text(work(req.param_as("ms")?)))
}

fn app() -> axum::Router {
    axum::Router::new()
        .route("/plaintext", get(async || GREETING))
        .route("/work/{ms}", get(async |Path(millis): Path<u8>| work(millis)))
        .with_state(())
}

fn on_tokio(serve: impl AsyncFnOnce(TcpListener) -> Result<(), BoxError>) -> Result<(), BoxError> {
    let threads = std::env::var("CORELANE_WORKERS").map_or(Ok(1), |it| it.parse())?;
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    runtime.block_on(async {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.set_nodelay(true)?;
        socket.bind(([127, 0, 0, 1], 8080).into())?;
        serve(socket.listen(4096)?).await
    })
}

async fn serve_tls(listener: TcpListener, pem: &str) -> Result<(), BoxError> {
    let (chain, key) = (CertificateDer::from_pem_file(pem)?, PrivateKeyDer::from_pem_file(pem)?);
    let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![chain], key)?;
    let (acceptor, service) =
        (TlsAcceptor::from(Arc::new(config)), TowerToHyperService::new(app()));
    loop {
        let (handshake, service) = (acceptor.accept(listener.accept().await?.0), service.clone());
        tokio::spawn(async move {
            let stream = TokioIo::new(handshake.await?);
            Ok::<(), BoxError>(http1::Builder::new().serve_connection(stream, service).await?)
        });
    }
}
