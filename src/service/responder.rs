//! What a protocol does for a response.

use http::HeaderMap;

use super::context::ConnContext;
use crate::buffer::{BodyChunk, Output};
use crate::message::{Framing, ResponseHead};

/// Encodes the response to one request.
///
/// The order of calls is [`send_continue`](Self::send_continue) perhaps, then
/// [`send_head`](Self::send_head), and if that has a body, data until one of these: data that
/// `is_last`, [`end`](Self::end) or [`abort`](Self::abort).
pub(crate) trait Responder {
    /// Whether trailers can follow a body whose length was stated.
    const HAS_TRAILERS_AFTER_LENGTH: bool;

    /// Whether a plain reply may be written straight into the output, with the service's
    /// [`PlainHeads`](crate::message::PlainHeads), in the place of any call below.
    #[inline]
    fn takes_plain(&self) -> bool {
        false
    }

    /// Whether the next chunk may be a [`BodyChunk::File`].
    #[inline]
    fn takes_file(&self, _context: &ConnContext<'_>) -> bool {
        false
    }

    /// Whether the client has asked for trailers, in a protocol where they need a special framing.
    fn is_asked_for_trailers(&self) -> bool {
        false
    }

    /// How many other requests are pending on the connection.
    fn other_requests(&self) -> usize;

    /// The rest of the request's body will not be read. It comes before the head.
    fn abandon_request_body(&mut self);

    fn send_continue(&mut self, out: &mut Output);

    fn send_head(&mut self, head: &ResponseHead, framing: Framing, out: &mut Output);

    /// Sends the head of a 101, or of the 2xx that accepts a CONNECT, in the place of any other.
    fn send_upgrade(&mut self, head: &ResponseHead, out: &mut Output);

    /// Whether the connection has room to ask a body for more. If not, or if the
    /// [`window`](Self::window) is zero, the protocol comes back when that has changed.
    fn has_room(&mut self, context: &ConnContext<'_>) -> bool;

    /// How many bytes may be sent now, of the `len` that are at hand.
    fn window(&mut self, len: usize, context: &ConnContext<'_>) -> usize;

    /// Sends data that is not empty, and is within the window.
    fn send_data(&mut self, data: &[u8], is_last: bool, out: &mut Output);

    /// Like [`send_data`](Self::send_data), for data that need not be copied.
    fn send_chunk(&mut self, chunk: BodyChunk, is_last: bool, context: &mut ConnContext<'_>);

    fn end(&mut self, trailers: Option<&HeaderMap>, out: &mut Output);

    /// Ends a body that has broken off, so that the client cannot take it for complete.
    fn abort(&mut self, out: &mut Output);
}
