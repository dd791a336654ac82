//! Which kinds of request hold a worker for long.

use std::cell::Cell;
use std::time::Duration;

use http::Method;

/// What a call may take on average. Handing it to the pool costs about a twentieth of this.
const ALLOWANCE_MICROS: u32 = 100;

/// A kind is costly while its calls are this far over their allowance. That is more than a time
/// slice, so a cheap call that the kernel has interrupted moves nothing.
const COSTLY_MICROS: u32 = 10_000;

/// The most that is remembered, so that a kind which has turned cheap comes back.
const MOST_MICROS: u32 = 250_000;

const SLOTS: usize = 512;

/// A hash of a request's method and path. A service's routes cannot be seen from outside, so
/// segments with a digit, which are mostly ids, count as alike.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Kind(u32);

impl Kind {
    #[inline]
    pub(super) fn of(method: &Method, path: &str) -> Self {
        let mix = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
        let mut hash = method.as_str().bytes().fold(1, mix);
        let (mut before_segment, mut is_id) = (hash, false);
        for byte in path.bytes() {
            if byte == b'/' {
                hash = mix(hash, byte);
                (before_segment, is_id) = (hash, false);
            } else if byte.is_ascii_digit() {
                (hash, is_id) = (mix(before_segment, b'0'), true);
            } else if !is_id {
                hash = mix(hash, byte);
            }
        }
        Self(hash)
    }

    fn slot(self) -> usize {
        (self.0 ^ self.0 >> 16) as usize % SLOTS
    }
}

/// The microseconds by which calls have gone over their allowance.
#[derive(Clone, Copy, Default)]
struct Debt(u32);

impl Debt {
    fn after(self, micros: u32) -> Self {
        Self(self.0.saturating_add(micros).saturating_sub(ALLOWANCE_MICROS).min(MOST_MICROS))
    }

    fn is_costly(self) -> bool {
        self.0 > COSTLY_MICROS
    }
}

/// What one worker knows of one service. Its size is fixed, however many paths clients make up.
pub(super) struct Costs {
    known: [Cell<(Kind, Debt)>; SLOTS],
    /// All kinds without a slot share this, as the paths of `/search/{word}` do.
    others: Cell<Debt>,
}

impl Costs {
    pub(super) fn new() -> Self {
        Self { known: std::array::from_fn(|_| Cell::default()), others: Cell::default() }
    }

    #[inline]
    pub(super) fn is_costly(&self, kind: Kind) -> bool {
        let (resident, debt) = self.known[kind.slot()].get();
        if resident == kind { debt } else { self.others.get() }.is_costly()
    }

    #[inline]
    pub(super) fn record(&self, kind: Kind, took: Duration) {
        let micros = if took.as_secs() == 0 { took.subsec_micros() } else { u32::MAX };
        let slot = &self.known[kind.slot()];
        let (resident, debt) = slot.get();
        if resident == kind {
            return slot.set((kind, debt.after(micros)));
        }
        self.others.set(self.others.get().after(micros));
        // The greater debt keeps the slot, and wears off so that it cannot keep it for ever.
        let (worn, own) = (debt.after(0), Debt::default().after(micros));
        slot.set(if worn.0 > own.0 { (resident, worn) } else { (kind, own) });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CHEAP: Duration = Duration::from_micros(2);

    fn get(path: &str) -> Kind {
        Kind::of(&Method::GET, path)
    }

    fn millis(count: u64) -> Duration {
        Duration::from_millis(count)
    }

    /// A path that no other number gives, without a digit.
    fn word(number: u32) -> String {
        let letters = number.to_string().into_bytes().into_iter().map(|it| char::from(it + 49));
        format!("/search/{}", String::from_iter(letters))
    }

    #[test]
    fn ids_are_alike_and_names_and_methods_are_not() {
        assert_eq!(get("/users/7/report"), get("/users/af3e-9b/report"));
        assert_ne!(get("/users/7/report"), get("/users/7/name"));
        assert_ne!(get("/users/7"), get("/users/"));
        assert_ne!(get("/users"), Kind::of(&Method::POST, "/users"));
    }

    #[test]
    fn a_kind_is_costly_by_its_average_and_comes_back() {
        let (costs, slow, quick) = (Costs::new(), get("/slow"), get("/quick"));
        costs.record(quick, millis(4));
        (0..12).for_each(|_| costs.record(slow, millis(1)));
        assert_eq!([costs.is_costly(slow), costs.is_costly(quick)], [true, false]);

        costs.record(slow, Duration::MAX);
        (0..2000).for_each(|_| costs.record(slow, CHEAP));
        assert!(costs.is_costly(slow));
        (0..500).for_each(|_| costs.record(slow, CHEAP));
        assert!(!costs.is_costly(slow));
    }

    #[test]
    fn paths_that_never_repeat_are_judged_together() {
        let (costs, quick) = (Costs::new(), get("/quick"));
        costs.record(quick, CHEAP);
        (0..12).for_each(|it| costs.record(get(&word(it)), millis(1)));
        assert_eq!([costs.is_costly(get(&word(12))), costs.is_costly(quick)], [true, false]);
    }

    #[test]
    fn many_cheap_paths_do_not_push_a_costly_one_out() {
        let (costs, slow) = (Costs::new(), get("/slow"));
        costs.record(slow, millis(50));
        (0..20_000).for_each(|it| costs.record(get(&word(it)), CHEAP));
        assert_eq!([costs.is_costly(slow), costs.is_costly(get("/new"))], [true, false]);
    }
}
