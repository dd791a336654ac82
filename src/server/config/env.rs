//! The `CORELANE_` variables.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use super::proxies;
use super::values::{self, count, one_of, size, switch, time_limit, time_or_zero};
use crate::config::Address;
use crate::config::{Backend, Steering};
use crate::metrics::LogFormat;
use crate::server::builder::{ListenAddress, Server};
use crate::server::error::ServerError;
use crate::service::{Limits, Setting};
use crate::{host, logging};

pub(super) const PREFIX: &str = "CORELANE_";

/// Not a setting: a process that upgrades passes it to its successor.
pub(crate) const HANDOVER_VARIABLE: &str = "CORELANE_HANDOVER";

/// Sets a value, or says what the variable accepts.
type Apply = fn(&mut Server, &str) -> Result<(), String>;

/// Each variable but the limits: its name, what it is for, and how it is applied.
const VARIABLES: &[(&str, &str, Apply)] = &[
    (
        "CORELANE_LISTEN",
        "Addresses to listen on, IP:PORT, :PORT or unix:PATH, with commas between (127.0.0.1:8080).",
        |server, value| {
            server.listen.clear();
            for address in value.split(',').map(str::trim) {
                Address::parse(address)?;
                server.listen.push(ListenAddress::plain(address));
            }
            Ok(())
        },
    ),
    ("CORELANE_WORKERS", "The number of workers (one for each usable CPU).", |server, value| {
        count(value).map(|workers| server.workers = Some(workers))
    }),
    ("CORELANE_CPUS", "The CPUs to pin one worker each to, such as 0-3,8.", |server, value| {
        let cpus = host::parse_cpu_list(value)
            .map_err(|why| format!("a list of CPUs such as 0-3,8 ({why})"));
        cpus.map(|cpus| server.cpus = Some(cpus))
    }),
    ("CORELANE_PIN", "Pin workers to their CPUs: on or off (on).", |server, value| {
        switch(value).map(|enabled| server.pin = Some(enabled))
    }),
    ("CORELANE_BACKEND", "auto, epoll or io_uring (auto).", |server, value| {
        let choices =
            [("auto", Backend::Auto), ("epoll", Backend::Epoll), ("io_uring", Backend::IoUring)];
        one_of(value, choices).map(|backend| server.backend = backend)
    }),
    ("CORELANE_STEERING", "auto, cpu or off (auto).", |server, value| {
        let choices = [("auto", Steering::Auto), ("cpu", Steering::Cpu), ("off", Steering::Off)];
        one_of(value, choices).map(|steering| server.steering = steering)
    }),
    (
        "CORELANE_BALANCE",
        "Give a new connection to a worker that has the fewest: on or off (on).",
        |server, value| switch(value).map(|enabled| server.balance = enabled),
    ),
    (
        "CORELANE_CANCEL_ON_CLOSE",
        "Drop an async handler when its client closes: on or off (off).",
        |server, value| switch(value).map(|enabled| server.cancel_on_close = Some(enabled)),
    ),
    (
        "CORELANE_BUSY_POLL",
        "How long to poll the NIC before sleeping, such as 50us (off).",
        |server, value| {
            server.busy_poll = time_or_zero(value).map_err(|_| "a time such as 50us, or off")?;
            Ok(())
        },
    ),
    (
        "CORELANE_BUSY_POLL_BUDGET",
        "Packets for each busy poll, on epoll (the kernel's 8).",
        |server, value| {
            let budget = value.parse().map_err(|_| "a number of packets from 0 to 65535".into());
            budget.map(|budget| server.busy_poll_budget = budget)
        },
    ),
    (
        "CORELANE_BUSY_POLL_PREFER",
        "Keep interrupts off while busy polling: on or off (off).",
        |server, value| switch(value).map(|prefer| server.busy_poll_prefer = prefer),
    ),
    ("CORELANE_PROXY_PROTOCOL", "Require a PROXY header: on or off (off).", |server, value| {
        switch(value).map(|required| server.proxy_protocol = required)
    }),
    (
        "CORELANE_TRUSTED_PROXIES",
        "The proxies that may report a client's address, such as 10.0.0.0/8,unix (none).",
        proxies::set_sources,
    ),
    (
        "CORELANE_CLIENT_IP_HEADER",
        "The header in which trusted proxies report the client (X-Forwarded-For).",
        proxies::set_header,
    ),
    (
        "CORELANE_UNIX_SOCKET_MODE",
        "The permissions of a Unix socket, such as 660 (by the umask).",
        |server, value| values::permissions(value).map(|mode| server.unix_socket_mode = Some(mode)),
    ),
    ("CORELANE_ADMIN", "The address of /live, /ready and /metrics (off).", |server, value| {
        if values::is_off(value) {
            server.admin = None;
            return Ok(());
        }
        // `1` is meant as "on", and not as a port.
        if values::is_on(value) {
            return Err("an address such as 127.0.0.1:9090, or off".into());
        }
        Address::parse(value).map_err(|accepted| accepted + ", or off")?;
        server.admin = Some(value.to_owned());
        Ok(())
    }),
    (
        "CORELANE_STALL_TIMEOUT",
        "How long a worker may be stuck before /live fails (30s).",
        |server, value| time_limit(value).map(|time| server.stall_timeout = time),
    ),
    (
        "CORELANE_LATENCY_HISTOGRAM",
        "Add a latency histogram to /metrics: on or off (off).",
        |server, value| switch(value).map(|enabled| server.latency_histogram = enabled),
    ),
    (
        "CORELANE_ACCESS_LOG",
        "Where to log each request: stdout, stderr or a file (off).",
        |server, value| {
            server.access_log = values::log_target(value)?.map(Into::into);
            Ok(())
        },
    ),
    ("CORELANE_ACCESS_LOG_FORMAT", "text or json (text).", |server, value| {
        let choices = [("text", LogFormat::Text), ("json", LogFormat::Json)];
        one_of(value, choices).map(|format| server.access_log_format = format)
    }),
    (
        "CORELANE_SHUTDOWN_DELAY",
        "How long to keep accepting after SIGTERM, while /ready fails (0s).",
        |server, value| time_or_zero(value).map(|time| server.shutdown_delay = time),
    ),
    (
        "CORELANE_UPGRADE_TIMEOUT",
        "How long the new process of an upgrade may take to start (30s).",
        |server, value| time_limit(value).map(|time| server.upgrade_timeout = time),
    ),
    #[cfg(feature = "http2")]
    (
        "CORELANE_HTTP2",
        "Speak HTTP/2: on or off (on if there are async handlers).",
        |server, value| switch(value).map(|enabled| server.http2 = Some(enabled)),
    ),
];

