//! A map from paths of up to 16 bytes, which nearly all paths without parameters are.
//!
//! A general hash map takes twice the instructions for a look-up, which shows in a pipelined
//! request's cost. Peers choose no key, so the hash need not resist them.

/// A path as two words that may overlap, so that it is hashed and compared without a loop.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct ShortPath {
    first: u64,
    last: u64,
    len: usize,
}

impl ShortPath {
    #[inline(always)]
    pub(super) fn new(path: &[u8]) -> Option<Self> {
        let (first, last) = match path.len() {
            8..=16 => {
                (u64::from_ne_bytes(*path.first_chunk()?), u64::from_ne_bytes(*path.last_chunk()?))
            }
            4..8 => (
                u32::from_ne_bytes(*path.first_chunk()?).into(),
                u32::from_ne_bytes(*path.last_chunk()?).into(),
            ),
            len @ 1..4 => {
                (u16::from_ne_bytes([path[0], path[len / 2]]).into(), path[len - 1].into())
            }
            _ => return None,
        };
        Some(Self { first, last, len: path.len() })
    }

    /// Fibonacci hashing: the top bits of a product depend on all the bits of its factor.
    #[inline(always)]
    fn hash(self, shift: u32) -> usize {
        const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
        ((self.first.wrapping_mul(GOLDEN) ^ self.last).wrapping_mul(GOLDEN) >> shift) as usize
    }
}

/// Open addressing, at most a quarter full. A run of entries may go on past the last hash.
pub(super) struct ShortPaths<T> {
    slots: Vec<Option<Box<(ShortPath, T)>>>,
    shift: u32,
}

impl<T> ShortPaths<T> {
    /// No two of the paths are equal.
    pub(super) fn new(entries: Vec<(ShortPath, T)>) -> Self {
        let hashes = (entries.len().max(1) * 4).next_power_of_two();
        let (mut slots, shift) = (Vec::new(), u64::BITS - hashes.ilog2());
        slots.resize_with(hashes + entries.len(), || None);
        for entry in entries {
            let free = slots[entry.0.hash(shift)..].iter_mut().find(|slot| slot.is_none());
            *free.expect("every entry has a spare slot at the end") = Some(Box::new(entry));
        }
        Self { slots, shift }
    }

    #[inline(always)]
    pub(super) fn get(&self, path: &[u8]) -> Option<&T> {
        let wanted = ShortPath::new(path)?;
        let mut at = wanted.hash(self.shift);
        loop {
            let (found, value) = self.slots.get(at)?.as_deref()?;
            if *found == wanted {
                return Some(value);
            }
            at += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_each_of_many_similar_paths_near_its_hash_and_no_other() {
        let shapes = |n| [format!("/{n}"), format!("/{n}/resource"), format!("/resource/{n}")];
        let paths: Vec<_> = (0..5000).flat_map(shapes).collect();
        let key = |path: &String| ShortPath::new(path.as_bytes()).unwrap();
        let map = ShortPaths::new(paths.iter().map(|path| (key(path), path)).collect());
        assert!(paths.iter().all(|path| map.get(path.as_bytes()) == Some(&path)));
        assert!((5000..10_000).flat_map(shapes).all(|path| map.get(path.as_bytes()).is_none()));
        assert!(map.slots.split(Option::is_none).all(|run| run.len() < 50));
    }

    #[test]
    fn paths_whose_words_are_equal_differ_by_their_length() {
        let paths: Vec<_> = (1..=16).map(|len| "/".repeat(len)).collect();
        let entry = |path: &String| (ShortPath::new(path.as_bytes()).unwrap(), path.len());
        let map = ShortPaths::new(paths.iter().map(entry).collect());
        assert!(paths.iter().all(|path| map.get(path.as_bytes()) == Some(&path.len())));
        assert_eq!(map.get("/".repeat(17).as_bytes()), None);
    }
}
