//! Turns a client's frames into whole messages (RFC 6455, 5.4).

use std::borrow::Cow;

use super::close::Closed;
use super::endpoint::{Demand, Payload};
use super::fault::Fault;
use super::frame::{Header, Opcode};
use super::mask::unmask;
use crate::buffer::{Reservation, Stall};
use crate::state::WorkerState;
use crate::sys::Time;

/// A message that holds more than this has to be whole within the time for a request's body.
const LARGEST_WITHOUT_DEADLINE: usize = 4096;

/// The result of reading from the front of the input.
pub(super) enum Read<'a> {
    Message(Payload<'a>),
    Ping(&'a [u8]),
    Close(Closed),
    /// A pong, or a part of a message.
    Progress,
    NeedMore,
    /// There is no demand for the next frame.
    HeldUp,
}

/// A client that has sent less than this has not moved.
const PROGRESS: usize = 4096;

pub(super) struct Reader {
    max_message_size: usize,
    partial: Option<Box<Partial>>,
}

/// A message that comes in several frames or reads.
struct Partial {
    /// How many of the bytes are known to be UTF-8, or `None` if the message is binary.
    checked_text: Option<usize>,
    bytes: Vec<u8>,
    reservation: Reservation,
    /// The frame whose payload is arriving, with the length and the mask of what is left of it.
    frame: Option<Header>,
    deadline: Time,
    /// When the message last grew past a multiple of [`PROGRESS`]. It is `Time::NEVER` while the
    /// message waits for the program.
    moved_at: Time,
}

impl Reader {
    pub(super) fn new(max_message_size: usize) -> Self {
        Self { max_message_size, partial: None }
    }

    #[inline(always)]
    pub(super) fn is_within_message(&self) -> bool {
        self.partial.is_some()
    }

    #[inline(always)]
    pub(super) fn deadline(&self) -> Time {
        self.partial.as_ref().map_or(Time::NEVER, |partial| partial.deadline)
    }

    /// Starts the time for the message at hand anew.
    pub(super) fn restart_deadline(&mut self, worker: &WorkerState) {
        if let Some(partial) =
            self.partial.as_mut().filter(|partial| partial.deadline != Time::NEVER)
        {
            partial.deadline = worker.now + worker.limits.body_total_timeout;
        }
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.partial.as_ref().map_or(0, |partial| partial.reservation.bytes())
    }

    pub(super) fn stall(&self, now: Time) -> Option<Stall> {
        let partial = self.partial.as_ref().filter(|partial| partial.moved_at < now)?;
        Some(Stall { bytes: partial.reservation.bytes(), still_for: now.since(partial.moved_at) })
    }

    pub(super) fn clear(&mut self) {
        self.partial = None;
    }

    /// Consumes one frame from the front of `input`, or as much of a data frame as is there.
    #[inline(always)]
    pub(super) fn next<'a>(
        &mut self,
        input: &mut &'a mut [u8],
        demand: Demand,
        worker: &WorkerState,
    ) -> Result<Read<'a>, Fault> {
        if demand == Demand::Nothing {
            self.partial.iter_mut().for_each(|partial| partial.moved_at = Time::NEVER);
            return Ok(Read::HeldUp);
        }
        if self.partial.as_ref().is_some_and(|partial| partial.frame.is_some()) {
            return self.continue_frame(input, worker);
        }
        let Some(header) = Header::parse(input)? else { return Ok(Read::NeedMore) };
        let has_arrived = header.payload_len <= input.len() - header.len;
        if header.opcode.is_control() {
            return match demand {
                _ if !has_arrived => Ok(Read::NeedMore),
                Demand::Anything => {
                    read_control(header.opcode, take_payload(header, input, worker))
                }
                Demand::OnlyData | Demand::Nothing => Ok(Read::HeldUp),
            };
        }
        let is_whole = has_arrived && header.is_final && header.opcode != Opcode::Continuation;
        if !is_whole || self.partial.is_some() || header.payload_len > self.max_message_size {
            return self.begin_frame(header, input, worker);
        }
        let payload = take_payload(header, input, worker);
        Ok(Read::Message(if header.opcode == Opcode::Text {
            Payload::Text(Cow::Borrowed(str::from_utf8(payload).map_err(|_| Fault::BadText)?))
        } else {
            Payload::Binary(Cow::Borrowed(payload))
        }))
    }

    /// Starts on a data frame that is not a whole message at hand.
    #[inline(never)]
    fn begin_frame(
        &mut self,
        header: Header,
        input: &mut &mut [u8],
        worker: &WorkerState,
    ) -> Result<Read<'static>, Fault> {
        if (header.opcode == Opcode::Continuation) != self.partial.is_some() {
            return Err(Fault::BadFrame);
        }
        let partial = self.partial.get_or_insert_with(|| {
            Box::new(Partial {
                checked_text: (header.opcode == Opcode::Text).then_some(0),
                bytes: Vec::new(),
                reservation: Reservation::for_input(0, &worker.memory),
                frame: None,
                deadline: Time::NEVER,
                moved_at: worker.now,
            })
        });
        if header.payload_len > self.max_message_size - partial.bytes.len() {
            return Err(Fault::TooLarge);
        }
        partial.frame = Some(header);
        *input = &mut std::mem::take(input)[header.len..];
        self.continue_frame(input, worker)
    }

    #[inline(never)]
    fn continue_frame(
        &mut self,
        input: &mut &mut [u8],
        worker: &WorkerState,
    ) -> Result<Read<'static>, Fault> {
        let mut partial = self.partial.take().expect("a message is under way");
        let mut frame = partial.frame.take().expect("a frame is under way");
        let data = input.split_off_mut(..input.len().min(frame.payload_len)).unwrap_or_default();
        unmask(data, frame.mask, worker.vectors);
        let most = match frame.is_final {
            true => partial.bytes.len() + frame.payload_len,
            false => self.max_message_size,
        };
        if !partial.reservation.append(&mut partial.bytes, data, most as u64) {
            return Err(Fault::NoRoom);
        }
        if partial.bytes.len() % PROGRESS < data.len() || partial.moved_at == Time::NEVER {
            partial.moved_at = worker.now;
        }
        frame.payload_len -= data.len();
        frame.mask.rotate_left(data.len() % 4);
        if frame.payload_len == 0 && frame.is_final {
            return partial.finish().map(Read::Message);
        }
        partial.check_text()?;
        partial.frame = (frame.payload_len > 0).then_some(frame);
        if partial.bytes.len() > LARGEST_WITHOUT_DEADLINE {
            let deadline = worker.now + worker.limits.body_total_timeout;
            partial.deadline = partial.deadline.min(deadline);
        }
        self.partial = Some(partial);
        Ok(Read::Progress)
    }
}

