//! How a worker's thread reaches the pool: the multi-threaded runtime on which tower services run.

#![cfg_attr(not(feature = "tower"), allow(dead_code))]

use std::cell::{Cell, RefCell};

use tokio::runtime::Handle;

/// How the thread stands to the pool.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    /// The pool is tokio's current runtime, if there is a pool at all.
    Current,
    /// The worker's own runtime is current, and is not running.
    Beside,
    /// The worker's own runtime runs its tasks, among which `block_in_place` panics.
    InOwnRuntime,
}

thread_local! {
    static POOL: RefCell<Option<Handle>> = const { RefCell::new(None) };
    static ACCESS: Cell<Access> = const { Cell::new(Access::Current) };
}

pub(crate) fn set(pool: Option<Handle>) {
    POOL.set(pool);
}

pub(crate) fn set_access(access: Access) {
    ACCESS.set(access);
}

pub(crate) fn handle() -> Option<Handle> {
    POOL.with_borrow(Clone::clone)
}

/// Whether `block_in_place` works here.
#[inline]
pub(crate) fn may_block() -> bool {
    ACCESS.get() != Access::InOwnRuntime
}

/// Runs `code` so that its tasks, timers and sockets are the pool's.
#[inline(always)]
pub(crate) fn enter<T>(code: impl FnOnce() -> T) -> T {
    let pool = if ACCESS.get() == Access::Current { None } else { handle() };
    let _context = pool.as_ref().map(Handle::enter);
    code()
}
