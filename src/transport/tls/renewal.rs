//! Keeps the certificates and the client authority in service up to date with their files.

use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, PoisonError, RwLock, Weak};
use std::time::{Duration, SystemTime};
use std::{mem, thread};

use super::authority::ClientAuthority;
use super::certificate::{Certificate, CertificateFiles, Contents, Validity};
use super::credentials::Credentials;
use super::pem::PemPath;
use crate::logging;

const CHECK_EVERY: Duration = Duration::from_secs(1);

/// Those of all the servers in the process, since a signal or an upgrade concerns them all.
static IN_SERVICE: Mutex<Vec<Weak<LiveCredentials>>> = Mutex::new(Vec::new());

fn in_service() -> Vec<Arc<LiveCredentials>> {
    let all = IN_SERVICE.lock().unwrap_or_else(PoisonError::into_inner);
    all.iter().filter_map(Weak::upgrade).collect()
}

/// Has every listener in the process read its files now. It does not wait for them.
pub(crate) fn reload_certificates() {
    for live in in_service() {
        // The watcher runs for as long as the credentials live.
        let _ = live.reload.send(());
    }
}

/// Fails if a successor, which reads the files anew, would replace a valid certificate with one that
/// clients refuse.
pub(crate) fn check_certificates_for_upgrade() -> Result<(), String> {
    for live in in_service() {
        for (files, current) in live.files.iter().zip(live.current().certificates()) {
            // A successor that cannot load the files says so itself.
            let Ok(next) = files.read().and_then(|contents| files.parse(&contents)) else {
                continue;
            };
            if is_better(current, &next) {
                let (path, validity) = (files.chain_path(), next.validity());
                return Err(format!(
                    "the certificate in {path:?} {validity}, unlike the one in service"
                ));
            }
        }
    }
    Ok(())
}

fn is_better(current: &Certificate, next: &Certificate) -> bool {
    current.validity() == Validity::Valid && next.validity() != Validity::Valid
}

/// What a listener serves with.
pub(super) struct LiveCredentials {
    /// In the order of the certificates.
    files: Vec<CertificateFiles>,
    current: RwLock<Arc<Credentials>>,
    /// Wakes the watcher, which ends when this is dropped.
    reload: Sender<()>,
}

impl LiveCredentials {
    /// Loads the files, and starts a thread that follows them.
    pub(super) fn watch(
        files: Vec<CertificateFiles>,
        client_ca: Option<PemPath>,
    ) -> Result<Arc<Self>, String> {
        let watcher = Watcher {
            pairs: files.iter().cloned().map(WatchedPair::load).collect::<Result<_, _>>()?,
            authority: client_ca.map(WatchedAuthority::load).transpose()?,
        };
        for pair in watcher.pairs.iter().skip(1).filter(|pair| pair.current.hosts().is_empty()) {
            logging::warn!(
                "no client gets the certificate in {:?}: it has no DNS name in subjectAltName",
                pair.files.chain_path()
            );
        }
        let (reload, reloads) = mpsc::channel();
        let live = Arc::new(Self { files, current: RwLock::new(watcher.credentials()), reload });
        let weak = Arc::downgrade(&live);
        let thread = thread::Builder::new().name("corelane-tls".into());
        thread.spawn(move || watcher.run(&weak, &reloads)).map_err(|error| {
            format!("cannot start the thread that reloads certificates: {error}")
        })?;
        let mut all = IN_SERVICE.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&live));
        Ok(live)
    }

    pub(super) fn current(&self) -> Arc<Credentials> {
        Arc::clone(&self.current.read().unwrap_or_else(PoisonError::into_inner))
    }

    pub(super) fn expiries(&self) -> Vec<(PathBuf, SystemTime)> {
        let expiry = |(files, certificate): (&CertificateFiles, &Certificate)| {
            Some((files.chain_path().as_path().to_owned(), certificate.expiry()?))
        };
        self.files.iter().zip(self.current().certificates()).filter_map(expiry).collect()
    }
}

/// The state of the thread that follows one listener's files. Each pair is renewed by itself, so
/// a bad one holds up no other.
struct Watcher {
    pairs: Vec<WatchedPair>,
    authority: Option<WatchedAuthority>,
}

impl Watcher {
    fn run(mut self, live: &Weak<LiveCredentials>, reloads: &Receiver<()>) {
        loop {
            let is_ordered = reloads.recv_timeout(CHECK_EVERY) != Err(RecvTimeoutError::Timeout);
            let Some(live) = live.upgrade() else { return };
            let mut loaded: Vec<String> =
                self.pairs.iter_mut().filter_map(|pair| pair.renew(is_ordered)).collect();
            loaded.extend(self.authority.as_mut().and_then(|watched| watched.renew(is_ordered)));
            if !loaded.is_empty() {
                *live.current.write().unwrap_or_else(PoisonError::into_inner) = self.credentials();
                loaded.iter().for_each(|what| logging::info!("loaded {what}"));
            }
        }
    }

