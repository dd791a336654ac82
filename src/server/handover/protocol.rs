//! The conversation in which a process hands its listeners to its successor.
//!
//! The format is versioned, because the two processes are different builds.
//! `CORELANE_HANDOVER=FD:INODE` names a `SOCK_SEQPACKET` socket, and each message on it is a word
//! and its argument.
//!
//! | from | message | meaning |
//! |---|---|---|
//! | new | `hello 1 2` | the versions that it speaks, with spaces between |
//! | old | `version 2` | the latest that both speak |
//! | old | `listener LABEL` | comes with a descriptor, once for each listener; version 1 has none of QUIC's |
//! | old | `stop-notice` | comes with the eventfd of the [`StopNotice`]; not in version 1 |
//! | old | `ticket-key CREATED HEX` | a secret key of TLS tickets, the oldest first; not in version 1 |
//! | old | `end` | there are no more |
//! | new | `ready`, or `failed WHY` | every worker is built and the program is ready, or the start has failed |
//! | old | `go` | the new one is the service now, and the old one drains |
//!
//! The new process accepts nothing before `go`, so until then the old one may kill it and lose no
//! connection. The new process speaks first, so that another kind of program never gets a listener.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use socket2::Socket;

use super::stop_notice::StopNotice;
use crate::config::HANDOVER_VARIABLE;
use crate::server::error::{ServerError, ServerErrorKind};
use crate::server::listen::group::LabeledSocket;
use crate::server::listen::label::Label;
use crate::sys::{self, queues};
use crate::{logging, transport};

/// The oldest comes first.
const VERSIONS: [&str; 2] = ["1", "2"];

/// How often a successor looks whether its program has become ready.
const READINESS_INTERVAL: Duration = Duration::from_millis(50);

/// The value of [`HANDOVER_VARIABLE`] for the successor's end of the socket.
pub(crate) fn describe(end: &Socket) -> io::Result<String> {
    Ok(format!("{}:{}", end.as_raw_fd(), sys::inode(end.as_raw_fd())?))
}

/// Why a successor did not become ready.
pub(crate) enum HandoverError {
    /// The successor has closed its end of the socket.
    Gone,
    /// The upgrade timeout has passed.
    Late,
    Other(String),
}

impl From<io::Error> for HandoverError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::WouldBlock => Self::Late,
            io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => Self::Gone,
            _ => Self::Other(error.to_string()),
        }
    }
}

/// Runs the old process's side of the conversation, until the successor says `ready`. Returns the
/// sockets that the successor's version has no place for.
pub(crate) fn offer(
    channel: &Socket,
    listeners: &[LabeledSocket],
    stop_notice: &StopNotice,
    time: Duration,
) -> Result<Vec<Label>, HandoverError> {
    let began = Instant::now();
    // A timeout of zero would mean none.
    let left = || Some(time.saturating_sub(began.elapsed()).clamp(MIN_TIMEOUT, MAX_TIMEOUT));
    let send = |message: &str, fd| {
        channel.set_write_timeout(left())?;
        sys::send_message(channel, message, fd)
    };
    let expect = |wanted: &str| {
        channel.set_read_timeout(left())?;
        let (message, _) = sys::receive_message(channel)?;
        match message.split_once(' ').unwrap_or((&message, "")) {
            (word, argument) if word == wanted => Ok(argument.to_owned()),
            ("", _) => Err(HandoverError::Gone),
            ("failed", why) => Err(HandoverError::Other(why.to_owned())),
            _ => Err(HandoverError::Other(format!("it said {message:?} instead of {wanted:?}"))),
        }
    };

    let versions = expect("hello")?;
    let is_shared = |ours: &&str| versions.split(' ').any(|theirs| theirs == *ours);
    let Some(version) = VERSIONS.into_iter().rfind(is_shared) else {
        return Err(HandoverError::Other(format!(
            "it speaks handover version {versions:?} and this process {:?}, so restart instead",
            VERSIONS.join(" ")
        )));
    };
    send(&format!("version {version}"), None)?;
    let is_known = |listener: &&LabeledSocket| listener.label.role.version() <= version;
    for LabeledSocket { label, socket } in listeners.iter().filter(is_known) {
        send(&format!("listener {label}"), Some(socket.as_fd()))?;
    }
    if version != "1" {
        send("stop-notice", Some(stop_notice.as_fd()))?;
        for key in transport::export_ticket_keys() {
            send(&format!("ticket-key {key}"), None)?;
        }
    }
    send("end", None)?;
    expect("ready")?;
    Ok(listeners.iter().filter(|listener| !is_known(listener)).map(|it| it.label).collect())
}

