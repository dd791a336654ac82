//! What one client sends, and when.

use std::io::Write;
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

use crate::simulation::kinds::{Kind, choose_route};
use crate::simulation::routes::content;
use crate::simulation::scenario::Scenario;

#[derive(Debug)]
pub(super) struct Request {
    pub(super) kind: Kind,
    pub(super) tag: usize,
    pub(super) size: usize,
    /// How long an async handler waits before it answers, and again while it streams.
    pub(super) nap: Duration,
    pub(super) head_only: bool,
    pub(super) closes: bool,
    pub(super) expects_continue: bool,
    /// Where it lies in the client's stream.
    pub(super) head: Range<usize>,
    pub(super) end: usize,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    /// Write the stream up to here.
    Write(usize),
    Pause(Duration),
    /// Wait for the start of this many answers.
    AwaitAnswers(usize),
    /// Wait for a 100 behind this many answers, or for one answer more.
    AwaitContinue(usize),
    HalfClose,
    /// Close the socket, and read no more.
    Leave,
    Reset,
}

#[derive(Debug, Default)]
pub(super) struct Script {
    pub(super) stream: Vec<u8>,
    /// The length of the PROXY header that it starts with.
    pub(super) preface: usize,
    pub(super) requests: Vec<Request>,
    /// The length of the longest of them.
    pub(super) largest: usize,
    pub(super) steps: Vec<Step>,
}

impl Script {
    pub(super) fn new(first_tag: usize, scenario: &Scenario, rng: &mut Rng) -> Self {
        let mut script = Self::default();
        if scenario.proxy {
            script.stream.extend(b"PROXY TCP4 192.0.2.1 192.0.2.2 5000 80\r\n");
            script.preface = script.stream.len();
        }
        if scenario.has_long_polls && rng.u8(..4) > 0 {
            return script.with_long_poll(first_tag, scenario, rng);
        }
        let floods = scenario.largest > 10_000 && rng.u8(..4) == 0;
        let count = if floods { 700 } else { rng.usize(..8) };
        let (pipelines, dawdles) = (floods || rng.bool(), !floods && rng.u8(..3) == 0);
        let mut written = 0;
        let mut write_to = |end: usize, steps: &mut Vec<Step>, rng: &mut Rng| {
            let (len, pieces) = (end - written, [1, 1, 2, 5, 40][rng.usize(..5)]);
            while written < end {
                written = end.min(written + rng.usize(1..=2 * len.div_ceil(pieces)));
                steps.push(Step::Write(written));
                if dawdles && rng.usize(..3 * pieces) == 0 {
                    steps.push(Step::Pause(scenario.long_pause(rng)));
                } else if rng.bool() {
                    steps.push(Step::Pause(Duration::from_micros(rng.u64(..2000))));
                }
            }
        };
        for index in 0..count {
            let (kind, nap) = choose_route(floods, scenario, rng);
            let request = script.add(first_tag + index, (kind, nap), floods, scenario, rng);
            if request.expects_continue && rng.bool() {
                write_to(request.head.end, &mut script.steps, rng);
                script.steps.push(Step::AwaitContinue(index));
            }
            if !pipelines {
                write_to(request.end, &mut script.steps, rng);
                script.steps.push(Step::AwaitAnswers(index + 1));
            }
            script.requests.push(request);
        }
        write_to(script.stream.len(), &mut script.steps, rng);

        // Some give up on the way, and some of those just fall silent.
        if rng.u8(..4) == 0 {
            script.steps.truncate(rng.usize(..=script.steps.len()));
        }
        script.steps.extend(match rng.u8(..6) {
            0 | 1 => None,
            2 | 3 => Some(Step::HalfClose),
            4 => Some(Step::Leave),
            _ => Some(Step::Reset),
        });
        script
    }

    /// One request that takes long, from a client that may not wait for the answer. The answer to
    /// a quick one may still be on its way.
    fn with_long_poll(mut self, first_tag: usize, scenario: &Scenario, rng: &mut Rng) -> Self {
        if rng.bool() {
            let request = self.add(first_tag, (Kind::Copy, 0), false, scenario, rng);
            self.requests.push(request);
        }
        let route = match rng.u8(..3) {
            0 => (Kind::Hang, 0),
            1 => (Kind::Stream, rng.u64(..40_000) >> rng.u8(..4)),
            _ => (Kind::Wait, rng.u64(..40_000)),
        };
        let request = self.add(first_tag + self.requests.len(), route, false, scenario, rng);
        let pause = Duration::from_millis(rng.u64(..8000) >> rng.u8(..12));
        let end = if rng.bool() { Step::HalfClose } else { Step::Leave };
        self.steps = vec![Step::Write(request.end), Step::Pause(pause), end];
        self.requests.push(request);
        self
    }

    /// Appends a request to the stream.
    fn add(
        &mut self,
        tag: usize,
        (kind, nap): (Kind, u64),
        floods: bool,
        scenario: &Scenario,
        rng: &mut Rng,
    ) -> Request {
        use Kind::*;
        let size = rng.usize(..=if floods { 3000 } else { scenario.largest }) >> rng.u8(..3);
        let has_body = matches!(kind, Echo | Collect | Relay | Ignore);
        let head_only = matches!(kind, Copy | Share | Wait | Stream) && rng.u8(..8) == 0;
        let closes = !floods && rng.u8(..16) == 0;
        let expects_continue = has_body && !floods && rng.u8(..4) == 0;
        let chunked = has_body && rng.bool();

        let (start, stream) = (self.stream.len(), &mut self.stream);
        let (method, route) = match kind {
            TooLarge => ("POST", Echo),
            _ if has_body => ("POST", kind),
            _ => (if head_only { "HEAD" } else { "GET" }, kind),
        };
        write!(stream, "{method} /{route:?}/{tag}/{size}/{nap} HTTP/1.1\r\nHost: a\r\n").unwrap();
        let length = if kind == TooLarge { scenario.limits.max_body + 1 } else { size };
        for (wanted, field) in [
            (closes, "Connection: close"),
            (expects_continue, "Expect: 100-continue"),
            (chunked, "Transfer-Encoding: chunked"),
            (kind == Malformed, "Host: b"),
            (method == "POST" && !chunked, &format!("Content-Length: {length}")),
        ] {
            if wanted {
                write!(stream, "{field}\r\n").unwrap();
            }
        }
        stream.extend(b"\r\n");
        let head = start..stream.len();
        if chunked {
            for chunk in content(tag, size).chunks(1 + size / rng.usize(1..5)) {
                write!(stream, "{:x}\r\n", chunk.len()).unwrap();
                stream.extend([chunk, b"\r\n"].concat());
            }
            stream.extend(b"0\r\n\r\n");
        } else if has_body {
            stream.extend(content(tag, size));
        }
        let (nap, end) = (Duration::from_millis(nap), stream.len());
        self.largest = self.largest.max(end - start);
        Request { kind, tag, size, nap, head_only, closes, expects_continue, head, end }
    }
}
