//! Running the program's code so that no panic of it ends the worker.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::metrics::Counters;

/// The code has panicked, and the panic hook has reported that.
#[derive(Debug)]
pub(crate) struct Panicked;

/// Like `catch_unwind`, but it counts the panic and disposes of the payload.
#[inline(always)]
pub(crate) fn contain<T>(code: impl FnOnce() -> T) -> Result<T, Panicked> {
    catch_unwind(AssertUnwindSafe(code)).map_err(count_and_discard)
}

#[cold]
fn count_and_discard(payload: Box<dyn Any + Send>) -> Panicked {
    Counters::with_current(|counters| counters.panics.add(1));
    discard(payload)
}

/// Drops a panic's payload, which is a value of the program's and may panic in turn.
#[cold]
pub(crate) fn discard(payload: Box<dyn Any + Send>) -> Panicked {
    if let Err(second) = catch_unwind(AssertUnwindSafe(|| drop(payload))) {
        // Dropping this one too could go on for ever.
        std::mem::forget(second);
    }
    Panicked
}
