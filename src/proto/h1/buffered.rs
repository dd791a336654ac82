//! A request whose body is collected in memory before its handler is called.

use super::connection::SMALL_HEAD;
use super::decode::{Decoded, Decoder};
use super::refusal::Refusal;
use super::service::Shared;
use crate::buffer::Reservation;
use crate::handler::coding;
use crate::message::RequestHead;
use crate::router::Route;
use crate::sys::Time;

pub(super) struct Buffered {
    pub(super) head: RequestHead,
    /// The head's bytes, and after them the body so far.
    pub(super) bytes: Vec<u8>,
    reservation: Reservation,
    /// The most that `bytes` can come to.
    most: u64,
    decoder: Decoder,
    inflater: Option<Box<coding::Decoder>>,
    last_chance: Time,
}

impl Buffered {
    pub(super) fn new(
        head: &RequestHead,
        raw: &[u8],
        route: &Route,
        shared: &Shared,
    ) -> Result<Box<Self>, Refusal> {
        let limit = shared.body_limit(route);
        let inflater = if route.decodes { coding::decoder(head.coding, limit)? } else { None };
        let decoder = Decoder::new(head.body, limit)?;
        // Memory is set aside only as bytes arrive, so that a claim alone cannot use it up.
        let large_head = if head.len() > SMALL_HEAD { head.len() as u64 } else { 0 };
        if decoder.remaining().unwrap_or(0).max(large_head) > shared.budget.available() as u64 {
            return Err(Refusal::NO_MEMORY);
        }
        let body_len = decoder.remaining().filter(|_| inflater.is_none()).unwrap_or(limit);
        let bytes = raw[..head.len()].to_vec();
        Ok(Box::new(Self {
            head: head.clone(),
            most: body_len.saturating_add(bytes.len() as u64),
            bytes,
            reservation: Reservation::of(head.len(), &shared.budget),
            decoder,
            inflater,
            last_chance: shared.now + shared.limits.body_total_timeout,
        }))
    }

    /// When the request times out if nothing more arrives from now on.
    pub(super) fn deadline(&self, shared: &Shared) -> Time {
        self.last_chance.min(shared.now + shared.limits.body_timeout)
    }

    /// Consumes body from the front of `input`, and returns whether it is now whole.
    pub(super) fn collect(&mut self, input: &mut &[u8], shared: &Shared) -> Result<bool, Refusal> {
        let Self { bytes, reservation, most, .. } = self;
        let mut keep = |data: &[u8]| {
            reservation.append(bytes, data, *most).then_some(()).ok_or(Refusal::NO_MEMORY)
        };
        loop {
            match (self.decoder.next(input, usize::MAX, &shared.limits)?, &mut self.inflater) {
                (Decoded::NeedMore, _) => return Ok(false),
                (Decoded::Data(data), None) => keep(data)?,
                (Decoded::Data(mut data), Some(inflater)) => {
                    while !data.is_empty() {
                        keep(&inflater.step(&mut data)?)?;
                    }
                }
                (Decoded::End(_), None) => return Ok(true),
                (Decoded::End(_), Some(inflater)) => {
                    return keep(&inflater.finish()?).map(|()| true);
                }
            }
        }
    }
}
