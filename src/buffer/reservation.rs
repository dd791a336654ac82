//! A share of the memory account, which is given back when it is dropped.

use std::sync::Arc;

use super::account::MemoryAccount;
use super::chunk::BodyChunk;

/// A reservation stands for memory that is held already, so making or growing one never fails.
#[derive(Debug)]
pub(crate) struct Reservation {
    account: Arc<MemoryAccount>,
    bytes: usize,
    kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Input,
    Output,
    /// Output for many clients, which is never the one reply that the bound leaves out.
    #[cfg(feature = "websocket")]
    Queue,
    /// Output that has other owners too. It counts once, however many replies hold it.
    Shared {
        address: usize,
    },
}

impl Reservation {
    pub(crate) fn for_input(bytes: usize, account: &Arc<MemoryAccount>) -> Self {
        Self::new(Kind::Input, bytes, account)
    }

    pub(crate) fn for_output(bytes: usize, account: &Arc<MemoryAccount>) -> Self {
        Self::new(Kind::Output, bytes, account)
    }

    #[cfg(feature = "websocket")]
    pub(crate) fn for_queue(account: &Arc<MemoryAccount>) -> Self {
        Self::new(Kind::Queue, 0, account)
    }

    pub(crate) fn for_chunk(chunk: &BodyChunk, account: &Arc<MemoryAccount>) -> Self {
        match chunk {
            BodyChunk::File(_) => Self::for_output(0, account),
            BodyChunk::Memory(bytes) if bytes.is_unique() => Self::for_output(bytes.len(), account),
            BodyChunk::Memory(bytes) => {
                let address = bytes.as_ptr().addr();
                account.add_shared(address..address + bytes.len());
                let kind = Kind::Shared { address };
                Self { account: Arc::clone(account), bytes: bytes.len(), kind }
            }
        }
    }

    fn new(kind: Kind, bytes: usize, account: &Arc<MemoryAccount>) -> Self {
        let mut reservation = Self { account: Arc::clone(account), bytes: 0, kind };
        reservation.set(bytes);
        reservation
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn set(&mut self, bytes: usize) {
        let old = std::mem::replace(&mut self.bytes, bytes);
        match self.kind {
            _ if old == bytes => {}
            Kind::Input => self.account.resize_input(old, bytes),
            Kind::Output => self.account.resize_output(old, bytes),
            #[cfg(feature = "websocket")]
            Kind::Queue => self.account.resize_total(old, bytes),
            Kind::Shared { address } => {
                debug_assert_eq!(bytes, 0, "a shared chunk is given back as a whole");
                self.account.remove_shared(address..address + old);
            }
        }
    }

    /// Whether the account has room for `more` input on top of this.
    pub(crate) fn may_grow(&self, more: usize) -> bool {
        self.account.admits(self.bytes, more)
    }

    /// See [`MemoryAccount::is_input_short`].
    pub(crate) fn is_input_short(&self) -> bool {
        self.account.is_input_short()
    }

    /// Appends input to the buffer that this reservation stands for, unless the account has no
    /// room for it. The buffer is not expected to pass `most` bytes.
    #[must_use]
    pub(crate) fn append(&mut self, buffer: &mut Vec<u8>, bytes: &[u8], most: u64) -> bool {
        debug_assert_eq!(self.kind, Kind::Input);
        let needed = buffer.len() + bytes.len();
        if needed > buffer.capacity() {
            let least_growth = (self.bytes / 8).min(self.account.available());
            let affordable = self.bytes + self.account.spare_input().max(least_growth);
            let doubled = (buffer.capacity() * 2).min(usize::try_from(most).unwrap_or(usize::MAX));
            let capacity = doubled.min(affordable).min(self.account.input_limit()).max(needed);
            if !self.may_grow(capacity.saturating_sub(self.bytes))
                || buffer.try_reserve_exact(capacity - buffer.len()).is_err()
            {
                return false;
            }
            self.set(capacity);
        }
        buffer.extend_from_slice(bytes);
        true
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::super::MemoryBound;
    use super::*;

    #[test]
    fn a_shared_body_counts_once_and_the_largest_reply_is_exempt() {
        let account = MemoryAccount::new(&MemoryBound::new(1000, 1000, 1));
        let body = Bytes::from(vec![0; 5000]);
        let reserve = |bytes| Reservation::for_chunk(&BodyChunk::Memory(bytes), &account);
        let shared = [reserve(body.clone()), reserve(body.clone()), reserve(body.slice(10..90))];
        assert_eq!((account.total(), account.excess()), (5000, 0));

        let own = reserve(vec![0; 900].into());
        let input = Reservation::for_input(300, &account);
        assert_eq!((account.input(), account.total(), account.excess()), (300, 6200, 200));
        drop(shared);
        assert_eq!((account.total(), account.excess()), (1200, 0));
        drop((own, input));
        assert_eq!((account.input(), account.total()), (0, 0));
    }
}
