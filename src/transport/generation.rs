//! What a process knows of the others with which it shares QUIC's sockets.

use std::net::SocketAddr;
use std::sync::{Arc, PoisonError, RwLock};

/// What all of a server's workers share for QUIC on one address.
#[derive(Clone)]
pub(crate) struct QuicSettings {
    pub(crate) generation: Arc<Generation>,
    /// The keys for stateless resets and for Retry come from it. Every generation has the same.
    pub(crate) secret: [u8; 32],
    pub(crate) address: SocketAddr,
}

/// A process among those that share a listener's UDP sockets.
#[derive(Debug)]
pub(crate) struct Generation {
    pub(super) number: u16,
    /// The other generations that are alive. It is `None` while a successor may be among them.
    others: RwLock<Option<Vec<u16>>>,
}

impl Generation {
    pub(crate) fn new(number: u16) -> Self {
        Self { number, others: RwLock::default() }
    }

    pub(crate) fn set_others(&self, others: Option<Vec<u16>>) {
        *self.others.write().unwrap_or_else(PoisonError::into_inner) = others;
    }

    pub(super) fn has_gone(&self, number: u16) -> bool {
        let others = self.others.read().unwrap_or_else(PoisonError::into_inner);
        number != self.number && others.as_ref().is_some_and(|others| !others.contains(&number))
    }
}
