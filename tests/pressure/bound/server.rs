//! A server with a small bound on memory, and what can be seen of it.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::{LazyLock, MutexGuard};
use std::time::{Duration, Instant};
use std::{io, thread};

use corelane::websocket::{Broadcast, Message, Upgrade};
use corelane::{Backend, Body, Bytes, RequestExt, Router, Server};
use futures_util::stream;

use crate::common::any_client::{AnyClient, Scheme, test_certificate};
use crate::common::{Client, Process, eventually, websocket};
use crate::live_bytes::live_bytes;
use crate::subject::{self, resident, take_turn};
use crate::witness::Witness;
use crate::{KIB, MIB};

pub const BOUND: usize = 8 * MIB;
const INPUT_LIMIT: usize = BOUND / 2;
/// What the process may take besides the bound, and keep afterwards.
pub const HEADROOM: usize = 16 * MIB;
pub const PER_CONNECTION: usize = 16 * KIB;
pub const GIVEN_BACK_WITHIN: Duration = Duration::from_secs(5);
/// The length of the body that `/shared` gives to all.
pub const SHARED: usize = 2 * BOUND;
/// So many uploads are twice the cap on input.
pub const CROWD: usize = 150;

/// What the server has besides its usual settings, if this is its test.
pub fn equip(server: Server) -> Server {
    if std::env::var_os("SUBJECT_BOUND").is_none() {
        return server;
    }
    server.listen_tls("127.0.0.1:0", test_certificate()).admin("127.0.0.1:0")
}

