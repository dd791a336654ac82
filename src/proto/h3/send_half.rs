//! The sending half of a stream, which hands its output to QUIC as the client's windows allow.

use std::sync::Arc;

use bytes::Bytes;
use quinn_proto::{Connection, StreamId, WriteError};

use super::error::ErrorCode;
use super::sender::{SMALL_RESPONSE, Sender};
use crate::buffer::MemoryAccount;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SendState {
    AwaitingHead,
    /// The head is made, and no data.
    HeadSent,
    SendingData,
    /// The response is complete. Some of it may wait for a window.
    Ended,
    /// The response has broken off, and QUIC has yet to hear of that.
    Aborted,
    /// QUIC has the whole response, or the stream has been reset.
    Closed,
}

pub(super) struct SendHalf {
    id: StreamId,
    pub(super) state: SendState,
    /// The response has more to send, once the connection has room.
    pub(super) wants_room: bool,
    /// What QUIC has yet to take of each counted chunk, and the chunk's whole length.
    unsent: Vec<(Bytes, usize)>,
}

impl SendHalf {
    #[inline]
    pub(super) fn new(id: StreamId) -> Self {
        Self { id, state: SendState::AwaitingHead, wants_room: false, unsent: Vec::new() }
    }

    #[inline]
    pub(super) fn id(&self) -> StreamId {
        self.id
    }

    /// After a [`flush`](Self::flush), whether the client's window is shut.
    #[inline]
    pub(super) fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// Moves the frames in `buffer` to the queue.
    pub(super) fn queue_buffer(
        &mut self,
        buffer: &mut Vec<u8>,
        sender: &mut Sender,
        memory: &Arc<MemoryAccount>,
    ) {
        if !buffer.is_empty() {
            // A buffer that is nearly full is worth more than a copy would cost.
            let is_full =
                buffer.len() > SMALL_RESPONSE && buffer.len() >= buffer.capacity() / 8 * 7;
            let bytes = if is_full { std::mem::take(buffer) } else { buffer.clone() };
            buffer.clear();
            self.queue(bytes.into(), sender, memory);
        }
    }

    pub(super) fn queue(&mut self, bytes: Bytes, sender: &mut Sender, memory: &Arc<MemoryAccount>) {
        let len = bytes.len();
        self.unsent.push((sender.count(bytes, memory), len));
    }

    /// Gives QUIC what is queued, and then `buffer`, which it leaves empty.
    #[inline]
    pub(super) fn flush(
        &mut self,
        buffer: &mut Vec<u8>,
        quic: &mut Connection,
        sender: &mut Sender,
        memory: &Arc<MemoryAccount>,
    ) {
        if self.state == SendState::Ended
            && self.unsent.is_empty()
            && buffer.len() <= SMALL_RESPONSE
        {
            let mut stream = quic.send_stream(self.id);
            let written = if buffer.is_empty() { 0 } else { stream.write(buffer).unwrap_or(0) };
            if written == buffer.len() && stream.finish().is_ok() {
                self.state = SendState::Closed;
                return buffer.clear();
            }
            buffer.drain(..written);
        }
        self.flush_in_chunks(buffer, quic, sender, memory);
    }

    #[inline(never)]
    fn flush_in_chunks(
        &mut self,
        buffer: &mut Vec<u8>,
        quic: &mut Connection,
        sender: &mut Sender,
        memory: &Arc<MemoryAccount>,
    ) {
        self.queue_buffer(buffer, sender, memory);
        if matches!(self.state, SendState::Aborted | SendState::Closed) {
            return self.reset(ErrorCode::Internal, quic, sender);
        }
        // Only a write that is refused makes QUIC report the next credit.
        while let Some((rest, _)) = self.unsent.first_mut() {
            match quic.send_stream(self.id).write_chunks(std::slice::from_mut(rest)) {
                Ok(written) if written.chunks == 0 => {}
                Ok(_) => sender.note_sent(self.unsent.remove(0).1),
                Err(WriteError::Blocked) => return,
                Err(WriteError::Stopped(_) | WriteError::ClosedStream) => {
                    return self.reset(ErrorCode::RequestCancelled, quic, sender);
                }
            }
        }
        if self.state == SendState::Ended {
            match quic.send_stream(self.id).finish() {
                Ok(()) => self.state = SendState::Closed,
                Err(_) => self.reset(ErrorCode::RequestCancelled, quic, sender),
            }
        }
    }

    /// Gives up the response, unless QUIC has all of it.
    pub(super) fn reset(&mut self, code: ErrorCode, quic: &mut Connection, sender: &mut Sender) {
        self.unsent.drain(..).for_each(|(_, len)| sender.note_sent(len));
        self.wants_room = false;
        if std::mem::replace(&mut self.state, SendState::Closed) != SendState::Closed {
            // This fails only if the stream has been reset already.
            let _ = quic.send_stream(self.id).reset(code.into());
        }
    }
}
