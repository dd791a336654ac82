//! The names that a worker keeps finding missing.

use std::collections::hash_map::Entry;
use std::sync::Mutex;

use super::cache::Key;
use super::lock::lock;

/// Peers choose the names, so these bound the memory, at about 100 KiB.
const MOST_NAMES: usize = 448;
const LONGEST_NAME: usize = 192;

/// A name is remembered from its second miss on, so a client that looks for a file, makes it and
/// looks again finds it.
#[derive(Default)]
pub(super) struct Misses(Mutex<foldhash::HashMap<Key, Option<Box<[u8]>>>>);

impl Misses {
    pub(super) fn has(&self, name: &[u8]) -> bool {
        let names = lock(&self.0);
        !names.is_empty() && names.get(&Key::of(name)).is_some_and(|it| it.as_deref() == Some(name))
    }

    pub(super) fn note(&self, name: &[u8]) {
        if name.len() > LONGEST_NAME {
            return;
        }
        let mut names = lock(&self.0);
        if names.len() >= MOST_NAMES {
            names.clear();
        }
        match names.entry(Key::of(name)) {
            Entry::Occupied(mut known) => _ = known.insert(Some(name.into())),
            Entry::Vacant(new) => _ = new.insert(None),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_repeated_names_are_remembered_and_only_so_many() {
        let misses = Misses::default();
        misses.note(b"name");
        assert!(!misses.has(b"name"));
        misses.note(b"name");
        assert!(misses.has(b"name") && !misses.has(b"other"));
        (0..10_000u32).for_each(|name| misses.note(&name.to_be_bytes()));
        assert!(lock(&misses.0).len() <= MOST_NAMES);
    }
}
