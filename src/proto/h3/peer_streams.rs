//! The client's unidirectional streams (RFC 9114, 6.2). Nothing on them changes how the server
//! answers, so they are only checked.

use quinn_proto::{Connection, Dir, StreamId};

use super::error::{Close, ErrorCode};
use super::frame::{self, FrameReader, Piece, kind};
use super::input::{Input, READ_SIZE, Rest, stop_sending};
use super::waiting_frames::WaitingFrames;
use crate::proto::flood::FloodGuard;
use crate::state::WorkerState;

/// A real client's SETTINGS frame has a few dozen bytes.
const LARGEST_CONTROL_FRAME: u64 = 1024;

/// A read costs a token for each of its frames, or for each run of this many bytes if that is more.
const BYTES_PER_TOKEN: usize = 256;

const CONTROL: u64 = 0x00;
const PUSH: u64 = 0x01;
const QPACK_ENCODER: u64 = 0x02;
const QPACK_DECODER: u64 = 0x03;

pub(super) const CRITICAL_STREAM_CLOSED: Close = Close::new(
    ErrorCode::ClosedCriticalStream,
    "the client has closed a stream that has to stay open",
);
const BAD_PAYLOAD: Close = Close::new(ErrorCode::Frame, "a control frame has the wrong length");

enum Purpose {
    /// This much of the stream's type has come.
    Unknown(Vec<u8>),
    Control(Box<ControlReader>),
    QpackEncoder,
    QpackDecoder {
        is_within_integer: bool,
    },
    /// The stream is of no use, and has been stopped.
    Ignored,
}

struct PeerStream {
    id: StreamId,
    waiting: WaitingFrames,
    purpose: Purpose,
}

#[derive(Default)]
pub(super) struct PeerStreams {
    streams: Vec<PeerStream>,
    /// The types that have been seen, as bits.
    seen: u8,
    /// One of the streams may have input, or may be new.
    pub(super) is_readable: bool,
    pub(super) has_waiting_frames: bool,
}

impl PeerStreams {
    fn accept(&mut self, quic: &mut Connection) {
        while let Some(id) = quic.streams().accept(Dir::Uni) {
            let (waiting, purpose) = (WaitingFrames::OPENING, Purpose::Unknown(Vec::new()));
            self.streams.push(PeerStream { id, waiting, purpose });
        }
    }

    /// Notes that a stream has input, and returns its count of frames unless it is ignored.
    #[inline(never)]
    pub(super) fn note_readable(
        &mut self,
        id: StreamId,
        quic: &mut Connection,
    ) -> Option<&mut WaitingFrames> {
        self.accept(quic);
        (self.is_readable, self.has_waiting_frames) = (true, true);
        self.streams.iter_mut().find(|stream| stream.id == id).map(|stream| &mut stream.waiting)
    }

    /// What QUIC holds for the streams, each of which has this window.
    pub(super) fn waiting_bytes(&self, window: usize) -> usize {
        self.streams.iter().map(|stream| stream.waiting.bytes(window)).sum()
    }

    /// Gives each stream one read.
    #[inline(never)]
    pub(super) fn read(
        &mut self,
        quic: &mut Connection,
        input: &mut Input,
        flood: &mut FloodGuard,
        worker: &WorkerState,
    ) -> Result<(), Close> {
        self.is_readable = false;
        self.accept(quic);
        for stream in &mut self.streams {
            let read = input.read(quic, stream.id, &mut stream.waiting, READ_SIZE);
            let mut bytes = read.bytes();
            stream.read_type(&mut bytes, &mut self.seen)?;
            let frames = stream.check(bytes)?;
            let tokens = frames.max(read.bytes().len().div_ceil(BYTES_PER_TOKEN));
            (0..tokens).for_each(|_| flood.charge_frame(worker));
            match (&stream.purpose, read.rest) {
                (Purpose::Ignored, _) => stop_sending(quic, stream.id, ErrorCode::StreamCreation),
                (_, Rest::Unread) => self.is_readable = true,
                (_, Rest::Awaited) => {}
                (Purpose::Unknown(_), Rest::Finished | Rest::Reset) => {
                    flood.charge_frame(worker);
                    stream.purpose = Purpose::Ignored;
                }
                (_, Rest::Finished | Rest::Reset) => return Err(CRITICAL_STREAM_CLOSED),
            }
        }
        self.streams.retain(|stream| !matches!(stream.purpose, Purpose::Ignored));
        self.has_waiting_frames = self.streams.iter().any(|it| !it.waiting.is_empty());
        Ok(())
    }
}