    fn credentials(&self) -> Arc<Credentials> {
        let certificates = self.pairs.iter().map(|pair| pair.current.clone()).collect();
        let authority = self.authority.as_ref().map(|watched| Arc::clone(&watched.current));
        Arc::new(Credentials::new(certificates, authority))
    }
}

/// Finds the changes of a file. It compares contents, which sees through symlinks that move and
/// times that are preserved.
struct Changes<T> {
    last_read: Result<T, String>,
    last_tried: Result<T, String>,
}

impl<T: Clone + PartialEq> Changes<T> {
    fn since(contents: T) -> Self {
        Self { last_read: Ok(contents.clone()), last_tried: Ok(contents) }
    }

    /// Returns `contents` if it is time to load them.
    fn due(&mut self, contents: Result<T, String>, is_ordered: bool) -> Option<Result<T, String>> {
        // Waiting for two equal reads keeps a half-written file out of service.
        let is_stable = mem::replace(&mut self.last_read, contents.clone()) == contents;
        (is_ordered || is_stable && contents != self.last_tried).then(|| {
            self.last_tried = contents.clone();
            contents
        })
    }
}

struct WatchedPair {
    files: CertificateFiles,
    changes: Changes<Contents>,
    current: Certificate,
    /// A renewal that is not valid yet, as when the issuer's clock is ahead.
    postponed: Option<Certificate>,
    /// The validity of the certificate in service, as far as the log has said.
    reported: Validity,
}

impl WatchedPair {
    fn load(files: CertificateFiles) -> Result<Self, String> {
        let contents = files.read()?;
        let (current, changes) = (files.parse(&contents)?, Changes::since(contents));
        let mut pair = Self { files, changes, current, postponed: None, reported: Validity::Valid };
        pair.warn_if_invalid();
        Ok(pair)
    }

    /// Says what has been loaded, if anything has.
    fn renew(&mut self, is_ordered: bool) -> Option<String> {
        let next = match self.changes.due(self.files.read(), is_ordered) {
            Some(contents) => self.judge(contents.and_then(|contents| self.files.parse(&contents))),
            None => self.postponed.take_if(|next| next.validity() == Validity::Valid),
        };
        let loaded = next.map(|next| {
            self.current = next;
            format!("the certificate in {:?}", self.files.chain_path())
        });
        self.warn_if_invalid();
        loaded
    }

    /// Returns `next` if it is to serve from now on.
    fn judge(&mut self, next: Result<Certificate, String>) -> Option<Certificate> {
        self.postponed = None;
        let complain = |error| logging::error!("{error}; the old certificate stays in service");
        let next = next.map_err(complain).ok()?;
        let (path, validity) = (self.files.chain_path(), next.validity());
        if !is_better(&self.current, &next) {
            return Some(next);
        } else if let Validity::ExpiredAt(_) = validity {
            complain(format!("the certificate in {path:?} {validity}"));
        } else {
            logging::warn!("the certificate in {path:?} {validity}; the old one serves until then");
            self.postponed = Some(next);
        }
        None
    }

    fn warn_if_invalid(&mut self) {
        let (path, validity) = (self.files.chain_path(), self.current.validity());
        if mem::replace(&mut self.reported, validity) != validity && validity != Validity::Valid {
            logging::warn!("the certificate from {path:?} {validity}, so clients will refuse it");
        }
    }
}

struct WatchedAuthority {
    path: PemPath,
    changes: Changes<Vec<u8>>,
    current: Arc<ClientAuthority>,
}

impl WatchedAuthority {
    fn load(path: PemPath) -> Result<Self, String> {
        let contents = ClientAuthority::read(&path)?;
        let current = Arc::new(ClientAuthority::parse(&path, &contents)?);
        Ok(Self { path, changes: Changes::since(contents), current })
    }

    /// Says what has been loaded, if anything has.
    fn renew(&mut self, is_ordered: bool) -> Option<String> {
        let contents = self.changes.due(ClientAuthority::read(&self.path), is_ordered)?;
        let next = contents.and_then(|contents| ClientAuthority::parse(&self.path, &contents));
        let complain = |error| logging::error!("{error}; the old client CA stays in service");
        self.current = Arc::new(next.map_err(complain).ok()?);
        Some(format!("the client CA in {:?}", self.path))
    }
}
