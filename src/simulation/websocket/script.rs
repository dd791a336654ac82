//! What one client sends, and when.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

use super::frames::{BINARY, CLOSE, CONTINUATION, FINAL, PING, PONG, TEXT};
use super::routes::{BYE, Form};
use crate::simulation::routes::content;
use crate::simulation::scenario::Scenario;

/// What the server owes a frame.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Due {
    Nothing,
    /// An echo or a pong, with its opcode and its payload.
    Answer(u8, Vec<u8>),
    /// A close with this code. No frame behind it gets an answer.
    Close(u16),
}

#[derive(Clone, Debug)]
pub(super) struct Outgoing {
    pub(super) first_byte: u8,
    pub(super) payload: Vec<u8>,
    pub(super) due: Due,
}

impl Outgoing {
    pub(super) fn whole(opcode: u8, payload: impl Into<Vec<u8>>, due: Due) -> Self {
        Self { first_byte: FINAL | opcode, payload: payload.into(), due }
    }

    pub(super) fn close() -> Self {
        Self::whole(CLOSE, 1000u16.to_be_bytes(), Due::Close(1000))
    }
}

#[derive(Debug)]
pub(super) enum Step {
    /// Append a frame to the stream.
    Queue(Outgoing),
    /// Write all of the stream but so many bytes.
    WriteAllBut(usize),
    Pause(Duration),
    /// Wait for the 101, and for this many echoes and pongs.
    AwaitAnswers(usize),
    HalfClose,
    /// Close the socket, and read no more.
    Leave,
    Reset,
}

#[derive(Debug)]
pub(super) struct Script {
    pub(super) tag: usize,
    pub(super) form: Form,
    pub(super) nap: Duration,
    pub(super) max_backlog: usize,
    /// How many of the server's pings it answers, and whether it answers its close.
    pub(super) pongs: usize,
    pub(super) answers_close: bool,
    pub(super) steps: Vec<Step>,
}

impl Script {
    pub(super) fn new(tag: usize, scenario: &Scenario, rng: &mut Rng) -> Self {
        let floods = scenario.largest >= 4000 && rng.u8(..6) == 0;
        let form = [Form::Callback, Form::Subscriber, Form::Task][rng.usize(..3)];
        let nap = match rng.u8(..6) {
            _ if form != Form::Task => 0,
            0 if !floods => scenario.long_pause(rng).as_millis() as u64,
            1..3 => rng.u64(..20),
            _ => 0,
        };
        Self {
            tag,
            form,
            nap: Duration::from_millis(nap),
            max_backlog: [0, scenario.largest, 10 * scenario.largest][rng.usize(..3)],
            pongs: rng.usize(..4),
            answers_close: rng.bool(),
            steps: steps(frames(tag, floods, scenario, rng), floods, scenario, rng),
        }
    }

    /// The request for the upgrade, behind a PROXY header if the server wants one.
    pub(super) fn request(&self, scenario: &Scenario) -> String {
        let Self { form, tag, max_backlog, nap, .. } = self;
        let proxy = if scenario.proxy { "PROXY TCP4 192.0.2.1 192.0.2.2 5000 80\r\n" } else { "" };
        format!(
            "{proxy}GET /{form:?}/{tag}/{max_backlog}/{} HTTP/1.1\r\nHost: a\r\n\
             Connection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
             Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n",
            nap.as_millis()
        )
    }
}

fn frames(first_tag: usize, floods: bool, scenario: &Scenario, rng: &mut Rng) -> Vec<Outgoing> {
    let mut frames = Vec::new();
    for tag in first_tag..first_tag + if floods { 300 } else { rng.usize(..8) } {
        let size = rng.usize(..=if floods { 3000 } else { scenario.largest }) >> rng.u8(..3);
        match rng.u8(..16) {
            0..3 => frames.push(ping(tag, rng)),
            3 => frames.push(Outgoing::whole(PONG, "unasked", Due::Nothing)),
            4 if !floods => frames.push(last_word(scenario, rng)),
            _ => frames.extend(message(tag, size, rng)),
        }
    }
    frames.extend(rng.bool().then(Outgoing::close));
    frames
}

