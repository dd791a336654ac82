//! An inline request allocates nothing. This has a binary of its own, for its allocator.

mod common;

use std::cell::Cell;

use common::{Client, on_both_backends};
use corelane::Router;

/// Counts the allocations of each thread.
struct Counting;

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[allow(unsafe_code)]
// SAFETY: both methods pass their arguments on to the system's allocator.
unsafe impl std::alloc::GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: std::alloc::Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are those that `System` asks for.
        unsafe { std::alloc::System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: std::alloc::Layout) {
        // SAFETY: the memory came from `System`, with this layout.
        unsafe { std::alloc::System.dealloc(memory, layout) }
    }
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Message<'a> {
    message: &'a str,
}

/// A map whose key is written through its `Display`.
struct ByAddress;

impl serde::Serialize for ByAddress {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map([(format_args!("{}", std::net::Ipv4Addr::LOCALHOST), 1)])
    }
}

fn router() -> Router {
    let wrapped =
        Router::new().get("/{id}", |req, reply| reply.display(req.param_as::<u32>("id")?));
    Router::new()
        .get("/json", |_req, reply| reply.json(&Message { message: "Hello, World!" }))
        .get("/by-address", |_req, reply| reply.json(&ByAddress))
        .post("/json", |req, reply| reply.json(&req.json::<Message<'_>>()?))
        .nest(
            "/users",
            wrapped.wrap(|req, reply, next| {
                next.run(
                    req,
                    reply
                        .header("X", req.header("host").unwrap_or(""))
                        .default_header("Y", req.matched_path().unwrap_or("")),
                )
            }),
        )
        .merge(
            Router::new()
                .get("/me", |req, reply| reply.json(&(req.extension::<u64>(), req.request_id())))
                .wrap(|req, reply, next| next.run_with(req, reply, 7u64)),
        )
        .get("/allocations", |_req, reply| reply.display(ALLOCATIONS.get()))
}

on_both_backends!(
    fn an_inline_request_allocates_nothing(backend: Backend) {
        check_inline_requests(common::server(backend));
    }

    fn a_request_id_allocates_nothing(backend: Backend) {
        check_inline_requests(common::server(backend).request_id(true));
    }
);

fn check_inline_requests(server: corelane::Server) {
    let server = common::start(server, router);
    let mut client = Client::connect(server.local_addr());
    let mut round = || {
        assert_eq!(client.get("/json").status, 200);
        assert!(client.get("/me").text().starts_with("[7,"));
        assert_eq!(client.post("/json", r#"{"message":"hi"}"#).status, 200);
        assert_eq!(client.get("/by-address").text(), r#"{"127.0.0.1":1}"#);
        assert_eq!(client.get("/users/7").text(), "7");
        assert_eq!(client.get("/missing").status, 404);
        client.send("GET /json HTTP/1.0\nConnection:\tkeep-alive\n\n".repeat(16));
        (0..16).for_each(|_| assert_eq!(client.response().status, 200));
        client.get("/allocations").text().parse::<u64>().unwrap()
    };
    // The pool's buffers have to reach their size first.
    let warm = (0..20).map(|_| round()).last().unwrap();
    assert!(warm > 0, "the allocator counts");
    assert_eq!((0..200).map(|_| round()).last(), Some(warm));
}

/// The allocations of one request for `path`, once the buffers have their size.
#[cfg(feature = "tower")]
fn allocations_of(client: &mut Client, path: &str) -> u64 {
    let mut after = |requests| {
        (0..requests).for_each(|_| assert_eq!(client.get(path).status, 200));
        client.get("/allocations").text().parse::<u64>().unwrap()
    };
    let warm = after(200);
    (after(100) - warm) / 100
}

#[cfg(feature = "tower")]
on_both_backends!(
    fn an_async_request_allocates_little_and_an_inline_one_no_more(backend: Backend) {
        let both = || {
            Router::new()
                .get("/inline", |_req, reply| reply.json(&Message { message: "hi" }))
                .get_async("/async", async |_req| {
                    corelane::response::json(&Message { message: "hi" })
                })
        };
        let layered = move || {
            let layer = tower::layer::util::Identity::new();
            router().merge(both()).nest("/layered", both().layer(layer))
        };
        let server = common::start(common::server(backend), layered);
        let client = &mut Client::connect(server.local_addr());
        let counts =
            ["/async", "/layered/inline", "/layered/async"].map(|it| allocations_of(client, it));
        assert!(counts[0] <= 6 && counts[1] <= counts[2], "{counts:?}");
    }
);

#[cfg(feature = "websocket")]
on_both_backends!(
    fn an_inline_websocket_message_allocates_nothing(backend: Backend) {
        use corelane::websocket::{Event, Upgrade};
        use tungstenite::Message;

        let with_echo = || {
            router().get("/ws", |req, reply| {
                Upgrade::new_inline(req)?.accept_inline(reply, |socket, event| match event {
                    Event::Text(text) => socket.send_text(text),
                    Event::Binary(bytes) => socket.send_binary(bytes),
                    _ => {}
                })
            })
        };
        let server = common::start(common::server(backend), with_echo);
        let mut client = Client::connect(server.local_addr());
        let stream = Client::connect(server.local_addr()).0.into_inner();
        let mut socket = tungstenite::client("ws://site/ws", stream).unwrap().0;
        let mut round = || {
            for message in [Message::text("héllo"), Message::binary(vec![7; 1000])] {
                socket.send(message.clone()).unwrap();
                assert_eq!(socket.read().unwrap(), message);
            }
            socket.send(Message::Ping("there?".into())).unwrap();
            assert!(socket.read().unwrap().is_pong());
            client.get("/allocations").text().parse::<u64>().unwrap()
        };
        let warm = (0..20).map(|_| round()).last();
        assert_eq!((0..200).map(|_| round()).last(), warm);
    }
);

#[cfg(feature = "http2")]
on_both_backends!(
    fn an_inline_request_over_http2_allocates_nothing(backend: Backend) {
        use common::http2::*;

        let server = common::start(common::server(backend).http2(true), router);
        let socket = std::net::TcpStream::connect(server.local_addr()).unwrap();
        let mut client = RawClient::new(socket, wide_opening());
        let mut ids = ids(1, usize::MAX);
        // Each request adds entries to the table, and so evicts others.
        let mut ask = |method, path, body: &[u8]| {
            let id = ids.next().unwrap();
            let cookies = new_entry("cookie", &format!("id={id:08}")).repeat(2);
            let head = [block(method, path), cookies].concat();
            client.send(match body {
                [] => headers(id, &head, END_STREAM),
                _ => [headers(id, &head, 0), data(id, body, END_STREAM)].concat(),
            });
            let (status, text) = client.answer(id).whole();
            (status, text.to_owned())
        };
        let mut round = || {
            assert_eq!(ask("GET", "/json", b"").0, 200);
            assert_eq!(ask("POST", "/json", br#"{"message":"hi"}"#).0, 200);
            assert_eq!(ask("GET", "/users/7?query", b"").1, "7");
            assert_eq!(ask("GET", "/missing", b"").0, 404);
            ask("GET", "/allocations", b"").1.parse::<u64>().unwrap()
        };
        let warm = (0..50).map(|_| round()).last().unwrap();
        assert!(warm > 0, "the allocator counts");
        assert_eq!((0..200).map(|_| round()).last(), Some(warm));
    }
);
