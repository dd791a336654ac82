//! The form with a callback.

use std::sync::mpsc::{Receiver, channel};

use corelane::websocket::{Event, Upgrade};
use corelane::{Limits, Router, Server, ServerHandle};
use tungstenite::Message;
use tungstenite::protocol::CloseFrame;

use super::{close_code, open};
use crate::common::websocket::upgrade;
use crate::common::{self, Client, PATIENCE, on_both_backends};

/// An echo that reports each event but the binary messages.
fn start(server: Server) -> (ServerHandle, Receiver<String>) {
    let (report, reports) = channel();
    let handle = common::start(server, move || {
        let report = report.clone();
        Router::new().get("/echo", move |req, reply| {
            let report = report.clone();
            let upgrade =
                Upgrade::new_inline(req)?.max_message_size(1 << 20).protocols(["v3", "v2", "v1"]);
            let protocol = upgrade.selected_protocol().unwrap_or("none").to_owned();
            upgrade.accept_inline(reply.header("X-Room", "1"), move |socket, event| match event {
                Event::Open => _ = report.send(format!("open with {protocol}")),
                Event::Text("leave") => {
                    socket.send_text("before");
                    socket.close(4000, "bye");
                    socket.send_text("after");
                }
                Event::Text("panic") => panic!("on purpose"),
                Event::Text("large") => {
                    socket.send_binary(&[0; 100_000]);
                    let _ = report.send("large".to_owned());
                }
                Event::Text(text) => socket.send_text(text),
                Event::Binary(bytes) => socket.send_binary(bytes),
                Event::Closed(closed) => {
                    let _ = report.send(format!("{} {}", closed.code(), closed.reason()));
                }
                _ => unreachable!(),
            })
        })
    });
    (handle, reports)
}

#[track_caller]
fn assert_closed_once(reports: &Receiver<String>, expected: &str) {
    assert_eq!(reports.recv_timeout(PATIENCE).unwrap(), "open with none");
    assert_eq!(reports.recv_timeout(PATIENCE).unwrap(), expected);
    assert!(reports.try_recv().is_err());
}

on_both_backends!(
    fn messages_of_every_size_come_back_in_order(backend: Backend) {
        let (server, reports) = start(common::server(backend));
        let mut socket = open(&server, "/echo");
        for len in [0, 1, 125, 126, 16_384, 65_535, 65_536, 1 << 20] {
            for message in [Message::text("é".repeat(len / 2)), Message::binary(vec![7; len])] {
                socket.send(message.clone()).unwrap();
                assert!(socket.read().unwrap() == message, "{len} bytes");
            }
        }
        (0..1000).for_each(|n| socket.write(Message::text(n.to_string())).unwrap());
        socket.close(Some(CloseFrame { code: 4001.into(), reason: "done".into() })).unwrap();
        (0..1000).for_each(|n| assert_eq!(socket.read().unwrap(), Message::text(n.to_string())));
        assert_eq!(close_code(&mut socket), 4001);
        assert_closed_once(&reports, "4001 done");
    }

    fn the_callback_hears_once_of_every_kind_of_end(backend: Backend) {
        let (server, reports) = start(common::server(backend).limits(|_| Limits::new()));

        let mut socket = open(&server, "/echo");
        socket.send(Message::text("leave")).unwrap();
        assert_eq!(socket.read().unwrap(), Message::text("before"));
        assert_eq!(close_code(&mut socket), 4000);
        assert_closed_once(&reports, "4000 bye");

        socket = open(&server, "/echo");
        socket.send(Message::text("panic")).unwrap();
        assert_eq!(close_code(&mut socket), 1011);
        assert_closed_once(&reports, "1011 ");

        socket = open(&server, "/echo");
        socket.send(Message::binary(vec![0; (1 << 20) + 1])).unwrap();
        assert_eq!(close_code(&mut socket), 1009);
        assert_closed_once(&reports, "1009 the message is too large");

        let mut client = Client::connect(server.local_addr());
        client.send(upgrade("/echo")).head();
        client.reset();
        assert_closed_once(&reports, "1006 the connection was lost");

        socket = open(&server, "/echo");
        let stopping = std::thread::spawn(|| server.shutdown());
        assert_eq!(close_code(&mut socket), 1001);
        drop(socket);
        stopping.join().unwrap().unwrap();
        assert_closed_once(&reports, "1001 the server is shutting down");
    }

    fn the_first_supported_subprotocol_that_is_offered_is_chosen(backend: Backend) {
        let (server, reports) = start(common::server(backend));
        for (offers, chosen) in [
            ("Sec-WebSocket-Protocol: v1, v2\r\n", Some("v2")),
            ("Sec-WebSocket-Protocol: v0\r\nSec-WebSocket-Protocol: v1\r\n", Some("v1")),
            ("Sec-WebSocket-Protocol: V1, v22\r\n", None),
            ("", None),
        ] {
            let mut client = Client::connect(server.local_addr());
            let head =
                client.send(upgrade("/echo").replace("Host:", &format!("{offers}Host:"))).head();
            assert_eq!((head.status, head.header("x-room")), (101, Some("1")));
            assert_eq!(head.header("sec-websocket-protocol"), chosen);
            let opened = reports.iter().find(|report| report.starts_with("open")).unwrap();
            assert_eq!(opened, format!("open with {}", chosen.unwrap_or("none")));
        }
    }

    fn a_request_that_is_no_upgrade_never_reaches_the_callback(backend: Backend) {
        let (server, reports) = start(common::server(backend));
        let mut client = Client::connect(server.local_addr());
        assert_eq!(client.get("/echo").status, 400);
        assert_eq!(client.send(upgrade("/echo").replace(": 13", ": 8")).response().status, 426);
        assert!(reports.try_recv().is_err());
    }

    fn a_client_that_does_not_read_is_not_read_either(backend: Backend) {
        let (server, reports) = start(common::server(backend));
        let mut socket = open(&server, "/echo");
        (0..1000).for_each(|_| socket.write(Message::text("large")).unwrap());
        socket.flush().unwrap();
        let mut total = 0;
        let sent = common::count_at_standstill(Client::connect(server.local_addr()), 300, || {
            total += reports.try_iter().count();
            total
        });
        assert!(sent < 300, "{sent} messages were made for a client that reads nothing");
        (0..1000).for_each(|_| assert_eq!(socket.read().unwrap().len(), 100_000));
    }
);
