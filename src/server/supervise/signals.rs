//! Turns signals into events for the supervisor.

use std::io;
use std::sync::mpsc::Sender;
use std::thread;
use std::time::Duration;

use signal_hook::consts::{SIGINT, SIGTERM, SIGUSR2};
use signal_hook::iterator::{Handle, Signals};

use super::event::{Event, Signal};
use crate::server::builder::Server;
use crate::sys;

/// How long the program gets to print an error and exit, and stderr then to take more.
const EXIT_GRACE: Duration = Duration::from_millis(500);

/// The thread that waits for signals. Dropping this ends the thread.
pub(crate) struct SignalForwarder(Handle);

impl SignalForwarder {
    /// Returns `None` if the server handles no signal.
    pub(crate) fn start(server: &Server, events: Sender<Event>) -> io::Result<Option<Self>> {
        let mut wanted = Vec::new();
        if server.handle_signals {
            wanted.extend([SIGTERM, SIGINT]);
        }
        if server.upgrade_on_signal {
            wanted.push(SIGUSR2);
        }
        if wanted.is_empty() {
            return Ok(None);
        }
        let mut signals = Signals::new(wanted)?;
        let this = Self(signals.handle());
        let forward = move || {
            for signal in signals.forever() {
                let event = match signal {
                    SIGUSR2 => Event::Upgrade,
                    SIGTERM => Event::Signal(Signal::Terminate),
                    _ => Event::Signal(Signal::Interrupt),
                };
                if events.send(event).is_err() {
                    return;
                }
            }
        };
        thread::Builder::new().name("corelane-signal".into()).spawn(forward)?;
        Ok(Some(this))
    }
}

impl Drop for SignalForwarder {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// Makes sure that SIGTERM and SIGINT can still end the process after its server has failed.
///
/// A `main` that returns the error prints it, which blocks for ever if stderr is full. By then the
/// server's handlers have replaced the default action of both signals. `is_asked_to_end` says that
/// a signal has already arrived, so none has to be waited for.
pub(crate) fn exit_if_stderr_blocks(is_asked_to_end: bool) -> io::Result<()> {
    let mut signals = Signals::new([SIGTERM, SIGINT])?;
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
