//! A certificate and its key in PEM files, which are read again when they change.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, PoisonError, RwLock, Weak};
use std::time::Duration;
use std::{fs, thread};

use rustls::InconsistentKeys;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use crate::logging;

const CHECK_EVERY: Duration = Duration::from_secs(1);

/// Wakes each thread that follows a pair of files.
static WATCHERS: Mutex<Vec<Sender<()>>> = Mutex::new(Vec::new());

/// Has every listener in the process read its certificate files now. It does not wait for them.
pub(crate) fn reload_certificates() {
    let mut watchers = WATCHERS.lock().unwrap_or_else(PoisonError::into_inner);
    watchers.retain(|watcher| watcher.send(()).is_ok());
}

#[derive(Debug)]
pub(super) struct Certificate(RwLock<Arc<CertifiedKey>>);

struct Files {
    chain: PathBuf,
    key: PathBuf,
    provider: Arc<CryptoProvider>,
}

/// The text of the chain's file and of the key's.
type Contents = (String, String);

impl Certificate {
    /// Loads the pair, and starts a thread that follows the files for as long as it is in use.
    pub(super) fn watch(
        chain: &Path,
        key: &Path,
        provider: &Arc<CryptoProvider>,
    ) -> Result<Arc<Self>, String> {
        let files = Files { chain: chain.into(), key: key.into(), provider: Arc::clone(provider) };
        let contents = files.read()?;
        let certificate = Arc::new(Self(RwLock::new(files.parse(&contents)?)));
        let weak = Arc::downgrade(&certificate);
        let watcher = thread::Builder::new().name("corelane-tls".into());
        let (order, orders) = mpsc::channel();
        WATCHERS.lock().unwrap_or_else(PoisonError::into_inner).push(order);
        let started = watcher.spawn(move || files.follow(Ok(contents), &weak, &orders));
        started.map_err(|error| {
            format!("cannot start the thread that reloads certificates: {error}")
        })?;
        Ok(certificate)
    }
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(Arc::clone(&self.0.read().unwrap_or_else(PoisonError::into_inner)))
    }
}

impl Files {
    fn follow(
        &self,
        mut tried: Result<Contents, String>,
        certificate: &Weak<Certificate>,
        orders: &Receiver<()>,
    ) {
        let mut previous = tried.clone();
        loop {
            let is_ordered = orders.recv_timeout(CHECK_EVERY).is_ok();
            let Some(certificate) = certificate.upgrade() else { return };
            // Comparing contents sees through symlinks that move and times that are preserved.
            // Waiting for two equal reads keeps a half-written chain out of service.
            let current = self.read();
            let is_stable = std::mem::replace(&mut previous, current.clone()) == current;
            if !is_ordered && (!is_stable || current == tried) {
                continue;
            }
            tried = current.clone();
            match current.and_then(|contents| self.parse(&contents)) {
                Ok(renewed) => {
                    *certificate.0.write().unwrap_or_else(PoisonError::into_inner) = renewed;
                    logging::info!("loaded the renewed certificate in {:?}", self.chain);
                }
                Err(error) => logging::error!("{error}; the old certificate stays in service"),
            }
        }
    }

    fn read(&self) -> Result<Contents, String> {
        let read = |path: &Path| {
            fs::read(path)
                .map(|bytes| tidy(&bytes))
                .map_err(|error| format!("cannot read {path:?}: {error}"))
        };
        Ok((read(&self.chain)?, read(&self.key)?))
    }

    fn parse(&self, (chain_text, key_text): &Contents) -> Result<Arc<CertifiedKey>, String> {
        let Self { chain: chain_path, key: key_path, provider } = self;
        let chain: Vec<_> = CertificateDer::pem_slice_iter(chain_text.as_bytes())
            .collect::<Result<_, _>>()
            .map_err(|error| format!("{chain_path:?} is not valid PEM: {}", fault(&error)))?;
        if chain.is_empty() {
            return Err(format!("{chain_path:?} holds no PEM certificate"));
        }
        if key_text.contains("BEGIN ENCRYPTED PRIVATE KEY")
            || key_text.contains("Proc-Type: 4,ENCRYPTED")
        {
            return Err(format!(
                "the key in {key_path:?} is encrypted: decrypt it with `openssl pkey`"
            ));
        }
        let key =
            PrivateKeyDer::from_pem_slice(key_text.as_bytes()).map_err(|error| match error {
                pem::Error::NoItemsFound => format!("{key_path:?} holds no PEM private key"),
                error => format!("{key_path:?} is not valid PEM: {}", fault(&error)),
            })?;
        let key = provider.key_provider.load_private_key(key).map_err(|_| {
            format!(
                "the key in {key_path:?} is not RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519"
            )
        })?;
        let pair = CertifiedKey::new(chain, key);
        match keys_match(&pair) {
            Ok(()) => Ok(Arc::new(pair)),
            Err(rustls::Error::InconsistentKeys(_)) => Err(format!(
                "the key in {key_path:?} does not match the first certificate in {chain_path:?}"
            )),
            Err(error) => {
                Err(format!("the first certificate in {chain_path:?} is not valid: {error}"))
            }
        }
    }
}

/// Checks that the first certificate is for the key.
fn keys_match(pair: &CertifiedKey) -> Result<(), rustls::Error> {
    let certificate = pair.end_entity_cert()?;
    if !is_version_1(certificate) {
        return pair.keys_match();
    }
    // rustls parses only version 3, and OpenSSL's clients take version 1 too. A certificate holds
    // its public key in the very encoding that the private key gives.
    let public_key = pair.key.public_key().ok_or(InconsistentKeys::Unknown)?;
    match memchr::memmem::find(certificate, &public_key) {
        Some(_) => Ok(()),
        None => Err(InconsistentKeys::KeyMismatch.into()),
    }
}

/// Whether a certificate's signed part starts with the serial number, and so has no version
/// (RFC 5280, 4.1).
fn is_version_1(certificate: &[u8]) -> bool {
    const INTEGER: u8 = 0x02;
    let signed_part = der_sequence(certificate).and_then(der_sequence);
    matches!(signed_part, Some([INTEGER, ..]))
}

/// The content of the DER SEQUENCE that `bytes` start with, if it is whole and below 64 KiB.
fn der_sequence(bytes: &[u8]) -> Option<&[u8]> {
    match *bytes {
        [0x30, len @ ..=0x7f, ref rest @ ..] | [0x30, 0x81, len, ref rest @ ..] => {
            rest.get(..len.into())
        }
        [0x30, 0x82, high, low, ref rest @ ..] => {
            rest.get(..u16::from_be_bytes([high, low]).into())
        }
        _ => None,
    }
}

/// Describes a PEM error. The parser's own messages may quote the file, which holds a secret.
fn fault(error: &pem::Error) -> &'static str {
    match error {
        pem::Error::MissingSectionEnd { .. } => "a section has no END line",
        pem::Error::Base64Decode(_) => "a section is not base64",
        _ => "a section is malformed",
    }
}

/// Undoes what editors do to PEM: byte order marks, UTF-16, CRLF, stray spaces, and files joined
/// without a final newline.
fn tidy(bytes: &[u8]) -> String {
    // PEM is ASCII, so dropping all else leaves the same text in each encoding.
    let ascii = bytes.iter().filter(|&&byte| byte.is_ascii() && byte != 0);
    let text: String = ascii.map(|&byte| char::from(byte)).collect();
    let text = text.replace("----------", "-----\n-----");
    text.split(['\r', '\n']).flat_map(|line| [line.trim(), "\n"]).collect()
}
