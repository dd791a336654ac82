//! What a service and systemd tell each other.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, io};

use sd_notify::NotifyState;
use socket2::{Domain, Socket, Type};

use crate::config::Address;
use crate::server::error::{ServerError, ServerErrorKind};
use crate::server::listen::group::LabeledSocket;
use crate::server::listen::label::{Label, Origin, Role};
use crate::{logging, sys};

/// Whether a server of this process reports to systemd. A service has one state, so only one server
/// may report at a time.
static IS_CLAIMED: AtomicBool = AtomicBool::new(false);

/// The service manager. Where there is none, every call does nothing.
pub(crate) struct Systemd {
    is_reporter: bool,
    /// The socket for notifications, and their address. It is made at the start, so that the
    /// watchdog is still fed when descriptors run out.
    socket: Option<(Socket, Address)>,
    watchdog: Option<Duration>,
}

impl Systemd {
    pub(crate) fn new(wanted: bool) -> io::Result<Self> {
        let is_reporter = wanted && !IS_CLAIMED.swap(true, Ordering::Relaxed);
        let name = env::var_os("NOTIFY_SOCKET").filter(|name| is_reporter && !name.is_empty());
        let address = name.map(|name| match name.as_bytes().strip_prefix(b"@") {
            Some(name) => Address::Abstract(name.into()),
            None => Address::Path(name.into()),
        });
        let mut this = Self { is_reporter, socket: None, watchdog: None };
        if let Some(address) = address {
            let socket = Socket::new(Domain::UNIX, Type::DGRAM, None)?;
            socket.set_write_timeout(Some(Duration::from_secs(5)))?;
            this.socket = Some((socket, address));
            this.watchdog = sd_notify::watchdog_enabled().filter(|time| !time.is_zero());
        }
        Ok(this)
    }

    pub(crate) fn is_present(&self) -> bool {
        self.socket.is_some()
    }

    /// The listeners of a socket unit, and those from the descriptor store.
    pub(crate) fn listeners(&self) -> Result<Vec<LabeledSocket>, ServerError> {
        let unusable =
            |error| ServerError::caused_by(ServerErrorKind::Listen, "cannot use LISTEN_FDS", error);
        let passed = if self.is_reporter {
            sys::take_passed_listeners(Label::resembles)
        } else {
            Ok(Vec::new())
        };
        let mut listeners = Vec::new();
        for (group, (socket, name)) in passed.map_err(unusable)?.into_iter().enumerate() {
            let label = match Label::parse(&name) {
                Some(label) => label,
                None if Label::resembles(&name) => {
                    logging::warn!(
                        "closing the stored listener {name:?}, which another version named"
                    );
                    self.forget(&name);
                    continue;
                }
                None => {
                    let role = if name == "admin" { Role::Admin } else { Role::Serve };
                    let inode = sys::inode(socket.as_raw_fd()).map_err(unusable)?;
                    Label { role, origin: Origin::Activated, group, index: 0, inode }
                }
            };
            listeners.push(LabeledSocket { label, socket: Arc::new(socket) });
        }
        Ok(listeners)
    }

    /// Puts sockets into the descriptor store.
    pub(crate) fn store<'a>(&self, sockets: impl IntoIterator<Item = &'a LabeledSocket>) {
        for LabeledSocket { label, socket } in sockets {
            self.send(&format!("FDSTORE=1\nFDNAME={label}\n"), Some(socket.as_fd()));
        }
    }

    pub(crate) fn remove_from_store<'a>(
        &self,
        sockets: impl IntoIterator<Item = &'a LabeledSocket>,
    ) {
        for LabeledSocket { label, .. } in sockets {
            self.forget(&label.to_string());
        }
    }

    fn forget(&self, name: &str) {
        self.send(&format!("FDSTOREREMOVE=1\nFDNAME={name}\n"), None);
    }

    /// Reports `states`, with a line for `systemctl status`.
    pub(crate) fn report(&self, states: &[NotifyState<'_>], status: &str) {
        // A line break would start an assignment of its own, and a long message would be dropped.
        let printable = |letter: char| if letter.is_control() { ' ' } else { letter };
        let status = String::from_iter(status.chars().take(800).map(printable));
        let states = String::from_iter(states.iter().map(|state| format!("{state}\n")));
        self.send(&format!("{states}STATUS={status}\n"), None);
    }

    /// The time within which systemd expects the watchdog to be fed.
    pub(crate) fn watchdog(&self) -> Option<Duration> {
        self.watchdog
    }

    pub(crate) fn feed_watchdog(&self) {
        if self.watchdog.is_some() {
            self.send("WATCHDOG=1\n", None);
        }
    }

    /// Sends one notification. The sender of the sd-notify crate supports neither abstract
    /// addresses nor a timeout.
    fn send(&self, message: &str, fd: Option<BorrowedFd<'_>>) {
        let Some((socket, address)) = &self.socket else { return };
        // The socket is connected each time, because `systemctl daemon-reexec` replaces the other
        // end.
        let connected = address.to_kernel().and_then(|address| socket.connect(&address));
        if let Err(error) = connected.and_then(|()| sys::send_message(socket, message, fd)) {
            logging::warn!("cannot notify systemd at {address}: {error}");
        }
    }
}

impl Drop for Systemd {
    fn drop(&mut self) {
        if self.is_reporter {
            IS_CLAIMED.store(false, Ordering::Relaxed);
        }
    }
}

/// Asks systemd to wait for the present step for at least `time`, up to the 71 minutes that fit.
pub(crate) fn extend_timeout(time: Duration) -> NotifyState<'static> {
    let time = time.saturating_add(Duration::from_secs(5));
    NotifyState::ExtendTimeoutUsec(time.as_micros().try_into().unwrap_or(u32::MAX))
}
