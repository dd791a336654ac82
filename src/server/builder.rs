//! The settings of a server.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use crate::config::{Backend, Steering};
use crate::metrics::LogFormat;
use crate::service::Limits;
#[cfg(feature = "tls")]
use crate::transport::Tls;

/// An address to listen on, as it was given.
#[derive(Clone, Debug)]
pub(crate) struct ListenAddress {
    pub(crate) address: String,
    #[cfg(feature = "tls")]
    pub(crate) tls: Option<Tls>,
}

impl ListenAddress {
    pub(crate) fn plain(address: impl ToString) -> Self {
        Self {
            address: address.to_string(),
            #[cfg(feature = "tls")]
            tls: None,
        }
    }
}

/// A server's settings. They are checked when it starts.
///
/// ```no_run
/// use corelane::{Router, Server};
///
/// Server::new()
///     .listen("0.0.0.0:8080")
///     .handle_signals()
///     .serve(|_worker| Router::new().get("/", |_req, reply| reply.text("hello")))?;
/// # Ok::<(), corelane::ServerError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Server {
    pub(crate) listen: Vec<ListenAddress>,
    /// The addresses that the program gave, if `CORELANE_LISTEN` has replaced them.
    #[cfg(feature = "tls")]
    pub(crate) declared: Vec<ListenAddress>,
    /// The TLS settings of the addresses that have none of their own.
    #[cfg(feature = "tls")]
    pub(crate) tls: Option<Tls>,
    #[cfg(feature = "http2")]
    pub(crate) http2: Option<bool>,
    pub(crate) proxy_protocol: bool,
    pub(crate) trusted_proxies: Vec<String>,
    pub(crate) client_ip_header: String,
    pub(crate) workers: Option<usize>,
    pub(crate) cpus: Option<Vec<usize>>,
    /// Whether workers may be pinned, if the user has said.
    pub(crate) pin: Option<bool>,
    pub(crate) backend: Backend,
    pub(crate) steering: Steering,
    pub(crate) balance: bool,
    pub(crate) cancel_on_close: Option<bool>,
    pub(crate) busy_poll: Duration,
    pub(crate) busy_poll_budget: u16,
    pub(crate) busy_poll_prefer: bool,
    pub(crate) limits: Limits,
    pub(crate) handle_signals: bool,
    pub(crate) upgrade_on_signal: bool,
    pub(crate) upgrade_timeout: Duration,
    pub(crate) shutdown_delay: Duration,
    pub(crate) systemd: bool,
    pub(crate) unix_socket_mode: Option<u32>,
    pub(crate) admin: Option<String>,
    pub(crate) stall_timeout: Duration,
    pub(crate) latency_histogram: bool,
    pub(crate) access_log: Option<PathBuf>,
    pub(crate) access_log_format: LogFormat,
    pub(crate) tiny_buffers: bool,
    /// The variables that have been applied, with their values, so that an error can name them.
    pub(crate) variables: BTreeMap<String, String>,
}

impl Default for Server {
    fn default() -> Self {
        Self::new()
    }
}

impl Server {
    /// The default settings. It reads no `CORELANE_` variable.
    pub fn new() -> Self {
        Self {
            listen: Vec::new(),
            #[cfg(feature = "tls")]
            declared: Vec::new(),
            #[cfg(feature = "tls")]
            tls: None,
            #[cfg(feature = "http2")]
            http2: None,
            proxy_protocol: false,
            trusted_proxies: Vec::new(),
            client_ip_header: "X-Forwarded-For".to_owned(),
            workers: None,
            cpus: None,
            pin: None,
            backend: Backend::Auto,
            steering: Steering::Auto,
            balance: true,
            cancel_on_close: None,
            busy_poll: Duration::ZERO,
            busy_poll_budget: 0,
            busy_poll_prefer: false,
            limits: Limits::new(),
            handle_signals: false,
            upgrade_on_signal: false,
            upgrade_timeout: Duration::from_secs(30),
            shutdown_delay: Duration::ZERO,
            systemd: true,
            unix_socket_mode: None,
            admin: None,
            stall_timeout: Duration::from_secs(30),
            latency_histogram: false,
            access_log: None,
            access_log_format: LogFormat::Text,
            tiny_buffers: false,
            variables: BTreeMap::new(),
        }
    }

    /// Adds an address to listen on, such as `0.0.0.0:80`, `[::1]:0`, `unix:/run/app.sock` or
    /// `unix:@abstract`. `:8080` is that port on every address, and `8080` and `localhost:8080` are
    /// `127.0.0.1:8080`, which is also the default. Any other host name is refused.
    ///
    /// `[::]` takes IPv4 too, unless an IPv4 address with the same port is listed.
    pub fn listen(mut self, address: impl ToString) -> Self {
        self.listen.push(ListenAddress::plain(address));
        self
    }

    /// Makes every address speak TLS, including one that a variable or a socket unit gives.
    #[cfg(feature = "tls")]
    pub fn tls(mut self, tls: Tls) -> Self {
        self.tls = Some(tls);
        self
    }

