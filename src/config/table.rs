//! The table of settings. A row is:
//!
//! ```text
//! /// The help.
//! "VARIABLE" field: Type = "default", Kind, marks;
//! ```
//!
//! The field has the name of the method that sets it. The default is spelt as the variable would
//! be. The [kind](super::kinds) reads and checks a value, and a mark is a method of [`Setting`].

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderName;

use super::address::Address;
use super::choices::{Backend, Steering};
use super::generate;
use super::kinds::{
    AddressList, AddressOrOff, Choice, Count, CpuList, Delay, Header, Kind, LogTarget, OrAuto,
    PacketCount, PemFile, PemFiles, Permissions, PollTime, Port, ProxyList, Size, Switch, Timeout,
    WorkerCount,
};
use super::setting::{Origin, Setting, Source};
use crate::buffer::MemoryBound;
use crate::message::ProxySource;
use crate::metrics::LogFormat;

generate::settings! {
    /// The settings of one server. Its workers and its supervisor share one copy.
    #[derive(Clone)]
    pub(crate) struct Config, Sources, set by "Server" {
        /// The addresses to listen on.
        "CORELANE_LISTEN" listen: Vec<Address> = "127.0.0.1:8080", AddressList;
        /// The permissions of a Unix socket's file. Without this, the umask decides.
        "CORELANE_UNIX_SOCKET_MODE" unix_socket_mode: Option<u32>, Permissions;
        /// Require a PROXY header on every connection.
        "CORELANE_PROXY_PROTOCOL" proxy_protocol: bool = "off", Switch, never_empty();
        /// The proxies that may report a client's address.
        "CORELANE_TRUSTED_PROXIES" trusted_proxies: Vec<ProxySource> = "none", ProxyList;
        /// The header in which trusted proxies report the client.
        "CORELANE_CLIENT_IP_HEADER" client_ip_header: HeaderName = "X-Forwarded-For", Header;
        /// The certificate chain, or one for each site. Every address then speaks TLS.
        "CORELANE_TLS_CERT" tls_cert: Option<Vec<PathBuf>>, PemFiles,
            never_empty(), needs("tls", cfg!(feature = "tls")), set_by("Server::tls");
        /// The private key of each certificate, unless those are in the certificates' files.
        "CORELANE_TLS_KEY" tls_key: Option<Vec<PathBuf>>, PemFiles,
            never_empty(), needs("tls", cfg!(feature = "tls")), set_by("Server::tls");
        /// Admit only clients with a certificate from one of these authorities.
        "CORELANE_TLS_CLIENT_CA" tls_client_ca: Option<PathBuf>, PemFile,
            never_empty(), needs("tls", cfg!(feature = "tls")), set_by("Server::tls");
        /// Speak HTTP/2, by ALPN and by prior knowledge.
        "CORELANE_HTTP2" http2: bool = "on", Switch, needs("http2", cfg!(feature = "http2"));
        /// Speak HTTP/3 too, on the UDP port of each address that has TLS.
        "CORELANE_HTTP3" http3: bool = "off", Switch, needs("http3", cfg!(feature = "http3"));
        /// The UDP port that Alt-Svc names, behind a port mapping. auto is the listener's own.
        "CORELANE_ALT_SVC_PORT" alt_svc_port: Option<u16> = "auto", OrAuto(Port);

        /// The number of workers. auto is one for each usable CPU, within the cgroup's quota.
        "CORELANE_WORKERS" workers: Option<usize> = "auto", OrAuto(WorkerCount);
        /// The CPUs that get one pinned worker each.
        "CORELANE_CPUS" cpus: Option<Vec<usize>>, CpuList;
        /// Pin workers to their CPUs.
        "CORELANE_PIN" pin: bool = "on", Switch;
        /// How workers talk to the kernel. auto is io_uring where that works.
        "CORELANE_BACKEND" backend: Backend = "auto",
            Choice([("auto", Backend::Auto), ("epoll", Backend::Epoll), ("io_uring", Backend::IoUring)]);
        /// Give a connection to the worker on the CPU that received it. auto does so while every
        /// worker's CPU receives packets.
        "CORELANE_STEERING" steering: Steering = "auto",
            Choice([("auto", Steering::Auto), ("cpu", Steering::Cpu), ("off", Steering::Off)]);
        /// Give a connection that is not steered to a worker that has the fewest.
        "CORELANE_BALANCE" balance: bool = "on", Switch;
        /// Drop an async handler when its client closes. auto does so only for a tower service.
        "CORELANE_CANCEL_ON_CLOSE" cancel_on_close: Option<bool> = "auto", OrAuto(Switch);
        /// How long a worker polls the NIC before it sleeps.
        "CORELANE_BUSY_POLL" busy_poll: Duration = "off", PollTime;
        /// The packets that one busy poll may take, on epoll. 0 leaves it at the kernel's 8.
        "CORELANE_BUSY_POLL_BUDGET" busy_poll_budget: u16 = "0", PacketCount;
        /// Keep the NIC's interrupts off while a worker polls.
        "CORELANE_BUSY_POLL_PREFER" busy_poll_prefer: bool = "off", Switch;

        /// How long to keep accepting after SIGTERM, while /ready fails.
        "CORELANE_SHUTDOWN_DELAY" shutdown_delay: Duration = "off", Delay;
        /// How long the new process of an upgrade may take to become ready.
        "CORELANE_UPGRADE_TIMEOUT" upgrade_timeout: Duration = "30s", Timeout::AboveZero;

        /// The address of /live, /ready and /metrics.
        "CORELANE_ADMIN" admin: Option<Address> = "off", AddressOrOff;
        /// How long a worker may be stuck before /live and /ready fail.
        "CORELANE_STALL_TIMEOUT" stall_timeout: Duration = "30s", Timeout::AboveZero;
        /// Add a latency histogram to /metrics.
        "CORELANE_LATENCY_HISTOGRAM" latency_histogram: bool = "off", Switch;
        /// Where to log each request.
        "CORELANE_ACCESS_LOG" access_log: Option<PathBuf> = "off", LogTarget;
        /// How the access log writes a request.
        "CORELANE_ACCESS_LOG_FORMAT" access_log_format: LogFormat = "text",
            Choice([("text", LogFormat::Text), ("json", LogFormat::Json), ("combined", LogFormat::Combined)]);
        /// Give each request an id, for its reply, its handler and the logs.
        "CORELANE_REQUEST_ID" request_id: bool = "off", Switch;
        /// The header in which trusted proxies report a request's id.
        "CORELANE_REQUEST_ID_HEADER" request_id_header: HeaderName = "X-Request-Id", Header;
    }
    also {
        limits: Limits = Limits::new();
        handle_signals: bool = false;
        upgrade_on_signal: bool = false;
        systemd: bool = true;
        /// Use the smallest rings and buffer pools that work, for tests.
        tiny_buffers: bool = false;
        /// The errors for text that a method could not parse, by the setting's variable. Each fails
        /// the start, unless that variable replaces the value.
        parse_errors: BTreeMap<&'static str, String> = BTreeMap::new();
    }
}

