//! Which kinds of request may start on a worker.
//!
//! A service's routes cannot be seen from outside, so they are learnt as a tree of path segments. A
//! kind of request is a node of that tree, and starts on the pool until it has proved cheap.

use std::cell::RefCell;
use std::collections::hash_map::Entry;
use std::time::Duration;

use foldhash::HashMap;
use http::Method;

/// What a call may take on average. Handing it to the pool costs about a twentieth of this.
const ALLOWANCE_MICROS: u32 = 100;

/// A kind is costly while its calls are this far over their allowance. That is more than a time
/// slice, so a cheap call that the kernel has interrupted moves nothing.
const COSTLY_MICROS: u32 = 10_000;

/// The most that is remembered, so that a kind which has turned cheap comes back.
const MOST_MICROS: u32 = 250_000;

/// A new kind needs this many calls that cost nothing to prove cheap.
const TRIAL_CALLS: u32 = 64;

/// A segment that has had this many names is a parameter, and its further names count as ids.
const MOST_NAMES: u8 = 128;
/// Further segments do not tell kinds apart.
const MOST_SEGMENTS: usize = 16;
/// A tree that outgrows this is learnt anew.
const MOST_NODES: usize = 3500;

/// A hash of a method, and of the path up to the end of a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Key(u32);

impl Key {
    fn of(method: &Method) -> Self {
        Self(1).with(method.as_str().as_bytes())
    }

    /// Segments with a digit are mostly ids, and count as alike.
    fn child(self, segment: &[u8]) -> Self {
        if segment.iter().any(u8::is_ascii_digit) { self.id_child() } else { self.with(segment) }
    }

    fn id_child(self) -> Self {
        self.with(b"0")
    }

    fn with(self, segment: &[u8]) -> Self {
        let mix = |hash: u32, &byte: &u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
        Self(segment.iter().fold(mix(self.0, &b'/'), mix))
    }
}

/// The microseconds by which calls have gone over their allowance.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Debt(u32);

impl Debt {
    const NEW: Self = Self(COSTLY_MICROS + TRIAL_CALLS * ALLOWANCE_MICROS);
    /// The kind has called `block_in_place`. However brief that was, the next call may wait for
    /// another request of the same worker.
    const FOR_GOOD: Self = Self(u32::MAX);

    fn after(self, took: Duration) -> Self {
        if self == Self::FOR_GOOD {
            return self;
        }
        let micros = if took.as_secs() == 0 { took.subsec_micros() } else { u32::MAX };
        Self(self.0.saturating_add(micros).saturating_sub(ALLOWANCE_MICROS).min(MOST_MICROS))
    }
}

struct Node {
    debt: Debt,
    children: u8,
}

/// What was known of a request's kind when the request came.
pub(super) struct Kind {
    key: Key,
    /// `None` if the kind is not in the tree.
    debt: Option<Debt>,
    /// The keys from the root to a kind that is not in the tree.
    branch: Vec<Key>,
}

impl Kind {
    #[inline]
    pub(super) fn is_cheap(&self) -> bool {
        self.debt.is_some_and(|debt| debt.0 <= COSTLY_MICROS)
    }
}

/// What a first poll on the pool has shown.
#[derive(Clone, Copy)]
pub(super) struct Trial {
    pub(super) took: Duration,
    pub(super) has_blocked: bool,
}

/// What one worker knows of one service. Its size is bounded, however many paths clients make up.
#[derive(Default)]
pub(super) struct Costs {
    nodes: RefCell<HashMap<Key, Node>>,
}

impl Costs {
    #[inline]
    pub(super) fn kind_of(&self, method: &Method, path: &str) -> Kind {
        let (key, debt) = self.walk(method, path, |_| {});
        let mut branch = Vec::new();
        if debt.is_none() {
            branch.push(Key::of(method));
            self.walk(method, path, |key| branch.push(key));
        }
        Kind { key, debt, branch }
    }

    /// Visits the key of each segment. Returns the last, with its debt if it is in the tree.
    #[inline]
    fn walk(&self, method: &Method, path: &str, mut visit: impl FnMut(Key)) -> (Key, Option<Debt>) {
        let nodes = self.nodes.borrow();
        let (mut key, mut node) = (Key::of(method), None);
        let path = path.strip_prefix('/').unwrap_or(path).as_bytes();
        for segment in path.split(|&byte| byte == b'/').take(MOST_SEGMENTS) {
            let parent = key;
            key = parent.child(segment);
            node = nodes.get(&key);
            if node.is_none() && nodes.get(&parent).is_some_and(|it| it.children >= MOST_NAMES) {
                key = parent.id_child();
                node = nodes.get(&key);
            }
            visit(key);
        }
        (key, node.map(|node| node.debt))
    }

    /// Notes a first poll on the worker.
    #[inline]
    pub(super) fn record(&self, kind: &Kind, took: Duration) {
        if kind.debt != Some(Debt(0)) || Debt(0).after(took) != Debt(0) {
            self.update(kind, |debt| debt.after(took));
        }
    }

