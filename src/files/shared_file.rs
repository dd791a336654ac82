//! The one descriptor that all downloads of a version read from.
//!
//! A client can begin hundreds of downloads on one connection, and read none. So when too many files
//! are open, the one whose downloads move least is closed. Its next read opens it again.

use std::collections::BTreeMap;
use std::io;
use std::ptr;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::descriptors;
use super::folder::{Folder, Node};
use super::lock::lock;
use super::open_file::OpenFile;
use super::pool::Lane;
use super::stamp::Stamp;
use crate::sys::Time;

/// Socket buffers hold seconds of a download, so a file may go unread while its client is busy. Its
/// next read is due when a client with this many bytes a second would have taken all earlier ones.
const SLOW_RATE: f64 = 64.0 * 1024.0;
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// A file's place in [`OPEN`] may be this far out of date, since all workers share that lock.
const PRECISION: Duration = Duration::from_millis(100);

/// The files that are open, by when their next read is due and by their address. A file's own lock
/// is taken before this one.
static OPEN: Mutex<BTreeMap<(Time, usize), Weak<SharedFile>>> = Mutex::new(BTreeMap::new());

pub(super) struct SharedFile {
    folder: Folder,
    name: Box<[u8]>,
    lane: Lane,
    state: Mutex<State>,
}

struct State {
    next_read_due: Time,
    /// The file unless it is closed, and the time that it has in [`OPEN`].
    open: Option<(Arc<OpenFile>, Time)>,
}

impl SharedFile {
    /// It is closed until it is [offered](Self::offer) a file.
    pub(super) fn new(folder: &Folder, name: &[u8], lane: Lane) -> Arc<Self> {
        let state = Mutex::new(State { next_read_due: Time::now(), open: None });
        Arc::new(Self { folder: folder.clone(), name: name.into(), lane, state })
    }

    pub(super) fn lane(&self) -> Lane {
        self.lane
    }

    /// The file for one read, unless it has been closed.
    pub(super) fn get(&self) -> Option<Arc<OpenFile>> {
        lock(&self.state).open.as_ref().map(|(file, _)| Arc::clone(file))
    }

    /// The file for one read. If it has been closed, this blocks, and fails unless the name still
    /// stands for a file with this stamp.
    pub(super) fn get_or_reopen(self: &Arc<Self>, stamp: &Stamp) -> io::Result<Arc<OpenFile>> {
        if let Some(file) = self.get() {
            return Ok(file);
        }
        match self.folder.open(&self.name)? {
            Node::File(file, found) if found == *stamp => {
                self.offer(&file);
                Ok(file)
            }
            _ => Err(io::Error::other("the file was closed to free a descriptor, and has changed")),
        }
    }

    /// Takes `file`, unless another is open.
    pub(super) fn offer(self: &Arc<Self>, file: &Arc<OpenFile>) {
        let mut state = lock(&self.state);
        if state.open.is_some() {
            return;
        }
        let due = state.next_read_due.max(Time::now());
        state.open = Some((Arc::clone(file), due));
        let mut open = lock(&OPEN);
        let is_full = open.len() >= descriptors::most_for_downloads();
        let stillest = if is_full { open.pop_first() } else { None };
        open.insert(self.place(due), Arc::downgrade(self));
        drop((open, state));
        if let Some(stillest) = stillest.and_then(|(_, shared)| shared.upgrade()) {
            stillest.close();
        }
    }

    pub(super) fn note_read(self: &Arc<Self>, len: usize) {
        let (mut state, now) = (lock(&self.state), Time::now());
        let pause = Duration::from_secs_f64(len as f64 / SLOW_RATE);
        let due = (state.next_read_due.max(now) + pause).min(now + LONGEST_PAUSE);
        state.next_read_due = due;
        if let Some((_, listed)) = &mut state.open
            && due >= *listed + PRECISION
        {
            let mut open = lock(&OPEN);
            open.remove(&self.place(*listed));
            open.insert(self.place(due), Arc::downgrade(self));
            *listed = due;
        }
    }

    fn close(&self) {
        let mut state = lock(&self.state);
        if let Some((_file, listed)) = state.open.take() {
            lock(&OPEN).remove(&self.place(listed));
        }
    }

    fn place(&self, due: Time) -> (Time, usize) {
        (due, ptr::from_ref(self).addr())
    }
}

impl Drop for SharedFile {
    fn drop(&mut self) {
        self.close();
    }
}

/// Closes the file whose next read is most overdue, and returns whether any was.
pub(super) fn close_overdue() -> bool {
    let now = Time::now();
    let first = lock(&OPEN).first_entry().filter(|it| it.key().0 < now).map(|it| it.remove());
    let Some(overdue) = first.and_then(|shared| shared.upgrade()) else { return false };
    overdue.close();
    true
}
