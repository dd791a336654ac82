//! A message that owns its payload.

use bytes::Bytes;

use crate::proto::websocket::{Opcode, Payload};

/// What a message in a queue costs besides its payload, so that empty ones are bounded too.
pub(super) const QUEUE_OVERHEAD: usize = 64;

/// A whole message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Message {
    /// Text.
    Text(String),
    /// Bytes.
    Binary(Bytes),
}

impl Message {
    #[inline]
    pub(super) fn from_payload(payload: Payload<'_>) -> Self {
        match payload {
            Payload::Text(text) => Self::Text(text.into_owned()),
            Payload::Binary(bytes) => Self::Binary(bytes.into_owned().into()),
        }
    }

    #[inline]
    pub(super) fn into_frame(self) -> (Opcode, Bytes) {
        match self {
            Self::Text(text) => (Opcode::Text, text.into()),
            Self::Binary(bytes) => (Opcode::Binary, bytes),
        }
    }

    #[inline]
    pub(super) fn queued_size(&self) -> usize {
        QUEUE_OVERHEAD
            + match self {
                Self::Text(text) => text.len(),
                Self::Binary(bytes) => bytes.len(),
            }
    }
}
