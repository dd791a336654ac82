//! [`Server`]: the methods that set a server up, and those that start it.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::error::ServerError;
use super::handle::ServerHandle;
use super::listen::named::Listener;
use super::start::{self, Additions, Embedding};
use super::supervise::worker_main::{RouterFactory, Worker};
use crate::config::{self, Address, Backend, Config, Limits, Origin, Source, Steering, set};
use crate::metrics::LogFormat;
use crate::router::Router;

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
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Server {
    config: Config,
    additions: Additions,
}

impl Server {
    /// The default settings. It reads no `CORELANE_` variable.
    pub fn new() -> Self {
        Self::default()
    }

    /// The default settings, with the `CORELANE_` variables applied.
    ///
    /// # Errors
    ///
    /// See [`with_env`](Self::with_env).
    pub fn from_env() -> Result<Self, ServerError> {
        Self::new().with_env()
    }

    /// Lets the `CORELANE_` variables override what has been set so far.
    ///
    /// White space and one pair of quotes around a value are dropped. An empty variable counts as
    /// unset, except those for TLS and PROXY. An unknown variable is logged as a warning.
    ///
    /// # Errors
    ///
    /// A value is not valid or needs a feature that is not compiled in, or a `CORELANE_TLS_` variable
    /// is unknown. The error names the variable, and repeats no value that may be a secret.
    pub fn with_env(self) -> Result<Self, ServerError> {
        with_variables(self, std::env::vars_os())
    }

    /// Adds an address to listen on, such as `0.0.0.0:80`, `[::1]:0`, `unix:/run/app.sock` or
    /// `unix:@abstract`. `:8080` is that port on every address, and `8080` and `localhost:8080` are
    /// `127.0.0.1:8080`, which is also the default. Any other host name is refused.
    ///
    /// `[::]` takes IPv4 too, unless an IPv4 address with the same port is listed.
    pub fn listen(mut self, address: impl ToString) -> Self {
        let address = self.parse(self.config.sources.listen, &address.to_string(), Address::parse);
        let is_first = self.config.sources.listen.is_default();
        let earlier = if is_first { Vec::new() } else { self.config.listen.clone() };
        set!(self.config, listen = earlier.into_iter().chain(address.clone()).collect());
        self.additions.tls.add_address(address);
        self
    }

    /// Makes every address speak TLS, including one that a variable or a socket unit gives.
    #[cfg(feature = "tls")]
    pub fn tls(mut self, tls: crate::Tls) -> Self {
        self.additions.tls.set_common(tls);
        self
    }

    /// Adds an address to listen on with TLS of its own, which wins over [`tls`](Self::tls).
    ///
    /// When `CORELANE_LISTEN` or a socket unit replaces the program's addresses, a new address gets
    /// the TLS of the old one with the same address or port. Failing that, if the variable lists as
    /// many addresses as the program, they are paired in order. If the pairing is still ambiguous,
    /// the start fails.
    #[cfg(feature = "tls")]
    pub fn listen_tls(mut self, address: impl ToString, tls: crate::Tls) -> Self {
        self = self.listen(address);
        self.additions.tls.set_last(tls);
        self
    }

    /// Adds an address with routes of its own, beside those of [`listen`](Self::listen) or the
    /// default one.
    pub fn listener(mut self, listener: Listener) -> Self {
        self.additions.named.push(listener);
        self
    }

    /// Sets the permissions of a Unix socket's file, such as `0o660`. A client needs write
    /// permission. By default the umask decides.
    pub fn unix_socket_mode(mut self, mode: u32) -> Self {
        set!(self.config, unix_socket_mode = Some(mode));
        self
    }

    /// Sets whether HTTP/2 is spoken, by ALPN and by prior knowledge. It is on by default.
    #[cfg(feature = "http2")]
    pub fn http2(mut self, enabled: bool) -> Self {
        set!(self.config, http2 = enabled);
        self
    }

