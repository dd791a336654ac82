//! A listener's TLS, as a program gives it.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use rustls::ServerConfig;

use super::certificate::CertificateFiles;
use super::config::TlsConfig;
use super::pem::PemPath;
use super::renewal::LiveCredentials;

/// How a listener speaks TLS: from PEM files, or from a [`rustls::ServerConfig`].
///
/// ```no_run
/// use corelane::{Server, Tls};
///
/// let tls = Tls::from_pem_files("shop.pem", "shop.key").and_pem_files("blog.pem", "blog.key");
/// let server = Server::new().listen("0.0.0.0:80").listen_tls("0.0.0.0:443", tls);
/// ```
#[derive(Clone)]
#[must_use]
pub struct Tls {
    /// It takes the place of all the files.
    config: Option<Arc<ServerConfig>>,
    certificates: Vec<CertificateFiles>,
    client_ca: Option<PemPath>,
}

impl Tls {
    /// TLS 1.2 and 1.3 with the certificate chain and the key at these paths, which may be the same.
    ///
    /// They are read when the server starts, and again within a second or two of a change. If the
    /// new pair is bad, has expired or is not valid yet, the old one stays in service and the log
    /// says why.
    pub fn from_pem_files(chain: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { config: None, certificates: Vec::new(), client_ca: None }.and_pem_files(chain, key)
    }

    /// Adds another certificate, which is renewed like the first.
    ///
    /// A client gets the certificate that has the name it asks for (SNI), or else one with a
    /// wildcard for that name, or else the first.
    pub fn and_pem_files(mut self, chain: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        let (chain, key) = (PemPath::new(chain.into()), PemPath::new(key.into()));
        self.certificates.push(CertificateFiles::new(chain, key));
        self
    }

    /// Admits only clients with a certificate from one of the authorities in this PEM file, which
    /// is renewed like the others. Handlers see the client's
    /// [chain](crate::ConnectionInfo::peer_certificates).
    pub fn client_ca(mut self, path: impl Into<PathBuf>) -> Self {
        self.client_ca = Some(PemPath::new(path.into()));
        self
    }

    /// A configuration of your own, from rustls 0.23. Adding files to it fails the start.
    ///
    /// If it lists no ALPN protocols, the server fills in those that it speaks. `h2` is left out
    /// while HTTP/2 is off. Early data is declined, so a client sends it after the handshake.
    pub fn from_config(config: impl Into<Arc<ServerConfig>>) -> Self {
        Self { config: Some(config.into()), certificates: Vec::new(), client_ca: None }
    }

    pub(crate) fn has_client_ca(&self) -> bool {
        self.client_ca.is_some()
    }

    /// Takes the place of `old`, and goes on demanding what that demands of clients.
    pub(crate) fn replacing(self, old: Option<Self>) -> Self {
        Self { client_ca: old.and_then(|old| old.client_ca), ..self }
    }

    /// Loads the settings once for all workers.
    pub(crate) fn load(&self) -> Result<Arc<TlsConfig>, String> {
        let config = match &self.config {
            None => TlsConfig::of_files(LiveCredentials::watch(
                self.certificates.clone(),
                self.client_ca.clone(),
            )?),
            Some(config) if self.certificates.is_empty() && self.client_ca.is_none() => {
                TlsConfig::Given(Arc::clone(config))
            }
            Some(_) => {
                return Err("`Tls::from_config` takes no further certificate and no client CA: \
                            put them into its configuration, or use `Tls::from_pem_files`"
                    .into());
            }
        };
        Ok(Arc::new(config))
    }
}

impl fmt::Debug for Tls {
    /// The program's own resolver or key might print a secret.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut f = f.debug_struct("Tls");
        f.field("certificates", &self.certificates).field("client_ca", &self.client_ca);
        f.finish_non_exhaustive()
    }
}
