//! A header block that takes more than one frame.

use super::frame::{ConnectionError, END_HEADERS, ErrorCode, FrameHeader, fault, kind};
use super::head::{self, BlockError};
use super::request_frames::HeadBuffer;
use super::state::{Http2, Leaving, Reading};
use crate::buffer::Reservation;
use crate::metrics::Refused;
use crate::service::{ConnContext, Service};

/// How far unfinished blocks may take a worker past its limit on input. A block cannot be refused
/// by itself, since the HPACK table needs all of it.
const OVERDRAFT: usize = 1024 * 1024;

/// A CONTINUATION frame with less than this is not worth its work, unless it is the last.
const LEAST_USEFUL_FRAGMENT: usize = 1024;

pub(super) struct PartialBlock {
    /// That of the HEADERS frame.
    header: FrameHeader,
    bytes: Vec<u8>,
    reservation: Reservation,
}

impl PartialBlock {
    pub(super) fn new(header: FrameHeader, fragment: &[u8], service: &Service) -> Box<Self> {
        let reservation = Reservation::for_input(fragment.len(), &service.memory);
        Box::new(Self { header, bytes: fragment.to_vec(), reservation })
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.reservation.bytes()
    }

    fn append(
        &mut self,
        fragment: &[u8],
        is_last: bool,
        service: &Service,
    ) -> Result<(), BlockError> {
        let Service { limits, memory, .. } = service;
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

impl Http2 {
    /// Takes the frame that follows an unfinished header block.
    #[inline(never)]
    pub(super) fn handle_continuation(
        &mut self,
        mut block: Box<PartialBlock>,
        header: FrameHeader,
        payload: &[u8],
        rest: &mut &[u8],
        buffer: &mut HeadBuffer,
        context: &mut ConnContext<'_>,
    ) -> Result<(), ConnectionError> {
        if header.kind != kind::CONTINUATION || header.stream != block.header.stream {
            return Err(fault!(Protocol, "another frame interrupts a header block"));
        }
        if let Err(error) = block.append(payload, header.has(END_HEADERS), context.service) {
            return self.give_up_block(header.stream, error, context);
        }
        if header.has(END_HEADERS) {
            return self.handle_block(block.header, &block.bytes, rest, buffer, context);
        }
        self.reading = Reading::Block(block);
        if payload.len() < LEAST_USEFUL_FRAGMENT {
            self.charge_frame(context.service);
        }
        Ok(())
    }

    /// RFC 9113, 4.3: a block that is not decoded ends the connection. The streams that are open
    /// need no HPACK table, so they finish first.
    #[cold]
    pub(super) fn give_up_block(
        &mut self,
        id: u32,
        error: BlockError,
        context: &mut ConnContext<'_>,
    ) -> Result<(), ConnectionError> {
        let (fault, cause, code): (ConnectionError, _, _) = match error {
            BlockError::Corrupt => {
                return Err(fault!(Compression, "a header block does not decode"));
            }
            // A client must not try this request again, since it would end the next connection too.
            BlockError::Oversized => (
                fault!(EnhanceYourCalm, "a header block is far larger than the limit"),
                Refused::Flood,
                ErrorCode::EnhanceYourCalm,
            ),
            BlockError::NoRoom => (
                fault!(EnhanceYourCalm, "the server has no memory for a header block"),
                Refused::NoMemory,
                if self.is_new(id) { ErrorCode::RefusedStream } else { ErrorCode::Internal },
            ),
        };
        self.skip_block(id, code, context)?;
        self.is_table_lost = true;
        self.begin_failure(fault, cause, context.service);
        self.name_last_stream(context);
        Ok(())
    }

    /// Ends the stream of a header block that cannot be decoded.
    #[cold]
    pub(super) fn skip_block(
        &mut self,
        id: u32,
        code: ErrorCode,
        context: &mut ConnContext<'_>,
    ) -> Result<(), ConnectionError> {
        self.charge_frame(context.service);
        if self.is_new(id) {
            self.highest_stream = id;
            if matches!(self.leaving, Leaving::Final { .. }) {
                self.sender.highest_reset = id;
            } else {
                self.sender.reset(id, code, context.out);
            }
        } else if let Some(at) = self.find(id)? {
            self.streams[at].reset(code, &mut self.sender, context.out);
            self.closed_streams += 1;
        }
        Ok(())
    }
}
