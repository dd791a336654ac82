//! Why a stream or a connection ends.

use quinn_proto::VarInt;

/// RFC 9114, 8.1 and RFC 9204, 6.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ErrorCode {
    NoError = 0x100,
    Internal = 0x102,
    StreamCreation = 0x103,
    ClosedCriticalStream = 0x104,
    FrameUnexpected = 0x105,
    Frame = 0x106,
    ExcessiveLoad = 0x107,
    Id = 0x108,
    Settings = 0x109,
    MissingSettings = 0x10a,
    /// No handler has seen the request, so the client may repeat it.
    RequestRejected = 0x10b,
    RequestCancelled = 0x10c,
    RequestIncomplete = 0x10d,
    Message = 0x10e,
    QpackDecompression = 0x200,
    QpackEncoderStream = 0x201,
    QpackDecoderStream = 0x202,
}

impl From<ErrorCode> for VarInt {
    fn from(code: ErrorCode) -> Self {
        Self::from_u32(code as u32)
    }
}

/// What the client is told when the server closes its connection.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Close {
    code: ErrorCode,
    pub(crate) reason: &'static str,
}

impl Close {
    pub(crate) const GRACEFUL: Self = Self::new(ErrorCode::NoError, "");
    pub(crate) const NO_MEMORY: Self =
        Self::new(ErrorCode::ExcessiveLoad, "the server has no memory for this connection");
    pub(crate) const SHUT_DOWN: Self =
        Self::new(ErrorCode::RequestCancelled, "the server has stopped");
    pub(crate) const NOT_CERTIFIED: Self =
        Self::new(ErrorCode::RequestRejected, "the client's certificate is no longer accepted");
    pub(crate) const LATE_HANDSHAKE: Self =
        Self::new(ErrorCode::RequestRejected, "the handshake did not finish in time");

    pub(super) const fn new(code: ErrorCode, reason: &'static str) -> Self {
        Self { code, reason }
    }

    pub(crate) fn code(self) -> VarInt {
        self.code.into()
    }

    /// Whether the client has broken the protocol.
    pub(super) fn is_breach(self) -> bool {
        !matches!(
            self.code,
            ErrorCode::NoError | ErrorCode::RequestCancelled | ErrorCode::ExcessiveLoad
        )
    }
}