impl Partial {
    /// Fails as soon as the text can no longer become UTF-8 (RFC 6455, 8.1).
    fn check_text(&mut self) -> Result<(), Fault> {
        let Some(checked) = &mut self.checked_text else { return Ok(()) };
        *checked += match str::from_utf8(&self.bytes[*checked..]) {
            Ok(text) => text.len(),
            Err(error) if error.error_len().is_none() => error.valid_up_to(),
            Err(_) => return Err(Fault::BadText),
        };
        Ok(())
    }

    fn finish(self) -> Result<Payload<'static>, Fault> {
        if self.checked_text.is_none() {
            return Ok(Payload::Binary(self.bytes.into()));
        }
        Ok(Payload::Text(String::from_utf8(self.bytes).map_err(|_| Fault::BadText)?.into()))
    }
}

/// Consumes a frame that is all at hand, and returns its payload.
#[inline(always)]
fn take_payload<'a>(header: Header, input: &mut &'a mut [u8], worker: &WorkerState) -> &'a [u8] {
    let (frame, rest) = std::mem::take(input).split_at_mut(header.len + header.payload_len);
    *input = rest;
    let payload = &mut frame[header.len..];
    unmask(payload, header.mask, worker.vectors);
    payload
}

fn read_control(opcode: Opcode, payload: &[u8]) -> Result<Read<'_>, Fault> {
    match opcode {
        Opcode::Ping => Ok(Read::Ping(payload)),
        Opcode::Close => Closed::parse(payload).map(Read::Close),
        _ => Ok(Read::Progress),
    }
}
