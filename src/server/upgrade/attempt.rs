//! Starting the program again from disk, and putting the new process on trial.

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

use super::handover::{self, Failure};
use crate::server::config::env::HANDOVER_VARIABLE;
use crate::server::listen::group::{Group, Listener};
use crate::sys::{self, Candidate};
use crate::worker::Reserve;

/// How long a successor that has failed gets to exit, and so to print why.
const LAST_WORDS: Duration = Duration::from_secs(1);

/// The path that this program was started by. If a symbolic link in it is pointed at another
/// release, an upgrade follows it.
pub(crate) fn program() -> io::Result<PathBuf> {
    let identity = |path: &Path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
    let is_usable = |path: &PathBuf| match path.is_absolute() {
        true => !path.starts_with("/dev/fd") && !path.starts_with("/proc"),
        // The program may have changed its directory since.
        false => identity(path) == identity(Path::new("/proc/self/exe")),
    };
    sys::executed_path().filter(is_usable).map_or_else(env::current_exe, std::path::absolute)
}

/// An upgrade under way. Dropping it calls it off.
pub(crate) struct Trial {
    channel: Arc<Socket>,
    thread: Option<JoinHandle<()>>,
}

impl Trial {
    pub(crate) fn begin(
        program: &Path,
        groups: &[Group],
        time: Duration,
        on_end: impl FnOnce(Result<Candidate, String>) + Send + 'static,
        reserve: Option<&Reserve>,
    ) -> Result<Self, String> {
        if std::process::id() == 1 {
            return Err("this is PID 1, whose exit would end the container and the new process \
                        with it, so replace the container instead"
                .into());
        }
        let listeners = groups.iter().flat_map(|group| &group.listeners);
        let listeners: Vec<_> = listeners
            .map(|it| Listener { label: it.label, socket: Arc::clone(&it.socket) })
            .collect();
        let spawn = || {
            let (ours, theirs) = Socket::pair(Domain::UNIX, Type::SEQPACKET, None)?;
            Ok((ours, Candidate::spawn(command(program, &theirs)?, theirs.as_fd())?))
        };
        let begin = || {
            let (ours, candidate) = match reserve {
                Some(reserve) => reserve.lend_to_upgrade(spawn)?,
                None => spawn()?,
            };
            let channel = Arc::new(ours);
            let ours = Arc::clone(&channel);
            let thread = thread::Builder::new().name("corelane-trial".into()).spawn(move || {
                let offered = handover::offer(&ours, &listeners, time);
                drop(listeners);
                on_end(judge(candidate, offered, time));
            })?;
            Ok(Self { channel, thread: Some(thread) })
        };
        begin().map_err(|error: io::Error| format!("cannot run {program:?}: {error}"))
    }

    /// Tells the successor to serve.
    pub(crate) fn commit(self) -> io::Result<()> {
        handover::commit(&self.channel)
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        let _ = self.channel.shutdown(Shutdown::Both);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn command(program: &Path, channel: &Socket) -> io::Result<Command> {
    let (mut command, mut arguments) = (Command::new(program), env::args_os());
    command.arg0(arguments.next().unwrap_or_else(|| program.into())).args(arguments);
    command.env(HANDOVER_VARIABLE, handover::describe(channel)?);
    // These speak of this process alone. Without WATCHDOG_PID the watchdog is the successor's too.
    for name in ["LISTEN_PID", "LISTEN_FDS", "LISTEN_FDNAMES", "WATCHDOG_PID"] {
        command.env_remove(name);
    }
    if sd_notify::watchdog_enabled().is_none() {
        command.env_remove("WATCHDOG_USEC");
    }
    Ok(command)
}

fn judge(
    mut candidate: Candidate,
    offered: Result<(), Failure>,
    time: Duration,
) -> Result<Candidate, String> {
    let Err(failure) = offered else { return Ok(candidate) };
    let give_up = Instant::now() + LAST_WORDS;
    while !matches!(failure, Failure::Late)
        && candidate.exit_code().is_none()
        && Instant::now() < give_up
    {
        thread::sleep(LAST_WORDS / 200);
    }
    let what = match (failure, candidate.exit_code()) {
        (Failure::Other(why), _) => {
            format!("could not start: {}", why.replace(char::is_control, " "))
        }
        (_, Some(code @ 129..=192)) => {
            format!("was killed by signal {} before it was ready", code - 128)
        }
        (_, Some(code)) => format!("exited with status {code} before it was ready"),
        (Failure::Gone, None) => "hung up before it was ready, and was killed".into(),
        (Failure::Late, None) => format!(
            "was not ready within {} (CORELANE_UPGRADE_TIMEOUT), and was killed",
            humantime::format_duration(time)
        ),
    };
    Err(format!("the new process {} {what}", candidate.id()))
}