    /// Sets whether HTTP/3 is spoken too. Each address with TLS then also listens on UDP, and its
    /// replies over TCP say so in `Alt-Svc`. It is off by default, and an error without TLS.
    #[cfg(feature = "http3")]
    pub fn http3(mut self, enabled: bool) -> Self {
        set!(self.config, http3 = enabled);
        self
    }

    /// Sets the UDP port that `Alt-Svc` names, for a server that clients reach through a port
    /// mapping. By default, and on a [`Listener`] always, it is the address's own.
    #[cfg(feature = "http3")]
    pub fn alt_svc_port(mut self, port: u16) -> Self {
        set!(self.config, alt_svc_port = Some(port));
        self
    }

    /// Sets whether every connection has to start with a PROXY header, version 1 or 2. Handlers
    /// then see the client that it names. Only a balancer that you trust may reach such a port.
    pub fn proxy_protocol(mut self, required: bool) -> Self {
        set!(self.config, proxy_protocol = required);
        self
    }

    /// Sets the proxies whose word counts for [`client_ip`](crate::Request::client_ip). By default
    /// there are none.
    ///
    /// Each is a network such as `10.0.0.0/8`, one address, or `unix` for the peers of a Unix
    /// socket. Anything else fails the start.
    pub fn trusted_proxies(mut self, networks: impl IntoIterator<Item: ToString>) -> Self {
        let source = self.config.sources.trusted_proxies;
        let proxies = networks
            .into_iter()
            .filter_map(|network| self.parse(source, &network.to_string(), config::parse_proxy))
            .collect();
        set!(self.config, trusted_proxies = proxies);
        self
    }

    /// Sets the one header in which [trusted proxies](Self::trusted_proxies) report the client
    /// (`X-Forwarded-For`). It is read as a list of addresses, except that `Forwarded` is read as
    /// RFC 7239 has it.
    ///
    /// Name a header that your proxies always set or append to, or a client can forge it.
    pub fn client_ip_header(mut self, name: impl AsRef<str>) -> Self {
        let source = self.config.sources.client_ip_header;
        if let Some(name) = self.parse(source, name.as_ref(), config::parse_header_name) {
            set!(self.config, client_ip_header = name);
        }
        self
    }

    /// Sets the number of workers.
    ///
    /// By default there is one for each CPU that the process may use, but no more than its
    /// cgroup's quota. They are pinned if there is exactly one for each such CPU.
    pub fn workers(mut self, count: usize) -> Self {
        set!(self.config, workers = Some(count));
        self
    }

    /// Runs one worker on each of these CPUs, pinned, in this order.
    pub fn cpus(mut self, cpus: impl IntoIterator<Item = usize>) -> Self {
        set!(self.config, cpus = Some(cpus.into_iter().collect()));
        self
    }

    /// Sets whether workers may be pinned, as they are by default. Under `corelane::serve` the
    /// default is to pin them only if that steers connections, or their CPUs are named.
    ///
    /// A worker is pinned after its router is built. Threads and child processes that a handler
    /// starts inherit its one CPU. With `false`, every worker may run on all of the process's CPUs,
    /// [`cpus`](Self::cpus) gives only their number, and nothing is steered.
    pub fn pin(mut self, enabled: bool) -> Self {
        set!(self.config, pin = enabled);
        self
    }

    /// Chooses the backend.
    pub fn backend(mut self, backend: Backend) -> Self {
        set!(self.config, backend = backend);
        self
    }

    /// Chooses how a new connection finds its worker.
    pub fn steering(mut self, steering: Steering) -> Self {
        set!(self.config, steering = steering);
        self
    }

    /// Sets whether connections are balanced, as they are by default. A connection that is not
    /// steered then goes to a worker that has the fewest connections, and every new connection
    /// avoids a worker that is blocked. Without balancing, the kernel alone chooses the worker.
    pub fn balance(mut self, enabled: bool) -> Self {
        set!(self.config, balance = enabled);
        self
    }

