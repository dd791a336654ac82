//! A header block that takes more than one frame.

use http::{Method, Version};

use super::encode::{Encoder, SendHalf};
use super::frame::{
    ConnectionError, END_HEADERS, END_STREAM, FrameHeader, MAX_PAYLOAD, fault, kind,
};
use super::head::{self, CORRUPT, OVERSIZED, Trailers};
use super::hpack::{HpackDecoder, Skimmer};
use super::overhead;
use super::request_frames::HeadBuffer;
use super::state::{Http2, Reading};
use super::stream::RecvHalf;
use crate::buffer::Reservation;
use crate::message::{BodyLength, Refusal};
use crate::service::{self, ConnContext, RequestLine, Service};

/// A CONTINUATION frame with less than this is not worth its work, unless it is the last.
const LEAST_USEFUL_FRAGMENT: usize = 1024;

pub(super) struct PartialBlock {
    /// That of the HEADERS frame.
    header: FrameHeader,
    /// How much of the block has come.
    len: usize,
    contents: Contents,
    reservation: Reservation,
}

enum Contents {
    Kept(Vec<u8>),
    /// The memory account had no room for the block, so its request is refused.
    Skimmed(Skimmer),
}

impl PartialBlock {
    pub(super) fn new(header: FrameHeader, fragment: &[u8], service: &Service) -> Box<Self> {
        let (len, contents) = (fragment.len(), Contents::Kept(fragment.to_vec()));
        let reservation = Reservation::for_input(len, &service.memory);
        Box::new(Self { header, len, contents, reservation })
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.reservation.bytes()
    }

    /// `largest` bounds the block both as it is sent and as it is decoded.
    fn append(
        &mut self,
        fragment: &[u8],
        is_last: bool,
        largest: usize,
        decoder: &mut HpackDecoder,
    ) -> Result<(), ConnectionError> {
        self.len += fragment.len();
        if self.len > largest {
            return Err(OVERSIZED);
        }
        if let Contents::Kept(bytes) = &mut self.contents {
            if is_last {
                // The block is not kept any longer, so it needs no room.
                self.reservation.set(0);
                bytes.extend_from_slice(fragment);
                return Ok(());
            }
            if self.reservation.append(bytes, fragment, largest as u64) {
                return Ok(());
            }
            let mut skimmer = Skimmer::default();
            skimmer.read(bytes, largest, decoder).ok_or(CORRUPT)?;
            self.contents = Contents::Skimmed(skimmer);
        }
        if let Contents::Skimmed(skimmer) = &mut self.contents {
            skimmer.read(fragment, largest, decoder).ok_or(CORRUPT)?;
            self.reservation.set(skimmer.held_bytes());
            if skimmer.decoded > largest {
                return Err(OVERSIZED);
            }
        }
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
        let largest = head::largest_block(&context.service.limits);
        block.append(payload, header.has(END_HEADERS), largest, &mut self.decoder)?;
        if !header.has(END_HEADERS) {
            self.reading = Reading::Block(block);
            if payload.len() < LEAST_USEFUL_FRAGMENT {
                self.charge(overhead::FRAME, context)?;
            }
            return Ok(());
        }
        match &block.contents {
            Contents::Kept(bytes) => self.handle_block(block.header, bytes, rest, buffer, context),
            Contents::Skimmed(skimmer) if skimmer.is_between_fields() => {
                self.charge_expansion(block.len, skimmer.decoded, context)?;
                self.refuse_for_lack_of_room(block.header, skimmer.is_head, context)
            }
            Contents::Skimmed(_) => Err(CORRUPT),
        }
    }

    #[cold]
    fn refuse_for_lack_of_room(
        &mut self,
        header: FrameHeader,
        is_head: bool,
        context: &mut ConnContext<'_>,
    ) -> Result<(), ConnectionError> {
        if !self.is_new(header.stream) {
            return self.take_trailers(header, Trailers::Refused(Refusal::NO_MEMORY), context);
        }
        if !self.admit(header.stream, context)? {
            return Ok(());
        }
        let unknown = Method::from_bytes(b"-").expect("a hyphen is a token");
        let method = if is_head { &Method::HEAD } else { &unknown };
        let line = RequestLine { method, target: b"-", version: Version::HTTP_2 };
        let mut send = SendHalf::new(header.stream, &self.sender);
        let (other_streams, sender) = (self.open_streams(), &mut self.sender);
        let mut encoder =
            Encoder { sender, stream: &mut send, quantum: MAX_PAYLOAD, other_streams };
        let exchange = service::refuse(&Refusal::NO_MEMORY, line, &mut encoder, context);
        let recv = (!header.has(END_STREAM)).then(|| RecvHalf::new(BodyLength::Unknown));
        self.keep_stream(send, recv, exchange, context);
        Ok(())
    }
}
