//! A tonic service on corelane.
//!
//! ```sh
//! cargo run --release -p corelane-grpc-example
//! grpcurl -plaintext -import-path examples/grpc -proto echo.proto \
//!     -d '{"text": "hello"}' localhost:8080 echo.Echo/Say
//! ```

use corelane::{Server, ServerError};

fn main() -> Result<(), ServerError> {
    env_logger::Builder::new().parse_filters(&corelane::log_filter()?).init();

    Server::from_env()?.handle_signals().serve(|_worker| corelane_grpc_example::router())
}