impl PeerStream {
    fn read_type(&mut self, bytes: &mut &[u8], seen: &mut u8) -> Result<(), Close> {
        while let Purpose::Unknown(start) = &mut self.purpose
            && let Some(&byte) = bytes.split_off_first()
        {
            start.push(byte);
            let Some(stream_type) = frame::read_integer(&mut &start[..]) else { continue };
            self.purpose = match stream_type {
                CONTROL => Purpose::Control(Box::default()),
                PUSH => return Err(Close::new(ErrorCode::StreamCreation, "a client cannot push")),
                QPACK_ENCODER => Purpose::QpackEncoder,
                QPACK_DECODER => Purpose::QpackDecoder { is_within_integer: false },
                _ => Purpose::Ignored,
            };
            if stream_type <= QPACK_DECODER {
                if *seen & 1 << stream_type != 0 {
                    return Err(Close::new(
                        ErrorCode::StreamCreation,
                        "a stream's type is repeated",
                    ));
                }
                *seen |= 1 << stream_type;
            }
        }
        Ok(())
    }

    /// Returns how many frames start in `bytes`.
    fn check(&mut self, mut bytes: &[u8]) -> Result<usize, Close> {
        let mut frames = 0;
        match &mut self.purpose {
            Purpose::Control(reader) => {
                while let Some(piece) = reader.frames.next(&mut bytes) {
                    frames += usize::from(piece.is_first);
                    reader.check(piece)?;
                }
            }
            // RFC 9204, 4.3.1: the only instruction that needs no table sets its capacity to 0.
            Purpose::QpackEncoder if bytes.iter().any(|&byte| byte != 0x20) => {
                return Err(Close::new(
                    ErrorCode::QpackEncoderStream,
                    "the server has no dynamic table",
                ));
            }
            Purpose::QpackDecoder { is_within_integer } => {
                for &byte in bytes {
                    *is_within_integer = match byte {
                        _ if *is_within_integer => byte >= 0x80,
                        // RFC 9204, 4.4.2: a stream's cancellation.
                        0x40..0x80 => byte == 0x7f,
                        _ => {
                            let reason = "the server has used no dynamic table";
                            return Err(Close::new(ErrorCode::QpackDecoderStream, reason));
                        }
                    };
                }
            }
            Purpose::QpackEncoder | Purpose::Unknown(_) | Purpose::Ignored => {}
        }
        Ok(frames)
    }
}

#[derive(Default)]
struct ControlReader {
    frames: FrameReader,
    has_settings: bool,
    /// The ids in the client's last GOAWAY and its last MAX_PUSH_ID.
    goaway: Option<u64>,
    max_push_id: u64,
    /// The start of a frame that is checked once it is whole.
    payload: Vec<u8>,
}

impl ControlReader {
    fn check(&mut self, piece: Piece<'_>) -> Result<(), Close> {
        match (piece.kind, self.has_settings) {
            (kind::SETTINGS, false) | (kind::GOAWAY | kind::MAX_PUSH_ID, true) => {}
            (_, false) => {
                return Err(Close::new(
                    ErrorCode::MissingSettings,
                    "the first frame is not SETTINGS",
                ));
            }
            (kind::CANCEL_PUSH, _) => return Err(Close::new(ErrorCode::Id, "nothing was pushed")),
            (other, _) if kind::is_known(other) => {
                let reason = "a frame does not belong on the control stream";
                return Err(Close::new(ErrorCode::FrameUnexpected, reason));
            }
            _ => return Ok(()),
        }
        if piece.bytes.len() as u64 + piece.left > LARGEST_CONTROL_FRAME {
            return Err(Close::new(ErrorCode::ExcessiveLoad, "a control frame is too large"));
        }
        self.payload.extend_from_slice(piece.bytes);
        if piece.left > 0 {
            return Ok(());
        }
        let payload = std::mem::take(&mut self.payload);
        if !std::mem::replace(&mut self.has_settings, true) {
            return check_settings(&payload);
        }
        let mut rest = &payload[..];
        let id = frame::read_integer(&mut rest).filter(|_| rest.is_empty()).ok_or(BAD_PAYLOAD)?;
        // RFC 9114, 5.2 and 7.2.7.
        let is_in_order = match piece.kind {
            kind::GOAWAY => self.goaway.replace(id).is_none_or(|last| id <= last),
            _ => std::mem::replace(&mut self.max_push_id, id) <= id,
        };
        is_in_order.then_some(()).ok_or(Close::new(ErrorCode::Id, "an id has moved the wrong way"))
    }
}

fn check_settings(mut payload: &[u8]) -> Result<(), Close> {
    let mut names = Vec::new();
    while !payload.is_empty() {
        let name = frame::read_integer(&mut payload).ok_or(BAD_PAYLOAD)?;
        frame::read_integer(&mut payload).ok_or(BAD_PAYLOAD)?;
        // RFC 9114, 7.2.4.1.
        if matches!(name, 0x00 | 0x02..=0x05) || names.contains(&name) {
            return Err(Close::new(ErrorCode::Settings, "a setting is repeated, or is HTTP/2's"));
        }
        names.push(name);
    }
    Ok(())
}
