//! The frames that carry no part of a request.

use super::encode::SendState;
use super::frame::{
    self, ACK, ConnectionError, DEFAULT_WINDOW, ErrorCode, FrameHeader, MAX_PAYLOAD, MAX_WINDOW,
    fault, kind, read_u31, window_of,
};
use super::overhead::Waste;
use super::recv_half::initial_window;
use super::state::{Http2, Leaving};
use crate::service::ConnContext;

const HEADER_TABLE_SIZE: u16 = 1;
const ENABLE_PUSH: u16 = 2;
const MAX_CONCURRENT_STREAMS: u16 = 3;
const INITIAL_WINDOW_SIZE: u16 = 4;
const MAX_FRAME_SIZE: u16 = 5;
const MAX_HEADER_LIST_SIZE: u16 = 6;
const ENABLE_CONNECT_PROTOCOL: u16 = 8;

/// The payloads of the server's pings.
pub(super) const GOAWAY_PING: &[u8; 8] = b"draining";
pub(super) const LIVENESS_PING: &[u8; 8] = b"liveness";

const BAD_SIZE: ConnectionError = fault!(FrameSize, "a frame has the wrong size for its type");
const WINDOW_OVERFLOW: ConnectionError = fault!(FlowControl, "a window has grown past 2^31 - 1");
pub(super) const SELF_DEPENDENCY: ConnectionError = fault!(Protocol, "a stream depends on itself");

/// Browsers use HTTP/2 for every WebSocket as soon as it is offered. With the feature `websocket`, such
/// a request reaches any GET route and its middleware as it would over HTTP/1.1, and the route can
/// accept it. Without that feature, only a tower service can.
pub(super) const OFFERS_EXTENDED_CONNECT: bool =
    cfg!(any(feature = "websocket", feature = "tower"));

/// Writes the server's preface.
pub(super) fn write_settings(context: &mut ConnContext<'_>) {
    let limits = &context.service.limits;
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
    frame::write(kind::SETTINGS, 0, 0, &payload, &mut context.out.buffer);
    let increment = window_of(limits.http2_connection_window) - DEFAULT_WINDOW;
    if increment > 0 {
        frame::write_window_update(0, increment, &mut context.out.buffer);
    }
}

impl Http2 {
    #[inline(never)]
    pub(super) fn handle_control_frame(
        &mut self,
        header: FrameHeader,
        payload: &[u8],
        context: &mut ConnContext<'_>,
    ) -> Result<(), ConnectionError> {
        match (header.kind, header.stream) {
            (kind::WINDOW_UPDATE, id) => return self.handle_window_update(id, payload, context),
            (kind::RST_STREAM, id) => return self.handle_reset(id, payload, context),
            (kind::SETTINGS, 0) => self.handle_settings(header, payload, context)?,
            (kind::PING, 0) => self.handle_ping(header, payload, context)?,
            // The client opens no more streams, and closes when those that are open have ended.
            (kind::GOAWAY, 0) if payload.len() < 8 => return Err(BAD_SIZE),
            (kind::GOAWAY, 0) => {}
            // RFC 9113, 5.3.2: these priorities are deprecated, so the frame is only checked.
            (kind::PRIORITY, id @ 1..) => {
                let &[a, b, c, d, _weight] = payload else { return Err(BAD_SIZE) };
                if read_u31([a, b, c, d]) == id {
                    return Err(SELF_DEPENDENCY);
                }
            }
            (kind::SETTINGS | kind::PING | kind::GOAWAY | kind::PRIORITY, _) => {
                return Err(fault!(Protocol, "a frame is on the wrong stream for its type"));
            }
            (kind::PUSH_PROMISE, _) => return Err(fault!(Protocol, "a client cannot push")),
            (kind::CONTINUATION, _) if self.is_table_lost => {}
            (kind::CONTINUATION, _) => {
                return Err(fault!(Protocol, "a CONTINUATION frame continues nothing"));
            }
            // RFC 9113, 5.5: unknown frames are ignored.
            _ => {}
        }
        self.charge_frame(context.service);
        Ok(())
    }

