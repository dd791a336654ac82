//! A listener's TLS, as QUIC uses it (RFC 9001).

use std::sync::{Arc, OnceLock};

use quinn_proto::Connection;
use quinn_proto::crypto::rustls::{HandshakeData, QuicServerConfig};
use rustls::ServerConfig;
use rustls::pki_types::CertificateDer;
use rustls::quic::{ServerConnection, Version};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use super::config::TlsConfig;
use super::credentials::Credentials;
use crate::message::{CertifiedHosts, TlsDetails};

/// One worker's.
pub(crate) struct QuicTls {
    /// Sessions that have begun over TCP are not resumed here, nor the other way round.
    config: TlsConfig,
    prepared: Option<Prepared>,
}

struct Prepared {
    /// What it was made from. That changes with each renewal.
    source: Arc<ServerConfig>,
    crypto: Arc<QuicServerConfig>,
}

/// What a connection needs of its listener's credentials when its handshake is over.
pub(crate) struct QuicHandshake {
    credentials: Option<Arc<Credentials>>,
    choice: Option<Arc<Choice>>,
}

/// Chooses one connection's certificate, and remembers the choice.
#[derive(Debug)]
struct Choice {
    credentials: Arc<Credentials>,
    hosts: OnceLock<Option<CertifiedHosts>>,
}

impl ResolvesServerCert for Choice {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.hosts.get_or_init(|| self.credentials.certified_hosts(&hello));
        self.credentials.resolve(hello)
    }
}

impl QuicTls {
    pub(crate) fn new(config: &TlsConfig) -> Self {
        Self { config: config.for_quic(), prepared: None }
    }

    /// # Errors
    ///
    /// The program's own configuration does not suit QUIC.
    pub(crate) fn begin_handshake(
        &mut self,
    ) -> Result<(Arc<QuicServerConfig>, QuicHandshake), rustls::Error> {
        let (source, credentials) = self.config.for_groups(&[])?;
        if let Some(credentials) = credentials.clone().filter(|it| it.certificates().len() > 1) {
            let choice = Arc::new(Choice { credentials, hosts: OnceLock::new() });
            let mut config = ServerConfig::clone(&source);
            config.cert_resolver = choice.clone();
            let credentials = Some(Arc::clone(&choice.credentials));
            return Ok((adapt(config)?, QuicHandshake { credentials, choice: Some(choice) }));
        }
        let prepared = match &mut self.prepared {
            Some(prepared) if Arc::ptr_eq(&prepared.source, &source) => prepared,
            outdated => {
                outdated.insert(Prepared { crypto: adapt(ServerConfig::clone(&source))?, source })
            }
        };
        Ok((Arc::clone(&prepared.crypto), QuicHandshake { credentials, choice: None }))
    }
}

fn adapt(mut config: ServerConfig) -> Result<Arc<QuicServerConfig>, rustls::Error> {
    config.alpn_protocols = vec![b"h3".to_vec()];
    // An early request can be replayed, and its address is not proved yet.
    config.max_early_data_size = 0;
    let config = Arc::new(config);
    // quinn-proto would panic at the first client if this failed.
    ServerConnection::new(Arc::clone(&config), Version::V1, Vec::new())?;
    let no_suite = |_| rustls::Error::General("QUIC needs TLS13_AES_128_GCM_SHA256".into());
    QuicServerConfig::try_from(config).map(Arc::new).map_err(no_suite)
}

impl QuicHandshake {
    /// Describes the connection, whose handshake is over.
    ///
    /// # Errors
    ///
    /// The client has resumed a session, with a certificate that is no longer valid.
    pub(crate) fn finish(&self, quic: &Connection) -> Result<TlsDetails, rustls::Error> {
        let session = quic.crypto_session();
        let chain =
            session.peer_identity().and_then(|it| it.downcast::<Vec<CertificateDer>>().ok());
        let certificates = chain.map(|chain| chain.into_boxed_slice()).unwrap_or_default();
        if let Some(authority) = self.credentials.as_ref().and_then(|it| it.authority()) {
            // quinn-proto does not say whether the session is a resumed one.
            authority.verify(&certificates)?;
        }
        let hello = session.handshake_data().and_then(|it| it.downcast::<HandshakeData>().ok());
        Ok(TlsDetails {
            server_name: hello.and_then(|hello| hello.server_name).map(Box::from),
            hosts: self.choice.as_ref().and_then(|choice| choice.hosts.get().cloned()?),
            certificates,
        })
    }
}
