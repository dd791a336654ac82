//! What one worker needs to answer without a system call: the resources that are in demand.
//!
//! Their contents are the cache's, and are shared with the other workers. Only the worker takes the
//! lock here, and once a second the timer, which drops what has gone out of use.

use std::io;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::budget::Charge;
use super::cache;
use super::lock::lock;
use super::options::Options;
use super::resource::Resource;
use super::root::Root;
use super::timer;
use crate::buffer::Shrink;
use crate::sys::Time;

/// How long a resource is used before its files are checked again, and how long the folder is used
/// before its path is followed again. Together they stay within the second that is promised.
pub(super) const LIFETIME: Duration = Duration::from_millis(800);
const ROOT_LIFETIME: Duration = Duration::from_millis(100);

/// An entry that has expired stays for one to two of these, so that a check can renew it without a read.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// A generous estimate of what an entry needs for each variant: header values and table slots.
const VARIANT_SIZE: usize = 768;

struct Entry {
    resource: Arc<Resource>,
    expires: Time,
    _charge: Charge,
}

#[derive(Default)]
struct Table {
    /// Only files that exist get in, so peers choose no key, and the hash need not resist them.
    entries: foldhash::HashMap<Box<[u8]>, Entry>,
    /// The folder, and when it expires.
    root: Option<(Arc<Root>, Time)>,
    is_sweep_due: bool,
}

pub(super) enum Hit {
    Fresh(Arc<Resource>),
    Expired,
    None,
}

impl Shrink for Mutex<Table> {
    fn shrink(&self, _bytes: usize) {
        let entries = std::mem::take(&mut lock(self).entries);
        if !entries.is_empty() {
            // The versions that these have used may have codings.
            cache::note_content();
        }
        drop(entries);
        cache::free_contents();
    }

    /// The table has a timer of its own, which also runs outside a server.
    fn expire(&self) {}
}

pub(super) struct HotFiles(Arc<Mutex<Table>>);

impl HotFiles {
    pub(super) fn new(options: &Options) -> Self {
        let table = Arc::<Mutex<Table>>::default();
        options.budget.bound().register(Arc::downgrade(&table) as Weak<dyn Shrink>);
        Self(table)
    }

    pub(super) fn get(&self, name: &[u8], now: Time) -> Hit {
        match lock(&self.0).entries.get(name) {
            Some(entry) if now < entry.expires => Hit::Fresh(Arc::clone(&entry.resource)),
            Some(_) => Hit::Expired,
            None => Hit::None,
        }
    }

    /// Records what a look-up that began at `begun` has found under `name`.
    pub(super) fn put(
        &self,
        name: &[u8],
        resource: &Arc<Resource>,
        begun: Time,
        options: &Options,
    ) {
        let size = name.len() + VARIANT_SIZE * resource.variants().count();
        let mut table = lock(&self.0);
        table.entries.remove(name);
        if let Some(_charge) = options.budget.charge(size, true) {
            let entry =
                Entry { resource: Arc::clone(resource), expires: begun + LIFETIME, _charge };
            table.entries.insert(name.into(), entry);
            table.schedule_sweep(Arc::downgrade(&self.0));
        }
    }

    pub(super) fn root(&self, options: &Options, now: Time) -> io::Result<Arc<Root>> {
        let mut table = lock(&self.0);
        if let Some((root, _)) = table.root.as_ref().filter(|(_, expires)| now < *expires) {
            return Ok(Arc::clone(root));
        }
        let root = Arc::new(Root::open(&options.folder)?);
        if !options.budget.is_zero() {
            table.root = Some((Arc::clone(&root), now + ROOT_LIFETIME));
            table.schedule_sweep(Arc::downgrade(&self.0));
        }
        Ok(root)
    }
}

impl Table {
    fn schedule_sweep(&mut self, this: Weak<Mutex<Self>>) {
        if !std::mem::replace(&mut self.is_sweep_due, true) {
            timer::after(SWEEP_INTERVAL, || sweep(this));
        }
    }
}

fn sweep(this: Weak<Mutex<Table>>) {
    let Some(shared) = this.upgrade() else { return };
    let (mut table, now) = (lock(&shared), Time::now());
    let unused: Vec<_> =
        table.entries.extract_if(|_, entry| entry.expires + SWEEP_INTERVAL < now).collect();
    table.entries.shrink_to_fit();
    table.root = None;
    table.is_sweep_due = false;
    if !table.entries.is_empty() {
        table.schedule_sweep(this);
    }
    // The worker need not wait while the memory is freed.
    drop(table);
    drop(unused);
}