    /// Adds an address to listen on with TLS of its own, which wins over [`tls`](Self::tls).
    ///
    /// When `CORELANE_LISTEN` or a socket unit replaces the program's addresses, a new address gets
    /// the TLS of the old one with the same address or port. Failing that, if the variable lists as
    /// many addresses as the program, they are paired in order. If the pairing is still ambiguous,
    /// the start fails.
    #[cfg(feature = "tls")]
    pub fn listen_tls(mut self, address: impl ToString, tls: Tls) -> Self {
        self.listen.push(ListenAddress { address: address.to_string(), tls: Some(tls) });
        self
    }

    /// Sets the permissions of a Unix socket's file, such as `0o660`. A client needs write
    /// permission. By default the umask decides.
    pub fn unix_socket_mode(mut self, mode: u32) -> Self {
        self.unix_socket_mode = Some(mode);
        self
    }

    /// Sets whether HTTP/2 is spoken, by ALPN and by prior knowledge.
    ///
    /// It runs on tokio. So by default it is on for a server that has async handlers, and off for
    /// one that has only inline ones.
    #[cfg(feature = "http2")]
    pub fn http2(mut self, enabled: bool) -> Self {
        self.http2 = Some(enabled);
        self
    }

    /// Sets whether every connection has to start with a PROXY header, version 1 or 2. Handlers
    /// then see the client that it names. Only a balancer that you trust may reach such a port.
    pub fn proxy_protocol(mut self, required: bool) -> Self {
        self.proxy_protocol = required;
        self
    }

    /// Sets the number of workers.
    ///
    /// By default there is one for each CPU that the process may use, but no more than its
    /// cgroup's quota. They are pinned if there is exactly one for each such CPU.
    pub fn workers(mut self, count: usize) -> Self {
        self.workers = Some(count);
        self
    }

    /// Runs one worker on each of these CPUs, pinned, in this order.
    pub fn cpus(mut self, cpus: impl IntoIterator<Item = usize>) -> Self {
        self.cpus = Some(cpus.into_iter().collect());
        self
    }

    /// Sets whether workers may be pinned, as they are by default. Under `corelane::serve` the
    /// default is to pin them only if that steers connections, or their CPUs are named.
    ///
    /// A worker is pinned after its router is built. Threads and child processes that a handler
    /// starts inherit its one CPU. With `false`, every worker may run on all of the process's CPUs,
    /// [`cpus`](Self::cpus) gives only their number, and nothing is steered.
    pub fn pin(mut self, enabled: bool) -> Self {
        self.pin = Some(enabled);
        self
    }

    /// Chooses the backend.
    pub fn backend(mut self, backend: Backend) -> Self {
        self.backend = backend;
        self
    }

    /// Chooses how a new connection finds its worker.
    pub fn steering(mut self, steering: Steering) -> Self {
        self.steering = steering;
        self
    }

    /// Sets whether connections are balanced, as they are by default. A connection that is not
    /// steered then goes to a worker that has the fewest connections, and every new connection
    /// avoids a worker that is blocked. Without balancing, the kernel alone chooses the worker.
    pub fn balance(mut self, enabled: bool) -> Self {
        self.balance = enabled;
        self
    }

    /// Sets whether an async handler, or the body that it streams, is dropped when its client
    /// closes the connection. [A route](crate::Router::cancel_on_close) can have its own setting.
    ///
    /// It is off by default, because a client that has only half-closed looks the same, and still
    /// wants its answer.
    pub fn cancel_on_close(mut self, enabled: bool) -> Self {
        self.cancel_on_close = Some(enabled);
        self
    }

    /// Sets how long a worker polls the NIC before it sleeps, in whole microseconds. Zero, the
    /// default, turns busy polling off.
    ///
    /// Before Linux 6.9 it needs the epoll backend and the sysctl `net.core.busy_poll` too, and a
    /// warning says what is missing.
    pub fn busy_poll(mut self, time: Duration) -> Self {
        self.busy_poll = time;
        self
    }

    /// Sets how many packets one busy poll may take. Only epoll has a budget, and one above 64
    /// needs `CAP_NET_ADMIN`.
    pub fn busy_poll_budget(mut self, packets: u16) -> Self {
        self.busy_poll_budget = packets;
        self
    }

    /// Sets whether the NIC's interrupts stay off while a worker keeps polling.
    pub fn busy_poll_prefer(mut self, prefer: bool) -> Self {
        self.busy_poll_prefer = prefer;
        self
    }

    /// Changes limits and timeouts. `change` receives the current limits, and returns the new ones.
    pub fn limits(mut self, change: impl FnOnce(Limits) -> Limits) -> Self {
        self.limits = change(self.limits);
        self
    }

    /// Drains on SIGTERM and SIGINT. A second signal closes the remaining connections at once. A
    /// process that has [handed over](Self::upgrade_on_signal) ignores SIGTERM, and finishes its
    /// drain.
    ///
    /// Without this, the server installs no handler for them. With it, the handler stays for the
    /// life of the process, so neither signal ends a program that goes on after the server.
    ///
    /// There is one exception. If the server ends with an error while stderr is blocked, `main`
    /// could never print that error. Either signal then makes the process exit with status 1.
    pub fn handle_signals(mut self) -> Self {
        self.handle_signals = true;
        self
    }
}