/// The variables for TLS. They are applied together, so they have no row in [`VARIABLES`].
const TLS: [(&str, &str); 2] = [
    ("CORELANE_TLS_CERT", "A PEM file with the certificate chain. Every address then speaks TLS."),
    ("CORELANE_TLS_KEY", "A PEM file with the private key (the certificate's file)."),
];

/// The variables that an empty value turns off.
const OFF_IF_EMPTY: [&str; 3] =
    ["CORELANE_ADMIN", "CORELANE_ACCESS_LOG", "CORELANE_SHUTDOWN_DELAY"];

/// The variables that must not be empty. A template that has lost one of their values must not
/// start a server without TLS, or one that takes its balancer for the client.
const NEVER_EMPTY: [&str; 3] = [TLS[0].0, TLS[1].0, "CORELANE_PROXY_PROTOCOL"];

/// The variables that need a feature: the feature, and whether this build has it.
const FEATURES: [(&str, &str, bool); 3] = [
    (TLS[0].0, "tls", cfg!(feature = "tls")),
    (TLS[1].0, "tls", cfg!(feature = "tls")),
    ("CORELANE_HTTP2", "http2", cfg!(feature = "http2")),
];

impl Server {
    /// The default settings, with the `CORELANE_` variables applied.
    ///
    /// # Errors
    ///
    /// See [`with_env`](Self::with_env).
    pub fn from_env() -> Result<Self, ServerError> {
        Self::new().with_env()
    }

    /// Lets the `CORELANE_` variables override what has been set so far. An unknown variable is
    /// logged as a warning. White space and one pair of quotes around a value are dropped.
    ///
    /// # Errors
    ///
    /// A value is not valid, or needs a feature that is not compiled in. The error names the
    /// variable and what it accepts.
    pub fn with_env(self) -> Result<Self, ServerError> {
        with_variables(self, std::env::vars_os())
    }
}

/// The name and the description of every variable.
pub fn variables() -> Vec<(&'static str, &'static str)> {
    let mut all: Vec<_> =
        VARIABLES.iter().map(|&(name, help, _)| (name, help)).chain(TLS).collect();
    all.extend(Limits::new().settings().into_iter().map(|(name, help, _)| (name, help.trim())));
    all
}

