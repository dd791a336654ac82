//! HTTP/2 streams that wait. One connection can have hundreds, so the allowance for each connection
//! does not cover them: the account has to know what they really hold.

#![cfg(feature = "files")]

use std::fs::File;
use std::net::TcpStream;

use corelane::Backend;

use super::server::Bounded;
use crate::common::http2::*;
use crate::{KIB, MIB};

const STREAMS: usize = 150;
/// For the connections themselves, the worker's pools and the threads that read the disk.
const UNCOUNTED: usize = 3 * MIB;

/// Opens [`STREAMS`] streams without a window on each of `connections`. `request` makes the frames
/// of the stream with that id. With a `status`, the test waits until each has a head with it.
fn assert_counted(connections: usize, request: impl Fn(u32) -> Vec<u8>, status: Option<u16>) {
    let folder = tempfile::tempdir().unwrap();
    let create = |name: &str, len: usize| {
        File::create(folder.path().join(name)).unwrap().set_len(len as u64).unwrap();
    };
    create("large", MIB);
    for id in ids(1, STREAMS) {
        create(&id.to_string(), 250 * KIB);
    }
    let variables =
        [("SUBJECT_FOLDER", folder.path().to_str().unwrap()), ("CORELANE_ACCESS_LOG", "/dev/null")];
    let server = Bounded::start_with(Backend::Epoll, 200 * MIB, &variables);
    let at_rest = server.live();
    let mut clients = Vec::new();
    for _ in 0..connections {
        let mut client =
            RawClient::new(TcpStream::connect(server.addresses[0]).unwrap(), opening(0));
        for id in ids(1, STREAMS) {
            client.send(request(id));
        }
        let last = 2 * STREAMS as u32 + 1;
        client.send(get(last, "/tag/a"));
        client.read_until(|seen| seen.answer(last).status == 200);
        if let Some(status) = status {
            client.read_until(|seen| ids(1, STREAMS).all(|id| seen.answer(id).status == status));
        }
        clients.push(client);
    }
    let (grown, held) = (server.live().saturating_sub(at_rest), server.held());
    println!("grown by {} KiB, with {} KiB in the account", grown / KIB, held / KIB);
    assert!(grown <= held * 5 / 4 + UNCOUNTED, "the streams hold more than is counted");
    server.witness.finish();
}

fn get_with(id: u32, path: &str, fields: &[u8]) -> Vec<u8> {
    headers(id, &[&block("GET", path), fields].concat(), END_STREAM)
}

fn short_fields() -> Vec<u8> {
    (0..120).flat_map(|index| field(&format!("h{index}"), "")).collect()
}

#[test]
fn waiting_handlers_count_with_their_tasks() {
    assert_counted(100, |id| get(id, "/wait/a"), None);
}

#[test]
fn many_short_headers_count_with_their_map() {
    let fields = short_fields();
    assert_counted(8, |id| get_with(id, "/wait/a", &fields), None);
}

#[test]
fn unread_trailers_count() {
    let fields = short_fields();
    assert_counted(8, |id| [post(id, "/unread"), headers(id, &fields, END_STREAM)].concat(), None);
}

#[test]
fn long_path_counts_with_its_copies_for_the_parameters_and_the_log() {
    let path = format!("/wait/{}", "a".repeat(15_000));
    assert_counted(6, |id| get(id, &path), None);
}

#[cfg(feature = "gzip")]
#[test]
fn decoder_counts_after_its_body_has_arrived() {
    let head = [block("POST", "/unread"), field("content-encoding", "gzip")].concat();
    assert_counted(5, |id| [headers(id, &head, 0), data(id, b"\x1f", END_STREAM)].concat(), None);
}

#[test]
fn idle_websockets_count() {
    let head = websocket_block("/socket");
    assert_counted(100, |id| headers(id, &head, 0), Some(200));
}

#[test]
fn parts_of_a_multipart_reply_count() {
    let ranges: Vec<_> = (0..200).map(|index| format!("{0}-{0}", 2 * index)).collect();
    let range = field("range", &format!("bytes={}", ranges.join(",")));
    assert_counted(4, |id| get_with(id, "/files/large", &range), Some(206));
}

#[test]
fn range_of_a_small_file_does_not_keep_the_rest() {
    let range = field("range", "bytes=0-0");
    assert_counted(1, |id| get_with(id, &format!("/files/{id}"), &range), Some(206));
}
