//! Upgrades and CONNECT for tower services.

#![cfg(all(feature = "axum", feature = "http2"))]

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use axum::extract::Request;
use axum::extract::ws::{WebSocket, WebSocketUpgrade};
use axum::http::{Method, StatusCode};
use axum::response::IntoResponse;
use axum::routing::{any, get};
use corelane::{Backend, Bytes, Limits, Router, ServerHandle};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tungstenite::Message;

use crate::common::{self, Client, PATIENCE, count_at_standstill, on_both_backends};
use crate::drop_in::Program;
use crate::layers::behind_boxes;
use crate::support::{Count, head, pattern, pause, serve};

const ASKS: [&str; 2] = ["Connection: upgrade", "Upgrade: echo"];
const GRACE: Duration = Duration::from_millis(500);

async fn websocket(upgrade: WebSocketUpgrade) -> impl IntoResponse {
    upgrade.protocols(["chat"]).on_upgrade(async |mut socket: WebSocket| {
        while let Some(Ok(message)) = socket.recv().await {
            let _ = socket.send(message).await;
        }
    })
}

/// Runs `talk` as a task once the upgrade has succeeded.
fn when_upgraded<F: Future<Output = ()> + Send>(
    upgrade: OnUpgrade,
    talk: impl FnOnce(TokioIo<Upgraded>) -> F + Send + 'static,
) {
    tokio::spawn(async move {
        if let Ok(upgraded) = upgrade.await {
            talk(TokioIo::new(upgraded)).await;
        }
    });
}

/// Echoes until the client's end, and then says goodbye.
async fn echo(mut request: Request) -> impl IntoResponse {
    when_upgraded(hyper::upgrade::on(&mut request), async |socket| {
        let (mut input, mut output) = tokio::io::split(socket);
        let _ = tokio::io::copy(&mut input, &mut output).await;
        let _ = output.write_all(b"goodbye").await;
    });
    let is_connect = request.method() == Method::CONNECT;
    let status = if is_connect { StatusCode::OK } else { StatusCode::SWITCHING_PROTOCOLS };
    (status, [("x-target", request.uri().to_string())])
}

fn app() -> axum::Router {
    axum::Router::new()
        .route("/get", get(websocket))
        .route("/any", any(websocket))
        .route("/plain", any(async || "plain"))
        .fallback(echo)
}

fn as_fallback(backend: Backend, app: axum::Router) -> (ServerHandle, Client) {
    serve(backend, move || Router::new().fallback_service(app.clone()))
}

/// A server whose shutdown timeout no test reaches.
fn slow_to_stop(backend: Backend, app: axum::Router) -> (ServerHandle, Client) {
    let limits = |it: Limits| it.drain_grace(GRACE).shutdown_timeout(PATIENCE * 2);
    let router = move || Router::new().fallback_service(app.clone());
    let server = common::start(common::server(backend).limits(limits), router);
    let client = Client::connect(server.local_addr());
    (server, client)
}

fn rest_of(client: &mut Client) -> Vec<u8> {
    let mut rest = Vec::new();
    client.0.read_to_end(&mut rest).unwrap();
    rest
}

/// Sends a CONNECT over HTTP/2, and then `data` and the stream's end if it is accepted. Returns the
/// status and all that has come back.
fn connect_over_http2(
    address: SocketAddr,
    target: &str,
    protocol: Option<&str>,
    data: &[u8],
) -> (u16, Vec<u8>) {
    let talk = async {
        let socket = tokio::net::TcpStream::connect(address).await.unwrap();
        let (mut client, connection) = h2::client::handshake(socket).await.unwrap();
        tokio::spawn(connection);
        while !client.is_extended_connect_protocol_enabled() {
            pause(2).await;
        }
        let mut request = Request::connect(target).header("sec-websocket-version", "13");
        if let Some(protocol) = protocol {
            request = request.extension(h2::ext::Protocol::from(protocol));
        }
        let (response, mut output) = client.send_request(request.body(()).unwrap(), false).unwrap();
        let (head, mut input) = response.await.unwrap().into_parts();
        let mut received = Vec::new();
        if head.status == 200 {
            output.send_data(Bytes::copy_from_slice(data), true).unwrap();
            while let Some(chunk) = input.data().await.transpose().unwrap() {
                input.flow_control().release_capacity(chunk.len()).unwrap();
                received.extend_from_slice(&chunk);
            }
        }
        (head.status.as_u16(), received)
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(PATIENCE, talk).await }).unwrap()
}

