//! A JSON service to start from.
//!
//! ```sh
//! API_TOKENS=ada:secret cargo run --package corelane-api-example
//! curl -H 'Authorization: Bearer secret' --json '{"text":"hello"}' localhost:8080/v1/notes
//! curl -H 'Authorization: Bearer secret' --compressed localhost:8080/v1/notes
//! curl -H 'Authorization: Bearer secret' -F file=@Cargo.toml localhost:8080/v1/uploads
//! curl -H 'Authorization: Bearer secret' -N localhost:8080/v1/events
//! ```
//!
//! | variable | meaning |
//! |---|---|
//! | `API_TOKENS` | `user:token` pairs, with commas between |
//! | `API_ORIGIN` | the web app that may call it (`http://localhost:5173`) |
//! | `API_TLS` | a folder with `chain.pem`, `key.pem` and `clients.pem`, to serve TLS. `/device` then names a client whose certificate comes from an authority in `clients.pem` |

use std::env;
use std::path::Path;

use api::{App, Users};
use corelane::{BoxError, Server};

fn main() -> Result<(), BoxError> {
    // A worker waits while it writes a line. Where stdout may be slow, add tracing-appender.
    tracing_subscriber::fmt().init();

    let tokens =
        env::var("API_TOKENS").map_err(|_| "set API_TOKENS to pairs such as ada:secret")?;
    let origin = env::var("API_ORIGIN").unwrap_or("http://localhost:5173".to_owned());
    let origin = origin.parse().map_err(|_| "API_ORIGIN is not an origin")?;
    let app = App::new(Users::parse(&tokens)?, origin);

    let mut server = Server::from_env()?.handle_signals();
    if let Some(folder) = env::var_os("API_TLS") {
        server = server.tls(api::tls(Path::new(&folder))?);
    }
    Ok(server.serve(move |worker| app.router(worker.shutdown_handle()))?)
}
