//! The rustls configurations of a listener.

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::server::ServerSessionMemoryCache;
use rustls::{NamedGroup, ServerConfig};

use super::credentials::Credentials;
use super::renewal::LiveCredentials;
use super::resumption::Resumption;

/// How many sessions are kept for the clients that take no ticket.
const SESSION_IDS: usize = 256;

/// A listener's TLS. Each worker has a copy.
pub(crate) enum TlsConfig {
    /// By the program.
    Given(Arc<ServerConfig>),
    Files(Box<FilesConfig>),
}

pub(crate) struct FilesConfig {
    live: Arc<LiveCredentials>,
    /// Tells the listener from the others, in this process and in the next.
    listener: String,
    sessions: Arc<ServerSessionMemoryCache>,
    has_http2: bool,
    /// It is made again after a renewal. Only one worker takes the lock.
    prepared: Mutex<Option<Prepared>>,
}

/// rustls prefers P-384 to X25519 and P-256, whatever key share the client has sent, and asks for a
/// second hello to get it (RFC 8446, 4.1.4). So only a client that prefers P-384 is offered it.
struct Prepared {
    credentials: Arc<Credentials>,
    usual: Arc<ServerConfig>,
    for_p384: Arc<ServerConfig>,
}

impl TlsConfig {
    pub(super) fn of_files(live: Arc<LiveCredentials>) -> Self {
        Self::Files(Box::new(FilesConfig {
            live,
            listener: String::new(),
            sessions: ServerSessionMemoryCache::new(SESSION_IDS),
            has_http2: false,
            prepared: Mutex::default(),
        }))
    }

    /// A copy whose sessions can be resumed only on `listener`.
    pub(crate) fn for_listener(&self, listener: String) -> Self {
        match self {
            Self::Given(config) => Self::Given(Arc::clone(config)),
            Self::Files(files) => Self::Files(Box::new(FilesConfig { listener, ..files.copy() })),
        }
    }

    /// A copy whose sessions can be resumed only over QUIC, on the same listener.
    pub(super) fn for_quic(&self) -> Self {
        match self {
            Self::Given(config) => Self::Given(Arc::clone(config)),
            Self::Files(files) => self.for_listener(format!("{} QUIC", files.listener)),
        }
    }

    /// A worker's own copy, which agrees only on what that worker speaks.
    pub(crate) fn for_worker(&self, has_http2: bool) -> Self {
        match self {
            Self::Given(config) => Self::Given(adapt(ServerConfig::clone(config), has_http2)),
            Self::Files(files) => Self::Files(Box::new(FilesConfig { has_http2, ..files.copy() })),
        }
    }

    /// The configuration for one handshake, and the credentials in it unless the program gave it.
    /// `groups` are those that the client offers.
    pub(super) fn for_groups(
        &self,
        groups: &[NamedGroup],
    ) -> Result<(Arc<ServerConfig>, Option<Arc<Credentials>>), rustls::Error> {
        use NamedGroup::{X25519, secp256r1, secp384r1};
        let files = match self {
            Self::Given(config) => return Ok((Arc::clone(config), None)),
            Self::Files(files) => files,
        };
        let credentials = files.live.current();
        let mut prepared = files.prepared.lock().unwrap_or_else(PoisonError::into_inner);
        let prepared = match &mut *prepared {
            Some(prepared) if Arc::ptr_eq(&prepared.credentials, &credentials) => prepared,
            outdated => outdated.insert(files.prepare(&credentials)?),
        };
        // Groups come in the client's order of preference, and so do its shares (RFC 8446, 4.2.8).
        let config =
            match groups.iter().find(|group| matches!(group, X25519 | secp256r1 | secp384r1)) {
                Some(secp384r1) => &prepared.for_p384,
                _ => &prepared.usual,
            };
        Ok((Arc::clone(config), Some(credentials)))
    }

    fn live(&self) -> Option<&LiveCredentials> {
        if let Self::Files(files) = self { Some(&files.live) } else { None }
    }

    /// Whether a client CA has been set. A configuration of the program's does not tell.
    pub(crate) fn has_client_ca(&self) -> bool {
        self.live().is_some_and(|live| live.current().authority().is_some())
    }

    pub(crate) fn has_several_certificates(&self) -> bool {
        self.live().is_some_and(|live| live.current().certificates().len() > 1)
    }

    /// When each certificate in service expires, with its file.
    pub(crate) fn expiries(&self) -> Vec<(PathBuf, SystemTime)> {
        self.live().map(LiveCredentials::expiries).unwrap_or_default()
    }
}

impl FilesConfig {
    fn copy(&self) -> Self {
        Self {
            live: Arc::clone(&self.live),
            listener: self.listener.clone(),
            sessions: Arc::clone(&self.sessions),
            has_http2: self.has_http2,
            prepared: Mutex::default(),
        }
    }

    fn prepare(&self, credentials: &Arc<Credentials>) -> Result<Prepared, rustls::Error> {
        let authority = credentials.authority().map(Arc::as_ref);
        let resumption =
            Arc::new(Resumption::new(&self.listener, authority, self.sessions.clone()));
        let build = |provider: CryptoProvider| {
            let builder = ServerConfig::builder_with_provider(provider.into())
                .with_safe_default_protocol_versions()?;
            let builder = match authority {
                Some(authority) => builder.with_client_cert_verifier(authority.verifier()),
                None => builder.with_no_client_auth(),
            };
            let mut config = builder.with_cert_resolver(credentials.clone());
            config.ticketer = resumption.clone();
            config.session_storage = resumption.clone();
            Ok::<_, rustls::Error>(adapt(config, self.has_http2))
        };
        let mut without_p384 = aws_lc_rs::default_provider();
        without_p384.kx_groups.retain(|group| group.name() != NamedGroup::secp384r1);
        Ok(Prepared {
            credentials: Arc::clone(credentials),
            usual: build(without_p384)?,
            for_p384: build(aws_lc_rs::default_provider())?,
        })
    }
}

/// Has `config` agree only on what a worker speaks.
fn adapt(mut config: ServerConfig, has_http2: bool) -> Arc<ServerConfig> {
    let is_spoken = |protocol: &Vec<u8>| has_http2 || protocol != b"h2";
    config.alpn_protocols.retain(is_spoken);
    if config.alpn_protocols.is_empty() {
        let protocols = ["h2", "http/1.1", "http/1.0"].map(Vec::from);
        config.alpn_protocols = protocols.into_iter().filter(is_spoken).collect();
    }
    // Nothing reads early data, so a request that was accepted there would be lost.
    config.max_early_data_size = 0;
    Arc::new(config)
}

impl fmt::Debug for TlsConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TlsConfig").finish_non_exhaustive()
    }
}
