//! The size of a union of ranges, by which a body that many replies share is counted once.

use std::collections::BTreeMap;
use std::ops::Range;

/// A multiset of ranges. Each key starts a stretch, and its value is how many ranges cover that.
#[derive(Debug, Default)]
pub(super) struct RangeUnion(BTreeMap<usize, usize>);

impl RangeUnion {
    /// Returns by how much the union has grown.
    pub(super) fn insert(&mut self, range: Range<usize>) -> usize {
        self.update(range, |depth| depth + 1)
    }

    /// Removes a range that was inserted, and returns by how much the union has shrunk.
    pub(super) fn remove(&mut self, range: Range<usize>) -> usize {
        self.update(range, |depth| depth - 1)
    }

    /// Returns the length of the stretches that became covered or uncovered.
    fn update(&mut self, range: Range<usize>, change: impl Fn(usize) -> usize) -> usize {
        for edge in [range.start, range.end] {
            let depth = self.depth_before(edge);
            self.0.entry(edge).or_insert(depth);
        }
        let mut changed = 0;
        let mut end = range.end;
        for (&start, depth) in self.0.range_mut(range.clone()).rev() {
            let before = std::mem::replace(depth, change(*depth));
            if before == 0 || *depth == 0 {
                changed += end - start;
            }
            end = start;
        }
        for edge in [range.start, range.end] {
            if self.0.get(&edge) == Some(&self.depth_before(edge)) {
                self.0.remove(&edge);
            }
        }
        changed
    }

    fn depth_before(&self, point: usize) -> usize {
        self.0.range(..point).next_back().map_or(0, |(_, &depth)| depth)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_each_point_once_and_leaves_nothing_behind() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut union, mut ranges, mut size) = (RangeUnion::default(), Vec::new(), 0);
        for step in 0..2000 {
            if step < 1000 && (ranges.is_empty() || random.bool()) {
                let start = random.usize(..50);
                ranges.push(start..start + random.usize(..12));
                size += union.insert(ranges[ranges.len() - 1].clone());
            } else if !ranges.is_empty() {
                size -= union.remove(ranges.swap_remove(random.usize(..ranges.len())));
            }
            let covered = (0..64).filter(|point| ranges.iter().any(|it| it.contains(point)));
            assert_eq!(size, covered.count());
        }
        assert!(union.0.is_empty());
    }
}
