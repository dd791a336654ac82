//! axum under `axum::serve`, on a single-threaded tokio runtime.

use axum::routing::get;
use axum::{Json, Router};
use corelane_peers::{GREETING, Greeting, RECORDS};
use tokio::net::TcpListener;
use tower_http::compression::CompressionLayer;

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::io::Result<()> {
    let records = get(async || Json(&*RECORDS));
    let router = Router::new()
        .route("/plaintext", get(async || GREETING))
        .route("/json", get(async || Json(Greeting::default())))
        .route("/records", records.clone())
        .route("/compressed/records", records.layer(CompressionLayer::new()));
    axum::serve(TcpListener::from_std(corelane_peers::listen()?)?, router).await
}
