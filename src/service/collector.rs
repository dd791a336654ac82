//! A request whose body is collected in memory before its inline handler is called.

use std::rc::Rc;

use http::HeaderMap;

use crate::buffer::Reservation;
use crate::compression::decoder::{self, Decoder};
use crate::handler::{Params, ParsedRequest};
use crate::message::{BodyLength, ConnectionInfo, Refusal, RequestHead};
use crate::router::Route;
use crate::state::WorkerState;
use crate::sys::Time;

pub(super) struct Collector {
    route: Rc<Route>,
    params: String,
    head: RequestHead,
    received_at: Time,
    /// The head's bytes, and after them the body so far.
    bytes: Vec<u8>,
    trailers: Option<HeaderMap>,
    reservation: Reservation,
    /// The most that `bytes` can come to.
    most: u64,
    decoder: Option<Box<Decoder>>,
    decoder_reservation: Option<Reservation>,
}

impl Collector {
    pub(super) fn new(
        route: &Rc<Route>,
        request: &ParsedRequest<'_>,
        limit: u64,
        decoder: Option<Box<Decoder>>,
        worker: &WorkerState,
    ) -> Result<Box<Self>, Refusal> {
        let ParsedRequest { head, raw, params, .. } = *request;
        let body_len = match head.body {
            // Memory is set aside only as bytes arrive, so that a claim alone cannot use it up.
            BodyLength::Exactly(len) if len > worker.memory.input_limit() as u64 => {
                return Err(Refusal::NO_MEMORY);
            }
            BodyLength::Exactly(len) if decoder.is_none() => len,
            _ => limit,
        };
        Ok(Box::new(Self {
            route: Rc::clone(route),
            params: params.keep(),
            trailers: None,
            head: head.clone(),
            received_at: request.received_at,
            bytes: raw[..head.len()].to_vec(),
            reservation: Reservation::for_input(head.len(), &worker.memory),
            most: body_len.saturating_add(head.len() as u64),
            decoder_reservation: decoder::reserve(decoder.as_deref(), &worker.memory),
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

    pub(super) fn route(&self) -> &Rc<Route> {
        &self.route
    }

    pub(super) fn request<'a>(&'a self, info: &'a ConnectionInfo) -> ParsedRequest<'a> {
        let params = if self.params.is_empty() { Params::None } else { Params::Kept(&self.params) };
        ParsedRequest {
            head: &self.head,
            raw: &self.bytes,
            info,
            pattern: &self.route.pattern,
            params,
            received_at: self.received_at,
        }
    }

    /// The body and its trailers, once it is [finished](Self::finish).
    pub(super) fn body(&self) -> (&[u8], Option<&HeaderMap>) {
        (&self.bytes[self.head.len()..], self.trailers.as_ref())
    }

    pub(super) fn finish(&mut self, trailers: Option<HeaderMap>) -> Result<(), Refusal> {
        self.trailers = trailers;
        self.decoder_reservation = None;
        match self.decoder.take() {
            Some(decoder) => Ok(decoder.finish()?),
            None => Ok(()),
        }
    }

    fn keep(&mut self, data: &[u8]) -> Result<(), Refusal> {
        let fits = self.reservation.append(&mut self.bytes, data, self.most);
        if fits { Ok(()) } else { Err(Refusal::NO_MEMORY) }
    }
}
