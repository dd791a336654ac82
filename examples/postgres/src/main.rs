//! Notes in PostgreSQL, through sqlx, with a pool for each worker.
//!
//! ```sh
//! DATABASE_URL=postgres://user@localhost/notes cargo run -p corelane-postgres-example
//! ```
//!
//! | route | answer |
//! |---|---|
//! | `GET /notes?after={id}` | the next 100 notes |
//! | `POST /notes` | 201 and the new note, for a body such as `{"text": "milk"}` |
//! | `GET`, `PUT`, `DELETE /notes/{id}` | the note, the changed note, or 204 |
//!
//! While the database is away, each of them gives a 503.

use std::time::Duration;

use corelane::http::{Request, Response, header};
use corelane::{
    Body, BoxError, Error, RequestBody, RequestExt, Router, Server, ServerError, StatusCode,
    response,
};
use serde::{Deserialize, Serialize};
use sqlx::PgPool;
use sqlx::postgres::PgPoolOptions;

type Answer = Result<Response<Body>, Error>;

/// The database has to allow this many for every worker.
const CONNECTIONS: u32 = 4;

/// One statement list is one transaction, so the lock keeps workers that start together apart.
const SCHEMA: &str = "
    SELECT pg_advisory_xact_lock(1);
    CREATE TABLE IF NOT EXISTS notes (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        text text NOT NULL
    )";

#[derive(Serialize)]
struct Note {
    id: i64,
    text: String,
}

#[derive(Deserialize)]
struct Draft {
    text: String,
}

#[derive(Deserialize)]
struct Page {
    #[serde(default)]
    after: i64,
}

fn main() -> Result<(), ServerError> {
    env_logger::Builder::new().parse_filters(&corelane::log_filter()?).init();

    Server::from_env()?.handle_signals().upgrade_on_signal().serve_async(async |_worker| {
        let db = connect().await?;
        Ok(Router::new()
            .get_async("/notes", with(&db, list))
            .post_async("/notes", with(&db, create))
            .get_async("/notes/{id}", with(&db, read))
            .put_async("/notes/{id}", with(&db, update))
            .delete_async("/notes/{id}", with(&db, delete))
            .handler_timeout(Duration::from_secs(10)))
    })
}

/// A pool's sockets belong to the runtime that opened them, so each worker has its own.
async fn connect() -> Result<PgPool, BoxError> {
    let url = std::env::var("DATABASE_URL").map_err(|error| format!("DATABASE_URL: {error}"))?;
    let options = PgPoolOptions::new().max_connections(CONNECTIONS);
    let db = options.acquire_timeout(Duration::from_secs(2)).connect(&url).await;
    let db = db.map_err(|error| format!("cannot reach the database in DATABASE_URL: {error}"))?;
    sqlx::raw_sql(SCHEMA).execute(&db).await?;
    Ok(db)
}

/// Gives `handler` the pool.
fn with<H>(db: &PgPool, handler: H) -> impl AsyncFn(Request<RequestBody>) -> Answer + use<H>
where
    H: AsyncFn(&PgPool, Request<RequestBody>) -> Answer,
{
    let db = db.clone();
    async move |req| handler(&db, req).await
}

async fn list(db: &PgPool, req: Request<RequestBody>) -> Answer {
    let query = sqlx::query_as("SELECT id, text FROM notes WHERE id > $1 ORDER BY id LIMIT 100");
    let rows = query.bind(req.query_as::<Page>()?.after).fetch_all(db).await.map_err(failure)?;
    response::json(&rows.into_iter().map(|(id, text)| Note { id, text }).collect::<Vec<_>>())
}

async fn create(db: &PgPool, mut req: Request<RequestBody>) -> Answer {
    let Draft { text } = req.body_mut().json().await?;
    let query = sqlx::query_scalar("INSERT INTO notes (text) VALUES ($1) RETURNING id");
    let id = query.bind(&text).fetch_one(db).await.map_err(failure)?;
    let mut response = response::json(&Note { id, text })?;
    *response.status_mut() = StatusCode::CREATED;
    response.headers_mut().insert(header::LOCATION, format!("/notes/{id}").try_into()?);
    Ok(response)
}

async fn read(db: &PgPool, req: Request<RequestBody>) -> Answer {
    let id: i64 = req.param_as("id")?;
    let query = sqlx::query_scalar("SELECT text FROM notes WHERE id = $1");
    response::json(&Note { id, text: query.bind(id).fetch_one(db).await.map_err(failure)? })
}

async fn update(db: &PgPool, mut req: Request<RequestBody>) -> Answer {
    let id: i64 = req.param_as("id")?;
    let Draft { text } = req.body_mut().json().await?;
    let query = sqlx::query("UPDATE notes SET text = $2 WHERE id = $1 RETURNING id");
    query.bind(id).bind(&text).fetch_one(db).await.map_err(failure)?;
    response::json(&Note { id, text })
}

async fn delete(db: &PgPool, req: Request<RequestBody>) -> Answer {
    let query = sqlx::query("DELETE FROM notes WHERE id = $1 RETURNING id");
    query.bind(req.param_as::<i64>("id")?).fetch_one(db).await.map_err(failure)?;
    Ok(Response::builder().status(StatusCode::NO_CONTENT).body(Body::empty())?)
}

/// Tells the client's faults and an absent database from the faults of this program.
fn failure(error: sqlx::Error) -> Error {
    let away = Error::new(StatusCode::SERVICE_UNAVAILABLE, "the database is not available");
    let code = error.as_database_error().and_then(|error| error.code());
    // The first two characters of an SQLSTATE are its class.
    match (&error, code.as_deref().and_then(|code| code.get(..2))) {
        (sqlx::Error::RowNotFound, _) => Error::new(StatusCode::NOT_FOUND, "no such note"),
        (_, Some("22")) => Error::new(StatusCode::BAD_REQUEST, "a text cannot hold U+0000"),
        (sqlx::Error::PoolTimedOut | sqlx::Error::Io(_), _) | (_, Some("08" | "53" | "57")) => {
            away.with_source(error)
        }
        _ => Error::internal(error),
    }
}
