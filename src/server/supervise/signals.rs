//! Turns signals into events for the supervisor.

use std::io;
use std::sync::mpsc::Sender;
use std::thread;
use std::time::Duration;

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::{Handle, Signals};

use super::event::{Signal, SupervisorEvent};
use crate::config::Config;
use crate::sys;

/// How long the program gets to print an error and exit, and stderr then to take more.
const EXIT_GRACE: Duration = Duration::from_millis(500);

/// The signals of a server that is still starting. Those that only ask it to read its files again
/// are kept for later, where they would end the process. The others still end a start that hangs.
pub(crate) struct PendingSignals(Option<Signals>);

impl PendingSignals {
    pub(crate) fn new(config: &Config) -> io::Result<Self> {
        let early: &[_] = if config.handle_signals { &[SIGHUP, SIGUSR1] } else { &[] };
        let is_wanted = config.handle_signals || config.upgrade_on_signal;
        is_wanted.then(|| Signals::new(early)).transpose().map(Self)
    }

    /// Returns `None` if the server handles no signal.
    pub(crate) fn forward(
        self,
        config: &Config,
        events: Sender<SupervisorEvent>,
    ) -> io::Result<Option<SignalForwarder>> {
        let Some(mut signals) = self.0 else { return Ok(None) };
        if config.handle_signals {
            for signal in [SIGTERM, SIGQUIT, SIGINT] {
                signals.add_signal(signal)?;
            }
        }
        if config.upgrade_on_signal {
            signals.add_signal(SIGUSR2)?;
        }
        let forwarder = SignalForwarder(signals.handle());
        let forward = move || {
            for signal in signals.forever() {
                let event = match signal {
                    SIGHUP | SIGUSR1 => SupervisorEvent::ReopenFiles,
                    SIGUSR2 => SupervisorEvent::HandOver,
                    SIGINT => SupervisorEvent::Signal(Signal::Interrupt),
                    _ => SupervisorEvent::Signal(Signal::Terminate),
                };
                if events.send(event).is_err() {
                    return;
                }
            }
        };
        thread::Builder::new().name("corelane-signal".into()).spawn(forward)?;
        Ok(Some(forwarder))
    }
}

/// The thread that waits for signals. Dropping this ends the thread.
pub(crate) struct SignalForwarder(Handle);

impl Drop for SignalForwarder {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// Makes sure that a signal to stop can still end the process after its server has failed.
///
/// A `main` that returns the error prints it, which blocks for ever if stderr is full. By then the
/// server's handlers have replaced the default action of those signals. `is_asked_to_end` says that
/// a signal has already arrived, so none has to be waited for.
pub(crate) fn exit_if_stderr_blocks(is_asked_to_end: bool) -> io::Result<()> {
    let mut signals = Signals::new([SIGTERM, SIGQUIT, SIGINT])?;
    let watch = move || {
        thread::sleep(EXIT_GRACE);
        if !is_asked_to_end {
            if !sys::stderr_stays_full(EXIT_GRACE) {
                return;
            }
            signals.forever().next();
        }
        if sys::stderr_stays_full(EXIT_GRACE) {
            signal_hook::low_level::exit(1);
        }
    };
    thread::Builder::new().name("corelane-exit".into()).spawn(watch).map(drop)
}
