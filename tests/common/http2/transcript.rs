//! What a server has said. Reading it checks that the frames are in a legal order.

use std::collections::BTreeMap;
use std::io::{self, Read};

use corelane::internal::HpackDecoder;

use super::*;

#[derive(Clone, Debug)]
pub struct Frame {
    pub kind: u8,
    pub flags: u8,
    pub stream: u32,
    pub len: usize,
}

#[derive(Debug, PartialEq)]
pub struct GoAway {
    pub last_stream: u32,
    pub code: u32,
    pub reason: String,
}

pub type Fields = Vec<(String, String)>;

#[derive(Debug, Default)]
pub struct Answer {
    /// Zero until the final head has come.
    pub status: u16,
    /// The status and the headers of each head, with any interim ones first.
    pub heads: Vec<(u16, Fields)>,
    pub body: Vec<u8>,
    pub trailers: Fields,
    pub has_ended: bool,
    pub reset: Option<u32>,
    /// The sum of the server's WINDOW_UPDATE frames.
    pub credit: u64,
}

impl Answer {
    pub fn is_over(&self) -> bool {
        self.has_ended || self.reset.is_some()
    }

    /// The status and the body of a response that is complete.
    #[track_caller]
    pub fn whole(&self) -> (u16, &str) {
        assert!(self.has_ended, "it has not ended: {}, reset {:?}", self.status, self.reset);
        (self.status, str::from_utf8(&self.body).unwrap())
    }
}

#[derive(Debug, Default)]
pub struct Transcript {
    pub frames: Vec<Frame>,
    /// Stream 0 has the connection's credit.
    pub answers: BTreeMap<u32, Answer>,
    pub settings: BTreeMap<u16, u32>,
    /// The payloads of the server's own pings.
    pub pings: Vec<Vec<u8>>,
    /// The latest.
    pub goaway: Option<GoAway>,
    /// The start of a frame.
    unread: Vec<u8>,
    /// A header block that goes on, with its HEADERS frame.
    block: Option<(Frame, Vec<u8>)>,
    decoder: HpackDecoder,
}

impl Transcript {
    pub fn answer(&self, stream: u32) -> &Answer {
        static NOTHING: Answer = Answer {
            status: 0,
            heads: Vec::new(),
            body: Vec::new(),
            trailers: Vec::new(),
            has_ended: false,
            reset: None,
            credit: 0,
        };
        self.answers.get(&stream).unwrap_or(&NOTHING)
    }

    pub fn goaway_code(&self) -> Option<u32> {
        self.goaway.as_ref().map(|goaway| goaway.code)
    }

    pub fn is_between_frames(&self) -> bool {
        self.unread.is_empty() && self.block.is_none()
    }

    /// Takes one frame from `socket`, and not a byte more.
    pub fn read_frame(&mut self, socket: &mut impl Read) -> io::Result<Frame> {
        let mut bytes = vec![0; 9];
        socket.read_exact(&mut bytes)?;
        bytes.resize(9 + u32::from_be_bytes([0, bytes[0], bytes[1], bytes[2]]) as usize, 0);
        socket.read_exact(&mut bytes[9..])?;
        self.read(&bytes);
        Ok(self.frames.last().expect("a frame has been read").clone())
    }

    pub fn read(&mut self, bytes: &[u8]) {
        let all = [&self.unread, bytes].concat();
        let mut rest = &all[..];
        while let Some((&[a, b, c, kind, flags, stream @ ..], after)) =
            rest.split_first_chunk::<9>()
        {
            let len = u32::from_be_bytes([0, a, b, c]) as usize;
            assert!(len <= MAX_PAYLOAD, "a frame has {len} bytes");
            let Some((payload, after)) = after.split_at_checked(len) else { break };
            let frame = Frame { kind, flags, stream: u32::from_be_bytes(stream), len };
            self.take(&frame, payload);
            self.frames.push(frame);
            rest = after;
        }
        self.unread = rest.to_vec();
    }

    fn take(&mut self, frame: &Frame, payload: &[u8]) {
        let word = |at: usize| u32::from_be_bytes(payload[at..at + 4].try_into().unwrap());
        assert!(!self.frames.is_empty() || frame.kind == SETTINGS, "{frame:?} comes first");
        assert!(self.goaway_code().is_none_or(|code| code == NO_ERROR), "{frame:?} after an error");
        assert_eq!(self.block.is_some(), frame.kind == CONTINUATION, "{frame:?}");
        let answer = self.answers.entry(frame.stream).or_default();
        match (frame.kind, frame.stream) {
            (DATA, 1..) => {
                assert!(answer.status > 0 && !answer.is_over(), "{frame:?} is out of place");
                answer.body.extend_from_slice(payload);
                answer.has_ended = frame.flags & END_STREAM != 0;
            }
            (HEADERS | CONTINUATION, 1..) => {
                let (first, mut block) = self.block.take().unwrap_or((frame.clone(), Vec::new()));
                assert_eq!(first.stream, frame.stream);
                block.extend_from_slice(payload);
                if frame.flags & END_HEADERS == 0 {
                    self.block = Some((first, block));
                } else {
                    self.take_block(&first, &block);
                }
            }
            (RST_STREAM, 1..) => _ = answer.reset.get_or_insert(word(0)),
            (WINDOW_UPDATE, _) => answer.credit += u64::from(word(0)),
            (SETTINGS, 0) => {
                for at in (0..payload.len()).step_by(6) {
                    let id = u16::from_be_bytes([payload[at], payload[at + 1]]);
                    self.settings.insert(id, word(at + 2));
                }
            }
            (PING, 0) if frame.flags & ACK == 0 => self.pings.push(payload.to_vec()),
            (PING, 0) => {}
            (GOAWAY, 0) => {
                let earlier = self.goaway.as_ref().map_or(u32::MAX, |goaway| goaway.last_stream);
                assert!(word(0) <= earlier, "GOAWAY has raised the last stream");
                let reason = String::from_utf8(payload[8..].to_vec()).unwrap();
                self.goaway = Some(GoAway { last_stream: word(0), code: word(4), reason });
            }
            _ => panic!("a server does not send {frame:?}"),
        }
    }

    fn take_block(&mut self, frame: &Frame, block: &[u8]) {
        let fields = self.decoder.decode(block).expect("a header block does not decode");
        let answer = self.answers.entry(frame.stream).or_default();
        assert!(!answer.is_over(), "{frame:?} follows the end of its stream");
        answer.has_ended = frame.flags & END_STREAM != 0;
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        let mut fields: Fields =
            fields.into_iter().map(|(name, value)| (text(name), text(value))).collect();
        if answer.status > 0 {
            answer.trailers = fields;
            return assert!(answer.has_ended, "trailers do not end the stream");
        }
        let (name, value) = fields.remove(0);
        assert_eq!(name, ":status");
        let status = value.parse().unwrap();
        answer.heads.push((status, fields));
        if status >= 200 {
            answer.status = status;
        }
    }
}
