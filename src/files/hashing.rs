//! Hashes a large file or a compressed sibling on the pool, once for each version.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::descriptors::DescriptorPermit;
use super::digest::Hasher;
use super::lock::lock;
use super::open_file::{OpenFile, Wait};
use super::pool::{self, Lane};
use super::timer;
use super::version::{HashingState, Progress, Version};
use crate::sys::Time;

/// How long after a hashing has begun replies stop waiting for it. With the time that it takes to
/// wake them, they wait at most 200 ms.
const PATIENCE: Duration = Duration::from_millis(180);

const READ_SIZE: u64 = 128 * 1024;

/// After so many reads a job goes to the end of the queue, so that a huge file holds up no other.
const READS_PER_TURN: usize = 32;

/// Hashing pauses when the file has not been sent or asked for in this long. So one request for a huge
/// file does not cost reading all of it. Unpacking never pauses, since its decoder is too large to keep.
const LINGER: Duration = Duration::from_secs(5);

/// Has `file` hashed unless that is done or under way, and returns the future of its reaching
/// `progress`. If that is short of the end and too many files are being hashed, this one is not, and
/// the future is ready at once. `new_hasher` gives `None` for that reason too.
pub(super) fn until(
    progress: Progress,
    file: &Arc<OpenFile>,
    version: &Arc<Version>,
    new_hasher: &dyn Fn() -> Option<Hasher>,
) -> impl Future<Output = ()> + use<> {
    let mut state = lock(&version.hashing);
    let mut begun = None;
    // A caller that waits for the end keeps the file open anyway.
    let permit = || match progress {
        Progress::Over => Some(None),
        _ => DescriptorPermit::for_hashing().map(Some),
    };
    if !matches!(*state, HashingState::Running(_))
        && version.digest.get().is_none()
        && let Some(permit) = permit()
        && let Some(hasher) = match std::mem::take(&mut *state) {
            HashingState::Paused(hasher) => Some(hasher),
            _ => new_hasher().map(Box::new),
        }
    {
        let (sender, receiver) = watch::channel(Progress::Running);
        *state = HashingState::Running(receiver);
        let (file, version) = (Arc::clone(file), Arc::clone(version));
        begun = Some(Hashing { file, version, hasher, progress: sender, _permit: permit });
    }
    let receiver = if let HashingState::Running(it) = &*state { Some(it.clone()) } else { None };
    drop(state);
    if let Some(hashing) = begun {
        hashing.begin();
    }
    async move {
        if let Some(mut receiver) = receiver {
            let _ = receiver.wait_for(|reached| *reached >= progress).await;
        }
    }
}

struct Hashing {
    file: Arc<OpenFile>,
    version: Arc<Version>,
    hasher: Box<Hasher>,
    progress: watch::Sender<Progress>,
    _permit: Option<DescriptorPermit>,
}

impl Hashing {
    fn begin(self) {
        let progress = self.progress.clone();
        timer::after(PATIENCE, move || progress.send_modify(|it| *it = Progress::Overdue.max(*it)));
        match self.version.unsettled_for(Time::now()) {
            Duration::ZERO => self.queue(),
            delay => timer::after(delay, || self.queue()),
        }
    }

    fn queue(self) {
        let lane = if self.file.lane() == Lane::Remote { Lane::Remote } else { Lane::Compute };
        pool::spawn(lane, || self.take_turn());
    }

    fn take_turn(mut self) {
        let stamp = &self.version.stamp;
        if self.hasher.len() == 0 {
            self.file.wait_for_writer();
        }
        for _ in 0..READS_PER_TURN {
            let start = self.hasher.len();
            let range = start..stamp.len.min(start + READ_SIZE);
            let Ok(bytes) = self.file.read(range, stamp, Wait::Yes) else {
                return self.end(HashingState::Idle);
            };
            self.hasher.write(&bytes);
            if self.hasher.len() == stamp.len {
                let digest = std::mem::take(&mut *self.hasher).finish();
                self.version.digest.get_or_init(|| digest);
                return self.end(HashingState::Idle);
            }
            // One read of a sibling may unpack to as much as all the reads of a turn.
            if self.hasher.is_unpacking() {
                return self.queue();
            }
        }
        if self.is_wanted() {
            self.queue();
        } else {
            let hasher = std::mem::take(&mut self.hasher);
            self.end(HashingState::Paused(hasher));
        }
    }

    fn is_wanted(&self) -> bool {
        // The version has one receiver, and each reply that waits has another.
        self.progress.receiver_count() > 1
            || self.version.has_shared_file()
            || self.version.asked().is_some_and(|asked| Time::now() < asked + LINGER)
    }

    fn end(&self, state: HashingState) {
        *lock(&self.version.hashing) = state;
        self.progress.send_replace(Progress::Over);
    }
}
