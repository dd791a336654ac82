//! TechEmpower's JSON and plaintext tests: `GET /json` and `GET /plaintext`.

use corelane::{Router, Server, ServerError};
use serde::Serialize;

#[derive(Serialize)]
struct Message {
    message: &'static str,
}

fn main() -> Result<(), ServerError> {
    env_logger::Builder::new().parse_filters(&corelane::log_filter()?).init();

    Server::from_env()?.handle_signals().upgrade_on_signal().serve(|_worker| {
        Router::new()
            .get("/json", |_req, reply| reply.json(&Message { message: "Hello, World!" }))
            .get("/plaintext", |_req, reply| reply.text("Hello, World!"))
    })
}
