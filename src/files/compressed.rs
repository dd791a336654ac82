//! The compressed forms of small files. Making them blocks.
//!
//! A worker's cache reads each file again every second, so these are kept apart from it, and for
//! all workers. Only the threads that read the disk come here.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, io};

use crate::compression::{self, CODINGS};

/// A generous estimate of what an entry needs besides its bytes.
const OVERHEAD: usize = 512;

/// A file's name and its entity tag, which is a hash of its content.
type Version = (Vec<u8>, String);

/// A file in each of [`CODINGS`].
type Forms = Vec<Box<[u8]>>;

#[derive(Default)]
pub(super) struct Store(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    by_version: HashMap<Version, Arc<Forms>>,
    /// Each entry with its cost, oldest first.
    by_age: VecDeque<(Version, usize)>,
    used: usize,
}

impl Store {
    /// The file in each coding, or `None` if it is too large to be kept. The store keeps at most
    /// `capacity` bytes.
    pub(super) fn forms(
        &self,
        version: Version,
        plain: &[u8],
        capacity: usize,
    ) -> io::Result<Option<Arc<Forms>>> {
        // At worst, each form is as large as the file.
        if (plain.len() + OVERHEAD) * (CODINGS.len() + 1) > capacity {
            return Ok(None);
        }
        if let Some(forms) = self.lock().by_version.get(&version) {
            return Ok(Some(Arc::clone(forms)));
        }
        let mut forms = Forms::new();
        for &coding in CODINGS {
            let mut form = Vec::new();
            compression::compress(coding, plain, &mut form)?;
            forms.push(form.into());
        }
        let forms = Arc::new(forms);
        self.lock().insert(version, &forms, capacity);
        Ok(Some(forms))
    }

    fn lock(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Entries {
    fn insert(&mut self, version: Version, forms: &Arc<Forms>, capacity: usize) {
        // Another worker may have compressed the file at the same time.
        if self.by_version.insert(version.clone(), Arc::clone(forms)).is_some() {
            return;
        }
        let cost = OVERHEAD + 2 * version.0.len() + forms.iter().map(|it| it.len()).sum::<usize>();
        self.by_age.push_back((version, cost));
        self.used += cost;
        while let Some((oldest, cost)) = self.by_age.pop_front_if(|_| self.used > capacity) {
            self.by_version.remove(&oldest);
            self.used -= cost;
        }
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_compressed_once_until_it_is_pushed_out() {
        let store = Store::default();
        let forms =
            |tag: &str| store.forms((b"a".into(), tag.into()), &[7; 700], 5000).unwrap().unwrap();
        let first = forms("first");
        assert!(Arc::ptr_eq(&first, &forms("first")));
        for tag in 0..100 {
            assert!(!Arc::ptr_eq(&first, &forms(&tag.to_string())));
        }
        assert!(store.lock().used <= 5000 && store.lock().by_version.len() < 10);
        assert!(!Arc::ptr_eq(&first, &forms("first")));
    }
}
