//! An ordinary axum program, in which one word has changed: `axum::serve` is `corelane::serve`.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use serde::Serialize;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tower_http::cors::CorsLayer;

type Notes = Arc<Mutex<BTreeMap<u8, String>>>;

#[derive(Serialize)]
struct Message {
    message: &'static str,
}

fn app() -> Router {
    let notes = Router::new()
        .route("/notes/{id}", get(read_note).put(write_note))
        .layer(CorsLayer::permissive())
        .with_state(Notes::default());
    Router::new()
        .route("/json", get(async || Json(Message { message: "Hello, World!" })))
        .route("/plaintext", get(async || "Hello, World!"))
        .merge(notes)
}

async fn read_note(State(notes): State<Notes>, Path(id): Path<u8>) -> Result<String, StatusCode> {
    notes.lock().unwrap().get(&id).cloned().ok_or(StatusCode::NOT_FOUND)
}

async fn write_note(State(notes): State<Notes>, Path(id): Path<u8>, text: String) -> StatusCode {
    notes.lock().unwrap().insert(id, text);
    StatusCode::NO_CONTENT
}

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let filter = corelane::log_filter().map_err(std::io::Error::other)?;
    env_logger::Builder::new().parse_filters(&filter).init();

    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let shutdown = async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };

    // The program binds its own listener. It reads the variable to start like the other examples.
    let address = std::env::var("CORELANE_LISTEN").unwrap_or_else(|_| "127.0.0.1:8080".into());
    let listener = TcpListener::bind(address).await?;
    corelane::serve(listener, app()).with_graceful_shutdown(shutdown).await
}
