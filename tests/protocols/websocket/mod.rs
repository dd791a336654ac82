mod broadcast;
mod inline;
mod last_answers;
mod stream_and_sink;

use std::io::Read;
use std::net::TcpStream;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use corelane::websocket::{self, Upgrade};
use corelane::{Limits, Router, Server, ServerHandle};
use tungstenite::{Message, WebSocket};

use crate::common::websocket::{text, upgrade};
use crate::common::{self, Client, PATIENCE, on_both_backends};

/// `/echo` reports how its socket ended, and `/flood` each message that it has queued.
fn start(server: Server) -> (ServerHandle, Receiver<Option<u16>>) {
    let (report, reports) = channel();
    let handle = common::start(server, move || {
        let (ended, queued) = (report.clone(), report.clone());
        Router::new()
            .get_async("/echo", async move |req| {
                let ended = ended.clone();
                Ok(Upgrade::new(&req)?.max_message_size(1 << 20).accept(async move |mut socket| {
                    let end = loop {
                        match socket.recv().await {
                            Ok(Some(websocket::Message::Text(text))) if text == "leave" => {
                                return socket.close(4000, "bye");
                            }
                            Ok(Some(websocket::Message::Text(text))) if text == "panic" => {
                                panic!("on purpose")
                            }
                            Ok(Some(message)) => _ = socket.send(message).await,
                            end => break end,
                        }
                    };
                    let _ = ended.send(end.err().map(|closed| closed.code()));
                }))
            })
            .get_async("/flood", async move |req| {
                let queued = queued.clone();
                Ok(Upgrade::new(&req)?.accept(async move |mut socket| {
                    while socket
                        .send(websocket::Message::Binary(vec![0; 100_000].into()))
                        .await
                        .is_ok()
                    {
                        let _ = queued.send(None);
                    }
                }))
            })
    });
    (handle, reports)
}

fn open(server: &ServerHandle, path: &str) -> WebSocket<TcpStream> {
    let stream = Client::connect(server.local_addr()).0.into_inner();
    tungstenite::client(format!("ws://site{path}"), stream).unwrap().0
}

#[track_caller]
fn close_code(socket: &mut WebSocket<TcpStream>) -> u16 {
    let Message::Close(Some(frame)) = socket.read().unwrap() else { panic!("no close frame") };
    assert!(socket.read().is_err());
    frame.code.into()
}

