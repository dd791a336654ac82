//! Turns busy polling on for one worker, in the way that its kernel and its runtime allow.

use std::time::Duration;
use std::{fs, io};

use crate::backend::{BusyPoll, BusyWait};
use crate::config::{Backend, Config, Sources};
use crate::logging;
use crate::server::error::ServerError;
use crate::sys::Epoll;

/// The longest that a worker polls the NIC without a look at its runtime's timers and sockets.
const SLICE_MICROS: u32 = 50;

/// Whether and how a worker busy-polls.
#[derive(Default)]
pub(crate) struct BusyPollStatus {
    /// The kernel has taken this worker's own settings.
    pub(crate) is_enabled: bool,
    pub(crate) wait: BusyWait,
    pub(crate) warning: Option<String>,
}

/// The busy polling that the settings ask for.
pub(crate) fn wanted(config: &Config) -> BusyPoll {
    if config.busy_poll.is_zero() {
        return BusyPoll::default();
    }
    let micros = config.busy_poll.as_micros() as u32;
    BusyPoll { micros, budget: config.busy_poll_budget, prefer: config.busy_poll_prefer }
}

/// Warns of a budget or a preference that has no effect, because busy polling is off.
pub(crate) fn warn_of_unused_settings(config: &Config) {
    let Sources { busy_poll, busy_poll_budget, busy_poll_prefer, .. } = *config.sources;
    let has_budget = config.busy_poll_budget > 0;
    if config.busy_poll.is_zero() && (has_budget || config.busy_poll_prefer) {
        let needed =
            busy_poll.named_like(if has_budget { busy_poll_budget } else { busy_poll_prefer });
        logging::warn!("the busy-poll budget and preference do nothing without {needed}");
    }
}

/// `apply` gives settings to the backend. `on_runtime` says that the worker runs on tokio.
pub(crate) fn enable(
    config: &Config,
    backend: Backend,
    on_runtime: bool,
    apply: impl FnOnce(BusyPoll) -> io::Result<()>,
) -> Result<BusyPollStatus, ServerError> {
    let wanted = wanted(config);
    if wanted.micros == 0 {
        return Ok(BusyPollStatus::default());
    }
    let total = Duration::from_micros(wanted.micros.into());
    let wait = BusyWait { total, slice: total.min(Duration::from_micros(SLICE_MICROS.into())) };
    // epoll polls for the whole of this time, however short the timeout of the wait is.
    let micros = if on_runtime { wanted.micros.min(SLICE_MICROS) } else { wanted.micros };
    let error = match apply(BusyPoll { micros, ..wanted }) {
        Ok(()) => return Ok(BusyPollStatus { is_enabled: true, wait, warning: None }),
        Err(error) => error,
    };
    if error.raw_os_error() == Some(libc::EPERM) && wanted.budget > 64 {
        let setting = config.sources.busy_poll_budget;
        let message = format!("{setting} accepts at most 64 without CAP_NET_ADMIN");
        return Err(ServerError::config(message));
    }
    let fallback = Fallback::choose(backend, on_runtime, has_short_waits(), read_sysctl());
    let warning = format!(
        "this kernel cannot busy-poll for one process on {backend} ({error}; it needs Linux 6.9): \
         {}",
        fallback.advice()
    );
    let wait = if matches!(fallback, Fallback::Sysctl(_)) { wait } else { BusyWait::default() };
    Ok(BusyPollStatus { is_enabled: false, wait, warning: Some(warning) })
}

/// What the host's `net.core.busy_poll` can do for a worker whose own settings were refused.
#[derive(Debug, PartialEq, Eq)]
enum Fallback {
    /// The sysctl applies. Its value is unknown outside the host's own network namespace.
    Sysctl(Option<u32>),
    NeedsSysctl,
    NeedsEpoll,
    /// Each wait would hold up tokio for the whole of the sysctl's time.
    TooLong,
    /// A loop on tokio cannot wait in epoll for less than a millisecond.
    Impossible,
}

impl Fallback {
    fn choose(
        backend: Backend,
        on_runtime: bool,
        has_short_waits: bool,
        sysctl: Option<u32>,
    ) -> Self {
        match sysctl {
            _ if on_runtime && !has_short_waits => Self::Impossible,
            _ if backend != Backend::Epoll => Self::NeedsEpoll,
            Some(0) => Self::NeedsSysctl,
            Some(micros) if on_runtime && micros > SLICE_MICROS => Self::TooLong,
            _ => Self::Sysctl(sysctl),
        }
    }

    fn advice(&self) -> String {
        let set_sysctl = format!("set the sysctl net.core.busy_poll to 1 to {SLICE_MICROS}");
        let restart = "keep CORELANE_BUSY_POLL, and restart";
        match self {
            Self::Sysctl(Some(micros)) => format!("net.core.busy_poll={micros} applies instead"),
            Self::Sysctl(None) => "the host's net.core.busy_poll applies instead, if set".into(),
            Self::NeedsSysctl => format!("{set_sysctl}, {restart}"),
            Self::NeedsEpoll => format!("{set_sysctl} and CORELANE_BACKEND=epoll, {restart}"),
            Self::TooLong => format!("so that tokio is not held up, {set_sysctl}, {restart}"),
            Self::Impossible => "on tokio, even net.core.busy_poll needs Linux 5.11".into(),
        }
    }
}

fn read_sysctl() -> Option<u32> {
    fs::read_to_string("/proc/sys/net/core/busy_poll").ok()?.trim().parse().ok()
}

fn has_short_waits() -> bool {
    let wait = |epoll: Epoll| epoll.wait(&mut Vec::with_capacity(1), Some(Duration::from_nanos(1)));
    Epoll::new().and_then(wait).is_ok()
}

#[cfg(test)]
mod tests {
    use super::Fallback;
    use crate::Backend::{Epoll, IoUring};

    #[test]
    fn the_sysctl_serves_only_epoll() {
        assert_eq!(Fallback::choose(Epoll, true, true, Some(1)), Fallback::Sysctl(Some(1)));
        assert_eq!(Fallback::choose(Epoll, true, true, None), Fallback::Sysctl(None));
        assert_eq!(Fallback::choose(Epoll, true, true, Some(0)), Fallback::NeedsSysctl);
        assert_eq!(Fallback::choose(IoUring, true, true, Some(1)), Fallback::NeedsEpoll);
    }

    #[test]
    fn only_a_loop_on_tokio_needs_short_waits() {
        assert_eq!(Fallback::choose(Epoll, true, true, Some(900)), Fallback::TooLong);
        assert_eq!(Fallback::choose(Epoll, true, false, Some(1)), Fallback::Impossible);
        assert_eq!(Fallback::choose(Epoll, false, false, Some(900)), Fallback::Sysctl(Some(900)));
    }
}
