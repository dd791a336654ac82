//! The authorities whose clients a listener admits.

use std::sync::Arc;

use aws_lc_rs::digest::{self, SHA256};
use rustls::RootCertStore;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;

use super::pem::{Pem, PemPath};

#[derive(Debug)]
pub(super) struct ClientAuthority {
    verifier: Arc<dyn ClientCertVerifier>,
    /// Equal for two files that hold the same certificates.
    digest: digest::Digest,
}

impl ClientAuthority {
    pub(super) fn read(path: &PemPath) -> Result<Vec<u8>, String> {
        path.read().map_err(|cause| format!("cannot read the TLS client CA file: {cause}"))
    }

    pub(super) fn parse(path: &PemPath, contents: &[u8]) -> Result<Self, String> {
        let of_file = |cause| format!("{path:?} {cause}");
        let pem = Pem::new(contents).map_err(of_file)?;
        if pem.has("X509 CRL") {
            return Err(format!(
                "{path:?} holds a revocation list, which would not be checked: remove it, or \
                 give `Tls::from_config` a verifier that checks it"
            ));
        }
        let mut certificates = pem.certificates().map_err(of_file)?;
        let mut roots = RootCertStore::empty();
        for (number, certificate) in (1..).zip(&certificates) {
            roots.add(certificate.clone()).map_err(|_| {
                format!("certificate {number} in {path:?} is damaged: a line may be missing")
            })?;
        }
        let verifier =
            WebPkiClientVerifier::builder_with_provider(roots.into(), default_provider().into())
                .build()
                .map_err(|error| format!("{path:?} cannot certify clients: {error}"))?;

        certificates.sort_by(|one, other| one[..].cmp(other));
        let mut hash = digest::Context::new(&SHA256);
        certificates.iter().for_each(|certificate| hash.update(certificate));
        Ok(Self { verifier, digest: hash.finish() })
    }

    pub(super) fn verifier(&self) -> Arc<dyn ClientCertVerifier> {
        Arc::clone(&self.verifier)
    }

    pub(super) fn digest(&self) -> &[u8] {
        self.digest.as_ref()
    }

    /// Judges the chain of a resumed session, which rustls takes as it was. Each resumption brings
    /// a new ticket, so a client could otherwise outlast its certificate for ever.
    pub(super) fn verify(&self, chain: &[CertificateDer<'_>]) -> Result<(), rustls::Error> {
        let (own, issuers) = chain.split_first().ok_or(rustls::Error::NoCertificatesPresented)?;
        self.verifier.verify_client_cert(own, issuers, UnixTime::now()).map(drop)
    }
}
