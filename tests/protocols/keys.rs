//! Certificates for `localhost` that exist only to be tested with. `tests/fixtures/tls/make.sh`
//! makes them.

use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{
    self, ClientConfig, ClientConnection, RootCertStore, StreamOwned, SupportedProtocolVersion,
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

pub fn usual() -> Arc<ClientConfig> {
    config(&rustls::version::TLS13, &[])
}

pub fn connect(address: SocketAddr, config: &Arc<ClientConfig>) -> TlsClient {
    over(TcpStream::connect(address).unwrap(), config)
}

pub fn over(stream: TcpStream, config: &Arc<ClientConfig>) -> TlsClient {
    stream.set_nodelay(true).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let connection = ClientConnection::new(Arc::clone(config), "localhost".try_into().unwrap());
    Client::over(StreamOwned::new(connection.unwrap(), stream))
}
