//! Running the program's code so that no panic of it ends the worker.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::logging;
use crate::metrics::Counters;

/// The code has panicked. Unless the message is [taken](Self::into_message) for a line that names
/// the request, dropping this logs it.
#[derive(Debug)]
pub(crate) struct Panicked(Option<String>);

impl Panicked {
    pub(crate) fn into_message(mut self) -> String {
        self.0.take().unwrap_or_default()
    }
}

impl Drop for Panicked {
    #[cold]
    fn drop(&mut self) {
        if let Some(message) = &self.0 {
            logging::error!("the program has panicked: {message:?}");
        }
    }
}

/// Like `catch_unwind`, but it counts the panic and disposes of the payload.
#[inline(always)]
pub(crate) fn contain<T>(code: impl FnOnce() -> T) -> Result<T, Panicked> {
    catch_unwind(AssertUnwindSafe(code)).map_err(count_and_discard)
}

#[cold]
fn count_and_discard(payload: Box<dyn Any + Send>) -> Panicked {
    Counters::with_current(|counters| counters.panics.add(1));
    let literal = payload.downcast_ref::<&str>().copied();
    let message = literal.or_else(|| payload.downcast_ref::<String>().map(String::as_str));
    let panicked = Panicked(Some(message.unwrap_or("a value that is not text").to_owned()));
    discard(payload);
    panicked
}

/// Drops a panic's payload, which is a value of the program's and may panic in turn.
#[cold]
pub(crate) fn discard(payload: Box<dyn Any + Send>) {
    if let Err(second) = catch_unwind(AssertUnwindSafe(|| drop(payload))) {
        // Dropping this one too could go on for ever.
        std::mem::forget(second);
    }
}
