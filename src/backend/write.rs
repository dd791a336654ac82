//! Writing output to a non-blocking socket. Both backends do so for a send that has stalled, for
//! one that is not in one piece, and for a connection's last.

use std::io::{self, ErrorKind, IoSlice};
use std::net::Shutdown;

use socket2::Socket;

use super::interface::IoEvent;
use super::table::ConnId;
use crate::buffer::Output;
use crate::sys;

/// Starts a send, and returns `output` if the socket has taken all of it. Otherwise the error is
/// the event to report, and a send that has stalled is put in `slot`.
#[inline(always)]
pub(super) fn write_or_stall(
    slot: &mut Option<Box<StalledSend>>,
    socket: &Socket,
    conn: ConnId,
    output: Output,
) -> Result<Output, IoEvent> {
    debug_assert!(slot.is_none(), "a connection has one send at a time");
    match write(socket, &output, 0) {
        Ok(len) if len == output.len() => Ok(output),
        Ok(len) => {
            *slot = Some(StalledSend::new(output, len));
            Err(IoEvent::Stalled(conn))
        }
        Err(error) => Err(failure(conn, &error)),
    }
}

#[cold]
fn failure(conn: ConnId, error: &io::Error) -> IoEvent {
    match error.kind() {
        ErrorKind::UnexpectedEof => IoEvent::Truncated(conn),
        _ => IoEvent::Failed(conn),
    }
}

/// Writes from `offset` on until the socket is full, and returns how far that got. If it is not
/// the end, the socket reports when it has room again.
#[inline(always)]
fn write(socket: &Socket, output: &Output, mut offset: usize) -> io::Result<usize> {
    let result = match output.contiguous() {
        Some(bytes) => sys::socket::send(socket, &bytes[offset..]).map(|len| offset += len),
        None => write_parts(socket, output, &mut offset),
    };
    match result {
        Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
        _ => Ok(offset),
    }
}

#[inline(never)]
fn write_parts(socket: &Socket, output: &Output, offset: &mut usize) -> io::Result<()> {
    let Some((before, file, after)) = output.around_file() else {
        let parts = output.parts(*offset).map(IoSlice::new);
        *offset += socket.send_vectored_with_flags(&parts, libc::MSG_NOSIGNAL)?;
        return Ok(());
    };
    // A short `sendfile` does not prove that the socket is full, so go on until it says so.
    while *offset < output.len() {
        let len = match offset.checked_sub(before.len()) {
            None => socket.send_with_flags(&before[*offset..], libc::MSG_NOSIGNAL | libc::MSG_MORE),
            Some(done) if done < file.len => sys::socket::send_file(
                socket,
                &file.file,
                file.start + done as u64,
                file.len - done,
            ),
            Some(done) => sys::socket::send(socket, &after[done - file.len..]),
        };
        match len? {
            // The file has become shorter than its reply announced.
            0 => return Err(ErrorKind::UnexpectedEof.into()),
            len => *offset += len,
        }
    }
    Ok(())
}

/// Tries to put the last bytes and the FIN into one segment, and returns whether all is sent. If
/// not, `output` keeps the rest.
pub(super) fn write_last(socket: &Socket, output: &mut Output) -> bool {
    let Some(bytes) = output.contiguous() else { return false };
    let len = socket.send_with_flags(bytes, libc::MSG_NOSIGNAL | libc::MSG_MORE).unwrap_or(0);
    if len < bytes.len() {
        output.buffer.drain(..len);
        return false;
    }
    // A close alone would drop what is held back, if more input had come. If this fails, the
    // connection is dead.
    let _ = socket.shutdown(Shutdown::Write);
    true
}

/// A send that waits for the peer.
pub(super) struct StalledSend {
    output: Output,
    offset: usize,
}

impl StalledSend {
    pub(super) fn new(output: Output, offset: usize) -> Box<Self> {
        Box::new(Self { output, offset })
    }

    pub(super) fn offset(&self) -> usize {
        self.offset
    }

    /// Continues the send in `slot`, if there is one. Returns an event if the send has finished,
    /// failed or made progress.
    #[inline(never)]
    pub(super) fn resume(
        slot: &mut Option<Box<Self>>,
        socket: &Socket,
        conn: ConnId,
    ) -> Option<IoEvent> {
        let mut send = slot.take()?;
        let offset = match write(socket, &send.output, send.offset) {
            Ok(offset) => offset,
            Err(error) => return Some(failure(conn, &error)),
        };
        if offset == send.output.len() {
            return Some(IoEvent::Sent(conn, send.output));
        }
        let has_moved = send.offset < offset;
        send.offset = offset;
        *slot = Some(send);
        has_moved.then_some(IoEvent::Stalled(conn))
    }
}