on_both_backends!(
    fn a_socket_does_not_keep_the_memory_of_a_large_message(backend: Backend) {
        let mut command = common::example("async_service");
        let server = common::Process::start(command.env("CORELANE_BACKEND", backend.to_string()));
        let _sockets: Vec<_> = (0..50)
            .map(|_| {
                let mut socket =
                    tungstenite::client("ws://site/ws", server.connect().0.into_inner()).unwrap().0;
                socket.send(Message::text("a".repeat(1 << 20))).unwrap();
                assert_eq!(socket.read().unwrap().len(), 1 << 20);
                socket
            })
            .collect();
        common::eventually("the memory is free", || server.memory("RssAnon") < 25 << 20);
    }

    fn a_client_that_leaves_behind_unread_frames_is_noticed(backend: Backend) {
        let (report, reports) = channel();
        let deaf = move || {
            let report = report.clone();
            Router::new().get_async("/echo", async move |req| {
                let report = report.clone();
                Ok(Upgrade::new(&req)?.accept(async move |mut socket| {
                    tokio::time::sleep(Duration::from_secs(1)).await;
                    report.send(socket.ping().await.is_err()).unwrap();
                }))
            })
        };
        let limits = |it: Limits| it.idle_timeout(Duration::from_millis(200));
        let server = common::start(common::server(backend).limits(limits), deaf);
        let mut client = Client::connect(server.local_addr());
        client.send(upgrade("/echo")).head();
        client.send(text("hi").repeat(1000));
        drop(client);
        assert_eq!(reports.recv_timeout(PATIENCE), Ok(true));
    }

    fn messages_and_pings_come_back_and_a_close_is_answered(backend: Backend) {
        let (server, reports) = start(common::server(backend));
        let mut socket = open(&server, "/echo");
        for message in
            [Message::text("héllo"), Message::binary(vec![]), Message::binary(vec![7; 1 << 20])]
        {
            socket.send(message.clone()).unwrap();
            assert!(socket.read().unwrap() == message);
        }
        (0..1000).for_each(|n| socket.write(Message::text(n.to_string())).unwrap());
        socket.send(Message::Ping("there?".into())).unwrap();
        (0..1000).for_each(|n| assert_eq!(socket.read().unwrap(), Message::text(n.to_string())));
        assert_eq!(socket.read().unwrap(), Message::Pong("there?".into()));
        socket.close(None).unwrap();
        assert!(socket.read().unwrap().is_close());
        assert_eq!(reports.recv_timeout(PATIENCE), Ok(None));
    }

    fn a_frame_in_the_same_read_as_the_request_is_not_lost(backend: Backend) {
        let (server, reports) = start(common::server(backend));
        let mut client = Client::connect(server.local_addr());
        let head = client.send([upgrade("/echo").into_bytes(), text("hi")].concat()).head();
        assert_eq!(
            (head.status, head.header("sec-websocket-accept")),
            (101, Some("s3pPLMBiTxaQ9kYGzzhZRbK+xOo="))
        );
        let mut frame = [0; 4];
        client.0.read_exact(&mut frame).unwrap();
        assert_eq!(&frame, b"\x81\x02hi");
        client.reset();
        assert_eq!(reports.recv_timeout(PATIENCE), Ok(Some(1006)));
    }

    fn a_request_that_is_no_upgrade_is_refused(backend: Backend) {
        let (server, _) = start(common::server(backend));
        let mut client = Client::connect(server.local_addr());
        for (old, new, status) in [
            ("WebSocket\r", "h2c\r", 400),
            (", Upgrade", "", 400),
            ("ZQ==", "", 400),
            ("ZQ==", "!!==", 400),
            (": 13", ": 8", 426),
        ] {
            assert_eq!(client.send(upgrade("/echo").replace(old, new)).response().status, status);
        }
    }

    fn each_end_has_its_close_code(backend: Backend) {
        let (server, _) = start(common::server(backend));
        let messages = [
            Message::text("leave"),
            Message::text("panic"),
            Message::binary(vec![0; (1 << 20) + 1]),
        ];
        for (message, code) in messages.into_iter().zip([4000, 1011, 1009]) {
            let mut socket = open(&server, "/echo");
            socket.send(message).unwrap();
            assert_eq!(close_code(&mut socket), code);
        }
    }

    fn a_shutdown_closes_with_going_away(backend: Backend) {
        let (server, reports) = start(common::server(backend).limits(|_| Limits::new()));
        let mut socket = open(&server, "/echo");
        let stopping = std::thread::spawn(|| server.shutdown());
        assert_eq!(close_code(&mut socket), 1001);
        drop(socket);
        stopping.join().unwrap().unwrap();
        assert_eq!(reports.recv_timeout(PATIENCE), Ok(None));
    }

    fn a_shutdown_closes_a_socket_whose_handler_reads_nothing(backend: Backend) {
        let deaf = || {
            Router::new().get_async("/", async |req| {
                Ok(Upgrade::new(&req)?.accept(async |_socket| std::future::pending().await))
            })
        };
        let server = common::start(common::server(backend).limits(|_| Limits::new()), deaf);
        let mut socket = open(&server, "/");
        socket.send(Message::text("unread")).unwrap();
        let _stopping = std::thread::spawn(|| server.shutdown());
        assert_eq!(close_code(&mut socket), 1001);
    }

    fn a_message_that_is_never_finished_times_out(backend: Backend) {
        let (server, reports) = start(
            common::server(backend)
                .limits(|_| common::limits().body_total_timeout(Duration::from_millis(100))),
        );
        let mut client = Client::connect(server.local_addr());
        client.send(upgrade("/echo")).head();
        client.send([&b"\x82\xfe\xff\xff\0\0\0\0"[..], &[0; 10_000]].concat());
        assert_eq!(reports.recv_timeout(PATIENCE), Ok(Some(1008)));
    }

    fn a_silent_client_is_pinged_and_dropped_only_if_it_does_not_answer(backend: Backend) {
        let (server, reports) = start(
            common::server(backend)
                .limits(|_| common::limits().idle_timeout(Duration::from_secs(2))),
        );
        let (mut alive, _dead) = (open(&server, "/echo"), open(&server, "/echo"));
        (0..3).for_each(|_| assert!(alive.read().unwrap().is_ping()));
        assert_eq!(reports.try_iter().collect::<Vec<_>>(), [Some(1001)]);
    }

    fn a_client_that_does_not_read_holds_up_the_sender(backend: Backend) {
        let (server, reports) = start(common::server(backend));
        let mut socket = open(&server, "/flood");
        let mut total = 0;
        let queued = common::count_at_standstill(Client::connect(server.local_addr()), 300, || {
            total += reports.try_iter().count();
            total
        });
        assert!(queued < 300, "{queued} messages were queued for a client that reads nothing");
        (0..400).for_each(|_| assert_eq!(socket.read().unwrap().len(), 100_000));
    }
);
