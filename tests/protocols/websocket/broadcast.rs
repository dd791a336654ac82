//! Sending to many sockets.

use std::collections::HashSet;
use std::net::TcpStream;

use corelane::websocket::{self, Broadcast, Event, Upgrade};
use corelane::{Limits, Router, Server, ServerHandle};
use tungstenite::{Message, WebSocket};

use super::{close_code, open};
use crate::common::{self, on_both_backends};

/// A socket is first told its worker's thread. All that it says goes to `room`, except "quit" and "burst".
fn start(server: Server, room: &Broadcast) -> ServerHandle {
    let room = room.clone();
    common::start(server, move || {
        let room = room.clone();
        Router::new().get("/", move |req, reply| {
            let room = room.clone();
            Upgrade::new_inline(req)?.accept_inline(reply, move |socket, event| match event {
                Event::Open => {
                    socket.subscribe(&room);
                    socket.subscribe(&room);
                    socket.send_text(&format!("{:?}", std::thread::current().id()));
                }
                Event::Text("quit") => socket.unsubscribe(&room),
                Event::Text("burst") => {
                    let message = websocket::Message::Binary(vec![0; 1 << 20].into());
                    (0..20).for_each(|_| room.send(message.clone()));
                }
                Event::Text(text) => room.send(websocket::Message::Text(text.to_owned())),
                Event::Binary(bytes) => socket.send_binary(bytes),
                _ => {}
            })
        })
    })
}

fn join(server: &ServerHandle) -> WebSocket<TcpStream> {
    let mut socket = open(server, "/");
    socket.read().unwrap();
    socket
}

fn read_text(socket: &mut WebSocket<TcpStream>) -> String {
    socket.read().unwrap().into_text().unwrap().to_string()
}

/// A hundred times what a client says goes to `room`, by a POST or by either kind of socket. A
/// socket is told "next" before that, which overtakes all that waits in the room.
fn amplifier(room: &Broadcast) -> impl Fn() -> Router + Send + Sync + use<> {
    let room = room.clone();
    let amplify = |room: &Broadcast, text: &str| {
        (0..100).for_each(|_| room.send(websocket::Message::Text(text.repeat(1000))));
    };
    move || {
        let (inline, task, posted) = (room.clone(), room.clone(), room.clone());
        Router::new()
            .post("/", move |_req, reply| {
                amplify(&posted, "x");
                reply.empty()
            })
            .get("/inline", move |req, reply| {
                let room = inline.clone();
                Upgrade::new_inline(req)?.accept_inline(reply, move |socket, event| match event {
                    Event::Open => socket.subscribe(&room),
                    Event::Text(text) => {
                        socket.send_text("next");
                        amplify(&room, text);
                    }
                    _ => {}
                })
            })
            .get_async("/async", async move |req| {
                let room = task.clone();
                Ok(Upgrade::new(&req)?.accept(async move |mut socket| {
                    socket.subscribe(&room);
                    while let Ok(Some(websocket::Message::Text(text))) = socket.recv().await {
                        let _ = socket.send(websocket::Message::Text("next".into())).await;
                        amplify(&room, &text);
                    }
                }))
            })
    }
}

