//! HTTP/3, against a client that writes its own frames. `tests/behaviour` has what it shares with
//! the other protocols.

mod apps;
mod breaches;
mod departures;
mod fairness;
mod floods;
mod listeners;
mod paths;
mod timeouts;

use std::convert::Infallible;
use std::future::pending;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use corelane::http::{Request, Response};
use corelane::{
    Backend, Body, Limits, RequestBody, RequestExt, Router, Server, ServerHandle, response,
};
use futures_util::stream;
use tokio::sync::Semaphore;

use crate::common::any_client::test_certificate;
use crate::common::http3::{Http3Client, Options};
use crate::common::{self, Client};

const MIB: usize = 1 << 20;

/// What the handlers share with a test.
struct Probe {
    /// Each handler that waits holds a clone.
    waiting: Arc<()>,
    /// A handler of `/gated` answers for each permit.
    gate: Semaphore,
    finished: AtomicUsize,
    /// `/block` holds its worker between two meetings here.
    blocker: Barrier,
}

struct Site {
    handle: ServerHandle,
    address: SocketAddr,
    probe: Arc<Probe>,
}

fn server(backend: Backend) -> Server {
    // The windows follow the bound, which would otherwise follow the machine.
    let server = common::server(backend).limits(|limits| limits.max_memory(1024 * MIB));
    server.tls(test_certificate()).http3(true).admin("127.0.0.1:0")
}

impl Site {
    fn start(server: Server) -> Self {
        let probe = Arc::new(Probe {
            waiting: Arc::default(),
            gate: Semaphore::new(0),
            finished: AtomicUsize::new(0),
            blocker: Barrier::new(2),
        });
        let shared = Arc::clone(&probe);
        let handle = common::start(server, move || router(&shared));
        Self { address: handle.local_addr(), handle, probe }
    }

    fn usual() -> Self {
        Self::with_limits(|limits| limits)
    }

    fn with_limits(change: impl FnOnce(Limits) -> Limits) -> Self {
        Self::start(server(Backend::Auto).limits(change))
    }

    #[track_caller]
    fn connect(&self) -> Http3Client {
        Http3Client::connect(self.address)
    }

    #[track_caller]
    fn connect_with(&self, options: Options) -> Http3Client {
        Http3Client::connect_with(self.address, options).expect("the handshake succeeds")
    }

    fn waiting_handlers(&self) -> usize {
        Arc::strong_count(&self.probe.waiting) - 1
    }

    /// The sum of the series of `name` whose line has `label`.
    fn metric(&self, name: &str, label: &str) -> u64 {
        let page = Client::connect(self.handle.admin_addr().unwrap()).get("/metrics");
        let is_wanted =
            |line: &&str| line.starts_with(&format!("corelane_{name}")) && line.contains(label);
        let values = page.text().lines().filter(is_wanted).map(|line| line.rsplit(' ').next());
        values.map(|value| value.unwrap().parse::<u64>().unwrap()).reduce(|a, b| a + b).expect(name)
    }

    fn refusals(&self, reason: &str) -> u64 {
        self.metric("refusals_total", reason)
    }

    fn timeouts(&self, reason: &str) -> u64 {
        self.metric("timeouts_total", &format!("\"{reason}\""))
    }

    fn open_connections(&self) -> u64 {
        self.metric("connections_open", "")
    }
}

/// Bytes in which any that is out of place shows.
fn pattern(len: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..251).collect();
    let mut bytes = period.repeat(len.div_ceil(period.len()));
    bytes.truncate(len);
    bytes
}

fn router(probe: &Arc<Probe>) -> Router {
    // It reads its body only once it is through the gate.
    let gated = || {
        let probe = Arc::clone(probe);
        async move |mut req: Request<RequestBody>| {
            let _alive = Arc::clone(&probe.waiting);
            probe.gate.acquire().await?.forget();
            let len = req.body_mut().bytes().await?.len();
            probe.finished.fetch_add(1, SeqCst);
            Ok(response::text(len.to_string()))
        }
    };
    let (for_block, for_quiet) = (Arc::clone(probe), Arc::clone(probe));
    Router::new()
        .any_async("/gated/cancels", gated())
        .cancel_on_close(true)
        .any_async("/gated", gated())
        .get("/", |_req, reply| reply.text("hello"))
        .get_async("/async", async |_req| Ok(response::text("hello")))
        .get("/own-alt-svc", |_req, reply| reply.header("Alt-Svc", "clear").empty())
        .get("/seen", |req, reply| {
            let connection = req.connection();
            reply.json(&serde_json::json!({
                "version": format!("{:?}", req.version()),
                "peer": connection.peer_addr(),
                "local": connection.local_addr(),
                "name": connection.server_name(),
                "certificates": connection.peer_certificates().len(),
                "cookie": req.header("cookie"),
                "worker": std::thread::current().name(),
            }))
        })
        .get_async("/bytes/{len}", async |req| {
            Ok(Response::new(pattern(req.param_as("len")?).into()))
        })
        .get_async("/endless", async |_req| {
            let blocks = stream::repeat_with(|| Ok::<_, Infallible>(vec![0; 60_000]));
            Ok(Response::new(Body::from_stream(blocks)))
        })
        .get_async("/quiet", async move |_req| {
            let alive = Arc::clone(&for_quiet.waiting);
            let never = stream::once(async move {
                let _alive = alive;
                pending::<Result<Vec<u8>, Infallible>>().await
            });
            Ok(Response::new(Body::from_stream(never)))
        })
        .get("/block", move |_req, reply| {
            for_block.blocker.wait();
            for_block.blocker.wait();
            reply.empty()
        })
        .post("/echo", |req, reply| reply.bytes(req.body()))
        .post_async("/relay", async |req| Ok(Response::new(Body::new(req.into_body()))))
        .max_body(16 * MIB)
}

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}
