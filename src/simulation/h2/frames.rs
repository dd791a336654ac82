//! Reads a connection's output back, and checks that its frames come in a legal order.

use std::collections::BTreeMap;

use crate::proto::h2::HpackDecoder;

pub(super) const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
pub(super) const MAX_PAYLOAD: usize = 16_384;
pub(super) const DEFAULT_WINDOW: usize = 65_535;

pub(super) const DATA: u8 = 0;
pub(super) const HEADERS: u8 = 1;
pub(super) const RST_STREAM: u8 = 3;
pub(super) const SETTINGS: u8 = 4;
pub(super) const PING: u8 = 6;
pub(super) const GOAWAY: u8 = 7;
pub(super) const WINDOW_UPDATE: u8 = 8;
pub(super) const CONTINUATION: u8 = 9;

pub(super) const END_STREAM: u8 = 1;
pub(super) const ACK: u8 = 1;
pub(super) const END_HEADERS: u8 = 4;
pub(super) const PADDED: u8 = 8;

pub(super) const NO_ERROR: u32 = 0;
pub(super) const PROTOCOL_ERROR: u32 = 1;
pub(super) const INTERNAL_ERROR: u32 = 2;
pub(super) const STREAM_CLOSED: u32 = 5;
pub(super) const REFUSED_STREAM: u32 = 7;
pub(super) const CANCEL: u32 = 8;

/// What has come on one stream. The places are where its frames start in the output.
#[derive(Debug, Default)]
pub(super) struct Answer {
    pub(super) is_invited: bool,
    pub(super) head: Option<usize>,
    pub(super) status: u16,
    pub(super) tag: Option<usize>,
    pub(super) body: Vec<u8>,
    /// Its latest HEADERS or DATA frame.
    pub(super) latest: Option<usize>,
    pub(super) end: Option<usize>,
    /// The first reset, with its code.
    pub(super) reset: Option<(usize, u32)>,
    pub(super) credit: usize,
}

impl Answer {
    /// Where it has ended or has been reset.
    pub(super) fn over(&self) -> Option<usize> {
        self.end.or(self.reset.map(|reset| reset.0))
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Data {
    pub(super) at: usize,
    pub(super) stream: u32,
    pub(super) len: usize,
}

#[derive(Debug)]
pub(super) struct GoAway {
    pub(super) at: usize,
    pub(super) last_stream: u32,
    pub(super) code: u32,
    pub(super) reason: String,
}

#[derive(Debug, Default)]
pub(super) struct Inbox {
    /// How much of the output is in the frames that have been read.
    pub(super) len: usize,
    /// Where the latest HEADERS or DATA frame ends.
    pub(super) end_of_replies: usize,
    /// Stream 0 has the connection's credit.
    pub(super) answers: BTreeMap<u32, Answer>,
    pub(super) data: Vec<Data>,
    pub(super) pings: Vec<Vec<u8>>,
    pub(super) goaways: Vec<GoAway>,
    /// What the server's settings add to each stream's window.
    pub(super) extra_window: usize,
    hpack: HpackDecoder,
}

impl Inbox {
    /// Reads the whole frames of `output` that it has not read yet.
    pub(super) fn read(&mut self, output: &[u8]) {
        while let Some((&[a, b, c, kind, flags, stream @ ..], rest)) =
            output[self.len..].split_first_chunk::<9>()
            && let Some(payload) = rest.get(..u32::from_be_bytes([0, a, b, c]) as usize)
        {
            assert!(payload.len() <= MAX_PAYLOAD, "a frame is too large");
            assert!(self.len > 0 || kind == SETTINGS, "the first frame is not SETTINGS");
            let has_failed = self.goaways.last().is_some_and(|goaway| goaway.code != NO_ERROR);
            assert!(!has_failed, "a frame follows a connection error");
            self.take(kind, flags, u32::from_be_bytes(stream), payload);
            self.len += 9 + payload.len();
        }
    }

    fn take(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
        let word = |at: usize| u32::from_be_bytes(payload[at..at + 4].try_into().unwrap());
        let (at, answer) = (self.len, self.answers.entry(stream).or_default());
        if matches!(kind, DATA | HEADERS) {
            assert!(answer.over().is_none(), "stream {stream} goes on after its end");
            answer.latest = Some(at);
            self.end_of_replies = at + 9 + payload.len();
            answer.end = (flags & END_STREAM != 0).then_some(at);
        }
        match (kind, stream) {
            (DATA, 1..) => {
                assert!(answer.head.is_some(), "stream {stream} has data before its head");
                answer.body.extend_from_slice(payload);
                self.data.push(Data { at, stream, len: payload.len() });
            }
            (HEADERS, 1..) => {
                let fields = self.hpack.decode(payload).expect("a header block does not decode");
                let number = |name: &[u8]| {
                    let (_, value) = fields.iter().find(|field| field.0 == name)?;
                    str::from_utf8(value).unwrap().parse::<usize>().ok()
                };
                match (answer.head, number(b":status")) {
                    (None, Some(100)) if !answer.is_invited => answer.is_invited = true,
                    (None, Some(status @ 200..)) => {
                        answer.head = Some(at);
                        answer.status = status as u16;
                        answer.tag = number(b"tag");
                    }
                    (Some(_), None) if answer.end.is_some() => {}
                    _ => panic!("stream {stream} has a header block that is out of place"),
                }
            }
            (RST_STREAM, 1..) => _ = answer.reset.get_or_insert((at, word(0))),
            (WINDOW_UPDATE, _) => answer.credit += word(0) as usize,
            (SETTINGS, 0) => {
                if let Some(at) = (0..payload.len()).step_by(6).find(|&at| payload[at + 1] == 4) {
                    self.extra_window = word(at + 2) as usize - DEFAULT_WINDOW;
                }
            }
            (PING, 0) if flags & ACK == 0 => self.pings.push(payload.to_vec()),
            (PING, 0) => {}
            (GOAWAY, 0) => {
                let (last_stream, code) = (word(0), word(4));
                assert!(last_stream <= self.last_stream(), "GOAWAY has raised the last stream");
                let reason = String::from_utf8(payload[8..].to_vec()).unwrap();
                self.goaways.push(GoAway { at, last_stream, code, reason });
            }
            _ => panic!("a server sends no frame of type {kind} on stream {stream}"),
        }
    }

    pub(super) fn last_stream(&self) -> u32 {
        self.goaways.last().map_or(u32::MAX, |goaway| goaway.last_stream)
    }

    pub(super) fn answer(&self, stream: u32) -> &Answer {
        static NOTHING: Answer = Answer {
            is_invited: false,
            head: None,
            status: 0,
            tag: None,
            body: Vec::new(),
            latest: None,
            end: None,
            reset: None,
            credit: 0,
        };
        self.answers.get(&stream).unwrap_or(&NOTHING)
    }

    /// How much more the client may send on a stream, after `flow` on it and `all_flow` in all.
    pub(super) fn window(&self, stream: u32, flow: usize, all_flow: usize) -> usize {
        let own = DEFAULT_WINDOW + self.extra_window + self.answer(stream).credit;
        let shared = DEFAULT_WINDOW + self.answer(0).credit;
        own.saturating_sub(flow).min(shared.saturating_sub(all_flow))
    }
}