generate::limits! {
    /// Limits and timeouts. `Duration::MAX` lifts a timeout, and `usize::MAX` a limit, as `off`
    /// does in a variable.
    ///
    /// ```
    /// use std::time::Duration;
    /// use corelane::Server;
    ///
    /// let server = Server::new()
    ///     .limits(|limits| limits.max_body(8 << 20).idle_timeout(Duration::from_secs(620)));
    /// ```
    #[derive(Clone, PartialEq, Eq)]
    #[must_use]
    pub struct Limits, LimitSources {
        /// The longest request line, without its CRLF. A longer one gets 414.
        "CORELANE_MAX_REQUEST_LINE" max_request_line: usize = "16KiB", Size::at_least(1);
        /// The largest request head, up to 1 GiB. A larger one gets 431.
        // AWS's load balancers pass on heads of 64 KiB.
        "CORELANE_MAX_HEAD" max_head: usize = "72KiB", Size::at_least(1).at_most(1 << 30);
        /// The most headers, and the most trailers. More get 431.
        "CORELANE_MAX_HEADERS" max_headers: usize = "128", Count { least: 0 };
        /// The largest request body, where the route sets no limit. A larger one gets 413. An axum
        /// app is left to its own limits unless this is set.
        "CORELANE_MAX_BODY" max_body: usize = "1MiB", Size::at_least(0);
        /// The memory for all that the server holds and keeps because of its clients, half of it
        /// for requests. Beyond it, whoever holds most and moves least gives way. auto is a third
        /// of what the cgroup, the host and the process's limits allow.
        // Whoever writes 512 or 4096 means megabytes, and would see every larger reply shed.
        "CORELANE_MAX_MEMORY" max_memory(usize): Option<usize> = "auto", OrAuto(Size::at_least(64 << 10));
        /// The unsent output at which a connection's requests and streams have to wait.
        // Without this bound, a stream that is always ready would fill the memory.
        "CORELANE_MAX_UNSENT" max_unsent: usize = "62KiB", Size::at_least(1).never_off();
        /// The most connections of one worker. Idle ones give way to more, which otherwise wait.
        "CORELANE_MAX_CONNECTIONS" max_connections: usize = "25000", Count { least: 1 };
        /// The length of each listener's queue. The kernel caps it at net.core.somaxconn.
        "CORELANE_BACKLOG" backlog: usize = "off", Count { least: 0 };
        /// The most requests that one HTTP/2 or HTTP/3 connection may have under way.
        "CORELANE_HTTP2_MAX_STREAMS" http2_max_streams: usize = "256", Count { least: 1 };
        /// The most request body that an HTTP/2 or HTTP/3 client may send ahead on one stream. It is
        /// never less than 65,535 bytes.
        "CORELANE_HTTP2_STREAM_WINDOW" http2_stream_window: usize = "2MiB", Size::at_least(0);
        /// The most request body that may be on its way on one HTTP/2 or HTTP/3 connection. It is
        /// never less than 65,535 bytes.
        "CORELANE_HTTP2_CONNECTION_WINDOW" http2_connection_window: usize = "8MiB", Size::at_least(0);

        /// The time for a request head, from its first byte, and for a handshake. Then 408.
        "CORELANE_HEAD_TIMEOUT" head_timeout: Duration = "10s", Timeout::AboveZero;
        /// The longest pause within a request body. Then 408.
        "CORELANE_BODY_TIMEOUT" body_timeout: Duration = "65s", Timeout::AboveZero;
        /// The time for a whole request body that is buffered. Then 408.
        "CORELANE_BODY_TOTAL_TIMEOUT" body_total_timeout: Duration = "300s", Timeout::AboveZero;
        /// How long a request or a TLS handshake may wait for its worker, where the route sets no
        /// time. Then 503, without a call of the handler.
        "CORELANE_MAX_QUEUE_DELAY" max_queue_delay: Duration = "off", Timeout::AboveZero;
        /// The time for an async handler from its request's arrival, where the route sets none. Then 503.
        "CORELANE_HANDLER_TIMEOUT" handler_timeout: Duration = "off", Timeout::AboveZero;
        /// How long an idle connection stays open. Keep it above your load balancer's.
        "CORELANE_IDLE_TIMEOUT" idle_timeout: Duration = "75s", Timeout::AboveZero;
        /// The silence after which an HTTP/2 client is pinged. It has as long again to answer.
        "CORELANE_HTTP2_PING_INTERVAL" http2_ping_interval: Duration = "off", Timeout::AboveZero;
        /// How long a client may read nothing of its reply. Then it is cut off.
        "CORELANE_WRITE_TIMEOUT" write_timeout: Duration = "65s", Timeout::AboveZero;
        /// The longest pause in the input that is discarded after a final reply.
        "CORELANE_LINGER_TIMEOUT" linger_timeout: Duration = "2s", Timeout::MayBeZero;
        /// How long input is discarded after a final reply, in all.
        "CORELANE_LINGER_TOTAL_TIMEOUT" linger_total_timeout: Duration = "10s", Timeout::MayBeZero;
        /// How long an idle connection stays open while the server drains.
        "CORELANE_DRAIN_GRACE" drain_grace: Duration = "1s", Timeout::MayBeZero;
        /// How long the server drains before it closes what is left.
        "CORELANE_SHUTDOWN_TIMEOUT" shutdown_timeout: Duration = "25s", Timeout::MayBeZero;
        /// How long the old process may finish its requests after an upgrade. A stop that comes in
        /// that time leaves it the shutdown timeout.
        "CORELANE_HANDOVER_TIMEOUT" handover_timeout: Duration = "1h", Timeout::MayBeZero;
    }
}

/// Every row of the table.
pub fn settings() -> Vec<Setting> {
    [Config::rows(), Limits::rows()].concat()
}

impl Config {
    /// Gives the setting with this variable the value that `text` spells.
    pub(super) fn parse(
        &mut self,
        variable: &str,
        text: &OsStr,
        origin: Origin,
    ) -> Result<(), String> {
        self.parse_errors.remove(variable);
        self.parse_row(variable, text, origin)?;
        self.limits.parse_row(variable, text, origin)
    }

    /// Refuses a value that no server can start with.
    pub(crate) fn check(&self) -> Result<(), String> {
        if let Some(error) = self.parse_errors.values().next() {
            return Err(error.clone());
        }
        self.check_rows()?;
        self.limits.check_rows()
    }
}

impl Limits {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The body limit, if the program or a variable gave one. No limit is `u64::MAX`.
    pub(crate) fn given_max_body(&self) -> Option<u64> {
        (!self.sources.max_body.is_default()).then_some(self.max_body as u64)
    }

    pub(crate) fn memory_bound(&self, workers: usize) -> Arc<MemoryBound> {
        let limit = self.max_memory.unwrap_or(usize::MAX);
        MemoryBound::new(limit / 2, limit, workers)
    }
}
