//! HTTP/2. The tests here use the h2 crate's client, and those in the modules write their own frames.

mod fairness;
mod floods;
mod limits;
mod link;
mod real_clients;
mod timeouts;
mod websocket;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use corelane::http::{HeaderMap, Request, Response, Version};
use corelane::{Body, Bytes, Router, Server, ServerHandle, response};
use futures_util::{StreamExt, stream};
use h2::Reason;
use h2::client::{ResponseFuture, SendRequest};

use crate::common::{self, Client, PATIENCE, on_both_backends};

/// Counts the handlers that are alive, and the blocks that have been made.
#[derive(Default)]
struct Probe {
    alive: Arc<()>,
    blocks: AtomicUsize,
}

fn start(server: Server) -> (ServerHandle, Arc<Probe>) {
    let probe = Arc::<Probe>::default();
    let shared = Arc::clone(&probe);
    let handle = common::start(server, move || {
        let (for_wait, for_endless) = (Arc::clone(&shared), Arc::clone(&shared));
        Router::new()
            .get_async("/late", async |_req| std::future::pending().await)
            .handler_timeout(Duration::from_millis(50))
            .get("/", |req, reply| {
                let seen = (
                    req.header("host"),
                    req.header("cookie"),
                    req.query(),
                    req.version() == Version::HTTP_2,
                );
                reply.header("Keep-Alive", "1").json(&seen)
            })
            .post("/inline", |req, reply| reply.shared(req.body().to_vec().into()))
            .post_async("/stream", async |req| Ok(Response::new(Body::new(req.into_body()))))
            .get_async("/panic", async |_req| panic!("on purpose"))
            .get_async("/sleep", async |_req| {
                tokio::time::sleep(Duration::from_millis(300)).await;
                Ok(response::text("slept"))
            })
            .get_async("/wait", async move |_req| {
                let _alive = Arc::clone(&for_wait.alive);
                std::future::pending().await
            })
            .get_async("/broken", async |_req| {
                Ok(Response::new(Body::from_stream(stream::iter([Ok("half"), Err("lost")]))))
            })
            .get_async("/endless", async move |_req| {
                let probe = Arc::clone(&for_endless);
                let blocks = stream::repeat(()).map(move |()| {
                    probe.blocks.fetch_add(1, SeqCst);
                    Ok::<_, Infallible>(vec![0; 16_384])
                });
                Ok(Response::new(Body::from_stream(blocks)))
            })
            .wrap(|req, reply, next| next.run(req, reply.header("X-Wrapped", "yes")))
    });
    (handle, probe)
}

fn run(test: impl Future<Output = ()>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(PATIENCE * 2, test).await }).unwrap();
}

