//! A server to try clients against.
//!
//! | route | answer |
//! |---|---|
//! | `/`, `/echo` | the request's body |
//! | `/inspect` | the request as the server sees it, in JSON |
//! | `/status/{code}` | that status |
//! | `/bytes/{n}` | that many bytes, up to 64 MiB |
//! | `/panic` | a 500, from a handler that panics |
//! | `/block/{ms}` | nothing, after blocking its worker for up to a minute, as no handler should |
//! | `POST /json` | the body, parsed and serialised again |

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use corelane::{Bytes, Error, Reply, Request, Router, Sent, Server, ServerError, StatusCode};
use serde_json::{Value, json};

const MOST_BYTES: usize = 64 << 20;

fn main() -> Result<(), ServerError> {
    env_logger::Builder::new().parse_filters(&corelane::log_filter()?).init();

    Server::from_env()?.handle_signals().upgrade_on_signal().serve(|_worker| {
        Router::new()
            .any("/", echo)
            .any("/echo", echo)
            .any("/inspect", inspect)
            .any("/status/{code}", status)
            .any("/bytes/{n}", bytes)
            .any("/panic", |_req, _reply| panic!("as requested"))
            .any("/block/{ms}", block)
            .post("/json", |req, reply| reply.json(&req.json::<Value>()?))
    })
}

fn echo(req: &Request<'_>, reply: Reply<'_>) -> Result<Sent, Error> {
    reply.bytes(req.body())
}

fn inspect(req: &Request<'_>, reply: Reply<'_>) -> Result<Sent, Error> {
    let mut headers = BTreeMap::<_, String>::new();
    for (name, value) in req.headers() {
        let value = String::from_utf8_lossy(value);
        let repeat = |all: &mut String| all.extend([", ", &value]);
        headers
            .entry(name.to_ascii_lowercase())
            .and_modify(repeat)
            .or_insert_with(|| value.to_string());
    }
    // The 39th field is the CPU that the thread is on. The second, its name, may hold spaces.
    let stat = std::fs::read_to_string("/proc/thread-self/stat")?;
    let cpu = stat
        .rsplit(')')
        .next()
        .and_then(|rest| rest.split_whitespace().nth(36)?.parse::<u32>().ok());
    reply.json(&json!({
        "method": req.method().as_str(),
        "path": req.path(),
        "query": req.query(),
        "headers": headers,
        "peer": req.peer_addr(),
        "cpu": cpu,
        "pid": std::process::id(),
    }))
}

fn status(req: &Request<'_>, reply: Reply<'_>) -> Result<Sent, Error> {
    match req.param_as::<StatusCode>("code")? {
        status if (200..600).contains(&status.as_u16()) => reply.status(status).display(status),
        _ => Err(Error::new(StatusCode::BAD_REQUEST, "the status has to be from 200 to 599")),
    }
}

fn block(req: &Request<'_>, reply: Reply<'_>) -> Result<Sent, Error> {
    match req.param_as("ms")? {
        ms @ ..=60_000 => std::thread::sleep(Duration::from_millis(ms)),
        _ => return Err(Error::new(StatusCode::BAD_REQUEST, "the most is 60000 ms")),
    }
    reply.empty()
}

fn bytes(req: &Request<'_>, reply: Reply<'_>) -> Result<Sent, Error> {
    // Every reply is a slice of this. Pages of zeros cost no memory until they are written to.
    static ZEROS: LazyLock<Bytes> = LazyLock::new(|| vec![0; MOST_BYTES].into());
    match req.param_as("n")? {
        len @ ..=MOST_BYTES => reply.shared(ZEROS.slice(..len)),
        _ => Err(Error::new(StatusCode::BAD_REQUEST, "the most is 67108864 bytes")),
    }
}
