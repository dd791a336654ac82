//! The compressed forms of small files. Making them blocks.
//!
//! A worker's cache reads each file again every second, so these are kept apart from it, and for
//! all workers. Only the threads that read the disk come here.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, io};

use bytes::Bytes;

use super::resource::{Resource, Variant};
use crate::compression::{self, CODINGS, MIN_LEN, forbids_transform, is_compressible};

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
    /// The compressed variants of the file `name`, with their codings. There are none if the file is
    /// not to be compressed, or is too large to be kept. The store keeps at most `capacity` bytes.
    pub(super) fn variants(
        &self,
        name: &[u8],
        resource: &Resource,
        capacity: usize,
    ) -> io::Result<Vec<(&'static str, Variant)>> {
        let Resource { content_type, cache_control, plain, siblings, .. } = resource;
        let Some(bytes) = &plain.bytes else { return Ok(Vec::new()) };
        let is_wanted = siblings.is_empty()
            && plain.len >= MIN_LEN
            && is_compressible(content_type.as_bytes())
            && !cache_control.as_ref().is_some_and(|value| forbids_transform(value.as_bytes()));
        // At worst, each form is as large as the file.
        let fits = (bytes.len() + OVERHEAD) * (CODINGS.len() + 1) <= capacity;
        if !is_wanted || !fits {
            return Ok(Vec::new());
        }
        let forms = self.forms((name.to_vec(), plain.etag.clone()), bytes, capacity)?;
        // Each worker gets a copy, so that replies share no reference count between CPUs.
        let variants = CODINGS.iter().zip(&*forms).map(|(coding, form)| {
            let mut variant = Variant::in_memory(Bytes::copy_from_slice(form), coding.name());
            variant.modified = plain.modified.clone();
            (coding.name(), variant)
        });
        Ok(variants.collect())
    }

    fn forms(&self, version: Version, plain: &[u8], capacity: usize) -> io::Result<Arc<Forms>> {
        if let Some(forms) = self.lock().by_version.get(&version) {
            return Ok(Arc::clone(forms));
        }
        let mut forms = Forms::new();
        for &coding in CODINGS {
            let mut form = Vec::new();
            compression::compress(coding, plain, &mut form)?;
            forms.push(form.into());
        }
        let forms = Arc::new(forms);
        self.lock().insert(version, &forms, capacity);
        Ok(forms)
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
        let forms = |tag: &str| store.forms((b"a".into(), tag.into()), &[7; 999], 5000).unwrap();
        let first = forms("first");
        assert!(Arc::ptr_eq(&first, &forms("first")));
        for tag in 0..100 {
            assert!(!Arc::ptr_eq(&first, &forms(&tag.to_string())));
        }
        assert!(store.lock().used <= 5000 && store.lock().by_version.len() < 10);
        assert!(!Arc::ptr_eq(&first, &forms("first")));
    }
}
