//! Binary WebSocket messages, which the server echoes.

use anyhow::{Result, ensure};

use super::{Dialogue, Expect, SERVER_NAME};
use crate::workloads::Workload;

const FINAL_BINARY: u8 = 0x82;
const MASKED: u8 = 0x80;
const MASK: [u8; 4] = [0x5a, 0xc3, 0x17, 0x9e];

pub struct WebSocket<'a> {
    path: &'a str,
    /// A message as the client sends it, and as the server has to.
    sent: Vec<u8>,
    echo: Vec<u8>,
    state: State,
}

enum State {
    /// With what has come of the reply to the upgrade.
    Upgrading(Vec<u8>),
    /// With the number of bytes that have come of the next echo.
    Open(usize),
}

impl<'a> WebSocket<'a> {
    pub fn new(workload: &'a Workload) -> Self {
        let payload = match &workload.expect {
            Expect::Exactly(bytes) => bytes,
            Expect::Containing(text) => text.as_bytes(),
        };
        let mut echo = vec![FINAL_BINARY];
        match u16::try_from(payload.len()).expect("a message is shorter than 64 KiB") {
            len @ ..126 => echo.push(len as u8),
            len => echo.extend([126].into_iter().chain(len.to_be_bytes())),
        }
        let mut sent = [&echo[..], &MASK].concat();
        sent[1] |= MASKED;
        sent.extend(payload.iter().zip(MASK.iter().cycle()).map(|(byte, mask)| byte ^ mask));
        echo.extend_from_slice(payload);
        Self { path: &workload.path, sent, echo, state: State::Upgrading(Vec::new()) }
    }
}

impl Dialogue for WebSocket<'_> {
    fn open(&mut self, out: &mut Vec<u8>) -> usize {
        let request = format!(
            "GET {} HTTP/1.1\r\nHost: {SERVER_NAME}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
             Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: c2l4dGVlbiBieXRlcy4uLg==\r\n\r\n",
            self.path
        );
        out.extend_from_slice(request.as_bytes());
        1
    }

    fn ask(&mut self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.sent);
    }

    fn feed(&mut self, mut input: &[u8], _out: &mut Vec<u8>) -> Result<usize> {
        match &mut self.state {
            State::Upgrading(head) => {
                head.extend_from_slice(input);
                if !head.windows(4).any(|bytes| bytes == b"\r\n\r\n") {
                    return Ok(0);
                }
                ensure!(head.starts_with(b"HTTP/1.1 101"), "no upgrade: {}", head.escape_ascii());
                self.state = State::Open(0);
                Ok(1)
            }
            State::Open(received) => {
                let mut complete = 0;
                while !input.is_empty() {
                    let missing = &self.echo[*received..];
                    let (piece, rest) = input.split_at(missing.len().min(input.len()));
                    ensure!(missing.starts_with(piece), "an echo differs from its message");
                    *received = (*received + piece.len()) % self.echo.len();
                    complete += usize::from(*received == 0);
                    input = rest;
                }
                Ok(complete)
            }
        }
    }
}

#[test]
fn only_an_exact_echo_counts() {
    let workload = crate::workloads::named("ws");
    let (mut client, out) = (WebSocket::new(&workload), &mut Vec::new());
    assert_eq!(client.feed(b"HTTP/1.1 101 Switching Protocols\r\n\r\n", out).unwrap(), 1);
    let (echoes, still_masked) = (client.echo.repeat(3), client.sent.clone());
    assert_eq!(echoes.chunks(5).map(|it| client.feed(it, out).unwrap()).sum::<usize>(), 3);
    assert!(client.feed(&still_masked, out).is_err());
}