    /// A call that has not `succeeded` proves nothing cheap, since a layer or the router may have
    /// answered in the handler's place.
    pub(super) fn record_trial(&self, kind: &Kind, trial: Trial, succeeded: bool) {
        if succeeded || trial.has_blocked {
            self.learn(&kind.branch);
        }
        self.update(kind, |debt| match debt.after(trial.took) {
            _ if trial.has_blocked => Debt::FOR_GOOD,
            after if succeeded => after,
            after => after.max(debt),
        });
    }

    fn update(&self, kind: &Kind, change: impl FnOnce(Debt) -> Debt) {
        if let Some(node) = self.nodes.borrow_mut().get_mut(&kind.key) {
            node.debt = change(node.debt);
        }
    }

    fn learn(&self, branch: &[Key]) {
        let mut nodes = self.nodes.borrow_mut();
        if nodes.len() + branch.len() > MOST_NODES {
            nodes.clear();
        }
        let mut has_new_child = false;
        for &key in branch.iter().rev() {
            let entry = nodes.entry(key);
            let is_new = matches!(entry, Entry::Vacant(_));
            let node = entry.or_insert(Node { debt: Debt::NEW, children: 0 });
            node.children = node.children.saturating_add(has_new_child.into());
            has_new_child = is_new;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CHEAP: Trial = Trial { took: Duration::ZERO, has_blocked: false };

    fn get(costs: &Costs, path: &str) -> Kind {
        costs.kind_of(&Method::GET, path)
    }

    fn try_out(costs: &Costs, path: &str, calls: u32) {
        (0..calls).for_each(|_| costs.record_trial(&get(costs, path), CHEAP, true));
    }

    /// A name that no other number gives, without a digit.
    fn word(number: u32) -> String {
        number.to_string().bytes().map(|digit| char::from(digit + 49)).collect()
    }

    #[test]
    fn ids_are_alike_and_names_and_methods_are_not() {
        let costs = Costs::default();
        try_out(&costs, "/users/7/report", TRIAL_CALLS);
        assert!(get(&costs, "/users/af3e-9b/report").is_cheap());
        for path in ["/users/7/name", "/users/7", "/users//report", "/users/7/report/"] {
            assert!(!get(&costs, path).is_cheap(), "{path}");
        }
        assert!(!costs.kind_of(&Method::POST, "/users/7/report").is_cheap());
    }

    #[test]
    fn only_calls_that_succeed_prove_a_kind_cheap() {
        let costs = Costs::default();
        try_out(&costs, "/", TRIAL_CALLS - 1);
        (0..1000).for_each(|_| costs.record_trial(&get(&costs, "/"), CHEAP, false));
        assert!(!get(&costs, "/").is_cheap());
        try_out(&costs, "/", 1);
        assert!(get(&costs, "/").is_cheap());
    }

    #[test]
    fn a_kind_is_costly_by_its_average_and_comes_back() {
        let costs = Costs::default();
        let record = |millis| costs.record(&get(&costs, "/"), Duration::from_millis(millis));
        try_out(&costs, "/", 1000);
        record(4);
        assert!(get(&costs, "/").is_cheap());
        (0..8).for_each(|_| record(1));
        assert!(!get(&costs, "/").is_cheap());

        record(u64::MAX);
        try_out(&costs, "/", 2000);
        assert!(!get(&costs, "/").is_cheap());
        try_out(&costs, "/", 500);
        assert!(get(&costs, "/").is_cheap());
    }

    #[test]
    fn a_kind_that_has_blocked_never_comes_back() {
        let costs = Costs::default();
        costs.record_trial(&get(&costs, "/"), Trial { has_blocked: true, ..CHEAP }, false);
        try_out(&costs, "/", 10_000);
        assert!(!get(&costs, "/").is_cheap());
    }

    #[test]
    fn a_parameter_is_learnt_and_vouches_for_no_other_route() {
        let costs = Costs::default();
        try_out(&costs, "/users/export/posts", 1);
        (0..300).for_each(|it| try_out(&costs, &format!("/users/{}/posts", word(it)), 1));
        assert!(get(&costs, "/users/zoe/posts").is_cheap());
        for path in ["/users/zoe/avatar", "/users/export/posts", "/reindex"] {
            assert!(!get(&costs, path).is_cheap(), "{path}");
        }
    }

    #[test]
    fn made_up_paths_take_bounded_memory_and_misses_take_none() {
        let costs = Costs::default();
        let path = |it: u32| format!("/{}/{}", word(it % 100), word(it / 100));
        (0..1000).for_each(|it| costs.record_trial(&get(&costs, &path(it)), CHEAP, false));
        assert!(costs.nodes.borrow().is_empty());
        (0..10_000).for_each(|it| try_out(&costs, &path(it), 1));
        assert!(costs.nodes.borrow().len() <= MOST_NODES);
    }
}
