//! Timing the calls of routes that are costly, or may be.

use std::time::Duration;

use crate::logging;
use crate::router::Route;
use crate::state::Budget;
use crate::sys::Time;

/// Whether the route's next call has to be timed.
#[inline(always)]
pub(super) fn is_timed(route: &Route, budget: &Budget) -> bool {
    route.cost.is_timed() | budget.is_watching()
}

/// Notes a call that `began` then and has just ended, and returns how long it took.
#[inline(never)]
pub(super) fn end_call(route: &Route, began: Time, budget: &Budget) -> Duration {
    let now = budget.now();
    let took = now.since(began);
    budget.count_watched_step();
    // A tower service that proves costly moves to other threads by itself.
    if route.cost.record(took, now) && !route.uses_pool {
        warn_of_holds(route, took);
    }
    took
}

#[cold]
fn warn_of_holds(route: &Route, took: Duration) {
    logging::warn!(
        "the route {} keeps holding its worker, this time for {} ms, and all the worker's connections \
         wait meanwhile; move blocking or long work to tokio::task::spawn_blocking, from an async handler",
        route.pattern.as_deref().unwrap_or("that is the fallback"),
        took.as_millis(),
    );
}
