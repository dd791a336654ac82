//! The two time limits of a request body that streams, over HTTP/1.1 or HTTP/2.

use super::{Limits, Shared};
use crate::handler::pipe::Demand;
use crate::router::Route;
use crate::sys::Time;

pub(crate) struct BodyClock {
    /// Since when the server has been waiting for the client, if it is.
    pub(crate) waiting_since: Option<Time>,
    /// The end of the time for the whole body, once it is being collected.
    last_chance: Time,
    /// Whoever reads the body may collect it unseen, as axum's extractors do.
    may_be_collected: bool,
}

impl BodyClock {
    pub(crate) fn new(route: &Route, shared: &Shared) -> Self {
        let may_be_collected = route.is_service() && shared.body_limit(route) < u64::MAX;
        Self { waiting_since: None, last_chance: Time::NEVER, may_be_collected }
    }

    pub(crate) fn deadline(&self, limits: &Limits) -> Time {
        let pause = self.waiting_since.map(|since| since + limits.body_timeout);
        pause.unwrap_or(Time::NEVER).min(self.last_chance)
    }

    /// Takes note of what the reader is doing.
    pub(crate) fn note(&mut self, demand: Demand, shared: &Shared) {
        if demand == Demand::Buffering || demand == Demand::Streaming && self.may_be_collected {
            self.last_chance = self.last_chance.min(shared.now + shared.limits.body_total_timeout);
        }
    }
}
