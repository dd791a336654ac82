//! The settings for running a server as a service: health, logs, shutdown and upgrades.

use std::path::PathBuf;
use std::time::Duration;

use crate::metrics::LogFormat;
use crate::server::builder::Server;

impl Server {
    /// Serves `/live`, `/ready` and `/metrics` on this address, which is written as for
    /// [`listen`](Self::listen). It has a thread of its own, and neither TLS nor a password.
    pub fn admin(mut self, address: impl ToString) -> Self {
        self.admin = Some(address.to_string());
        self
    }

    /// Sets how long a worker's event loop may be stuck before `/live` and `/ready` answer 503 (30
    /// s).
    pub fn stall_timeout(mut self, time: Duration) -> Self {
        self.stall_timeout = time;
        self
    }

    /// Sets whether `/metrics` has a latency histogram. It costs each request a read of the clock.
    pub fn latency_histogram(mut self, enabled: bool) -> Self {
        self.latency_histogram = enabled;
        self
    }

    /// Logs each request to `stdout`, to `stderr`, or to the end of the file at any other path.
    ///
    /// No worker waits for the log. Each worker has a queue of 1 MiB, and lines that do not fit are
    /// dropped and counted. If the file is renamed or removed, its path is opened again.
    pub fn access_log(mut self, to: impl Into<PathBuf>) -> Self {
        self.access_log = Some(to.into());
        self
    }

    /// Chooses how the access log writes a request.
    pub fn access_log_format(mut self, format: LogFormat) -> Self {
        self.access_log_format = format;
        self
    }

    /// Sets how long the server keeps accepting after SIGTERM or [`shutdown`], while `/ready`
    /// answers 503, so that a load balancer can notice. By default it drains at once.
    ///
    /// [`shutdown`]: crate::ServerHandle::shutdown
    pub fn shutdown_delay(mut self, time: Duration) -> Self {
        self.shutdown_delay = time;
        self
    }

    /// Upgrades on SIGUSR2, without losing a request.
    ///
    /// The program is started again from disk, with the same arguments and environment, and its
    /// server gets these listeners. Once that is ready, this one drains and
    /// [`serve`](Self::serve) returns `Ok`: the program should then exit. If the new process fails,
    /// or is not ready [in time](Self::upgrade_timeout), this one logs why and serves on.
    ///
    /// The two run side by side for a while, so the program must not need a lock or another port
    /// to itself. Only one server of a program may ask for this.
    pub fn upgrade_on_signal(mut self) -> Self {
        self.upgrade_on_signal = true;
        self
    }

    /// Sets how long the new process of an upgrade may take to become ready (30 s).
    pub fn upgrade_timeout(mut self, time: Duration) -> Self {
        self.upgrade_timeout = time;
        self
    }

    /// Sets whether this server talks to systemd for the whole process. By default, the first
    /// server to start does. Without `NOTIFY_SOCKET` and `LISTEN_FDS` the setting has no effect.
    ///
    /// The server reports its state, feeds the watchdog, keeps its listeners in the descriptor
    /// store, and takes ownership of every listening stream socket that systemd passes. Turn this
    /// off if another part of the program does any of that.
    pub fn systemd(mut self, enabled: bool) -> Self {
        self.systemd = enabled;
        self
    }
}
