//! Taking a lock.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// No code that holds one of this room's locks leaves its data half changed by a panic.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