    /// Sets whether an async handler, or the body that it streams, is dropped when its client
    /// closes the connection. [A route](crate::Router::cancel_on_close) can have its own setting.
    ///
    /// By default only a tower service is dropped, as under hyper. Other handlers finish, because a
    /// client that has only half-closed looks the same, and still wants its answer.
    pub fn cancel_on_close(mut self, enabled: bool) -> Self {
        set!(self.config, cancel_on_close = Some(enabled));
        self
    }

    /// Sets how long a worker polls the NIC before it sleeps, in whole microseconds. Zero, the
    /// default, turns busy polling off.
    ///
    /// Before Linux 6.9 it needs the epoll backend and the sysctl `net.core.busy_poll` too, and a
    /// warning says what is missing.
    pub fn busy_poll(mut self, time: Duration) -> Self {
        set!(self.config, busy_poll = time);
        self
    }

    /// Sets how many packets one busy poll may take. Only epoll has a budget, and one above 64
    /// needs `CAP_NET_ADMIN`.
    pub fn busy_poll_budget(mut self, packets: u16) -> Self {
        set!(self.config, busy_poll_budget = packets);
        self
    }

    /// Sets whether the NIC's interrupts stay off while a worker keeps polling.
    pub fn busy_poll_prefer(mut self, prefer: bool) -> Self {
        set!(self.config, busy_poll_prefer = prefer);
        self
    }

    /// Changes limits and timeouts. `change` receives the current limits, and returns the new ones.
    pub fn limits(mut self, change: impl FnOnce(Limits) -> Limits) -> Self {
        self.config.limits = change(self.config.limits);
        self
    }

    /// Drains on SIGTERM, SIGQUIT and SIGINT, and a second signal closes the remaining connections
    /// at once. SIGHUP and SIGUSR1 reload the certificates and reopen the access log.
    ///
    /// A signal to stop leaves a process that has [handed over](Self::upgrade_on_signal) the
    /// shutdown timeout. That process ignores a repeated SIGTERM.
    ///
    /// Without this, the server installs no handler for them. With it, the handler stays for the
    /// life of the process, so none of them ends a program that goes on after the server.
    ///
    /// There is one exception. If the server ends with an error while stderr is blocked, `main`
    /// could never print that error. A signal to stop then makes the process exit with status 1.
    pub fn handle_signals(mut self) -> Self {
        self.config.handle_signals = true;
        self
    }

    /// Serves `/live`, `/ready` and `/metrics` on this address, which is written as for
    /// [`listen`](Self::listen). It has a thread of its own, and neither TLS nor a password.
    pub fn admin(mut self, address: impl ToString) -> Self {
        let address = self.parse(self.config.sources.admin, &address.to_string(), Address::parse);
        set!(self.config, admin = address);
        self
    }

    /// Adds a condition to `/ready`, such as that a table has been loaded. While it is false, the
    /// server still serves, and `/live` still answers 200.
    ///
    /// An [upgrade](Self::upgrade_on_signal) waits for the new process's conditions, so there they
    /// have to come true before [`start`](Self::start) returns: begin the work before that call,
    /// or in the router's factory.
    ///
    /// It is called for each probe and scrape, on a thread of its own. A panic, or a call that
    /// takes over a second, counts as false.
    pub fn ready_when(mut self, condition: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        self.additions.health.conditions.push(Arc::new(condition));
        self
    }

    /// Adds text in Prometheus's format to the end of `/metrics`.
    ///
    /// `render` is called for each scrape, on a thread of its own. If it panics or takes over three
    /// seconds, the page has only the server's metrics, and the log says why.
    pub fn extra_metrics(mut self, render: impl Fn() -> String + Send + Sync + 'static) -> Self {
        self.additions.health.metrics.push(Arc::new(render));
        self
    }