on_both_backends!(
    fn axum_websocket_echoes_over_http1(backend: Backend) {
        let (server, _) = as_fallback(backend, app());
        let program = Program::start(backend, app().into_make_service());
        for address in [server.local_addr(), program.address] {
            let request = tungstenite::ClientRequestBuilder::new("ws://test/get".parse().unwrap());
            let stream = Client::connect(address).0.into_inner();
            let (mut socket, _) =
                tungstenite::client(request.with_sub_protocol("chat"), stream).unwrap();
            for message in [Message::text("hello"), Message::binary(pattern(3_000_000))] {
                socket.send(message.clone()).unwrap();
                assert!(socket.read().unwrap() == message);
            }
            socket.close(None).unwrap();
            assert!(socket.read().unwrap().is_close());
        }
    }

    fn axum_websocket_echoes_over_http2(backend: Backend) {
        let (server, _) = as_fallback(backend, app());
        let program = Program::start(backend, app());
        for address in [server.local_addr(), program.address] {
            for target in ["http://test/get", "http://test/any"] {
                let masked = b"\x81\x82\0\0\0\0hi";
                let answer = connect_over_http2(address, target, Some("websocket"), masked);
                assert_eq!(answer, (200, b"\x81\x02hi".to_vec()));
            }
            let declined = connect_over_http2(address, "http://test/plain", Some("websocket"), b"");
            assert_eq!(declined.0, 400);
        }
    }

    fn tunnel_loses_no_byte_before_the_101_or_after_a_half_close(backend: Backend) {
        let (_server, mut client) = as_fallback(backend, app());
        let response = client.send(head("GET /", &ASKS) + "early").head();
        assert_eq!((response.status, response.header("connection")), (101, Some("upgrade")));
        let mut stream = client.stream().try_clone().unwrap();
        let writer = std::thread::spawn(move || {
            stream.write_all(&pattern(2_000_000)).unwrap();
            stream.shutdown(std::net::Shutdown::Write).unwrap();
        });
        assert!(rest_of(&mut client) == [b"early", &pattern(2_000_000)[..], b"goodbye"].concat());
        writer.join().unwrap();
    }

    fn tunnel_begins_behind_the_requests_body(backend: Backend) {
        let (_server, mut client) = as_fallback(backend, app());
        let request = head("POST /", &[ASKS[0], ASKS[1], "Content-Length: 4"]);
        assert_eq!(client.send(request + "bo").head().status, 101);
        client.send("dytunnel").half_close();
        assert_eq!(rest_of(&mut client), b"tunnelgoodbye");
    }

    fn any_protocol_is_tunnelled_over_http2(backend: Backend) {
        let (server, _) = as_fallback(backend, app());
        let data = pattern(1_000_000);
        let answer = connect_over_http2(server.local_addr(), "http://test/", Some("echo"), &data);
        assert!(answer == (200, [&data[..], b"goodbye"].concat()));
    }

    fn upgrade_under_a_prefix_crosses_layers_and_middleware(backend: Backend) {
        let (server, mut client) = serve(backend, || {
            // Over HTTP/2, hyper's users accept with a 200.
            let with_200 = async |request: Request| (StatusCode::OK, echo(request).await);
            let router = Router::new()
                .nest_service("/old", app().route("/200", get(with_200)))
                .wrap(|req, reply, next| next.run(req, reply.default_header("x-seen", "yes")))
                .wrap_async(async |req, next| Ok(next.run(req).await));
            behind_boxes(router)
        });
        let response = client.send(head("GET /old/path", &ASKS) + "data").head();
        assert_eq!(response.status, 101);
        assert_eq!(response.header("x-target"), Some("/path"));
        assert_eq!(response.header("x-seen"), Some("yes"));
        client.half_close();
        assert_eq!(rest_of(&mut client), b"datagoodbye");
        for target in ["http://test/old/path", "http://test/old/200"] {
            let answer = connect_over_http2(server.local_addr(), target, Some("echo"), b"data");
            assert_eq!(answer, (200, b"datagoodbye".to_vec()), "{target}");
        }
    }

    fn declined_upgrade_fails_its_future_and_keeps_the_connection(backend: Backend) {
        let failures = Count::default();
        let count = failures.clone();
        let decline = async move |request: Request| {
            tokio::spawn(
                async move { count.add(hyper::upgrade::on(request).await.is_err().into()) },
            );
            "declined"
        };
        let (_server, mut client) = as_fallback(backend, app().route("/no", get(decline)));
        assert_eq!(client.send(head("GET /no", &ASKS)).response().text(), "declined");
        failures.reaches(1);
        assert_eq!(client.get("/plain").text(), "plain");
    }

    fn connect_reaches_a_tower_service_wherever_it_is_mounted(backend: Backend) {
        let program = Program::start(backend, app());
        let (server, _) = as_fallback(backend, app());
        for address in [program.address, server.local_addr()] {
            let mut client = Client::connect(address);
            let response = client.send(head("CONNECT example.test:443", &[]) + "early").head();
            let target = response.header("x-target");
            assert_eq!((response.status, target), (200, Some("example.test:443")));
            assert_eq!(
                (response.header("content-length"), response.header("connection")),
                (None, None)
            );
            client.half_close();
            assert_eq!(rest_of(&mut client), b"earlygoodbye");
            let answer = connect_over_http2(address, "example.test:443", None, b"data");
            assert_eq!(answer, (200, b"datagoodbye".to_vec()));
            let mut client = Client::connect(address);
            assert_eq!(client.send(head("CONNECT /path", &[])).response().status, 400);
        }
    }

    fn connect_reaches_no_native_route(backend: Backend) {
        let router = || corelane::Router::new().fallback(|_req, reply| reply.text("reached"));
        let server = common::start(common::server(backend).http2(true), router);
        let mut client = Client::connect(server.local_addr());
        assert_eq!(client.send(head("CONNECT example.test:443", &[])).response().status, 501);
        assert_eq!(connect_over_http2(server.local_addr(), "example.test:443", None, b"").0, 501);
    }

    fn data_behind_a_declined_connect_is_no_request(backend: Backend) {
        let program = Program::start(backend, axum::Router::new());
        let mut client = program.connect();
        let requests = head("CONNECT example.test:443", &[]) + &head("GET /", &[]);
        assert_eq!(client.send(requests).response().status, 404);
        client.expect_close();
    }

    fn proxy_sees_a_whole_url(backend: Backend) {
        let program =
            Program::start(backend, any(async |request: Request| request.uri().to_string()));
        let url = "http://example.test:81/path?query";
        assert_eq!(program.connect().get(url).text(), url);
        let app = axum::Router::new().fallback(async |request: Request| request.uri().to_string());
        let (_server, mut client) = as_fallback(backend, app);
        assert_eq!(client.get(url).text(), url);
    }

    fn client_that_does_not_read_holds_the_service_back(backend: Backend) {
        let (written, running) = (Count::default(), Count::default());
        let counts = (written.clone(), running.clone());
        let flood = async move |request: Request| {
            when_upgraded(hyper::upgrade::on(request), async move |mut socket| {
                let _held = counts.1.hold();
                while socket.write_all(&[0; 10_000]).await.is_ok() {
                    counts.0.add(10_000);
                }
            });
            StatusCode::SWITCHING_PROTOCOLS
        };
        let (server, mut client) =
            as_fallback(backend, app().route("/flood", get(flood)).route("/probe", get(())));
        assert_eq!(client.send(head("GET /flood", &ASKS)).head().status, 101);
        let (probe, bound) = (Client::connect(server.local_addr()), 64 << 20);
        assert!(count_at_standstill(probe, bound, || written.get()) < bound);
        client.reset();
        running.reaches(0);
    }

    fn service_that_does_not_read_holds_the_client_back(backend: Backend) {
        let deaf = async |request: Request| {
            when_upgraded(hyper::upgrade::on(request), async |_socket| {
                std::future::pending().await
            });
            StatusCode::SWITCHING_PROTOCOLS
        };
        let (server, mut client) =
            as_fallback(backend, app().route("/deaf", get(deaf)).route("/probe", get(())));
        assert_eq!(client.send(head("GET /deaf", &ASKS)).head().status, 101);
        client.stream().set_nonblocking(true).unwrap();
        let (probe, bound, mut sent) = (Client::connect(server.local_addr()), 64 << 20, 0);
        let send = || {
            sent += client.stream().write(&[0; 1 << 18]).unwrap_or(0);
            sent
        };
        assert!(count_at_standstill(probe, bound, send) < bound);
    }

    fn drain_lets_a_tunnel_finish_its_transfer(backend: Backend) {
        const LEN: usize = 32 << 20;
        let download = async |request: Request| {
            // Filling this later could keep the tunnel quiet for longer than the grace.
            let bytes = vec![7; LEN];
            when_upgraded(hyper::upgrade::on(request), async move |mut socket| {
                let _ = socket.write_all(&bytes).await;
            });
        };
        let (server, mut client) = slow_to_stop(backend, axum::Router::new().fallback(download));
        assert_eq!(client.send(head("CONNECT example.test:443", &[])).head().status, 200);
        server.shutdown_handle().shutdown();
        std::thread::sleep(GRACE * 2);
        assert_eq!(rest_of(&mut client).len(), LEN);
    }

    fn drain_ends_a_websocket_however_much_it_has_to_send(backend: Backend) {
        let feed = async |upgrade: WebSocketUpgrade| {
            upgrade.on_upgrade(
                async |mut socket: WebSocket| {
                    while socket.send(vec![7; 10_000].into()).await.is_ok() {}
                },
            )
        };
        let (server, client) = slow_to_stop(backend, app().route("/feed", get(feed)));
        let (mut socket, _) = tungstenite::client("ws://test/feed", client.0.into_inner()).unwrap();
        server.shutdown_handle().shutdown();
        let began = Instant::now();
        while socket.read().is_ok() {
            assert!(began.elapsed() < PATIENCE, "the socket is still open");
        }
    }

    fn silent_tunnel_outlasts_the_idle_timeout_and_ends_at_a_drain(backend: Backend) {
        let ended = Count::default();
        let count = ended.clone();
        let listen = async move |request: Request| {
            when_upgraded(hyper::upgrade::on(request), async move |mut socket| {
                count.add(socket.read_to_end(&mut Vec::new()).await.unwrap());
            });
            StatusCode::SWITCHING_PROTOCOLS
        };
        let idle = Duration::from_millis(400);
        let limit = |server: corelane::Server| server.limits(|it| it.idle_timeout(idle));
        let mut program = Program::with(backend, get(listen), limit);
        let mut client = program.connect();
        assert_eq!(client.send(head("GET /", &ASKS)).head().status, 101);
        std::thread::sleep(idle * 2);
        client.send("late");
        let closer = std::thread::spawn(move || client.expect_close());
        program.shut_down().unwrap();
        closer.join().unwrap();
        ended.reaches(4);
    }
);
