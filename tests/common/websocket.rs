//! WebSocket frame by frame, for what no ordinary client would send or show.

#![allow(dead_code)]

use std::io::{self, Read};

/// In a frame's first byte, beside its opcode.
pub const FINAL: u8 = 0x80;

// The opcodes.
pub const TEXT: u8 = 1;
pub const BINARY: u8 = 2;
pub const CLOSE: u8 = 8;
pub const PONG: u8 = 10;

/// A mask that changes nothing.
pub const NO_MASK: [u8; 4] = [0; 4];

/// The request that opens a socket over HTTP/1.1. Its key is that of RFC 6455, 1.3.
pub fn upgrade(path: &str) -> String {
    format!(
        "GET {path} HTTP/1.1\r\nHost: a\r\nConnection: keep-alive, Upgrade\r\nUpgrade: WebSocket\r\n\
         Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\nSec-WebSocket-Version: 13\r\n\r\n"
    )
}

/// What comes before a payload of `len` bytes.
pub fn header(first_byte: u8, len: usize, mask: [u8; 4]) -> Vec<u8> {
    let length = match len {
        ..126 => vec![0x80 | len as u8],
        126..65_536 => [&[0x80 | 126][..], &(len as u16).to_be_bytes()].concat(),
        _ => [&[0x80 | 127][..], &len.to_be_bytes()].concat(),
    };
    [&[first_byte][..], &length, &mask].concat()
}

pub fn frame(first_byte: u8, payload: &[u8], mask: [u8; 4]) -> Vec<u8> {
    let masked = payload.iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask);
    header(first_byte, payload.len(), mask).into_iter().chain(masked).collect()
}

pub fn text(text: &str) -> Vec<u8> {
    frame(FINAL | TEXT, text.as_bytes(), NO_MASK)
}

/// Reads the server's next message, and passes over its pings and pongs. A close is an error.
pub fn read_message(stream: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut read = |len: usize| {
        let mut bytes = vec![0; len];
        stream.read_exact(&mut bytes).map(|()| bytes)
    };
    let number = |bytes: Vec<u8>| bytes.iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte));
    let mut message = Vec::new();
    loop {
        let header = read(2)?;
        let len = match header[1] {
            126 => number(read(2)?),
            127 => number(read(8)?),
            len => len.into(),
        };
        let payload = read(len)?;
        match header[0] & !FINAL {
            ..CLOSE => message.extend(payload),
            CLOSE => return Err(io::ErrorKind::ConnectionAborted.into()),
            _ => continue,
        }
        if header[0] & FINAL != 0 {
            return Ok(message);
        }
    }
}
