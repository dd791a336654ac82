//! Starts the program again from disk, and waits until the new process is ready or has failed.

use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{env, fs, io};

use socket2::{Domain, Socket, Type};

use super::claim::{HandoverClaim, HandoverObstacle};
use super::protocol::{self, HandoverError};
use super::stop_notice::StopNotice;
use crate::config::HANDOVER_VARIABLE;
use crate::server::listen::group::LabeledSocket;
use crate::server::listen::label::Label;
use crate::sys::{self, SuccessorProcess};
use crate::worker::Reserve;

/// How long a successor that has failed gets to exit, and so to print why.
const EXIT_GRACE: Duration = Duration::from_secs(1);

/// What a server needs in order to upgrade.
pub(crate) struct HandoverSetup {
    program: PathBuf,
    stop_notice: Arc<StopNotice>,
    _claim: HandoverClaim,
}

impl HandoverSetup {
    /// `stop_notice` is that of the predecessor, if there is one.
    pub(crate) fn new(claim: HandoverClaim, stop_notice: Option<StopNotice>) -> io::Result<Self> {
        let stop_notice = Arc::new(stop_notice.map_or_else(StopNotice::new, Ok)?);
        Ok(Self { program: program()?, stop_notice, _claim: claim })
    }

    /// The program that an upgrade runs.
    pub(crate) fn program(&self) -> &Path {
        &self.program
    }

    pub(crate) fn stop_notice(&self) -> &StopNotice {
        &self.stop_notice
    }
}

/// The path that this program was started by. If a symbolic link in it is pointed at another
/// release, an upgrade follows it.
fn program() -> io::Result<PathBuf> {
    let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    let is_usable = |path: &PathBuf| match path.is_absolute() {
        true => !path.starts_with("/dev/fd") && !path.starts_with("/proc"),
        // The program may have changed its directory since.
        false => identity(path) == identity(Path::new("/proc/self/exe")),
    };
    sys::executed_path().filter(is_usable).map_or_else(env::current_exe, std::path::absolute)
}

/// A new process that is ready.
pub(crate) struct Successor {
    pub(crate) process: SuccessorProcess,
    /// The sockets that it has not been given, since it is an earlier release.
    pub(crate) left_out: Vec<Label>,
}

/// An upgrade that is under way. Dropping it calls the upgrade off.
pub(crate) struct HandoverAttempt {
    channel: Arc<Socket>,
    thread: Option<JoinHandle<()>>,
}

impl HandoverAttempt {
    /// Starts the successor. Another thread calls `on_end` when it is ready or has failed.
    pub(crate) fn begin(
        HandoverSetup { program, stop_notice, .. }: &HandoverSetup,
        listeners: Vec<LabeledSocket>,
        time: Duration,
        on_end: impl FnOnce(Result<Successor, String>) + Send + 'static,
        reserve: Option<&Reserve>,
    ) -> Result<Self, String> {
        if std::process::id() == 1 {
            return Err("this is PID 1, whose exit would end the container and the new process \
                        with it, so replace the container instead"
                .into());
        }
        crate::transport::check_certificates_for_upgrade()?;
        if HandoverObstacle::exists() {
            return Err("another server of this process holds an address that the new process \
                        could not bind, so restart instead, or give one server all the addresses"
                .into());
        }
        let stop_notice = Arc::clone(stop_notice);
        let spawn = || {
            let (ours, theirs) = Socket::pair(Domain::UNIX, Type::SEQPACKET, None)?;
            Ok((ours, SuccessorProcess::spawn(command(program, &theirs)?, theirs.as_fd())?))
        };
        let begin = || {
            let (ours, successor) = match reserve {
                Some(reserve) => reserve.lend_to_handover(spawn)?,
                None => spawn()?,
            };
            let channel = Arc::new(ours);
            let ours = Arc::clone(&channel);
            let thread = thread::Builder::new().name("corelane-trial".into()).spawn(move || {
                let offered = protocol::offer(&ours, &listeners, &stop_notice, time);
                drop(listeners);
                on_end(accept_or_explain(successor, offered, time));
            })?;
            Ok(Self { channel, thread: Some(thread) })
        };
        begin().map_err(|error: io::Error| format!("cannot run {program:?}: {error}"))
    }

    /// Tells the successor to serve.
    pub(crate) fn commit(self) -> io::Result<()> {
        protocol::commit(&self.channel)
    }
}

impl Drop for HandoverAttempt {
    fn drop(&mut self) {
        let _ = self.channel.shutdown(Shutdown::Both);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

fn command(program: &Path, channel: &Socket) -> io::Result<Command> {
    let mut command = Command::new(program);
    let mut arguments = env::args_os();
    command.arg0(arguments.next().unwrap_or_else(|| program.into())).args(arguments);
    command.env(HANDOVER_VARIABLE, protocol::describe(channel)?);
    // These variables apply to this process alone. Without WATCHDOG_PID, the successor feeds the
    // watchdog too.
    for name in ["LISTEN_PID", "LISTEN_FDS", "LISTEN_FDNAMES", "WATCHDOG_PID"] {
        command.env_remove(name);
    }
    if sd_notify::watchdog_enabled().is_none() {
        command.env_remove("WATCHDOG_USEC");
    }
    Ok(command)
}

fn accept_or_explain(
    mut successor: SuccessorProcess,
    offered: Result<Vec<Label>, HandoverError>,
    time: Duration,
) -> Result<Successor, String> {
    let failure = match offered {
        Ok(left_out) => return Ok(Successor { process: successor, left_out }),
        Err(failure) => failure,
    };
    let deadline = Instant::now() + EXIT_GRACE;
    while !matches!(failure, HandoverError::Late)
        && successor.exit_code().is_none()
        && Instant::now() < deadline
    {
        thread::sleep(EXIT_GRACE / 200);
    }
    let what = match (failure, successor.exit_code()) {
        (HandoverError::Other(why), _) => {
            format!("could not start: {}", why.replace(char::is_control, " "))
        }
        (_, Some(code @ 129..=192)) => {
            format!("was killed by signal {} before it was ready", code - 128)
        }
        (_, Some(code)) => format!("exited with status {code} before it was ready"),
        (HandoverError::Gone, None) => "hung up before it was ready, and was killed".into(),
        (HandoverError::Late, None) => format!(
            "was not ready within {} (CORELANE_UPGRADE_TIMEOUT), and was killed",
            humantime::format_duration(time)
        ),
    };
    Err(format!("the new process {} {what}", successor.id()))
}
