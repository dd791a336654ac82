//! An echo answers a client's frames as one on tungstenite does, however the bytes are split.

use std::io::{self, Read, Write};

use corelane::internal::Session;
use corelane::websocket::{Event, Upgrade};
use corelane::{Limits, Router};
use proptest::prelude::*;
use tungstenite::protocol::{Role, WebSocketConfig};
use tungstenite::{Error, Message, WebSocket};

use crate::common::websocket::{FINAL, frame, upgrade};

const MAX_MESSAGE: usize = 70_000;

/// A message in up to four fragments, which may have pings between them.
fn message() -> impl Strategy<Value = Vec<u8>> {
    let repeats = prop_oneof![20 => Just(1), 4 => 1..40usize, 1 => 500..4000usize];
    let payload = prop_oneof![
        10 => "\\PC{0,20}".prop_map(|text| (1, text.into_bytes())),
        10 => prop::collection::vec(any::<u8>(), 0..40).prop_map(|bytes| (2, bytes)),
        1 => prop::collection::vec(any::<u8>(), 0..4).prop_map(|bytes| (1, bytes)),
    ];
    let cuts = prop::collection::vec((any::<prop::sample::Index>(), any::<bool>()), 0..4);
    (payload, repeats, cuts, any::<[u8; 4]>()).prop_map(
        |((mut opcode, unit), repeats, cuts, mask)| {
            let payload = unit.repeat(repeats);
            let (mut rest, mut wire) = (&payload[..], Vec::new());
            for (cut, pings) in cuts {
                let fragment = rest.split_off(..cut.index(rest.len() + 1)).unwrap();
                wire.extend(frame(std::mem::take(&mut opcode), fragment, mask));
                if pings {
                    wire.extend(frame(FINAL | 9, &mask, mask));
                }
            }
            wire.extend(frame(FINAL | opcode, rest, mask));
            wire
        },
    )
}

/// Mostly messages, and now and then a frame with any first byte.
fn conversation() -> impl Strategy<Value = Vec<u8>> {
    let first_byte = prop_oneof![any::<u8>(), (0..11u8), (0..11u8).prop_map(|it| FINAL | it)];
    let stray = (first_byte, "[ -~]{0,130}", any::<[u8; 4]>())
        .prop_map(|(first_byte, text, mask)| frame(first_byte, text.as_bytes(), mask));
    let items = prop::collection::vec(prop_oneof![8 => message(), 1 => stray], 0..12);
    items.prop_map(|items| [items.concat(), frame(FINAL | 8, &[], [0; 4])].concat())
}

/// Reads from a slice, and drops what is written.
struct Recording<'a>(&'a [u8]);

impl Read for Recording<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Recording<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// What an echo has to send before its close, and whether that close is for a fault.
fn expected(wire: &[u8]) -> (Vec<Message>, bool) {
    let config = WebSocketConfig::default().max_message_size(Some(MAX_MESSAGE));
    let mut server = WebSocket::from_raw_socket(Recording(wire), Role::Server, Some(config));
    let mut answers = Vec::new();
    loop {
        match server.read() {
            Ok(Message::Ping(payload)) => answers.push(Message::Pong(payload)),
            Ok(Message::Pong(_)) => {}
            // A stray close has printable bytes for its code, and no such code may be sent.
            Ok(Message::Close(frame)) => return (answers, frame.is_some()),
            Ok(message) => answers.push(message),
            Err(Error::Protocol(_) | Error::Utf8(_) | Error::Capacity(_)) => {
                return (answers, true);
            }
            Err(error) => panic!("{error}"),
        }
    }
}

fn actual(wire: &[u8], read_sizes: &[usize]) -> (Vec<Message>, bool) {
    let router = Router::new().get("/", |req, reply| {
        let upgrade = Upgrade::new_inline(req)?.max_message_size(MAX_MESSAGE);
        upgrade.accept_inline(reply, |socket, event| match event {
            Event::Text(text) => socket.send_text(text),
            Event::Binary(bytes) => socket.send_binary(bytes),
            _ => {}
        })
    });
    let mut session = Session::new(router, Limits::new());
    assert!(session.feed(upgrade("/").as_bytes()).parts(0).concat().starts_with(b"HTTP/1.1 101"));
    let (mut rest, mut output) = (wire, Vec::new());
    for &size in read_sizes.iter().cycle() {
        let read = rest.split_off(..size.min(rest.len())).unwrap();
        output.extend(session.feed(read).parts(0).concat());
        if rest.is_empty() {
            break;
        }
    }
    assert!(session.is_over());
    assert_eq!(session.held_bytes(), 0);

    let mut client = WebSocket::from_raw_socket(Recording(&output), Role::Client, None);
    let mut answers = Vec::new();
    loop {
        match client.read().unwrap() {
            Message::Close(frame) => return (answers, frame.is_some()),
            message => answers.push(message),
        }
    }
}

proptest! {
    #![proptest_config(crate::config())]

    #[test]
    fn an_echo_answers_as_one_on_tungstenite_does(
        wire in conversation(),
        read_sizes in prop::collection::vec(prop_oneof![1..20usize, 1..100_000usize], 1..6),
    ) {
        let (actual, has_failed) = actual(&wire, &read_sizes);
        let (expected, must_fail) = expected(&wire);
        prop_assert_eq!(has_failed, must_fail);
        // tungstenite finds that a message is too large only at the end of a fragment, and a text
        // that is cut inside a bad character only with the next one. It may answer pings meanwhile.
        prop_assert!(expected.starts_with(&actual));
        prop_assert!(expected[actual.len()..].iter().all(|late| must_fail && late.is_pong()));
    }
}