    /// Sets how long a worker's event loop may be stuck before `/live` and `/ready` answer 503.
    /// The default is 30 s.
    pub fn stall_timeout(mut self, time: Duration) -> Self {
        set!(self.config, stall_timeout = time);
        self
    }

    /// Sets whether `/metrics` has a latency histogram. It costs each request a read of the clock.
    pub fn latency_histogram(mut self, enabled: bool) -> Self {
        set!(self.config, latency_histogram = enabled);
        self
    }

    /// Logs each request to `stdout`, to `stderr`, or to the end of the file at any other path.
    ///
    /// No worker waits for the log. Each worker has a queue of 1 MiB, and lines that do not fit are
    /// dropped and counted. If the file is renamed or removed, its path is opened again.
    pub fn access_log(mut self, to: impl Into<PathBuf>) -> Self {
        set!(self.config, access_log = Some(to.into()));
        self
    }

    /// Chooses how the access log writes a request.
    pub fn access_log_format(mut self, format: LogFormat) -> Self {
        set!(self.config, access_log_format = format);
        self
    }

    /// Sets whether each request gets an id, which by default it does not.
    ///
    /// The id is the `X-Request-Id` header of the request and of its reply. It is in the access log
    /// and in the server's lines about the request, and [`request_id`](crate::Request::request_id)
    /// gives it. The server makes it, unless a [trusted proxy](Self::trusted_proxies) has sent one.
    pub fn request_id(mut self, enabled: bool) -> Self {
        set!(self.config, request_id = enabled);
        self
    }

    /// Sets the header in which [trusted proxies](Self::trusted_proxies) report a request's
    /// [id](Self::request_id) (`X-Request-Id`), such as `X-Amzn-Trace-Id`.
    pub fn request_id_header(mut self, name: impl AsRef<str>) -> Self {
        let source = self.config.sources.request_id_header;
        if let Some(name) = self.parse(source, name.as_ref(), config::parse_header_name) {
            set!(self.config, request_id_header = name);
        }
        self
    }

    /// Sets how long the server keeps accepting after SIGTERM or [`shutdown`], while `/ready`
    /// answers 503, so that a load balancer can notice. By default it drains at once.
    ///
    /// [`shutdown`]: crate::ServerHandle::shutdown
    pub fn shutdown_delay(mut self, time: Duration) -> Self {
        set!(self.config, shutdown_delay = time);
        self
    }

    /// Upgrades on SIGUSR2, without losing a request.
    ///
    /// The program is started again from disk, with the same arguments and environment, and its
    /// server gets these listeners. Once that is ready, this one finishes its requests within the
    /// [handover timeout](Limits::handover_timeout), and [`serve`](Self::serve) returns `Ok`: the
    /// program should then exit. If the new process fails, or is not ready
    /// [in time](Self::upgrade_timeout), this one logs why and serves on.
    ///
    /// The two run side by side for a while, so the program must not need a lock or another port
    /// to itself. A second server of the process that asks for this does not start.
    pub fn upgrade_on_signal(mut self) -> Self {
        self.config.upgrade_on_signal = true;
        self
    }

    /// Sets how long the new process of an upgrade may take to become ready (30 s).
    pub fn upgrade_timeout(mut self, time: Duration) -> Self {
        set!(self.config, upgrade_timeout = time);
        self
    }

    /// Sets whether this server talks to systemd for the whole process. By default, the first
    /// server to start does. Without `NOTIFY_SOCKET` and `LISTEN_FDS` the setting has no effect.
    ///
    /// The server reports its state, feeds the watchdog, keeps its listeners in the descriptor
    /// store, and takes ownership of every listening stream socket that systemd passes. Turn this
    /// off if another part of the program does any of that.
    pub fn systemd(mut self, enabled: bool) -> Self {
        self.config.systemd = enabled;
        self
    }

    /// Serves until the server is shut down. Each worker calls `router` once, on its own thread.
    ///
    /// # Errors
    ///
    /// The server could not start, or a worker died.
    pub fn serve(
        self,
        router: impl Fn(&Worker) -> Router + Send + Sync + 'static,
    ) -> Result<(), ServerError> {
        self.start(router)?.wait()
    }

