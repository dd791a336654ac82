//! HTTP/3 on quinn and h3, on a single-threaded tokio runtime.
//!
//! Its argument is a PEM file with a key and its certificate.

use std::error::Error;
use std::sync::Arc;

use bytes::Bytes;
use corelane_peers::{ADDRESS, Greeting};
use h3::server::RequestResolver;
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE};
use hyper::{Response, StatusCode};
use quinn::crypto::rustls::QuicServerConfig;
use quinn::rustls::ServerConfig;
use quinn::rustls::crypto::aws_lc_rs;
use quinn::rustls::pki_types::pem::PemObject;
use quinn::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use quinn::{Endpoint, Incoming, TransportConfig};

/// As many as corelane allows.
const MAX_STREAMS: u32 = 256;

type Outcome = Result<(), Box<dyn Error + Send + Sync>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome {
    let pem = std::env::args().nth(1).ok_or("usage: quinn PEM")?;
    let (chain, key) =
        (vec![CertificateDer::from_pem_file(&pem)?], PrivateKeyDer::from_pem_file(&pem)?);
    let mut tls = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)?;
    tls.alpn_protocols = vec![b"h3".to_vec()];
    let mut transport = TransportConfig::default();
    transport.max_concurrent_bidi_streams(MAX_STREAMS.into());
    let mut config = quinn::ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(tls)?));
    config.transport_config(Arc::new(transport));
    let endpoint = Endpoint::server(config, ADDRESS)?;
    // The benchmark takes a server for started once its TCP port is open.
    let _started = corelane_peers::listen()?;
    while let Some(incoming) = endpoint.accept().await {
        tokio::spawn(serve(incoming));
    }
    Ok(())
}

async fn serve(incoming: Incoming) -> Outcome {
    let quic = h3_quinn::Connection::new(incoming.await?);
    let mut connection = h3::server::builder().send_grease(false).build(quic).await?;
    while let Some(request) = connection.accept().await? {
        tokio::spawn(answer(request));
    }
    Ok(())
}

async fn answer(request: RequestResolver<h3_quinn::Connection, Bytes>) -> Outcome {
    let (request, mut stream) = request.resolve_request().await?;
    // A stream that is dropped before its end would be stopped, at the cost of a frame.
    while stream.recv_data().await?.is_some() {}
    if request.uri().path() == "/json" {
        let body = serde_json::to_vec(&Greeting::default())?;
        let head = Response::builder()
            .header(CONTENT_TYPE, "application/json")
            .header(CONTENT_LENGTH, body.len());
        stream.send_response(head.body(())?).await?;
        stream.send_data(body.into()).await?;
    } else {
        stream.send_response(Response::builder().status(StatusCode::NOT_FOUND).body(())?).await?;
    }
    Ok(stream.finish().await?)
}
