//! HTTP/2 frame by frame, for what no ordinary client would send or show.

#![allow(dead_code, unused_imports)]

mod transcript;

use std::io::{Read, Write};

pub use transcript::{Answer, Frame, GoAway, Transcript};

pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
pub const MAX_PAYLOAD: usize = 16_384;
pub const DEFAULT_WINDOW: u32 = 65_535;

// The types of frames.
pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const PRIORITY: u8 = 2;
pub const RST_STREAM: u8 = 3;
pub const SETTINGS: u8 = 4;
pub const PING: u8 = 6;
pub const GOAWAY: u8 = 7;
pub const WINDOW_UPDATE: u8 = 8;
pub const CONTINUATION: u8 = 9;

// Their flags.
pub const END_STREAM: u8 = 1;
pub const ACK: u8 = 1;
pub const END_HEADERS: u8 = 4;
pub const PADDED: u8 = 8;

// Settings.
pub const MAX_CONCURRENT_STREAMS: u16 = 3;
pub const INITIAL_WINDOW_SIZE: u16 = 4;
pub const ENABLE_CONNECT_PROTOCOL: u16 = 8;

// Error codes.
pub const NO_ERROR: u32 = 0;
pub const PROTOCOL_ERROR: u32 = 1;
pub const FLOW_CONTROL_ERROR: u32 = 3;
pub const FRAME_SIZE_ERROR: u32 = 6;
pub const REFUSED_STREAM: u32 = 7;
pub const CANCEL: u32 = 8;
pub const COMPRESSION_ERROR: u32 = 9;
pub const ENHANCE_YOUR_CALM: u32 = 11;

pub fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let len = (payload.len() as u32).to_be_bytes();
    [&len[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// The preface, with this window for each stream.
pub fn opening(window: u32) -> Vec<u8> {
    [PREFACE, &setting(INITIAL_WINDOW_SIZE, window)].concat()
}

/// The preface, with windows that never shut.
pub fn wide_opening() -> Vec<u8> {
    [opening(1 << 30), window_update(0, 1 << 30)].concat()
}

pub fn setting(id: u16, value: u32) -> Vec<u8> {
    frame(SETTINGS, 0, 0, &[&id.to_be_bytes()[..], &value.to_be_bytes()].concat())
}

pub fn window_update(stream: u32, increment: u32) -> Vec<u8> {
    frame(WINDOW_UPDATE, 0, stream, &increment.to_be_bytes())
}

pub fn cancel(stream: u32) -> Vec<u8> {
    frame(RST_STREAM, 0, stream, &CANCEL.to_be_bytes())
}

pub fn ping() -> Vec<u8> {
    frame(PING, 0, 0, b"12345678")
}

/// `body` in as many DATA frames as it takes. The last has `flags`.
pub fn data(stream: u32, body: &[u8], flags: u8) -> Vec<u8> {
    let (most, last) = body.split_at(body.len().saturating_sub(1) / MAX_PAYLOAD * MAX_PAYLOAD);
    let most = most.chunks(MAX_PAYLOAD).flat_map(|payload| frame(DATA, 0, stream, payload));
    most.chain(frame(DATA, flags, stream, last)).collect()
}

/// `block` in a HEADERS frame with `flags`, and as many CONTINUATION frames as it takes.
pub fn headers(stream: u32, block: &[u8], mut flags: u8) -> Vec<u8> {
    let (mut frames, mut kind, mut rest) = (Vec::new(), HEADERS, block);
    while rest.len() > MAX_PAYLOAD {
        frames.extend(frame(kind, flags, stream, &rest[..MAX_PAYLOAD]));
        (kind, flags, rest) = (CONTINUATION, 0, &rest[MAX_PAYLOAD..]);
    }
    [frames, frame(kind, flags | END_HEADERS, stream, rest)].concat()
}

pub fn get(stream: u32, path: &str) -> Vec<u8> {
    headers(stream, &block("GET", path), END_STREAM)
}

/// The head of a request whose body is to follow.
pub fn post(stream: u32, path: &str) -> Vec<u8> {
    headers(stream, &block("POST", path), 0)
}

/// The pseudo-headers of a request, to which fields can be appended.
pub fn block(method: &str, path: &str) -> Vec<u8> {
    fields(&[(":method", method), (":scheme", "http"), (":authority", "a"), (":path", path)])
}

/// The block of a request that opens a WebSocket (RFC 8441).
pub fn websocket_block(path: &str) -> Vec<u8> {
    let upgrade = fields(&[(":protocol", "websocket"), ("sec-websocket-version", "13")]);
    [block("CONNECT", path), upgrade].concat()
}

pub fn fields(fields: &[(&str, &str)]) -> Vec<u8> {
    fields.iter().flat_map(|(name, value)| field(name, value)).collect()
}

/// A literal field that stays out of the table.
pub fn field(name: &str, value: &str) -> Vec<u8> {
    [vec![0], string(name), string(value)].concat()
}

/// A literal field that enters the table.
pub fn new_entry(name: &str, value: &str) -> Vec<u8> {
    [vec![0x40], string(name), string(value)].concat()
}

/// The field that entered the table last.
pub const NEWEST_ENTRY: u8 = 0x80 | 62;

pub fn string(text: &str) -> Vec<u8> {
    [&integer(0, 0x7f, text.len()), text.as_bytes()].concat()
}

/// RFC 7541, 5.1: `value` in the bits of `mask`, with `tag` in those above.
pub fn integer(tag: u8, mask: u8, value: usize) -> Vec<u8> {
    let Some(mut rest) = value.checked_sub(mask.into()) else { return vec![tag | value as u8] };
    let mut bytes = vec![tag | mask];
    while rest >= 128 {
        bytes.push((rest % 128 + 128) as u8);
        rest /= 128;
    }
    bytes.push(rest as u8);
    bytes
}

/// The ids of `count` streams, from `first` on.
pub fn ids(first: u32, count: usize) -> impl Iterator<Item = u32> + Clone {
    (first..).step_by(2).take(count)
}

/// A client on a socket, which sends only what it is told to.
pub struct RawClient<S> {
    pub socket: S,
    pub seen: Transcript,
}

impl<S: Read + Write> RawClient<S> {
    pub fn new(socket: S, opening: Vec<u8>) -> Self {
        let mut client = Self { socket, seen: Transcript::default() };
        client.send(opening);
        client
    }

    pub fn send(&mut self, bytes: impl IntoIterator<Item = u8>) {
        self.socket.write_all(&Vec::from_iter(bytes)).unwrap();
    }

    /// Reads once. Returns `false` at the end of the connection.
    pub fn read(&mut self) -> bool {
        let mut buffer = [0; MAX_PAYLOAD];
        let len = self.socket.read(&mut buffer).unwrap();
        self.seen.read(&buffer[..len]);
        len > 0
    }

    #[track_caller]
    pub fn read_until(&mut self, condition: impl Fn(&Transcript) -> bool) {
        while !condition(&self.seen) {
            assert!(self.read(), "the connection has ended, with {:?}", self.seen.goaway);
        }
    }

    /// Reads until the stream has ended or has been reset.
    #[track_caller]
    pub fn answer(&mut self, stream: u32) -> &Answer {
        self.read_until(|seen| seen.answer(stream).is_over());
        self.seen.answer(stream)
    }
}