    /// Like [`serve`](Self::serve), but returns as soon as every worker accepts.
    ///
    /// # Errors
    ///
    /// The server could not start.
    pub fn start(
        self,
        router: impl Fn(&Worker) -> Router + Send + Sync + 'static,
    ) -> Result<ServerHandle, ServerError> {
        self.start_with(&RouterFactory::Plain(Arc::new(router)), None)
    }

    /// Like [`serve`](Self::serve), with a router that is built on the worker's tokio runtime, so
    /// that it can own a connection pool or start tasks.
    ///
    /// # Errors
    ///
    /// Also that of `router`.
    #[cfg(feature = "tokio")]
    pub fn serve_async(
        self,
        router: impl AsyncFn(&Worker) -> Result<Router, crate::BoxError> + Send + Sync + 'static,
    ) -> Result<(), ServerError> {
        self.start_async(router)?.wait()
    }

    /// Like [`serve_async`](Self::serve_async), but returns as soon as every worker accepts.
    ///
    /// # Errors
    ///
    /// The server could not start, or `router` failed.
    #[cfg(feature = "tokio")]
    pub fn start_async(
        self,
        router: impl AsyncFn(&Worker) -> Result<Router, crate::BoxError> + Send + Sync + 'static,
    ) -> Result<ServerHandle, ServerError> {
        let build = move |worker: &Worker, runtime: &crate::runtime::Runtime| {
            runtime.block_on(router(worker))
        };
        self.start_with(&RouterFactory::Async(Arc::new(build)), None)
    }

    pub(super) fn start_with(
        self,
        factory: &RouterFactory,
        embedding: Option<Embedding>,
    ) -> Result<ServerHandle, ServerError> {
        start::start(self.config, &self.additions, factory, embedding)
    }

    #[cfg(feature = "axum")]
    pub(super) fn config(&self) -> &Config {
        &self.config
    }

    /// Parses a method's argument. A method cannot fail, so an error is kept for the start.
    fn parse<T>(
        &mut self,
        setting: Source,
        text: &str,
        parse: fn(&str) -> Result<T, String>,
    ) -> Option<T> {
        let method = Source { origin: Origin::Method, ..setting };
        let keep_error = |accepted: String| {
            self.config
                .parse_errors
                .insert(setting.variable, config::refusal(method, text, &accepted))
        };
        parse(text).map_err(keep_error).ok()
    }
}

/// Like [`Server::with_env`], from this environment.
pub fn with_variables(
    server: Server,
    environment: impl IntoIterator<Item = (OsString, OsString)>,
) -> Result<Server, ServerError> {
    with_variables_and_flags(server, environment, [])
}

/// Like [`with_variables`], with the command's flags. Each is given as the variable that it
/// overrides.
pub fn with_variables_and_flags(
    mut server: Server,
    environment: impl IntoIterator<Item = (OsString, OsString)>,
    flags: impl IntoIterator<Item = (OsString, OsString)>,
) -> Result<Server, ServerError> {
    let Server { config, additions: Additions { tls, named, .. } } = &mut server;
    let variables = environment.into_iter().map(|(name, value)| (name, value, Origin::Variable));
    let flags = flags.into_iter().map(|(name, value)| (name, value, Origin::Flag));
    let applied =
        config::apply_variables(config, variables.chain(flags)).map_err(ServerError::config)?;

    tls.apply_variables(config, named.iter_mut().map(Listener::own_tls))?;
    if applied.contains(&config.sources.listen.variable) {
        tls.replace_addresses(&config.listen)?;
    }
    Ok(server)
}

/// Gives the server the smallest rings and buffer pools that work.
pub fn with_tiny_buffers(mut server: Server) -> Server {
    server.config.tiny_buffers = true;
    server
}
