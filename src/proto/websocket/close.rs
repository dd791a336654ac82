//! Why a WebSocket has closed, and how a close frame says so (RFC 6455, 5.5.1 and 7.4).

use std::borrow::Cow;
use std::fmt;

use super::fault::Fault;
use super::frame::{LARGEST_CONTROL, Opcode, write_frame};

pub(crate) const NORMAL: u16 = 1000;
pub(super) const GOING_AWAY: u16 = 1001;
const PROTOCOL_ERROR: u16 = 1002;
const NO_STATUS: u16 = 1005;
const LOST: u16 = 1006;
const INVALID_DATA: u16 = 1007;
pub(crate) const POLICY: u16 = 1008;
const TOO_LARGE: u16 = 1009;
pub(crate) const INTERNAL_ERROR: u16 = 1011;
const TRY_AGAIN: u16 = 1013;

/// The socket is closed, and this is why.
#[derive(Clone, Debug)]
pub struct Closed {
    code: u16,
    reason: Cow<'static, str>,
    /// One side has closed the socket on purpose.
    pub(crate) is_orderly: bool,
}

impl Closed {
    /// The status code of RFC 6455, 7.4. It is 1006 if the connection was lost.
    pub fn code(&self) -> u16 {
        self.code
    }

    /// The reason that the closing side gave.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// A close on purpose. A code that may not be sent is replaced, and the reason is cut to fit.
    pub(crate) fn orderly(code: u16, reason: &str) -> Self {
        let code = if may_be_sent(code) { code } else { INTERNAL_ERROR };
        let reason = &reason[..reason.floor_char_boundary(LARGEST_CONTROL - size_of::<u16>())];
        Self { code, reason: reason.to_owned().into(), is_orderly: true }
    }

    pub(crate) fn failed(code: u16, reason: &'static str) -> Self {
        Self { code, reason: reason.into(), is_orderly: false }
    }

    pub(crate) fn lost() -> Self {
        Self::failed(LOST, "the connection was lost")
    }

    /// Reads the payload of the client's close frame.
    pub(super) fn parse(payload: &[u8]) -> Result<Self, Fault> {
        if payload.is_empty() {
            return Ok(Self { code: NO_STATUS, reason: "".into(), is_orderly: true });
        }
        let (&code, reason) = payload.split_first_chunk().ok_or(Fault::BadFrame)?;
        let code = u16::from_be_bytes(code);
        if !may_be_sent(code) {
            return Err(Fault::BadFrame);
        }
        Ok(Self::orderly(code, str::from_utf8(reason).map_err(|_| Fault::BadText)?))
    }

    pub(super) fn write_frame(&self, out: &mut Vec<u8>) {
        match self.code {
            LOST => {}
            NO_STATUS => write_frame(Opcode::Close, &[], out),
            code => {
                let payload = [&code.to_be_bytes(), self.reason.as_bytes()].concat();
                write_frame(Opcode::Close, &payload, out);
            }
        }
    }
}

impl fmt::Display for Closed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the WebSocket is closed, with {} {:?}", self.code, self.reason)
    }
}

impl std::error::Error for Closed {}

/// RFC 6455, 7.4.1 and 7.4.2, with the codes that IANA has added since.
fn may_be_sent(code: u16) -> bool {
    matches!(code, 1000..=1003 | 1007..=1014 | 3000..=4999)
}

impl From<Fault> for Closed {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::BadFrame => Self::failed(PROTOCOL_ERROR, "a frame is not valid"),
            Fault::BadText => Self::failed(INVALID_DATA, "the text is not UTF-8"),
            Fault::TooLarge => Self::failed(TOO_LARGE, "the message is too large"),
            Fault::NoRoom => Self::failed(TRY_AGAIN, "the server has no room for this message now"),
            Fault::Late => Self::failed(POLICY, "the message did not arrive in time"),
        }
    }
}
