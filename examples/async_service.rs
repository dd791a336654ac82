//! Async handlers, and streaming in both directions.
//!
//! | route | answer |
//! |---|---|
//! | `/json`, `/plaintext` | those of `json_server` |
//! | `/sleep/{ms}` | text, after that long |
//! | `/stream/{n}` | a stream of that many bytes |
//! | `POST /count` | the length of a body of any size |
//! | `/events` | server-sent events, five in a second |
//! | `/ws` | echoes WebSocket messages, with the feature `websocket` |
//! | `/` | a short text |

use std::convert::Infallible;
use std::time::Duration;

use corelane::http::{HeaderValue, Request, Response, header};
use corelane::{
    Body, Bytes, Error, RequestBody, RequestExt, Router, Server, ServerError, response,
};
use futures_util::stream;
use serde::Serialize;

#[derive(Serialize)]
struct Message {
    message: &'static str,
}

fn main() -> Result<(), ServerError> {
    env_logger::Builder::new().parse_filters(&corelane::log_filter()?).init();

    Server::from_env()?.handle_signals().upgrade_on_signal().serve(|_worker| {
        let router = Router::new();
        #[cfg(feature = "websocket")]
        let router = router.get_async("/ws", echo);
        router
            .get_async("/", hello)
            .post_async("/", hello)
            .get_async("/json", async |_req| response::json(&Message { message: "Hello, World!" }))
            .get_async("/plaintext", async |_req| Ok(response::text("Hello, World!")))
            .get_async("/sleep/{ms}", sleep)
            .get_async("/stream/{n}", zeros)
            .get_async("/events", events)
            .merge(Router::new().post_async("/count", count).max_body(usize::MAX))
    })
}

async fn hello(mut req: Request<RequestBody>) -> Result<Response<Body>, Error> {
    while req.body_mut().chunk().await?.is_some() {}
    Ok(response::text("Hello from corelane\n"))
}

async fn sleep(req: Request<RequestBody>) -> Result<Response<Body>, Error> {
    let ms = req.param_as("ms")?;
    tokio::time::sleep(Duration::from_millis(ms)).await;
    Ok(response::text(format!("slept {ms} ms")))
}

async fn zeros(req: Request<RequestBody>) -> Result<Response<Body>, Error> {
    static BLOCK: [u8; 1 << 16] = [0; _];
    let total: usize = req.param_as("n")?;
    let block = move |sent| Bytes::from_static(&BLOCK[..BLOCK.len().min(total - sent)]);
    let blocks = (0..total).step_by(BLOCK.len()).map(block).map(Ok::<_, Infallible>);
    Ok(Response::new(Body::from_stream(stream::iter(blocks))))
}

async fn count(mut req: Request<RequestBody>) -> Result<Response<Body>, Error> {
    let mut total = 0;
    while let Some(chunk) = req.body_mut().chunk().await? {
        total += chunk.len();
    }
    Ok(response::text(total.to_string()))
}

async fn events(_req: Request<RequestBody>) -> Result<Response<Body>, Error> {
    let ticks = tokio::time::interval(Duration::from_millis(200));
    let events = stream::unfold((ticks, 0u64), async |(mut ticks, n)| {
        ticks.tick().await;
        Some((Ok::<_, Infallible>(format!("data: tick {n}\n\n")), (ticks, n + 1)))
    });
    let mut response = Response::new(Body::from_stream(events));
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    Ok(response)
}

#[cfg(feature = "websocket")]
async fn echo(req: Request<RequestBody>) -> Result<Response<Body>, Error> {
    let upgrade = corelane::websocket::Upgrade::new(&req)?.max_message_size(16 << 20);
    Ok(upgrade.accept(async |mut socket| {
        while let Ok(Some(message)) = socket.recv().await {
            if socket.send(message).await.is_err() {
                break;
            }
        }
    }))
}
