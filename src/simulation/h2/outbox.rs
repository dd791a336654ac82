//! The bytes that a client has made, and where each thing lies in them.

use std::collections::BTreeMap;
use std::ops::Range;

use fastrand::Rng;

use super::frames::*;
use super::script::Request;
use crate::proto::h2::HpackEncoder;
use crate::simulation::kinds::Kind;
use crate::simulation::scenario::Scenario;

/// What has been made of one request. The places are where its frames end.
#[derive(Debug, Default)]
pub(super) struct Sent {
    pub(super) head: usize,
    pub(super) data: Vec<usize>,
    pub(super) end: Option<usize>,
    pub(super) cancel: Option<usize>,
    pub(super) body_len: usize,
    /// What its DATA frames have taken of the window, with their padding.
    pub(super) flow: usize,
}

/// A change of the client's windows.
#[derive(Clone, Copy, Debug)]
pub(super) enum Grant {
    Credit { stream: u32, amount: u32 },
    InitialWindow(u32),
}

#[derive(Debug, Default)]
pub(super) struct Outbox {
    pub(super) bytes: Vec<u8>,
    /// Where the PROXY header ends.
    pub(super) start: usize,
    /// The frames and header blocks, each of which has to arrive within the head timeout.
    pub(super) units: Vec<Range<usize>>,
    pub(super) streams: BTreeMap<u32, Sent>,
    /// Each with where its frame ends.
    pub(super) grants: Vec<(usize, Grant)>,
    hpack: HpackEncoder,
}

impl Outbox {
    pub(super) fn new(window: u32, scenario: &Scenario) -> Self {
        let mut outbox = Self::default();
        if scenario.proxy {
            outbox.bytes.extend(b"PROXY TCP4 192.0.2.1 192.0.2.2 5000 80\r\n");
        }
        outbox.start = outbox.bytes.len();
        outbox.bytes.extend(PREFACE);
        outbox.resize(window);
        outbox.units[0].start = outbox.start;
        outbox
    }

    /// Returns where the frame ends.
    pub(super) fn frame(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) -> usize {
        let (start, len) = (self.bytes.len(), (payload.len() as u32).to_be_bytes());
        self.bytes.extend([&len[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat());
        match self.units.last_mut() {
            Some(block) if kind == CONTINUATION => block.end = self.bytes.len(),
            _ => self.units.push(start..self.bytes.len()),
        }
        self.bytes.len()
    }

    pub(super) fn resize(&mut self, window: u32) {
        let end = self.frame(SETTINGS, 0, 0, &[&[0, 4][..], &window.to_be_bytes()].concat());
        self.grants.push((end, Grant::InitialWindow(window)));
    }

    pub(super) fn credit(&mut self, stream: u32, amount: u32) {
        let end = self.frame(WINDOW_UPDATE, 0, stream, &amount.to_be_bytes());
        self.grants.push((end, Grant::Credit { stream, amount }));
    }

    pub(super) fn open(&mut self, request: &Request, scenario: &Scenario, rng: &mut Rng) {
        let Request { id, kind, tag, size, nap, .. } = *request;
        let (route, length) = match kind {
            Kind::TooLarge => (Kind::Echo, scenario.limits.max_body + 1),
            _ => (kind, size),
        };
        let method = match request.has_body() {
            true => "POST",
            false if request.head_only => "HEAD",
            false => "GET",
        };
        let mut block = Vec::new();
        for (is_wanted, name, value) in [
            (true, ":method", method),
            (true, ":scheme", "http"),
            (true, ":authority", "a"),
            (true, ":path", &format!("/{route:?}/{tag}/{size}/{}", nap.as_millis())),
            (true, "content-type", "text/plain"),
            (request.has_body() && request.states_length, "content-length", &length.to_string()),
            (request.expects_continue, "expect", "100-continue"),
            (kind == Kind::Malformed, "connection", "close"),
        ] {
            if is_wanted {
                self.hpack.write_header(name.as_bytes(), value.as_bytes(), &mut block);
            }
        }
        let flags = if request.has_body() { 0 } else { END_STREAM };
        let head = if rng.u8(..4) == 0 {
            let (first, last) = block.split_at(rng.usize(..=block.len()));
            self.frame(HEADERS, flags, id, first);
            self.frame(CONTINUATION, END_HEADERS, id, last)
        } else {
            self.frame(HEADERS, flags | END_HEADERS, id, &block)
        };
        let end = (!request.has_body()).then_some(head);
        self.streams.insert(id, Sent { head, end, ..Sent::default() });
    }

    pub(super) fn data(&mut self, id: u32, data: &[u8], padding: Option<u8>) {
        let (flags, payload) = match padding {
            Some(len) => (PADDED, [&[len], data, &vec![0; len.into()]].concat()),
            None => (0, data.to_vec()),
        };
        let end = self.frame(DATA, flags, id, &payload);
        let sent = self.streams.get_mut(&id).unwrap();
        // Padding is no progress of the body.
        sent.data.push(end - usize::from(padding.unwrap_or(0)));
        sent.body_len += data.len();
        sent.flow += payload.len();
    }

    pub(super) fn end(&mut self, id: u32, has_trailers: bool) {
        let end = if has_trailers {
            self.frame(HEADERS, END_STREAM | END_HEADERS, id, b"\0\x03sum\x010")
        } else {
            self.frame(DATA, END_STREAM, id, &[])
        };
        self.streams.get_mut(&id).unwrap().end = Some(end);
    }

    pub(super) fn cancel(&mut self, id: u32) {
        let end = self.frame(RST_STREAM, 0, id, &CANCEL.to_be_bytes());
        self.streams.get_mut(&id).unwrap().cancel = Some(end);
    }

    /// What all DATA frames have taken of the connection's window.
    pub(super) fn flow(&self) -> usize {
        self.streams.values().map(|sent| sent.flow).sum()
    }
}
