//! The bounded pipe in memory that tungstenite takes for a socket.

use std::collections::VecDeque;
use std::io::{self, Cursor, Read, Write};

use tungstenite::protocol::frame::FrameHeader;

/// The longest frame header: RFC 6455, 5.2.
const LONGEST_HEADER: usize = 14;

/// No read goes past the end of a frame. So after a message tungstenite holds no input, and can be
/// replaced to free its buffer.
#[derive(Default)]
pub(super) struct Pipe {
    pub(super) input: VecDeque<u8>,
    pub(super) output: Vec<u8>,
    /// Bytes that tungstenite has read since it last gave a message.
    pub(super) unfinished: usize,
    /// What it has read of a frame's header, while that is not whole.
    header: Vec<u8>,
    /// How much it may read before the next look at a header.
    allowed: usize,
}

impl Pipe {
    /// How much of the input belongs to the frame whose header is next, or was begun.
    fn measure_frame(&mut self) -> usize {
        let known = self.header.len();
        self.header.extend(self.input.iter().take(LONGEST_HEADER - known));
        let mut cursor = Cursor::new(&self.header);
        let len = match FrameHeader::parse(&mut cursor) {
            Ok(None) => return self.header.len() - known,
            Ok(Some((_, payload))) => payload.saturating_add(cursor.position()),
            // tungstenite is about to find the same fault.
            Err(_) => u64::MAX,
        };
        self.header.clear();
        len as usize - known
    }
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.input.is_empty() {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        if self.allowed == 0 {
            self.allowed = self.measure_frame();
        }
        let most = self.allowed.min(buffer.len());
        let len = self.input.read(&mut buffer[..most])?;
        (self.allowed, self.unfinished) = (self.allowed - len, self.unfinished + len);
        Ok(len)
    }
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.output.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_ends_with_its_frame_however_the_input_is_split() {
        let long = [&b"\x82\xfe\x01\x00mask"[..], &[7; 256]].concat();
        let frames = [&b"\x89\x80mask"[..], &long, b"\x81\x82maskhi"];
        let ends = [6, 6 + long.len(), 14 + long.len()];
        for piece in 1..40 {
            let (mut pipe, mut stops) = (Pipe::default(), Vec::new());
            for input in frames.concat().chunks(piece) {
                pipe.input.extend(input);
                while pipe.read(&mut [0; 100]).is_ok() {
                    stops.push(pipe.unfinished);
                }
            }
            assert!(ends.iter().all(|end| stops.contains(end)), "{piece}: {stops:?}");
        }
    }
}