/// Like [`Server::with_env`], from this environment. If a name occurs twice, the later counts.
pub fn with_variables(
    mut server: Server,
    environment: impl IntoIterator<Item = (OsString, OsString)>,
) -> Result<Server, ServerError> {
    let environment: BTreeMap<_, _> = environment.into_iter().collect();
    let mut given = BTreeMap::new();
    for (name, raw) in &environment {
        let name = name.to_string_lossy();
        if let Some(value) = value_to_apply(&name, raw)? {
            given.insert(name.into_owned(), value);
        }
    }
    #[cfg(feature = "tls")]
    if given.contains_key("CORELANE_LISTEN") {
        server.declared = server.listen.clone();
    }
    for (name, value) in &given {
        if is_tls(name) {
            continue;
        }
        let value = value.to_string_lossy();
        apply(&mut server, name, &value).map_err(|accepted| {
            ServerError::config(format!("{name} is {value:?}, but it accepts {accepted}"))
        })?;
        server.variables.insert(name.clone(), value.into_owned());
    }
    #[cfg(feature = "tls")]
    apply_tls(&mut server, &given)?;
    Ok(server)
}

/// The cleaned value of a variable, or `None` if the variable is no setting or counts as unset.
fn value_to_apply(name: &str, raw: &OsStr) -> Result<Option<OsString>, ServerError> {
    if !name.starts_with(PREFIX) || name == HANDOVER_VARIABLE {
        return Ok(None);
    }
    let is_known = variables().iter().any(|(it, _)| *it == name)
        || FEATURES.iter().any(|(it, ..)| *it == name);
    if !is_known {
        if !is_from_kubernetes(name, &raw.to_string_lossy()) {
            logging::warn!("{} is not a setting of corelane, and is ignored", name.escape_debug());
        }
        return Ok(None);
    }
    let value = match raw.to_str() {
        Some(text) => OsStr::new(values::clean(text)),
        None if is_tls(name) => raw,
        None => return Err(ServerError::config(format!("{name} is {raw:?}, which is not UTF-8"))),
    };
    if value.is_empty() && NEVER_EMPTY.contains(&name) {
        return Err(ServerError::config(format!("{name} is empty: give it a value, or unset it")));
    }
    if value.is_empty() && !OFF_IF_EMPTY.contains(&name) {
        return Ok(None);
    }
    if let Some((_, feature, _)) = FEATURES.iter().find(|(it, _, built)| *it == name && !built) {
        let cause = format!("this build of corelane lacks the feature `{feature}`");
        return Err(ServerError::config(format!("{name} is set, but {cause}")));
    }
    Ok(Some(value.to_owned()))
}

/// Whether Kubernetes injects this variable for a Service named `corelane` or `corelane-*`.
fn is_from_kubernetes(name: &str, value: &str) -> bool {
    let words: Vec<_> = name.split('_').collect();
    let is_service = words.windows(2).any(|pair| matches!(pair, ["SERVICE", "HOST" | "PORT"]));
    let is_link = words.windows(3).any(|run| matches!(run, ["PORT", _, "TCP" | "UDP" | "SCTP"]));
    // `CORELANE_PORT=8080` is somebody's attempt at a setting, and deserves the warning.
    let is_first_port = name.ends_with("_PORT") && value.contains("://");
    is_service || is_link || is_first_port
}

fn is_tls(name: &str) -> bool {
    TLS.iter().any(|(it, _)| *it == name)
}

pub(super) fn is_limit(name: &str) -> bool {
    Limits::new().settings().iter().any(|(it, ..)| *it == name)
}

/// Applies one variable other than those for TLS. The error says what the variable accepts.
pub(super) fn apply(server: &mut Server, name: &str, value: &str) -> Result<(), String> {
    if let Some((.., apply)) = VARIABLES.iter().find(|(it, ..)| *it == name) {
        return apply(server, value);
    }
    let variable = server.limits.settings().into_iter().map(|(it, ..)| it).find(|it| *it == name);
    server.limits.given.extend(variable);
    match server.limits.settings().into_iter().find(|(it, ..)| *it == name) {
        Some((.., Setting::Time(limit))) => *limit = time_limit(value)?,
        Some((.., Setting::Bytes(limit))) => *limit = size(value)?,
        Some((.., Setting::OptionalBytes(limit))) => *limit = Some(size(value)?),
        Some((.., Setting::Count(limit))) => *limit = count(value)?,
        None => debug_assert!(false, "{name} is not a setting"),
    }
    Ok(())
}

#[cfg(feature = "tls")]
fn apply_tls(server: &mut Server, given: &BTreeMap<String, OsString>) -> Result<(), ServerError> {
    match (given.get(TLS[0].0), given.get(TLS[1].0)) {
        (Some(chain), key) => {
            server.tls = Some(crate::Tls::from_pem_files(chain, key.unwrap_or(chain)));
        }
        (None, Some(_)) => {
            return Err(ServerError::config("CORELANE_TLS_KEY is set without CORELANE_TLS_CERT"));
        }
        (None, None) => {}
    }
    if given.contains_key("CORELANE_LISTEN") {
        super::tls_inheritance::for_variable(server)?;
    }
    Ok(())
}
