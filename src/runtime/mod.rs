//! What joins a worker to tokio.

mod host;

pub(crate) use host::{host, runtime};
pub(crate) use tokio::runtime::LocalRuntime as Runtime;