on_both_backends!(
    fn a_sender_waits_for_the_worker_and_not_for_a_laggard(backend: Backend) {
        for path in ["/inline", "/async"] {
            let room = Broadcast::new();
            let server = common::start(common::server(backend), amplifier(&room));
            let (mut sender, mut laggard) = (open(&server, path), open(&server, path));
            common::eventually("both have joined", || room.subscriber_count() == 2);
            while room.subscriber_count() == 2 {
                // So little fits the sockets, or the sender would at times be a laggard itself.
                (0..6).for_each(|_| sender.write(Message::text("x")).unwrap());
                sender.flush().unwrap();
                let (mut taken, mut delivered) = (0, 0);
                while delivered < 600 {
                    match read_text(&mut sender).as_str() {
                        "next" => taken += 1,
                        _ => delivered += 1,
                    }
                    assert!(taken <= delivered / 100 + 3, "{path} was read too far ahead");
                }
            }
            let end = std::iter::repeat_with(|| laggard.read().unwrap()).find(Message::is_close);
            assert!(matches!(end, Some(Message::Close(Some(it))) if u16::from(it.code) == 1008));
        }
    }

    fn a_client_that_posts_is_read_again_once_its_messages_are_delivered(backend: Backend) {
        let room = Broadcast::new();
        let server = common::start(common::server(backend), amplifier(&room));
        let mut reader = open(&server, "/inline");
        common::eventually("it has joined", || room.subscriber_count() == 1);
        let mut poster = common::Client::connect(server.local_addr());
        (0..10).for_each(|_| assert_eq!(poster.post("/", "").status, 200));
        (0..1000).for_each(|_| assert_eq!(read_text(&mut reader).len(), 1000));
    }

    fn messages_of_several_groups_arrive_in_the_order_of_sending(backend: Backend) {
        let rooms = [(); 3].map(|()| Broadcast::new());
        let joined = rooms.clone();
        let server = common::start(common::server(backend), move || {
            let rooms = joined.clone();
            Router::new().get_async("/", async move |req| {
                let rooms = rooms.clone();
                Ok(Upgrade::new(&req)?.accept(async move |mut socket| {
                    rooms.iter().for_each(|room| socket.subscribe(room));
                    let _ = socket.recv().await;
                    socket.unsubscribe(&rooms[0]);
                    let _ = socket.recv().await;
                }))
            })
        });
        let mut socket = open(&server, "/");
        common::eventually("it has joined", || rooms[2].subscriber_count() == 1);
        let say = |room: usize, text| rooms[room].send(websocket::Message::Text(text));
        (0..5000).for_each(|line| say(fastrand::usize(..3), line.to_string()));
        (0..5000).for_each(|line| assert_eq!(read_text(&mut socket), line.to_string()));

        socket.send(Message::text("leave")).unwrap();
        common::eventually("it has left", || rooms[0].subscriber_count() == 0);
        say(0, "unheard".into());
        say(1, "heard".into());
        assert_eq!(read_text(&mut socket), "heard");
    }

    fn subscribers_on_all_workers_get_every_message_once_and_in_one_order(backend: Backend) {
        let room = Broadcast::new();
        let server = start(common::server(backend).workers(3), &room);
        let mut sockets: Vec<_> = (0..9).map(|_| open(&server, "/")).collect();
        let threads: HashSet<_> = sockets.iter_mut().map(read_text).collect();
        assert!(threads.len() > 1, "the sockets are all on one worker");
        assert_eq!(room.subscriber_count(), 9);
        for line in 0..100 {
            for (sender, socket) in sockets.iter_mut().enumerate() {
                socket.send(Message::text(format!("{sender} {line:03}"))).unwrap();
            }
            room.send(websocket::Message::Text(format!("thread {line:03}")));
        }
        let mut heard = sockets
            .iter_mut()
            .map(|socket| (0..1000).map(|_| read_text(socket)).collect::<Vec<_>>());
        let first = heard.next().unwrap();
        assert_eq!(first.iter().collect::<HashSet<_>>().len(), 1000);
        assert!(first.iter().filter(|line| line.starts_with("4 ")).is_sorted());
        assert!(heard.all(|lines| lines == first));

        drop(sockets);
        common::eventually("all have left", || room.subscriber_count() == 0);
    }

    fn a_subscriber_that_does_not_read_is_closed_and_holds_up_nobody(backend: Backend) {
        let room = Broadcast::with_max_backlog(1 << 20);
        let server = start(common::server(backend), &room);
        let (mut reader, mut laggard) = (join(&server), join(&server));
        let numbered = |number: u32| number.to_be_bytes().repeat(16 * 1024);
        let mut sent = 0;
        while room.subscriber_count() == 2 {
            assert!(sent < 2000, "the laggard's backlog has no bound");
            room.send(websocket::Message::Binary(numbered(sent).into()));
            assert!(reader.read().unwrap().into_data() == numbered(sent));
            sent += 1;
        }
        // It has no gap, and then learns why there is no more.
        for number in 0.. {
            match laggard.read().unwrap() {
                Message::Close(frame) => return assert_eq!(u16::from(frame.unwrap().code), 1008),
                message => assert!(message.into_data() == numbered(number)),
            }
        }
    }

    fn a_close_in_the_same_read_does_not_hide_that_messages_were_dropped(backend: Backend) {
        let server = start(common::server(backend), &Broadcast::with_max_backlog(0));
        let mut socket = join(&server);
        socket.write(Message::text("burst")).unwrap();
        socket.close(None).unwrap();
        assert_eq!(close_code(&mut socket), 1008);
    }

    fn a_socket_that_has_unsubscribed_gets_nothing_more(backend: Backend) {
        let room = Broadcast::new();
        let server = start(common::server(backend), &room);
        let mut socket = join(&server);
        socket.write(Message::text("before")).unwrap();
        socket.write(Message::text("quit")).unwrap();
        socket.send(Message::text("after")).unwrap();
        assert_eq!(read_text(&mut socket), "before");
        socket.send(Message::binary("echo")).unwrap();
        assert_eq!(socket.read().unwrap(), Message::binary("echo"));
        assert_eq!(room.subscriber_count(), 0);
    }

    fn a_shutdown_delivers_what_was_sent_before_it(backend: Backend) {
        let room = Broadcast::new();
        let server = start(common::server(backend).limits(|_| Limits::new()), &room);
        let mut socket = join(&server);
        (0..300).for_each(|_| room.send(websocket::Message::Binary(vec![1; 10_000].into())));
        let stopping = std::thread::spawn(|| server.shutdown());
        (0..300).for_each(|_| assert_eq!(socket.read().unwrap().len(), 10_000));
        assert_eq!(close_code(&mut socket), 1001);
        drop(socket);
        stopping.join().unwrap().unwrap();
    }
);
