//! The keys of session tickets. They rotate, and an upgrade hands them to the next process.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce};
use aws_lc_rs::{hkdf, rand};

/// A key makes tickets until it is this many seconds old.
const ROTATE_AFTER: u64 = 6 * 60 * 60;
/// A key opens tickets until it is this many seconds old, and is then forgotten.
pub(super) const KEY_LIFETIME: u64 = 2 * ROTATE_AFTER;

const SALT_LEN: usize = 24;

/// Those of all the listeners in the process. Each listener has a scope of its own.
static KEYS: Mutex<TicketKeys> = Mutex::new(TicketKeys(Vec::new()));

fn keys() -> MutexGuard<'static, TicketKeys> {
    KEYS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn unix_time() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

/// Makes a ticket that opens only with the same `scope`.
pub(super) fn encrypt(scope: &[u8], session: &[u8]) -> Option<Vec<u8>> {
    let key = keys().newest(unix_time())?;
    key.encrypt(scope, session)
}

pub(super) fn decrypt(scope: &[u8], ticket: &[u8]) -> Option<Vec<u8>> {
    let usable = keys().usable(unix_time()).to_vec();
    usable.iter().rev().find_map(|key| key.decrypt(scope, ticket))
}

/// Each key as `CREATED SECRET`, for the socket to a successor and for nothing else.
pub(crate) fn export_ticket_keys() -> Vec<String> {
    keys().usable(unix_time()).iter().map(TicketKey::to_text).collect()
}

/// Takes a key that a predecessor has exported. Returns `None` if the text is not one.
pub(crate) fn import_ticket_key(text: &str) -> Option<()> {
    TicketKey::parse(text).map(|key| keys().0.push(key))
}

/// The oldest comes first.
struct TicketKeys(Vec<TicketKey>);

impl TicketKeys {
    fn usable(&mut self, now: u64) -> &[TicketKey] {
        self.0.retain(|key| key.age(now) < KEY_LIFETIME);
        &self.0
    }

    fn newest(&mut self, now: u64) -> Option<TicketKey> {
        if self.usable(now).last().is_none_or(|key| key.age(now) >= ROTATE_AFTER) {
            let mut secret = [0; 32];
            rand::fill(&mut secret).ok()?;
            self.0.push(TicketKey { created: now, secret });
        }
        self.0.last().cloned()
    }
}

/// It has no `Debug`, which would print the secret.
#[derive(Clone)]
struct TicketKey {
    /// In Unix time, which means the same to the next process.
    created: u64,
    secret: [u8; 32],
}

impl TicketKey {
    /// A clock that is set back must not keep a key alive.
    fn age(&self, now: u64) -> u64 {
        now.abs_diff(self.created)
    }

    /// A ticket is a random salt, and then the session under AES-GCM.
    fn encrypt(&self, scope: &[u8], session: &[u8]) -> Option<Vec<u8>> {
        let mut salt = [0; SALT_LEN];
        rand::fill(&mut salt).ok()?;
        let (cipher, nonce) = self.cipher(scope, &salt)?;
        let mut encrypted = session.to_vec();
        cipher.seal_in_place_append_tag(nonce, Aad::empty(), &mut encrypted).ok()?;
        Some([&salt[..], &encrypted].concat())
    }

    fn decrypt(&self, scope: &[u8], ticket: &[u8]) -> Option<Vec<u8>> {
        let (salt, encrypted) = ticket.split_at_checked(SALT_LEN)?;
        let (cipher, nonce) = self.cipher(scope, salt)?;
        Some(cipher.open_in_place(nonce, Aad::empty(), &mut encrypted.to_vec()).ok()?.to_vec())
    }

    /// Each ticket has a key of its own (RFC 5869), so the nonce can be fixed, and there is no
    /// limit on the number of tickets.
    fn cipher(&self, scope: &[u8], salt: &[u8]) -> Option<(LessSafeKey, Nonce)> {
        let (material, info) =
            (hkdf::Salt::new(hkdf::HKDF_SHA256, salt).extract(&self.secret), [scope]);
        let key = material.expand(&info, &AES_256_GCM).ok()?;
        Some((LessSafeKey::new(key.into()), Nonce::assume_unique_for_key([0; NONCE_LEN])))
    }

    fn to_text(&self) -> String {
        let secret: String = self.secret.iter().map(|byte| format!("{byte:02x}")).collect();
        format!("{} {secret}", self.created)
    }

    fn parse(text: &str) -> Option<Self> {
        let (created, hex) = text.split_once(' ')?;
        let byte = |at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok();
        let secret: Vec<u8> = (0..hex.len()).step_by(2).map(byte).collect::<Option<_>>()?;
        Some(Self { created: created.parse().ok()?, secret: secret.try_into().ok()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn opens(keys: &mut TicketKeys, now: u64, ticket: &[u8]) -> bool {
        keys.usable(now).iter().any(|key| key.decrypt(b"scope", ticket).is_some())
    }

    #[test]
    fn keys_rotate_and_expire_however_often_they_are_handed_over() {
        let mut keys = TicketKeys(Vec::new());
        let mut tickets = Vec::new();
        for now in [0, ROTATE_AFTER - 1, ROTATE_AFTER, KEY_LIFETIME - 1] {
            tickets.push(keys.newest(now).unwrap().encrypt(b"scope", b"session").unwrap());
            keys.0 = keys.0.iter().map(|key| TicketKey::parse(&key.to_text()).unwrap()).collect();
            assert!(tickets.iter().all(|ticket| opens(&mut keys, now, ticket)));
        }
        let later: Vec<_> = tickets.iter().map(|it| opens(&mut keys, KEY_LIFETIME, it)).collect();
        assert_eq!(later, [false, false, true, true]);
    }

    #[test]
    fn a_ticket_opens_only_whole_and_in_its_scope() {
        let key = TicketKeys(Vec::new()).newest(0).unwrap();
        let ticket = key.encrypt(b"scope", b"session").unwrap();
        assert_eq!(key.decrypt(b"scope", &ticket).unwrap(), b"session");
        assert_eq!(key.decrypt(b"other", &ticket), None);
        for at in 0..ticket.len() {
            let mut changed = ticket.clone();
            changed[at] ^= 1;
            assert_eq!(key.decrypt(b"scope", &changed), None);
            assert_eq!(key.decrypt(b"scope", &ticket[..at]), None);
        }
    }
}