async fn until(condition: impl Fn() -> bool) {
    while !condition() {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

struct Peer(SendRequest<Bytes>, tokio::task::JoinHandle<Result<(), h2::Error>>);

impl Peer {
    async fn connect(address: SocketAddr) -> Self {
        let socket = tokio::net::TcpStream::connect(address).await.unwrap();
        socket.set_nodelay(true).unwrap();
        let (sender, connection) = h2::client::handshake(socket).await.unwrap();
        Self(sender, tokio::spawn(connection))
    }

    async fn open(
        &self,
        method: &str,
        path: &str,
        ends: bool,
    ) -> (ResponseFuture, h2::SendStream<Bytes>) {
        let request = Request::builder().method(method).uri(format!("http://site{path}"));
        let request = request.header("cookie", "a=1").header("cookie", "b=2").body(()).unwrap();
        self.0.clone().ready().await.unwrap().send_request(request, ends).unwrap()
    }

    async fn ask(&self, method: &str, path: &str, body: Vec<u8>) -> Response<Vec<u8>> {
        let (response, mut sending) = self.open(method, path, body.is_empty()).await;
        if !body.is_empty() {
            sending.send_data(body.into(), true).unwrap();
        }
        read(response).await.unwrap()
    }
}

/// Trailers are added to the headers.
async fn read(response: ResponseFuture) -> Result<Response<Vec<u8>>, h2::Error> {
    let ((mut parts, mut body), mut all) = (response.await?.into_parts(), Vec::new());
    while let Some(data) = body.data().await.transpose()? {
        body.flow_control().release_capacity(data.len())?;
        all.extend(data);
    }
    parts.headers.extend(body.trailers().await?.unwrap_or_default());
    Ok(Response::from_parts(parts, all))
}

on_both_backends!(
    fn heads_and_bodies_of_many_streams_count_against_the_cap(backend: Backend) {
        let (server, _) = start(common::server(backend).limits(|it| it.max_memory(800_000)));
        for (fields, body) in [(17, 0), (0, 60_000)] {
            run(async {
                let (peer, mut streams) = (Peer::connect(server.local_addr()).await, Vec::new());
                for _ in 0..20 {
                    let request = Request::post("http://site/inline");
                    let request =
                        (0..fields).fold(request, |it, _| it.header("x", "a".repeat(2000)));
                    let mut sender = peer.0.clone().ready().await.unwrap();
                    let (response, mut sending) =
                        sender.send_request(request.body(()).unwrap(), false).unwrap();
                    sending.send_data(vec![0; body].into(), false).unwrap();
                    streams.push((response, sending));
                }
                let (first, ..) =
                    futures_util::future::select_all(streams.iter_mut().map(|it| &mut it.0)).await;
                assert_eq!(first.unwrap().status(), 503);
            });
        }
    }

    fn a_refused_upload_is_discarded_and_not_reset(backend: Backend) {
        let (server, _) = start(common::server(backend));
        run(async {
            let peer = Peer::connect(server.local_addr()).await;
            let (response, mut sending) = peer.open("POST", "/inline", false).await;
            let mut left = 3 << 20;
            while left > 0 {
                sending.reserve_capacity(left);
                let len =
                    std::future::poll_fn(|cx| sending.poll_capacity(cx)).await.unwrap().unwrap();
                left -= len;
                sending.send_data(vec![0; len].into(), left == 0).unwrap();
            }
            assert_eq!(response.await.unwrap().status(), 413);
        });
    }

    fn a_stream_that_is_reset_is_in_the_access_log(backend: Backend) {
        let log = tempfile::NamedTempFile::new().unwrap();
        let (server, probe) = start(common::server(backend).access_log(log.path()));
        run(async {
            let peer = Peer::connect(server.local_addr()).await;
            let (_response, mut sending) = peer.open("GET", "/wait", true).await;
            until(|| Arc::strong_count(&probe.alive) == 2).await;
            sending.send_reset(Reason::CANCEL);
            peer.ask("GET", "/", vec![]).await;
            let _unfinished = peer.open("GET", "/endless", true).await.0.await.unwrap();
        });
        server.shutdown().unwrap();
        let log = std::fs::read_to_string(log.path()).unwrap();
        assert_eq!(log.lines().count(), 3, "{log}");
        assert!(
            log.contains("/wait HTTP/2.0\" 499 0 ") && log.contains("/endless HTTP/2.0\" 200 "),
            "{log}"
        );
    }

    fn one_router_serves_both_versions_on_one_port(backend: Backend) {
        let (server, _) = start(common::server(backend));
        assert_eq!(Client::connect(server.local_addr()).post("/inline", "one").text(), "one");
        run(async {
            let peer = Peer::connect(server.local_addr()).await;
            let get = peer.ask("GET", "/?q", vec![]).await;
            assert_eq!(get.body(), br#"["site","a=1; b=2","q",true]"#);
            assert_eq!(get.headers().len(), get.headers().keys_len(), "no field is there twice");
            assert!(
                get.headers().contains_key("date") && !get.headers().contains_key("keep-alive")
            );
            let head = peer.ask("HEAD", "/?q", vec![]).await;
            assert_eq!(
                (head.body().len(), &head.headers()["content-length"]),
                (0, &get.body().len().into())
            );
            for (path, status) in [
                ("/missing", 404),
                ("/inline", 405),
                ("/panic", 500),
                ("/late", 503),
                ("/sleep", 200),
            ] {
                let response = peer.ask("GET", path, vec![]).await;
                assert_eq!(
                    (response.status().as_u16(), &response.headers()["x-wrapped"]),
                    (status, &"yes".parse().unwrap())
                );
            }
        });
    }

    fn bodies_and_trailers_cross_many_streams_at_once(backend: Backend) {
        let (server, _) = start(common::server(backend));
        run(async {
            let peer = Peer::connect(server.local_addr()).await;
            let mut streams = Vec::new();
            for (id, path) in (0..20u8).zip(["/inline", "/stream"].into_iter().cycle()) {
                let (response, mut sending) = peer.open("POST", path, false).await;
                let body: Vec<_> = (0..300_000).map(|at| (at % 251) as u8 ^ id).collect();
                sending.send_data(body.clone().into(), false).unwrap();
                sending
                    .send_trailers(HeaderMap::from_iter([(
                        "id".parse().unwrap(),
                        u32::from(id).into(),
                    )]))
                    .unwrap();
                streams.push((
                    tokio::spawn(read(response)),
                    body,
                    (path == "/stream").then_some(u32::from(id).into()),
                ));
            }
            for (response, body, trailer) in streams {
                let response = response.await.unwrap().unwrap();
                assert!(*response.body() == body);
                assert_eq!(response.headers().get("id"), trailer.as_ref());
            }
        });
    }

    fn the_limits_and_timeouts_hold_for_a_stream(backend: Backend) {
        let limits = common::limits()
            .max_body(1000)
            .max_request_line(50)
            .body_timeout(Duration::from_millis(500));
        let (server, _) = start(common::server(backend).limits(|_| limits));
        run(async {
            let peer = Peer::connect(server.local_addr()).await;
            assert_eq!(peer.ask("POST", "/inline", vec![0; 1000]).await.status(), 200);
            assert_eq!(peer.ask("POST", "/inline", vec![0; 1001]).await.status(), 413);
            assert_eq!(peer.ask("GET", &"/a".repeat(26), vec![]).await.status(), 414);
            let (response, _silent) = peer.open("POST", "/inline", false).await;
            assert_eq!(response.await.unwrap().status(), 408);
            assert_eq!(peer.0.current_max_send_streams(), 256);
        });
    }

    fn a_reset_drops_the_handler_and_a_broken_body_resets(backend: Backend) {
        let (server, probe) = start(common::server(backend));
        run(async {
            let peer = Peer::connect(server.local_addr()).await;
            let (_response, mut sending) = peer.open("GET", "/wait", true).await;
            until(|| Arc::strong_count(&probe.alive) == 2).await;
            sending.send_reset(Reason::CANCEL);
            until(|| Arc::strong_count(&probe.alive) == 1).await;
            let broken = read(peer.open("GET", "/broken", true).await.0).await;
            assert_eq!(broken.unwrap_err().reason(), Some(Reason::INTERNAL_ERROR));
        });
    }

    fn a_stream_that_is_not_read_is_not_made_and_times_out(backend: Backend) {
        let (server, probe) = start(
            common::server(backend)
                .limits(|_| common::limits().write_timeout(Duration::from_millis(300))),
        );
        run(async {
            let peer = Peer::connect(server.local_addr()).await;
            let (_response, mut sending) = peer.open("GET", "/endless", true).await;
            assert_eq!(
                std::future::poll_fn(|cx| sending.poll_reset(cx)).await.unwrap(),
                Reason::CANCEL
            );
            assert!((1..20).contains(&probe.blocks.load(SeqCst)));
        });
    }

    fn draining_and_idleness_end_with_goaway_and_lose_nothing(backend: Backend) {
        let (server, _) = start(
            common::server(backend)
                .limits(|_| corelane::Limits::new().idle_timeout(Duration::from_secs(1))),
        );
        run(async {
            let idle = Peer::connect(server.local_addr()).await;
            idle.1.await.unwrap().unwrap();
            let busy = Peer::connect(server.local_addr()).await;
            let (response, _) = busy.open("GET", "/sleep", true).await;
            busy.ask("GET", "/", vec![]).await;
            let stopping = tokio::task::spawn_blocking(|| server.shutdown());
            assert_eq!(read(response).await.unwrap().body(), b"slept");
            busy.1.await.unwrap().unwrap();
            stopping.await.unwrap().unwrap();
        });
    }

    fn an_inline_router_speaks_it_unless_it_is_turned_off(backend: Backend) {
        let router = || Router::new().get("/", |_req, reply| reply.text("inline"));
        let plain = common::start(common::server(backend).http2(false), router);
        assert_eq!(
            Client::connect(plain.local_addr()).send(common::http2::PREFACE).response().status,
            505
        );
        let usual = common::start(common::server(backend), router);
        run(async {
            assert_eq!(
                Peer::connect(usual.local_addr()).await.ask("GET", "/", vec![]).await.body(),
                b"inline"
            )
        });
    }
);
