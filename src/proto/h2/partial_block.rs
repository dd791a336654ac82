//! A header block that goes on in CONTINUATION frames (RFC 9113, 6.10).

use super::frame::FrameHeader;
use crate::buffer::Reservation;
use crate::proto::fields::head::{self, BlockError};
use crate::state::WorkerState;

/// How far unfinished blocks may take a worker past its limit on input. A block cannot be refused
/// by itself, since the HPACK table needs all of it.
const OVERDRAFT: usize = 1024 * 1024;

pub(super) struct PartialBlock {
    /// The header of the HEADERS frame that began the block.
    header: FrameHeader,
    bytes: Vec<u8>,
    reservation: Reservation,
}

impl PartialBlock {
    pub(super) fn new(header: FrameHeader, fragment: &[u8], worker: &WorkerState) -> Box<Self> {
        let reservation = Reservation::for_input(fragment.len(), &worker.memory);
        Box::new(Self { header, bytes: fragment.to_vec(), reservation })
    }

    pub(super) fn header(&self) -> FrameHeader {
        self.header
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.reservation.bytes()
    }

    pub(super) fn append(
        &mut self,
        fragment: &[u8],
        is_last: bool,
        worker: &WorkerState,
    ) -> Result<(), BlockError> {
        let WorkerState { limits, memory, .. } = worker;
        let len = self.bytes.len() + fragment.len();
        if len > head::largest_block(limits) {
            return Err(BlockError::Oversized);
        }
        if !is_last && memory.input() > memory.input_limit().saturating_add(OVERDRAFT) {
            return Err(BlockError::NoRoom);
        }
        if len > self.bytes.capacity() {
            self.bytes.reserve_exact(fragment.len().max(len / 4));
        }
        self.bytes.extend_from_slice(fragment);
        // A block that is whole is decoded and dropped at once, so it needs no room.
        self.reservation.set(if is_last { 0 } else { self.bytes.capacity() });
        Ok(())
    }
}
