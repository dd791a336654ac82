//! SETTINGS frames, in both directions (RFC 9113, 6.5).

use super::frame::{
    self, ConnectionError, DEFAULT_WINDOW, MAX_PAYLOAD, MAX_WINDOW, WINDOW_OVERFLOW, fault, kind,
    window_of,
};
use super::recv_half::initial_window;
use crate::config::Limits;

const HEADER_TABLE_SIZE: u16 = 1;
const ENABLE_PUSH: u16 = 2;
const MAX_CONCURRENT_STREAMS: u16 = 3;
const INITIAL_WINDOW_SIZE: u16 = 4;
const MAX_FRAME_SIZE: u16 = 5;
const MAX_HEADER_LIST_SIZE: u16 = 6;
const ENABLE_CONNECT_PROTOCOL: u16 = 8;

/// Browsers use HTTP/2 for every WebSocket as soon as extended CONNECT is offered (RFC 8441, 3). So
/// it is offered only by a build that can accept a WebSocket, in a route or in a tower service.
pub(super) const OFFERS_EXTENDED_CONNECT: bool =
    cfg!(any(feature = "websocket", feature = "tower"));

/// Writes the server's preface (RFC 9113, 3.4), and opens the connection's window.
pub(super) fn write_preface(limits: &Limits, out: &mut Vec<u8>) {
    let narrow = |value: usize| u32::try_from(value).unwrap_or(u32::MAX);
    let mut settings = vec![
        (MAX_CONCURRENT_STREAMS, narrow(limits.http2_max_streams)),
        (INITIAL_WINDOW_SIZE, initial_window(limits)),
        (MAX_HEADER_LIST_SIZE, narrow(limits.max_head)),
    ];
    if OFFERS_EXTENDED_CONNECT {
        settings.push((ENABLE_CONNECT_PROTOCOL, 1));
    }
    let mut payload = Vec::new();
    for (id, value) in settings {
        payload.extend(id.to_be_bytes());
        payload.extend(value.to_be_bytes());
    }
    frame::write(kind::SETTINGS, 0, 0, &payload, out);
    let increment = window_of(limits.http2_connection_window) - DEFAULT_WINDOW;
    if increment > 0 {
        frame::write_window_update(0, increment, out);
    }
}

/// A setting of the client's that the server acts on.
pub(super) enum Setting {
    HeaderTableSize(u32),
    InitialWindow(u32),
}

impl Setting {
    /// Checks one entry of a frame (RFC 9113, 6.5.2). Returns `None` for one that changes nothing.
    pub(super) fn parse([high, low, value @ ..]: [u8; 6]) -> Result<Option<Self>, ConnectionError> {
        match (u16::from_be_bytes([high, low]), u32::from_be_bytes(value)) {
            (HEADER_TABLE_SIZE, size) => Ok(Some(Self::HeaderTableSize(size))),
            (INITIAL_WINDOW_SIZE, size) if size > MAX_WINDOW => Err(WINDOW_OVERFLOW),
            (INITIAL_WINDOW_SIZE, size) => Ok(Some(Self::InitialWindow(size))),
            (ENABLE_PUSH | ENABLE_CONNECT_PROTOCOL, 2..) => {
                Err(fault!(Protocol, "a setting that is 0 or 1 has another value"))
            }
            (MAX_FRAME_SIZE, size) if !(MAX_PAYLOAD..1 << 24).contains(&(size as usize)) => {
                Err(fault!(Protocol, "SETTINGS_MAX_FRAME_SIZE is out of range"))
            }
            _ => Ok(None),
        }
    }
}
