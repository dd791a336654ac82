//! A listener's TLS settings, and the rustls configurations that are made of them.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::server::ClientHello;
use rustls::{NamedGroup, ServerConfig};

use super::certificate::CertificateFiles;
use super::pem::PemPath;
use super::renewal::LiveCertificate;

/// How a listener speaks TLS: from PEM files, or from a [`rustls::ServerConfig`].
///
/// ```no_run
/// use corelane::{Server, Tls};
///
/// let tls = Tls::from_pem_files("fullchain.pem", "privkey.pem");
/// let server = Server::new().listen("0.0.0.0:80").listen_tls("0.0.0.0:443", tls);
/// ```
#[derive(Clone)]
pub struct Tls(Source);

#[derive(Clone)]
enum Source {
    Files(CertificateFiles),
    Config(Arc<ServerConfig>),
}

impl Tls {
    /// TLS 1.2 and 1.3 with the certificate chain and the key at these paths, which may be the same.
    ///
    /// They are read when the server starts, and again within a second or two of a change. If the
    /// new pair is bad, has expired or is not valid yet, the old one stays in service and the log
    /// says why.
    pub fn from_pem_files(chain: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        let (chain, key) = (PemPath::new(chain.into()), PemPath::new(key.into()));
        Self(Source::Files(CertificateFiles::new(chain, key)))
    }

    /// A configuration of your own, from rustls 0.23, for SNI or client certificates.
    ///
    /// If it lists no ALPN protocols, the server fills in those that it speaks. `h2` is left out
    /// while HTTP/2 is off. Early data is declined, so a client sends it after the handshake.
    pub fn from_config(config: impl Into<Arc<ServerConfig>>) -> Self {
        Self(Source::Config(config.into()))
    }

    /// Loads the settings once for all workers, so that each can resume the others' sessions.
    pub(crate) fn load(&self) -> Result<Arc<TlsConfig>, String> {
        let config = match &self.0 {
            Source::Config(config) => TlsConfig { usual: Arc::clone(config), for_p384: None },
            Source::Files(files) => {
                let certificate = LiveCertificate::watch(files.clone())?;
                TlsConfig::new(certificate).map_err(|error| error.to_string())?
            }
        };
        Ok(Arc::new(config))
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Source::Files(files) => f.debug_tuple("Tls").field(files).finish(),
            // The program's own resolver or key might print a secret.
            Source::Config(_) => f.debug_tuple("Tls").finish_non_exhaustive(),
        }
    }
}

/// The rustls configurations of one listener.
///
/// rustls prefers P-384 to X25519 and P-256, whatever key share the client has sent, and asks for a
/// second hello to get it (RFC 8446, 4.1.4). So only a client that prefers P-384 is offered it.
pub(crate) struct TlsConfig {
    usual: Arc<ServerConfig>,
    for_p384: Option<Arc<ServerConfig>>,
}

impl TlsConfig {
    fn new(certificate: Arc<LiveCertificate>) -> Result<Self, rustls::Error> {
        let ticketer = aws_lc_rs::Ticketer::new()?;
        let build = |provider: CryptoProvider| {
            let mut config = ServerConfig::builder_with_provider(provider.into())
                .with_safe_default_protocol_versions()?
                .with_no_client_auth()
                .with_cert_resolver(certificate.clone());
            config.ticketer = Arc::clone(&ticketer);
            Ok::<_, rustls::Error>(Arc::new(config))
        };
        let mut without_p384 = aws_lc_rs::default_provider();
        without_p384.kx_groups.retain(|group| group.name() != NamedGroup::secp384r1);
        let for_p384 = Some(build(aws_lc_rs::default_provider())?);
        Ok(Self { usual: build(without_p384)?, for_p384 })
    }

    /// A worker's own copy, which agrees only on what that worker speaks.
    pub(crate) fn for_worker(&self, has_http2: bool) -> Self {
        let adapt = |config: &Arc<ServerConfig>| {
            let mut config = ServerConfig::clone(config);
            let is_spoken = |protocol: &Vec<u8>| has_http2 || protocol != b"h2";
            config.alpn_protocols.retain(is_spoken);
            if config.alpn_protocols.is_empty() {
                let protocols = ["h2", "http/1.1", "http/1.0"].map(Vec::from);
                config.alpn_protocols = protocols.into_iter().filter(is_spoken).collect();
            }
            // Nothing reads early data, so a request that was accepted there would be lost.
            config.max_early_data_size = 0;
            Arc::new(config)
        };
        Self { usual: adapt(&self.usual), for_p384: self.for_p384.as_ref().map(adapt) }
    }

    pub(super) fn for_client(&self, hello: &ClientHello<'_>) -> Arc<ServerConfig> {
        use NamedGroup::{X25519, secp256r1, secp384r1};
        // Groups come in the client's order of preference, and so do its shares (RFC 8446, 4.2.8).
        let mut groups = hello.named_groups().unwrap_or_default().iter();
        let first_curve = groups.find(|group| matches!(group, X25519 | secp256r1 | secp384r1));
        match &self.for_p384 {
            Some(config) if first_curve == Some(&secp384r1) => Arc::clone(config),
            _ => Arc::clone(&self.usual),
        }
    }
}

impl fmt::Debug for TlsConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TlsConfig").finish_non_exhaustive()
    }
}
