//! What a listener's files hold at one time, and the choice of a certificate by SNI.

use std::sync::Arc;

use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use super::authority::ClientAuthority;
use super::certificate::Certificate;
use crate::message::{CertifiedHosts, HostMap};

#[derive(Debug)]
pub(super) struct Credentials {
    /// There is at least one, and the first is the default.
    certificates: Vec<Certificate>,
    /// Indices into `certificates`.
    by_host: Arc<HostMap<usize>>,
    authority: Option<Arc<ClientAuthority>>,
}

impl Credentials {
    pub(super) fn new(
        certificates: Vec<Certificate>,
        authority: Option<Arc<ClientAuthority>>,
    ) -> Self {
        let mut by_host = HostMap::default();
        for (index, certificate) in certificates.iter().enumerate() {
            for host in certificate.hosts() {
                by_host.insert(host, index);
            }
        }
        Self { certificates, by_host: Arc::new(by_host), authority }
    }

    pub(super) fn certificates(&self) -> &[Certificate] {
        &self.certificates
    }

    pub(super) fn authority(&self) -> Option<&Arc<ClientAuthority>> {
        self.authority.as_ref()
    }

    /// What a connection has to know in order to tell a misdirected request, if there can be one.
    pub(super) fn certified_hosts(&self, hello: &ClientHello<'_>) -> Option<CertifiedHosts> {
        (self.certificates.len() > 1).then(|| CertifiedHosts {
            by_host: Arc::clone(&self.by_host),
            shown: self.choose(hello),
        })
    }

    /// The index of a client's certificate. A host may have several, such as one with ECDSA and
    /// one with RSA, and then the client gets the first whose signature it can check.
    fn choose(&self, hello: &ClientHello<'_>) -> usize {
        let host = hello.server_name().unwrap_or_default().as_bytes();
        let suits = |&index: &usize| {
            self.certificates[index].pair().key.choose_scheme(hello.signature_schemes()).is_some()
        };
        let matches = || self.by_host.matches(host).copied();
        matches().find(suits).or_else(|| matches().next()).unwrap_or(0)
    }
}

impl ResolvesServerCert for Credentials {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(Arc::clone(self.certificates[self.choose(&hello)].pair()))
    }
}