fn ping(tag: usize, rng: &mut Rng) -> Outgoing {
    let payload = content(tag, rng.usize(..=125));
    Outgoing::whole(PING, payload.clone(), Due::Answer(PONG, payload))
}

/// A message in up to four fragments, which may have pings between them.
fn message(tag: usize, size: usize, rng: &mut Rng) -> Vec<Outgoing> {
    let opcode = if rng.bool() { TEXT } else { BINARY };
    // A fragment or a read may end inside a letter of two bytes. No message spells `bye`.
    let mut payload = "é".repeat(size.div_ceil(4).min(size / 2)).into_bytes();
    payload.extend(content(tag, size - payload.len()));
    let (mut rest, mut next_opcode, mut frames) = (&payload[..], opcode, Vec::new());
    for _ in 0..[0, 0, 1, 3][rng.usize(..4)] {
        let part = rest.split_off(..rng.usize(..=rest.len())).unwrap();
        frames.push(Outgoing { first_byte: next_opcode, payload: part.into(), due: Due::Nothing });
        frames.extend((rng.u8(..4) == 0).then(|| ping(tag, rng)));
        next_opcode = CONTINUATION;
    }
    frames.push(Outgoing::whole(next_opcode, rest, Due::Answer(opcode, payload.clone())));
    frames
}

/// A frame that has the server close.
fn last_word(scenario: &Scenario, rng: &mut Rng) -> Outgoing {
    match rng.u8(..6) {
        0 => Outgoing::whole(TEXT, "bye", Due::Close(BYE)),
        1 => Outgoing::whole(TEXT, "panic", Due::Close(1011)),
        2 => Outgoing::whole(CONTINUATION, "of nothing", Due::Close(1002)),
        3 => Outgoing::whole(TEXT, *b"not \xff UTF-8", Due::Close(1007)),
        4 => Outgoing::whole(BINARY, vec![0; scenario.limits.max_body + 1], Due::Close(1009)),
        _ => Outgoing::close(),
    }
}

fn steps(frames: Vec<Outgoing>, floods: bool, scenario: &Scenario, rng: &mut Rng) -> Vec<Step> {
    let (pipelines, dawdles) = (floods || rng.bool(), !floods && rng.u8(..3) == 0);
    let mut steps = vec![Step::WriteAllBut(0)];
    // Some do not wait for the 101.
    steps.extend((rng.u8(..4) > 0).then_some(Step::AwaitAnswers(0)));
    let mut answers = 0;
    for frame in frames {
        answers += usize::from(matches!(frame.due, Due::Answer(..)));
        // The shortest header has 6 bytes.
        let mut left = 6 + frame.payload.len();
        steps.push(Step::Queue(frame));
        for pieces_left in (0..if floods { 1 } else { [1, 1, 2, 5][rng.usize(..4)] }).rev() {
            left = if pieces_left == 0 { 0 } else { rng.usize(..=left) };
            steps.push(Step::WriteAllBut(left));
            if dawdles && rng.u8(..4) == 0 {
                steps.push(Step::Pause(scenario.long_pause(rng)));
            } else if !floods && rng.bool() {
                steps.push(Step::Pause(Duration::from_micros(rng.u64(..2000))));
            }
        }
        steps.extend((!pipelines).then_some(Step::AwaitAnswers(answers)));
    }

    // Some give up on the way, and some of those just fall silent.
    if rng.u8(..4) == 0 {
        steps.truncate(rng.usize(1..=steps.len()));
    }
    steps.extend(match rng.u8(..8) {
        0..4 => None,
        4 | 5 => Some(Step::HalfClose),
        6 => Some(Step::Leave),
        _ => Some(Step::Reset),
    });
    steps
}

/// A frame in the client's stream.
pub(super) struct Queued {
    pub(super) due: Due,
    pub(super) is_control: bool,
    pub(super) header: Range<usize>,
    pub(super) end: usize,
}
