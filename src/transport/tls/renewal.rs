//! Keeps the certificate in service up to date with its files.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, PoisonError, RwLock, Weak};
use std::time::Duration;
use std::{mem, thread};

use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use super::certificate::{Certificate, CertificateFiles, Contents, Validity};
use crate::logging;

const CHECK_EVERY: Duration = Duration::from_secs(1);

/// Those of all the servers in the process, since a signal or an upgrade concerns them all.
static CERTIFICATES: Mutex<Vec<Weak<LiveCertificate>>> = Mutex::new(Vec::new());

fn certificates_in_service() -> Vec<Arc<LiveCertificate>> {
    let all = CERTIFICATES.lock().unwrap_or_else(PoisonError::into_inner);
    all.iter().filter_map(Weak::upgrade).collect()
}

/// Has every listener in the process read its certificate files now. It does not wait for them.
pub(crate) fn reload_certificates() {
    for certificate in certificates_in_service() {
        // The watcher runs for as long as the certificate lives.
        let _ = certificate.reload.send(());
    }
}

/// Fails if a successor, which reads the files anew, would replace a valid certificate with one that
/// clients refuse.
pub(crate) fn check_certificates_for_upgrade() -> Result<(), String> {
    for live in certificates_in_service() {
        // A successor that cannot load the files says so itself.
        let Ok(next) = live.files.read().and_then(|contents| live.files.parse(&contents)) else {
            continue;
        };
        if live.is_better_than(&next) {
            let (path, validity) = (live.files.chain_path(), next.validity());
            return Err(format!(
                "the certificate in {path:?} {validity}, unlike the one in service"
            ));
        }
    }
    Ok(())
}

/// The certificate that a listener serves.
#[derive(Debug)]
pub(super) struct LiveCertificate {
    files: CertificateFiles,
    current: RwLock<Certificate>,
    /// Wakes the watcher, which ends when this is dropped.
    reload: Sender<()>,
}

impl LiveCertificate {
    /// Loads the pair, and starts a thread that follows the files.
    pub(super) fn watch(files: CertificateFiles) -> Result<Arc<Self>, String> {
        let contents = files.read()?;
        let current = RwLock::new(files.parse(&contents)?);
        let (reload, reloads) = mpsc::channel();
        let live = Arc::new(Self { files, current, reload });
        let mut watcher = Watcher::new(contents);
        watcher.warn_if_invalid(&live);
        let weak = Arc::downgrade(&live);
        let thread = thread::Builder::new().name("corelane-tls".into());
        thread.spawn(move || watcher.run(&weak, &reloads)).map_err(|error| {
            format!("cannot start the thread that reloads certificates: {error}")
        })?;
        let mut all = CERTIFICATES.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&live));
        Ok(live)
    }

    fn validity(&self) -> Validity {
        self.current.read().unwrap_or_else(PoisonError::into_inner).validity()
    }

    fn is_better_than(&self, next: &Certificate) -> bool {
        self.validity() == Validity::Valid && next.validity() != Validity::Valid
    }

    fn replace(&self, next: Certificate) {
        *self.current.write().unwrap_or_else(PoisonError::into_inner) = next;
        logging::info!("loaded the certificate in {:?}", self.files.chain_path());
    }
}

impl ResolvesServerCert for LiveCertificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.current.read().unwrap_or_else(PoisonError::into_inner).pair())
    }
}

/// The state of the thread that follows one pair of files. It compares their contents, which sees
/// through symlinks that move and times that are preserved.
struct Watcher {
    last_read: Result<Contents, String>,
    last_tried: Result<Contents, String>,
    /// A renewal that is not valid yet, as when the issuer's clock is ahead.
    postponed: Option<Certificate>,
    /// The validity of the certificate in service, as far as the log has said.
    reported: Validity,
}

impl Watcher {
    fn new(contents: Contents) -> Self {
        Self {
            last_read: Ok(contents.clone()),
            last_tried: Ok(contents),
            postponed: None,
            reported: Validity::Valid,
        }
    }

    fn run(mut self, live: &Weak<LiveCertificate>, reloads: &Receiver<()>) {
        loop {
            let is_ordered = reloads.recv_timeout(CHECK_EVERY) != Err(RecvTimeoutError::Timeout);
            let Some(live) = live.upgrade() else { return };
            let contents = live.files.read();
            // Waiting for two equal reads keeps a half-written chain out of service.
            let is_stable = mem::replace(&mut self.last_read, contents.clone()) == contents;
            if is_ordered || is_stable && contents != self.last_tried {
                self.last_tried = contents.clone();
                self.renew(&live, contents.and_then(|contents| live.files.parse(&contents)));
            }
            if let Some(next) = self.postponed.take_if(|next| next.validity() == Validity::Valid) {
                live.replace(next);
            }
            self.warn_if_invalid(&live);
        }
    }

    fn renew(&mut self, live: &LiveCertificate, next: Result<Certificate, String>) {
        self.postponed = None;
        let next = match next {
            Ok(next) if live.is_better_than(&next) => next,
            Ok(next) => return live.replace(next),
            Err(error) => return logging::error!("{error}; the old certificate stays in service"),
        };
        let (path, validity) = (live.files.chain_path(), next.validity());
        if let Validity::ExpiredAt(_) = validity {
            logging::error!(
                "the certificate in {path:?} {validity}; the old certificate stays in service"
            );
        } else {
            logging::warn!("the certificate in {path:?} {validity}; the old one serves until then");
            self.postponed = Some(next);
        }
    }

    fn warn_if_invalid(&mut self, live: &LiveCertificate) {
        let (path, validity) = (live.files.chain_path(), live.validity());
        if mem::replace(&mut self.reported, validity) != validity && validity != Validity::Valid {
            logging::warn!("the certificate from {path:?} {validity}, so clients will refuse it");
        }
    }
}
