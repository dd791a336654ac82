//! The server's control stream (RFC 9114, 6.2.1).

use bytes::Bytes;
use quinn_proto::{Connection, Dir, StreamId, WriteError};

use super::error::{Close, ErrorCode};
use super::frame::{self, kind};

/// The stream's type, and a SETTINGS frame that leaves all at its default: QPACK gets no dynamic
/// table, and there is no extended CONNECT.
const OPENING: &[u8] = &[0x00, kind::SETTINGS as u8, 0];

pub(super) struct ControlStream {
    id: StreamId,
    /// Frames that wait for the client's window.
    unsent: Vec<Bytes>,
}

/// A frame that has been sent.
pub(super) struct Receipt(Bytes);

impl Receipt {
    /// QUIC keeps its copy of the frame until the client has acknowledged it.
    pub(super) fn is_acknowledged(&self) -> bool {
        self.0.is_unique()
    }
}

impl ControlStream {
    pub(super) fn open(quic: &mut Connection) -> Result<Self, Close> {
        let no_stream =
            Close::new(ErrorCode::StreamCreation, "the client allows no control stream");
        let id = quic.streams().open(Dir::Uni).ok_or(no_stream)?;
        // A GOAWAY must not wait behind a download. This fails only for a stream that is closed.
        let _ = quic.send_stream(id).set_priority(1);
        Ok(Self { id, unsent: vec![Bytes::from_static(OPENING)] })
    }

    pub(super) fn id(&self) -> StreamId {
        self.id
    }

    /// Tells the client that no request will be served on the stream `first_rejected`, or above.
    pub(super) fn send_goaway(&mut self, first_rejected: u64) -> Receipt {
        let (mut payload, mut goaway) = (Vec::new(), Vec::new());
        frame::write_integer(first_rejected, &mut payload);
        frame::write_header(kind::GOAWAY, payload.len(), &mut goaway);
        goaway.append(&mut payload);
        let goaway = Bytes::from(goaway);
        self.unsent.push(goaway.clone());
        Receipt(goaway)
    }

    #[inline]
    pub(super) fn flush(&mut self, quic: &mut Connection) {
        while !self.unsent.is_empty() {
            match quic.send_stream(self.id).write_chunks(&mut self.unsent) {
                Ok(written) => self.unsent = self.unsent.split_off(written.chunks),
                Err(WriteError::Blocked) => return,
                Err(WriteError::Stopped(_) | WriteError::ClosedStream) => self.unsent.clear(),
            }
        }
    }
}