const MIN_TIMEOUT: Duration = Duration::from_millis(1);
const MAX_TIMEOUT: Duration = Duration::from_secs(365 * 86_400);

/// Sends `go`, which makes the successor the service.
pub(crate) fn commit(channel: &Socket) -> io::Result<()> {
    sys::send_message(channel, "go", None)
}

/// What a process is given by the one before it.
#[derive(Default)]
pub(crate) struct Inheritance {
    pub(crate) listeners: Vec<LabeledSocket>,
    pub(crate) stop_notice: Option<StopNotice>,
}

/// The old process, as the new one sees it.
pub(crate) struct Predecessor(Socket);

impl Predecessor {
    /// The process that has started this one as its successor, if one has.
    pub(crate) fn find() -> Option<Self> {
        let value = std::env::var(HANDOVER_VARIABLE).ok()?;
        let (fd, inode) = value.split_once(':')?;
        sys::take_inherited_socket(fd.parse().ok()?, inode.parse().ok()?).map(Self)
    }

    pub(crate) fn inheritance(&self) -> Result<Inheritance, ServerError> {
        self.receive_inheritance().map_err(|error| {
            ServerError::caused_by(ServerErrorKind::Listen, "cannot take over the listeners", error)
        })
    }

    fn receive_inheritance(&self) -> io::Result<Inheritance> {
        sys::send_message(&self.0, &format!("hello {}", VERSIONS.join(" ")), None)?;
        let listener = |name: &str, fd: Option<OwnedFd>| {
            Some(LabeledSocket { label: Label::parse(name)?, socket: Arc::new(fd?.into()) })
        };
        let Inheritance { mut listeners, mut stop_notice } = Inheritance::default();
        loop {
            let (message, fd) = sys::receive_message(&self.0)?;
            let (word, argument) = message.split_once(' ').unwrap_or((&message, ""));
            // The argument may be a secret.
            let unexpected =
                || io::Error::other(format!("the old process's {word:?} is not understood"));
            match (word, argument) {
                ("version", version) if VERSIONS.contains(&version) => {}
                ("listener", name) => listeners.push(listener(name, fd).ok_or_else(unexpected)?),
                ("stop-notice", _) => stop_notice = Some(fd.ok_or_else(unexpected)?.into()),
                ("ticket-key", key) => transport::import_ticket_key(key).ok_or_else(unexpected)?,
                ("end", _) => return Ok(Inheritance { listeners, stop_notice }),
                ("", _) => return Err(io::Error::other("the old process has given up")),
                _ => return Err(unexpected()),
            }
        }
    }

    /// Waits until `is_ready`. The old process kills this one if that takes too long.
    pub(crate) fn wait_until(&self, is_ready: impl Fn() -> bool) -> Result<(), ServerError> {
        if is_ready() {
            return Ok(());
        }
        logging::info!("the old process serves on until this program is ready");
        // The old process says nothing before `ready`, so input means that it has hung up.
        while !queues::readable(&[self.0.as_fd()], false)[0] {
            thread::sleep(READINESS_INTERVAL);
            if is_ready() {
                return Ok(());
            }
        }
        Err(called_off())
    }

    /// Says that this process is ready, and waits until it is the service.
    pub(crate) fn take_over(&self) -> Result<(), ServerError> {
        let answer =
            sys::send_message(&self.0, "ready", None).and_then(|()| sys::receive_message(&self.0));
        match answer {
            Ok((message, _)) if message == "go" => Ok(()),
            _ => Err(called_off()),
        }
    }

    pub(crate) fn report_failure(&self, error: &ServerError) {
        let _ = sys::send_message(&self.0, &format!("failed {error}"), None);
    }
}

fn called_off() -> ServerError {
    ServerError::new(ServerErrorKind::System, "the old process has called off the upgrade")
}
