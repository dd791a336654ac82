//! axum on tokio's multi-threaded runtime, whose two workers steal each other's tasks. It has the
//! quick and the slow routes of the examples `echo` and `async_service`.

use std::time::Duration;

use axum::extract::Path;
use axum::routing::get;
use axum::{Json, Router};
use corelane_peers::Greeting;
use tokio::net::TcpListener;

#[tokio::main(flavor = "multi_thread", worker_threads = 2)]
async fn main() -> std::io::Result<()> {
    let router = Router::new()
        .route("/json", get(async || Json(Greeting::default())))
        .route("/bytes/64", get(async || &[0u8; 64]))
        .route("/block/{ms}", get(block))
        .route("/sleep/{ms}", get(sleep));
    axum::serve(TcpListener::from_std(corelane_peers::listen()?)?, router).await
}

async fn block(Path(ms): Path<u64>) {
    std::thread::sleep(Duration::from_millis(ms));
}

async fn sleep(Path(ms): Path<u64>) -> String {
    tokio::time::sleep(Duration::from_millis(ms)).await;
    format!("slept {ms} ms")
}