pub fn add_routes(router: Router) -> Router {
    if std::env::var_os("SUBJECT_BOUND").is_none() {
        return router;
    }
    #[cfg(feature = "files")]
    let router = match std::env::var_os("SUBJECT_FOLDER") {
        Some(it) => router.nest("/files", corelane::Files::new(it).unwrap().cache_size(0).router()),
        None => router,
    };
    #[cfg(feature = "gzip")]
    let router = router.nest("/gzip", Router::new().get_async("/", never_ending_text).compress());
    #[cfg(feature = "tower")]
    let router = if std::env::var_os("SUBJECT_TOWER").is_some() {
        let length = axum::routing::post(async |body: axum::body::Body| {
            let (mut chunks, mut kept) = (body.into_data_stream(), Vec::new());
            while let Some(Ok(chunk)) = futures_util::StreamExt::next(&mut chunks).await {
                kept.push(chunk);
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            kept.iter().map(Bytes::len).sum::<usize>().to_string()
        });
        router.nest_service("/axum", axum::Router::new().route("/length", length))
    } else {
        router
    };
    static BODY: LazyLock<Bytes> = LazyLock::new(|| vec![b'x'; SHARED].into());
    static ROOM: LazyLock<Broadcast> = LazyLock::new(Broadcast::new);
    let shared = BODY.clone();
    let for_socket = shared.clone();
    router
        .get("/live", |_req, reply| reply.display(live_bytes()))
        .get("/shared", move |_req, reply| reply.shared(shared.clone()))
        .get_async("/endless", async |_req| {
            let blocks = stream::repeat_with(|| Ok::<_, Infallible>(vec![b'x'; 512 * KIB]));
            Ok(http::Response::new(Body::from_stream(blocks)))
        })
        .get_async("/wait/{tag}", async |_req| std::future::pending().await)
        .post_async("/unread", async |_req| std::future::pending().await)
        .post_async("/slowly", async |mut req| {
            let mut len = 0;
            while let Some(chunk) = req.body_mut().chunk().await? {
                len += chunk.len();
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
            Ok(corelane::response::text(len.to_string()))
        })
        .get("/subscribers", |_req, reply| reply.display(ROOM.subscriber_count()))
        .post("/say/{times}", |req, reply| {
            let say = |_| ROOM.send(Message::Binary(req.body().to_vec().into()));
            (0..req.param_as::<usize>("times")?).for_each(say);
            reply.empty()
        })
        .get_async("/socket/room", async |req| {
            Ok(Upgrade::new(&req)?.accept(async |mut socket| {
                socket.subscribe(&ROOM);
                while let Ok(Some(_)) = socket.recv().await {}
            }))
        })
        .get_async("/socket/shared", async move |req| {
            let message = Message::Binary(for_socket.clone());
            Ok(Upgrade::new(&req)?.accept(async move |mut socket| {
                // The second waits in the socket's queue.
                let _ = socket.send(message.clone()).await;
                let _ = socket.send(message).await;
                while let Ok(Some(_)) = socket.recv().await {}
            }))
        })
        .get_async("/socket/repeat/x/{len}", async |req| {
            let len = req.param("len")?.parse()?;
            Ok(Upgrade::new(&req)?.accept(async move |mut socket| {
                let _ = socket.send(Message::Binary(vec![b'x'; len].into())).await;
                while let Ok(Some(_)) = socket.recv().await {}
            }))
        })
}

#[cfg(feature = "gzip")]
async fn never_ending_text(
    _: http::Request<corelane::RequestBody>,
) -> Result<http::Response<Body>, corelane::Error> {
    let body = Body::from_stream(stream::pending::<Result<Bytes, Infallible>>());
    Ok(http::Response::builder().header("content-type", "text/plain").body(body).unwrap())
}

/// A server with a small bound, and a witness whose small requests it has to serve throughout.
pub struct Bounded {
    pub process: Process,
    pub witness: Witness,
    pub addresses: [SocketAddr; 2],
    admin: SocketAddr,
    at_rest: usize,
    _turn: MutexGuard<'static, ()>,
}

impl Bounded {
    pub fn start(backend: Backend) -> Self {
        Self::start_with(backend, BOUND, &[])
    }

    /// `variables` win over the usual ones.
    pub fn start_with(backend: Backend, bound: usize, variables: &[(&str, &str)]) -> Self {
        let _turn = take_turn();
        let usual = [
            ("SUBJECT_ASYNC", "1"),
            ("SUBJECT_BOUND", "1"),
            ("CORELANE_MAX_MEMORY", &bound.to_string()),
            ("CORELANE_HEAD_TIMEOUT", "1h"),
        ];
        let (process, witness) = subject::start(backend, &[&usual, variables].concat());
        let log = process.log();
        let secure = log.split_once(" (TLS)").unwrap().0.rsplit(' ').next();
        let admin = log.split_once("; admin ").unwrap().1.split_whitespace().next();
        let addresses = [process.address, secure.unwrap().parse().unwrap()];
        let (admin, at_rest) = (admin.unwrap().parse().unwrap(), resident(process.id()));
        Self { process, witness, addresses, admin, at_rest, _turn }
    }

    pub fn connect(&self, scheme: Scheme) -> io::Result<AnyClient> {
        AnyClient::connect_narrow(scheme, &self.addresses)
    }

    pub fn websocket(&self, scheme: Scheme, path: &str) -> io::Result<AnyClient> {
        let mut client = self.connect(scheme)?;
        client.write(websocket::upgrade(path).as_bytes())?;
        match client.head()?.status {
            101 => Ok(client),
            status => Err(io::Error::other(format!("the upgrade got {status}"))),
        }
    }

    /// So many clients in the room that `/say` speaks to.
    pub fn subscribers(&self, count: usize) -> Vec<AnyClient> {
        let join = |_| self.websocket(Scheme::Http1, "/socket/room").unwrap();
        let clients = (0..count).map(join).collect();
        let joined = || self.process.connect().get("/subscribers").text() == count.to_string();
        eventually("all have subscribed", joined);
        clients
    }

    pub fn metric(&self, name: &str) -> usize {
        let page = Client::connect(self.admin).get("/metrics");
        let name = format!("corelane_{name}");
        let mut series = page.text().lines().filter(|line| line.starts_with(&name)).peekable();
        assert!(series.peek().is_some(), "there is no {name}");
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap()).sum()
    }

    pub fn held(&self) -> usize {
        self.metric("memory_held_bytes")
    }

    pub fn shed(&self) -> usize {
        self.metric("connections_shed_total")
    }

    /// The bytes that its allocator has given out and not got back.
    pub fn live(&self) -> usize {
        self.process.connect().get("/live").text().parse().unwrap()
    }

    pub fn kept(&self) -> usize {
        resident(self.process.id()).saturating_sub(self.at_rest)
    }

    /// Returns once the worker has had many turns for what the clients have sent.
    pub fn settle(&self) {
        let mut client = self.process.connect();
        for _ in 0..50 {
            assert_eq!(client.get("/tag/a").text(), "a");
        }
    }

    /// Checks the process's growth at its peak so far. `exempt` is the size of the largest reply.
    #[track_caller]
    pub fn assert_within_bound(&self, what: &str, connections: usize, exempt: usize) {
        self.settle();
        let peak = self.process.memory("VmHWM") - self.process.memory("RssFile");
        let growth = peak.saturating_sub(self.at_rest);
        let allowed = BOUND * 5 / 4 + HEADROOM + connections * PER_CONNECTION + exempt;
        println!("{what}: grown by {} KiB of the {} allowed", growth / KIB, allowed / KIB);
        assert!(growth <= allowed, "{what}: the process has grown past the bound");
    }

    /// A [`CROWD`] has sent more than fits.
    #[track_caller]
    pub fn assert_input_is_capped(&self, what: &str) {
        self.assert_within_bound(what, CROWD, 0);
        let (held, most) = (self.held(), INPUT_LIMIT + CROWD * PER_CONNECTION);
        assert!((INPUT_LIMIT / 2..=most).contains(&held), "{what}: {held} bytes are held");
    }

    /// Resets the clients, and waits until nothing is held for them.
    pub fn dismiss(&self, clients: Vec<AnyClient>) {
        for client in clients {
            client.reset();
        }
        eventually("nothing is held", || self.held() == 0);
    }

    /// The clients have just left.
    #[track_caller]
    pub fn finish(self) {
        // This is stricter than the promise, which a bound this small would meet by itself.
        let give_up = Instant::now() + GIVEN_BACK_WITHIN;
        while self.kept() > BOUND {
            assert!(Instant::now() < give_up, "{} KiB are not given back", self.kept() / KIB);
            thread::sleep(Duration::from_millis(50));
        }
        self.witness.finish();
    }
}
