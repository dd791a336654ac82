//! Clients that prove who they are with a certificate.

use std::path::Path;
use std::sync::Arc;

use corelane::{BoxError, Error, Reply, Request, Sent, StatusCode, Tls};
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use serde_json::json;
use webpki::EndEntityCert;

/// TLS from `chain.pem` and `key.pem` in `folder`. A client need not show a certificate, but one
/// that it shows has to come from an authority in `clients.pem`.
pub fn tls(folder: &Path) -> Result<Tls, BoxError> {
    let mut authorities = RootCertStore::empty();
    for certificate in read(&folder.join("clients.pem"), certificates)? {
        authorities.add(certificate)?;
    }
    let provider = Arc::new(aws_lc_rs::default_provider());
    let verifier =
        WebPkiClientVerifier::builder_with_provider(authorities.into(), provider.clone())
            .allow_unauthenticated();
    let chain = read(&folder.join("chain.pem"), certificates)?;
    let key = read(&folder.join("key.pem"), |path| PrivateKeyDer::from_pem_file(path))?;
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier.build()?);
    Ok(Tls::from_config(config.with_single_cert(chain, key)?))
}

fn read<T>(path: &Path, parse: impl Fn(&Path) -> Result<T, pem::Error>) -> Result<T, String> {
    parse(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, pem::Error> {
    CertificateDer::pem_file_iter(path)?.collect()
}

/// Answers with the name in the client's certificate, which the handshake has verified.
pub(crate) fn identify(req: &Request<'_>, reply: Reply<'_>) -> Result<Sent, Error> {
    let refusal = |message| Error::new(StatusCode::FORBIDDEN, message);
    let shown = req.connection().peer_certificates().first();
    let shown = shown.ok_or_else(|| refusal("a client certificate is needed"))?;
    let certificate = EndEntityCert::try_from(shown)?;
    let name = certificate.valid_dns_names().next();
    let name = name.ok_or_else(|| refusal("the client certificate has no DNS name"))?;
    reply.json(&json!({ "device": name }))
}
