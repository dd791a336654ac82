//! 10 KB of JSON, serialised for each request.
//!
//! | route | answer |
//! |---|---|
//! | `/records` | the records of `records.json` |
//! | `/compressed/records` | the same, in the coding that the client prefers |

use corelane::{Router, Server};
use serde::{Deserialize, Serialize};

#[derive(Deserialize, Serialize)]
struct Record {
    id: u64,
    name: String,
    email: String,
    active: bool,
    score: f64,
    created_at: String,
    manager_id: Option<u64>,
    tags: Vec<String>,
    notes: String,
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    env_logger::Builder::new().parse_filters(&corelane::log_filter()?).init();

    let records: Vec<Record> = serde_json::from_str(include_str!("records.json"))?;
    let records: &[Record] = records.leak();
    Server::from_env()?.handle_signals().upgrade_on_signal().serve(move |_worker| {
        let list = || Router::new().get("/records", move |_req, reply| reply.json(&records));
        list().nest("/compressed", list().compress())
    })?;
    Ok(())
}
