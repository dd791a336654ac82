//! What opening a file does while no descriptor is free.

use std::io;
use std::time::Duration;

use rustix::io::Errno;

use super::{shared_file, timer};
use crate::sys::Time;

/// The pause before another try to get a descriptor doubles from the one to the other.
const SHORTEST_PAUSE: Duration = Duration::from_millis(4);
const LONGEST_PAUSE: Duration = Duration::from_millis(128);

pub(super) fn lacks_descriptor(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}

/// Tries `open` until a descriptor is free for it, or `patience` is over. A stalled download gives
/// its own up, and a burst of requests takes them only for a moment.
pub(super) async fn retry<T, F: Future<Output = io::Result<T>>>(
    patience: Duration,
    open: impl Fn() -> F,
) -> io::Result<T> {
    let (mut give_up, mut pause) = (None, SHORTEST_PAUSE);
    loop {
        match open().await {
            Err(error) if lacks_descriptor(&error) => {
                let now = Time::now();
                if now >= *give_up.get_or_insert(now + patience) {
                    return Err(error);
                }
            }
            result => return result,
        }
        if !shared_file::close_overdue() {
            timer::sleep(pause).await;
            pause = (2 * pause).min(LONGEST_PAUSE);
        }
    }
}
