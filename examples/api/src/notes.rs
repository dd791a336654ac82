//! A board of notes that all users share, and a stream of the new ones.

use std::sync::Arc;

use corelane::http::header::{CONTENT_TYPE, LOCATION};
use corelane::http::{Request, Response};
use corelane::{
    Body, Error, RequestBody, RequestExt, Router, ShutdownHandle, StatusCode, response,
};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::sync::{RwLock, broadcast};

use crate::users::User;

const MAX_NOTES: usize = 10_000;
const MAX_NOTE_BYTES: usize = 4096;

#[derive(Clone, Debug, Serialize)]
struct Note {
    id: usize,
    author: User,
    text: String,
}

#[derive(Deserialize)]
struct NewNote {
    text: String,
}

#[derive(Debug)]
pub(crate) struct Notes {
    all: RwLock<Vec<Note>>,
    added: broadcast::Sender<Note>,
}

pub(crate) fn routes(notes: &Arc<Notes>, server: ShutdownHandle) -> Router {
    let [list, add, show, follow] = std::array::from_fn(|_| Arc::clone(notes));
    let events = Router::new()
        .get_async("/events", async move |_req| follow.events(&server))
        .cancel_on_close(true);
    Router::new()
        .get_async("/notes", async move |_req| response::json(&*list.all.read().await))
        // Compression is safe here: the notes are no secret from those who can write one.
        .compress()
        .post_async("/notes", async move |req| add.add(req).await)
        .max_body(MAX_NOTE_BYTES)
        .get_async("/notes/{id}", async move |req| show.show(req.param_as("id")?).await)
        .merge(events)
}

impl Notes {
    pub(crate) fn new() -> Self {
        Self { all: RwLock::default(), added: broadcast::Sender::new(256) }
    }

    async fn add(&self, mut req: Request<RequestBody>) -> Result<Response<Body>, Error> {
        let NewNote { text } = req.body_mut().json().await?;
        let mut all = self.all.write().await;
        if all.len() == MAX_NOTES {
            return Err(Error::new(StatusCode::CONFLICT, "the board is full"));
        }
        let note = Note { id: all.len(), author: User::of(req.extensions())?.clone(), text };
        let mut response = response::json(&note)?;
        *response.status_mut() = StatusCode::CREATED;
        response.headers_mut().insert(LOCATION, format!("/v1/notes/{}", note.id).parse()?);
        all.push(note.clone());
        // This fails only if nobody is listening.
        let _ = self.added.send(note);
        Ok(response)
    }

    async fn show(&self, id: usize) -> Result<Response<Body>, Error> {
        let all = self.all.read().await;
        let note = all.get(id).ok_or_else(|| Error::new(StatusCode::NOT_FOUND, "no such note"))?;
        let mut response = response::json(note)?;
        // A note never changes, so this replaces the service's default.
        response.headers_mut().insert("cache-control", "private, max-age=3600".parse()?);
        Ok(response)
    }

    /// The stream ends when the server drains, or when the client has fallen too far behind. The
    /// client then reconnects and reads the list again.
    fn events(&self, server: &ShutdownHandle) -> Result<Response<Body>, Error> {
        let notes = stream::unfold(self.added.subscribe(), async |mut added| {
            Some((added.recv().await.ok()?, added))
        });
        let events = notes.take_until(server.draining()).map(|note| {
            serde_json::to_string(&note).map(|json| format!("id: {}\ndata: {json}\n\n", note.id))
        });
        let head = Response::builder().header(CONTENT_TYPE, "text/event-stream");
        Ok(head.body(Body::from_stream(events))?)
    }
}
