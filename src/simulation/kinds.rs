//! The kinds of request, in any protocol.

use fastrand::Rng;

use super::scenario::Scenario;

/// Each but the last two is a route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Copy,
    Share,
    Panic,
    Echo,
    Wait,
    Crash,
    Hang,
    Stream,
    Break,
    /// Async routes with a body: one buffers it, one streams it back, and one leaves it unread.
    Collect,
    Relay,
    Ignore,
    Malformed,
    TooLarge,
}

impl Kind {
    pub(super) fn is_async(self) -> bool {
        use Kind::*;
        matches!(self, Wait | Crash | Hang | Stream | Break | Collect | Relay | Ignore)
    }
}

/// The kind of a request, and its nap in milliseconds.
pub(super) fn choose_route(floods: bool, scenario: &Scenario, rng: &mut Rng) -> (Kind, u64) {
    use Kind::*;
    let usual = [Copy, Copy, Share, Echo, Echo, Wait, Stream, Collect, Relay, Ignore];
    let rare = [Panic, Crash, Hang, Break, Malformed, TooLarge];
    let kinds = match rng.u8(..8) {
        _ if floods => &usual[..6],
        0 => &rare[..],
        _ => &usual,
    };
    let kind = kinds[rng.usize(..kinds.len())];
    let nap = match rng.u8(..8) {
        _ if !kind.is_async() || kind == Hang => 0,
        0 => scenario.long_pause(rng).as_millis() as u64,
        1..4 => rng.u64(..20),
        _ => 0,
    };
    (kind, nap)
}
