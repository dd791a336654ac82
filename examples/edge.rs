//! A public server with nothing in front: two sites, a redirect, and a port for the staff.
//!
//! ```sh
//! examples/edge-setup.sh demo
//! cargo run --all-features --example edge demo
//! curl --cacert demo/shop.pem https://shop.localhost:8443/
//! ```
//!
//! | address | host | routes |
//! |---|---|---|
//! | `CORELANE_LISTEN` (8443) | `shop.localhost` | the files in `shop/`, `/events`, and a WebSocket at `/ws` |
//! | | `blog.localhost` | the files in `blog/` |
//! | `EDGE_HTTP` (8080) | any | ACME's challenges in `acme/`, and otherwise a redirect to https |
//! | `EDGE_STAFF` (9443) | any | `/status` and `POST /announce`, for clients of `staff-ca.pem` |
//!
//! `CORELANE_HTTP3=on` adds HTTP/3 on both addresses that have TLS.
//!
//! SIGUSR2 upgrades it. The old process then ends its event streams and WebSockets, and their
//! clients connect to the new one.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, process};

use corelane::http::Response;
use corelane::websocket::{Broadcast, Event, Message, Upgrade};
use corelane::{
    Body, BoxError, Files, Listener, Router, Server, ShutdownHandle, Tls, redirect_to_https,
    response,
};
use futures_util::{StreamExt, stream};

fn main() -> Result<(), BoxError> {
    env_logger::Builder::new().parse_filters(&corelane::log_filter()?).init();
    let folder = PathBuf::from(env::args_os().nth(1).ok_or("usage: edge FOLDER")?);
    let path = |name: &str| folder.join(name);
    let address = |variable, default: &str| env::var(variable).unwrap_or_else(|_| default.into());

    let tls = Tls::from_pem_files(path("shop.pem"), path("shop.key"))
        .and_pem_files(path("blog.pem"), path("blog.key"));
    let mutual_tls = tls.clone().client_ca(path("staff-ca.pem"));
    let server = Server::new()
        .listen("8443")
        .tls(tls)
        .listener(Listener::new("http", address("EDGE_HTTP", "8080")).without_tls())
        .listener(Listener::new("staff", address("EDGE_STAFF", "9443")).tls(mutual_tls))
        .with_env()?
        .handle_signals()
        .upgrade_on_signal();

    let (shop_files, blog_files) = (Files::new(path("shop"))?, Files::new(path("blog"))?);
    let challenges = Files::new(path("acme"))?;
    let news = Broadcast::new();
    server.serve(move |worker| {
        let http = Router::new()
            .nest("/.well-known/acme-challenge", challenges.router())
            .fallback(redirect_to_https(worker.https_port().unwrap_or(443)));
        Router::new()
            .host("shop.localhost", shop(&shop_files, news.clone(), worker.shutdown_handle()))
            .host("blog.localhost", blog_files.router())
            .listener("http", http)
            .listener("staff", staff(news.clone()))
    })?;
    Ok(())
}

/// The WebSocket echoes text, and carries the staff's announcements.
fn shop(files: &Files, news: Broadcast, server: ShutdownHandle) -> Router {
    let router = files.router().get_async("/events", async move |_req| Ok(events(&server)));
    router.get("/ws", move |req, reply| {
        let news = news.clone();
        Upgrade::new_inline(req)?.accept_inline(reply, move |socket, event| match event {
            Event::Open => socket.subscribe(&news),
            Event::Text(text) => socket.send_text(text),
            _ => {}
        })
    })
}

/// Each event says which process serves. The stream ends when that process drains.
fn events(server: &ShutdownHandle) -> Response<Body> {
    let period = Duration::from_millis(200);
    let events = stream::unfold(tokio::time::interval(period), move |mut ticks| async move {
        ticks.tick().await;
        Some((response::Event::text(process::id().to_string()).retry(period), ticks))
    });
    response::sse(events.take_until(server.draining()))
}

fn staff(news: Broadcast) -> Router {
    Router::new()
        .get("/status", |_req, reply| reply.display(format_args!("process {}\n", process::id())))
        .post("/announce", move |req, reply| {
            news.send(Message::Text(String::from_utf8_lossy(req.body()).into_owned()));
            reply.text("announced\n")
        })
}
