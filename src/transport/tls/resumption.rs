//! Keeps a session to the listener and the client authority under which it began.

use std::sync::Arc;

use rustls::server::{ProducesTickets, StoresServerSessions};

use super::authority::ClientAuthority;
use super::ticket_keys::{self, KEY_LIFETIME};

/// The tickets of one listener, and its session ids for the clients of TLS 1.2 that take no ticket.
#[derive(Debug)]
pub(super) struct Resumption {
    scope: Vec<u8>,
    by_id: Arc<dyn StoresServerSessions>,
}

impl Resumption {
    pub(super) fn new(
        listener: &str,
        authority: Option<&ClientAuthority>,
        by_id: Arc<dyn StoresServerSessions>,
    ) -> Self {
        let authority = authority.map_or(&[0; 32][..], ClientAuthority::digest);
        Self { scope: [authority, listener.as_bytes(), b"\0"].concat(), by_id }
    }

    fn scoped(&self, id: &[u8]) -> Vec<u8> {
        [&self.scope, id].concat()
    }
}

impl ProducesTickets for Resumption {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        KEY_LIFETIME as u32
    }

    fn encrypt(&self, session: &[u8]) -> Option<Vec<u8>> {
        ticket_keys::encrypt(&self.scope, session)
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        ticket_keys::decrypt(&self.scope, ticket)
    }
}

impl StoresServerSessions for Resumption {
    fn put(&self, id: Vec<u8>, session: Vec<u8>) -> bool {
        self.by_id.put(self.scoped(&id), session)
    }

    fn get(&self, id: &[u8]) -> Option<Vec<u8>> {
        self.by_id.get(&self.scoped(id))
    }

    fn take(&self, id: &[u8]) -> Option<Vec<u8>> {
        self.by_id.take(&self.scoped(id))
    }

    fn can_cache(&self) -> bool {
        self.by_id.can_cache()
    }
}
