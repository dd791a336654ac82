//! Certificates for `localhost` that exist only to be tested with. `tests/fixtures/tls/make.sh`
//! makes them.

use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{
    self, ClientConfig, ClientConnection, DigitallySignedStruct, RootCertStore, SignatureScheme,
    StreamOwned, SupportedProtocolVersion,
};

use crate::common::{Client, PATIENCE};

pub type TlsClient = Client<StreamOwned<ClientConnection, TcpStream>>;

pub fn path(name: &str) -> String {
    format!("{}/tests/fixtures/tls/{name}.pem", env!("CARGO_MANIFEST_DIR"))
}

pub fn read(name: &str) -> String {
    std::fs::read_to_string(path(name)).unwrap()
}

pub fn certificate(name: &str) -> CertificateDer<'static> {
    CertificateDer::from_pem_file(path(name)).unwrap()
}

pub fn chain(name: &str) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_file_iter(path(name)).unwrap().map(Result::unwrap).collect()
}

pub fn roots() -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add(certificate("root")).unwrap();
    roots
}

pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::aws_lc_rs::default_provider().into()
}

pub fn client(
    version: &'static SupportedProtocolVersion,
) -> rustls::ConfigBuilder<ClientConfig, rustls::WantsVerifier> {
    ClientConfig::builder_with_provider(provider()).with_protocol_versions(&[version]).unwrap()
}

pub fn config(version: &'static SupportedProtocolVersion, alpn: &[&str]) -> Arc<ClientConfig> {
    let builder = client(version);
    let mut config = builder.with_root_certificates(roots()).with_no_client_auth();
    config.alpn_protocols = alpn.iter().map(|&it| it.into()).collect();
    config.into()
}

/// The certificate `ec` with other dates, and so with a signature that no longer holds.
pub fn dated(start: SystemTime, end: SystemTime) -> CertificateDer<'static> {
    with_dates("ec", start, end).into()
}

/// The certificate `client`, signed anew so that it ends at `end`.
pub fn client_until(end: SystemTime) -> CertificateDer<'static> {
    let mut der = with_dates("client", SystemTime::now() - PATIENCE, end);
    let key = rustls::crypto::aws_lc_rs::sign::any_supported_type(&key("ec")).unwrap();
    let signer = key.choose_scheme(&[SignatureScheme::ECDSA_NISTP256_SHA256]).unwrap();
    // The signed part has a header of 4 bytes. The algorithm and the signature's header have 15.
    let signed_end = 8 + usize::from(u16::from_be_bytes([der[6], der[7]]));
    let (front, signature) = der.split_at_mut(signed_end + 15);
    let mut tries = std::iter::repeat_with(|| signer.sign(&front[4..signed_end]).unwrap());
    let fitting = tries.find(|new| new.len() == signature.len()).unwrap();
    signature.copy_from_slice(&fitting);
    der.into()
}

pub fn key(name: &str) -> PrivateKeyDer<'static> {
    PrivateKeyDer::from_pem_file(path(&format!("{name}-key"))).unwrap()
}

fn with_dates(name: &str, start: SystemTime, end: SystemTime) -> Vec<u8> {
    let digits = |time| {
        let text = humantime::format_rfc3339_seconds(time).to_string();
        text.replace(['-', 'T', ':'], "")
    };
    let mut der = certificate(name).to_vec();
    for (old, new) in [("000101000000Z", &digits(start)[2..]), ("21000101000000Z", &digits(end))] {
        let at = memchr::memmem::find(&der, old.as_bytes()).unwrap();
        der[at..][..new.len()].copy_from_slice(new.as_bytes());
    }
    der
}

pub fn to_pem(certificate: &[u8]) -> String {
    let text = BASE64_STANDARD.encode(certificate);
    format!("-----BEGIN CERTIFICATE-----\n{text}\n-----END CERTIFICATE-----\n")
}

/// The first certificate that a server shows, which has to be for `ec-key`.
pub fn served(address: SocketAddr) -> CertificateDer<'static> {
    let config = client(&rustls::version::TLS13)
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(HasEcKey))
        .with_no_client_auth();
    let mut client = connect(address, &config.into());
    client.get("/");
    client.0.get_ref().conn.peer_certificates().unwrap()[0].clone()
}

/// Trusts a server that signs with `ec-key`, without parsing its certificate.
#[derive(Debug)]
struct HasEcKey;

impl ServerCertVerifier for HasEcKey {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::Error::General("this verifier is for TLS 1.3".into()))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        _: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = provider().signature_verification_algorithms;
        rustls::crypto::verify_tls13_signature(message, &certificate("ec"), signature, &algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ECDSA_NISTP256_SHA256]
    }
}

pub fn usual() -> Arc<ClientConfig> {
    config(&rustls::version::TLS13, &[])
}

pub fn connect(address: SocketAddr, config: &Arc<ClientConfig>) -> TlsClient {
    over(TcpStream::connect(address).unwrap(), config)
}

pub fn over(stream: TcpStream, config: &Arc<ClientConfig>) -> TlsClient {
    to_host("localhost", stream, config)
}

pub fn to_host(host: &'static str, stream: TcpStream, config: &Arc<ClientConfig>) -> TlsClient {
    stream.set_nodelay(true).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let connection = ClientConnection::new(Arc::clone(config), host.try_into().unwrap());
    Client::over(StreamOwned::new(connection.unwrap(), stream))
}
