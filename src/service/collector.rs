//! A request whose body is collected in memory before its inline handler is called.

use super::state::Service;
use crate::buffer::Reservation;
use crate::compression::decoder;
use crate::message::{BodyLength, Refusal, RequestHead};

pub(super) struct Collector {
    pub(super) head: RequestHead,
    /// The head's bytes, and after them the body so far.
    pub(super) bytes: Vec<u8>,
    reservation: Reservation,
    /// The most that `bytes` can come to.
    most: u64,
    decoder: Option<Box<decoder::Decoder>>,
    decoder_reservation: Option<Reservation>,
}

impl Collector {
    pub(super) fn new(
        head: &RequestHead,
        raw: &[u8],
        limit: u64,
        decoder: Option<Box<decoder::Decoder>>,
        service: &Service,
    ) -> Result<Box<Self>, Refusal> {
        let body_len = match head.body {
            // Memory is set aside only as bytes arrive, so that a claim alone cannot use it up.
            BodyLength::Exactly(len) if !service.memory.admits(0, len as usize) => {
                return Err(Refusal::NO_MEMORY);
            }
            BodyLength::Exactly(len) if decoder.is_none() => len,
            _ => limit,
        };
        Ok(Box::new(Self {
            head: head.clone(),
            bytes: raw[..head.len()].to_vec(),
            reservation: Reservation::for_input(head.len(), &service.memory),
            most: body_len.saturating_add(head.len() as u64),
            decoder_reservation: decoder::reserve(decoder.as_deref(), &service.memory),
            decoder,
        }))
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.reservation.bytes() + self.decoder_reservation.as_ref().map_or(0, Reservation::bytes)
    }

    pub(super) fn push(&mut self, mut data: &[u8]) -> Result<(), Refusal> {
        while !data.is_empty() {
            let Some(decoder) = &mut self.decoder else { return self.keep(data) };
            let decoded = decoder.step(&mut data)?;
            self.keep(&decoded)?;
        }
        Ok(())
    }

    pub(super) fn finish(&mut self) -> Result<(), Refusal> {
        self.decoder_reservation = None;
        match self.decoder.take() {
            Some(mut decoder) => self.keep(&decoder.finish()?),
            None => Ok(()),
        }
    }

    fn keep(&mut self, data: &[u8]) -> Result<(), Refusal> {
        let fits = self.reservation.append(&mut self.bytes, data, self.most);
        if fits { Ok(()) } else { Err(Refusal::NO_MEMORY) }
    }
}