    fn handle_settings(
        &mut self,
        header: FrameHeader,
        payload: &[u8],
        context: &mut ConnContext<'_>,
    ) -> Result<(), ConnectionError> {
        let (settings, []) = payload.as_chunks::<6>() else { return Err(BAD_SIZE) };
        if header.has(ACK) {
            return if settings.is_empty() { Ok(()) } else { Err(BAD_SIZE) };
        }
        let mut initial_window = self.sender.initial_window;
        for &[a, b, value @ ..] in settings {
            match (u16::from_be_bytes([a, b]), u32::from_be_bytes(value)) {
                (HEADER_TABLE_SIZE, size) => self.sender.hpack.set_table_size(size),
                (INITIAL_WINDOW_SIZE, size) if size > MAX_WINDOW => return Err(WINDOW_OVERFLOW),
                (INITIAL_WINDOW_SIZE, size) => initial_window = size,
                (ENABLE_PUSH | ENABLE_CONNECT_PROTOCOL, 2..) => {
                    return Err(fault!(Protocol, "a setting that is 0 or 1 has another value"));
                }
                (MAX_FRAME_SIZE, size) if !(MAX_PAYLOAD..1 << 24).contains(&(size as usize)) => {
                    return Err(fault!(Protocol, "SETTINGS_MAX_FRAME_SIZE is out of range"));
                }
                _ => {}
            }
        }
        let change = i64::from(initial_window) - i64::from(self.sender.initial_window);
        self.sender.initial_window = initial_window;
        for stream in self.streams.iter_mut().filter(|stream| !stream.is_closed()) {
            stream.send.window += change;
            if stream.send.window > MAX_WINDOW.into() {
                return Err(WINDOW_OVERFLOW);
            }
        }
        frame::write(kind::SETTINGS, ACK, 0, &[], &mut context.out.buffer);
        Ok(())
    }

    fn handle_ping(
        &mut self,
        header: FrameHeader,
        payload: &[u8],
        context: &mut ConnContext<'_>,
    ) -> Result<(), ConnectionError> {
        if payload.len() != 8 {
            return Err(BAD_SIZE);
        }
        if !header.has(ACK) {
            frame::write(kind::PING, ACK, 0, payload, &mut context.out.buffer);
        } else if payload == GOAWAY_PING && matches!(self.leaving, Leaving::Announced { .. }) {
            self.name_last_stream(context);
        }
        Ok(())
    }

    /// Sends the final GOAWAY, unless it has been sent.
    pub(super) fn name_last_stream(&mut self, context: &mut ConnContext<'_>) {
        if matches!(self.leaving, Leaving::Final { .. }) {
            return;
        }
        self.leaving = Leaving::Final { last_stream: self.highest_stream };
        frame::write_goaway(self.highest_stream, ErrorCode::NoError, "", &mut context.out.buffer);
    }

    fn handle_window_update(
        &mut self,
        id: u32,
        payload: &[u8],
        context: &mut ConnContext<'_>,
    ) -> Result<(), ConnectionError> {
        let increment = read_u31(payload.try_into().map_err(|_| BAD_SIZE)?);
        // Returning the credit for data is no overhead. It is due twice: to a stream and to the connection.
        let returned = self.sender.returned + u64::from(increment);
        if increment > 0 && returned <= 2 * self.sender.sent {
            self.sender.returned = returned;
        } else {
            self.charge_frame(context.service);
        }
        let widen = |window: &mut i64| {
            *window += i64::from(increment);
            match increment {
                0 => Err(ErrorCode::Protocol),
                _ if *window > MAX_WINDOW.into() => Err(ErrorCode::FlowControl),
                _ => Ok(()),
            }
        };
        if id == 0 {
            return widen(&mut self.sender.window).map_err(|code| match code {
                ErrorCode::FlowControl => WINDOW_OVERFLOW,
                _ => fault!(Protocol, "a WINDOW_UPDATE frame adds nothing"),
            });
        }
        if let Some(at) = self.find(id)? {
            self.with_stream(at, context, |stream, _| widen(&mut stream.send.window));
        }
        Ok(())
    }

    fn handle_reset(
        &mut self,
        id: u32,
        payload: &[u8],
        context: &mut ConnContext<'_>,
    ) -> Result<(), ConnectionError> {
        if payload.len() != 4 {
            return Err(BAD_SIZE);
        }
        // The request has come in the same read, so the client has not waited for an answer at all.
        let is_immediate = id > self.highest_before_input;
        match self.find(id)? {
            Some(at) => {
                if is_immediate || self.streams[at].send.state == SendState::AwaitingHead {
                    self.charge_waste(Waste::Handler, context.service);
                }
                self.streams[at].close();
                self.closed_streams += 1;
            }
            None => {
                self.charge_frame(context.service);
                if is_immediate {
                    self.charge_waste(Waste::Request, context.service);
                }
            }
        }
        Ok(())
    }
}
