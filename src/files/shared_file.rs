//! The one descriptor that all downloads of a version read from.
//!
//! A client can begin hundreds of downloads on one connection, and read none. So when too many files
//! are open, the one that has gone unread for longest is closed. Its next read opens it again.

use std::collections::BTreeMap;
use std::io;
use std::ptr;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::descriptors;
use super::folder::{Folder, Node};
use super::lock::lock;
use super::open_file::{OpenFile, change};
use super::pool::Lane;
use super::stamp::Stamp;
use crate::sys::Time;

/// A read moves a file to the end of [`OPEN`] at most this often, since all workers share that lock.
const REQUEUE_INTERVAL: Duration = Duration::from_millis(100);

/// The files that are open, by the time of their last read and by their address. A file's own lock
/// is taken before this one.
static OPEN: Mutex<BTreeMap<(Time, usize), Weak<SharedFile>>> = Mutex::new(BTreeMap::new());

pub(super) struct SharedFile {
    folder: Folder,
    name: Box<[u8]>,
    stamp: Stamp,
    lane: Lane,
    state: Mutex<State>,
}

enum State {
    Open { file: Arc<OpenFile>, last_read: Time },
    Closed,
}

impl SharedFile {
    /// It is closed until it is [offered](Self::offer) a file.
    pub(super) fn new(folder: &Folder, name: &[u8], stamp: Stamp, lane: Lane) -> Arc<Self> {
        let state = Mutex::new(State::Closed);
        Arc::new(Self { folder: folder.clone(), name: name.into(), stamp, lane, state })
    }

    pub(super) fn lane(&self) -> Lane {
        self.lane
    }

    /// The file for one read, unless it has been closed.
    pub(super) fn get(self: &Arc<Self>) -> Option<Arc<OpenFile>> {
        let State::Open { file, last_read } = &mut *lock(&self.state) else { return None };
        let now = Time::now();
        if now >= *last_read + REQUEUE_INTERVAL {
            let mut open = lock(&OPEN);
            open.remove(&self.place(*last_read));
            open.insert(self.place(now), Arc::downgrade(self));
            *last_read = now;
        }
        Some(Arc::clone(file))
    }

    /// The file for one read. This blocks if it has been closed, and fails if its name has come to
    /// stand for anything else meanwhile.
    pub(super) fn get_or_reopen(self: &Arc<Self>) -> io::Result<Arc<OpenFile>> {
        if let Some(file) = self.get() {
            return Ok(file);
        }
        match self.folder.open(&self.name)? {
            Node::File(file, stamp) if stamp == self.stamp => {
                self.offer(&file);
                Ok(file)
            }
            _ => Err(change()),
        }
    }

    /// Takes `file`, which was opened with this stamp, unless another is open.
    pub(super) fn offer(self: &Arc<Self>, file: &Arc<OpenFile>) {
        let mut state = lock(&self.state);
        if let State::Open { .. } = *state {
            return;
        }
        let last_read = Time::now();
        *state = State::Open { file: Arc::clone(file), last_read };
        let mut open = lock(&OPEN);
        open.insert(self.place(last_read), Arc::downgrade(self));
        let is_full = open.len() > descriptors::most_for_downloads();
        let stillest = if is_full { open.pop_first() } else { None };
        drop((open, state));
        if let Some(stillest) = stillest.and_then(|(_, shared)| shared.upgrade()) {
            stillest.close();
        }
    }

    fn close(&self) {
        let state = std::mem::replace(&mut *lock(&self.state), State::Closed);
        if let State::Open { last_read, .. } = state {
            lock(&OPEN).remove(&self.place(last_read));
        }
    }

    fn place(&self, last_read: Time) -> (Time, usize) {
        (last_read, ptr::from_ref(self).addr())
    }
}

impl Drop for SharedFile {
    fn drop(&mut self) {
        self.close();
    }
}
