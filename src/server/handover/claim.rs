//! What the servers of one process have to know of each other, since an upgrade replaces them all.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crate::server::error::ServerError;

static IS_CLAIMED: AtomicBool = AtomicBool::new(false);
static OBSTACLES: AtomicUsize = AtomicUsize::new(0);

/// The right to upgrade the process, which one server has at a time.
pub(crate) struct HandoverClaim(());

impl HandoverClaim {
    pub(crate) fn take() -> Result<Self, ServerError> {
        if IS_CLAIMED.swap(true, SeqCst) {
            return Err(ServerError::config(
                "another server of this process upgrades on a signal, and only one can hand over \
                 its listeners: give one server all the addresses, with a call of `listen` for \
                 each, or run each server in a process of its own",
            ));
        }
        Ok(Self(()))
    }
}

impl Drop for HandoverClaim {
    fn drop(&mut self) {
        IS_CLAIMED.store(false, SeqCst);
    }
}

/// Stands for a server that does not hand over, and holds an address that a successor would need.
/// That successor would take over the upgrading server, and then fail to start this one.
pub(crate) struct HandoverObstacle(());

impl HandoverObstacle {
    pub(crate) fn new() -> Self {
        OBSTACLES.fetch_add(1, SeqCst);
        Self(())
    }

    pub(crate) fn exists() -> bool {
        OBSTACLES.load(SeqCst) > 0
    }
}

impl Drop for HandoverObstacle {
    fn drop(&mut self) {
        OBSTACLES.fetch_sub(1, SeqCst);
    }
}
