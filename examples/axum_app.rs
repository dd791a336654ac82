//! An ordinary axum application. Only `main` knows that it runs on corelane.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use corelane::{Server, ServerError};
use serde::Serialize;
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

fn main() -> Result<(), ServerError> {
    env_logger::Builder::new().parse_filters(&corelane::log_filter()?).init();

    let app = app();
    Server::from_env()?
        .handle_signals()
        .upgrade_on_signal()
        .serve(move |_worker| corelane::Router::new().fallback_service(app.clone()))
}
