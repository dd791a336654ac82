//! The `CORELANE_` variables.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::time::Duration;

use super::address::Address;
use super::builder::{Backend, ListenAddress, Server, Steering};
use crate::metrics::LogFormat;
use crate::proto::h1::{Limits, Setting};
use crate::server::error::ServerError;
use crate::{host, logging};

/// Not a setting: a process that upgrades passes it to its successor.
pub(crate) const HANDOVER_VARIABLE: &str = "CORELANE_HANDOVER";

/// Sets a value, or says what the variable accepts.
type Apply = fn(&mut Server, &str) -> Result<(), String>;

/// Each variable but the limits: its name, what it is for, and how it is applied.
const VARIABLES: &[(&str, &str, Apply)] = &[
    (
        "CORELANE_LISTEN",
        "Addresses to listen on, IP:PORT or unix:PATH, with commas between (127.0.0.1:8080).",
        |server, value| {
            let addresses = value.split(',').map(str::trim);
            addresses.clone().try_for_each(|address| Address::parse(address).map(drop))?;
            server.listen = addresses.map(ListenAddress::plain).collect();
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
        switch(value).map(|enabled| server.pin = enabled)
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
        |server, value| switch(value).map(|enabled| server.cancel_on_close = enabled),
    ),
    (
        "CORELANE_BUSY_POLL",
        "How long to poll the NIC before sleeping, such as 50us (off).",
        |server, value| {
            let time = if value == "off" { Ok(Duration::ZERO) } else { time(value) };
            time.map(|time| server.busy_poll = time)
                .map_err(|_| "a time such as 50us, or off".into())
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
        "CORELANE_UNIX_SOCKET_MODE",
        "The permissions of a Unix socket, such as 660 (by the umask).",
        |server, value| {
            let mode = u32::from_str_radix(value, 8).ok().filter(|&mode| mode <= 0o777);
            mode.map(|mode| server.unix_socket_mode = Some(mode))
                .ok_or("octal permissions such as 660".into())
        },
    ),
    ("CORELANE_ADMIN", "The address of /live, /ready and /metrics (off).", |server, value| {
        server.admin = unless_off(value).map(str::to_owned);
        server
            .admin
            .iter()
            .try_for_each(|it| Address::parse(it).map(drop))
            .map_err(|it| it + ", or off")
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
            if switch(value) == Ok(true) || ["text", "json"].contains(&value) {
                return Err("stdout, stderr, the path of a file, or off".into());
            }
            server.access_log = unless_off(value).map(Into::into);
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
        |server, value| {
            unless_off(value)
                .map_or(Ok(Duration::ZERO), time)
                .map(|time| server.shutdown_delay = time)
        },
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

/// The two are set together, so they have no row above.
const TLS: [(&str, &str); 2] = [
    ("CORELANE_TLS_CERT", "A PEM file with the certificate chain. Every address then speaks TLS."),
    ("CORELANE_TLS_KEY", "A PEM file with the private key (the certificate's file)."),
];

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

    /// Lets the `CORELANE_` variables override what has been set so far. An unknown one is logged
    /// as a warning.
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

/// Like [`Server::with_env`], from this environment. Of two with one name, the later counts.
pub fn with_variables(
    mut server: Server,
    environment: impl IntoIterator<Item = (OsString, OsString)>,
) -> Result<Server, ServerError> {
    let ours: BTreeMap<String, OsString> = environment
        .into_iter()
        .map(|(name, value)| (name.to_string_lossy().into_owned(), value))
        .filter(|(name, _)| name.starts_with("CORELANE_") && name != HANDOVER_VARIABLE)
        .collect();
    #[cfg(feature = "tls")]
    if ours.contains_key("CORELANE_LISTEN") {
        server.declared = server.listen.clone();
    }
    for (name, value) in &ours {
        if let Some((_, feature, _)) = FEATURES.iter().find(|(it, _, built)| it == name && !built) {
            let cure = format!("this build of corelane lacks the feature `{feature}`");
            return Err(ServerError::config(format!("{name} is set, but {cure}")));
        }
        if TLS.iter().all(|(it, _)| it != name) {
            apply(&mut server, name, value.to_string_lossy().trim()).map_err(|accepted| {
                ServerError::config(format!("{name} is {value:?}, but it accepts {accepted}"))
            })?;
        }
    }
    #[cfg(feature = "tls")]
    match (ours.get(TLS[0].0), ours.get(TLS[1].0)) {
        (Some(chain), key) => {
            server.tls = Some(crate::Tls::from_pem_files(chain, key.unwrap_or(chain)))
        }
        (None, Some(_)) => {
            return Err(ServerError::config("CORELANE_TLS_KEY is set without CORELANE_TLS_CERT"));
        }
        (None, None) => {}
    }
    #[cfg(feature = "tls")]
    if ours.contains_key("CORELANE_LISTEN") {
        super::tls_inheritance::for_variable(&mut server)?;
    }
    Ok(server)
}

fn apply(server: &mut Server, name: &str, value: &str) -> Result<(), String> {
    if let Some((.., apply)) = VARIABLES.iter().find(|(it, ..)| *it == name) {
        return apply(server, value);
    }
    match server.limits.settings().into_iter().find(|(it, ..)| *it == name) {
        Some((.., Setting::Time(limit))) => *limit = time_limit(value)?,
        Some((.., Setting::Bytes(limit))) => *limit = size(value)?,
        Some((.., Setting::Count(limit))) => *limit = count(value)?,
        None => {
            logging::warn!("{} is not a setting of corelane, and is ignored", name.escape_debug())
        }
    }
    Ok(())
}

fn one_of<T: Copy, const N: usize>(value: &str, choices: [(&str, T); N]) -> Result<T, String> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(value));
    found
        .map(|choice| choice.1)
        .ok_or_else(|| format!("one of {}", choices.map(|it| it.0).join(", ")))
}

fn switch(value: &str) -> Result<bool, String> {
    let choices =
        [("on", true), ("off", false), ("true", true), ("false", false), ("1", true), ("0", false)];
    one_of(value, choices).map_err(|_| "on or off".into())
}

fn count(value: &str) -> Result<usize, String> {
    value.parse().ok().filter(|&count| count > 0).ok_or_else(|| "a whole number from 1 up".into())
}

fn time(value: &str) -> Result<Duration, String> {
    humantime::parse_duration(value)
        .map_err(|_| "a time with its unit, such as 500ms or 10s".into())
}

fn time_limit(value: &str) -> Result<Duration, String> {
    if value == "off" { Ok(Duration::MAX) } else { time(value) }
}

fn unless_off(value: &str) -> Option<&str> {
    (!value.is_empty() && switch(value) != Ok(false)).then_some(value)
}

fn size(value: &str) -> Result<usize, String> {
    let (digits, unit) =
        value.split_at(value.find(|it: char| !it.is_ascii_digit()).unwrap_or(value.len()));
    let units = [
        ("", 1),
        ("B", 1),
        ("KB", 1_000),
        ("MB", 1_000_000),
        ("GB", 1_000_000_000),
        ("K", 1 << 10),
        ("M", 1 << 20),
        ("G", 1 << 30),
        ("KiB", 1 << 10),
        ("MiB", 1 << 20),
        ("GiB", 1 << 30),
    ];
    let parsed = digits.parse::<usize>().ok().zip(one_of(unit.trim_start(), units).ok());
    let bytes = parsed.and_then(|(number, unit)| number.checked_mul(unit));
    bytes.ok_or_else(|| "a size such as 4096, 64KiB or 8MiB".into())
}
