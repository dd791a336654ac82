//! gRPC services, which are tower services whose request bodies may never end.

use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use tower_service::Service;

use crate::handler::{BoxError, RequestBody};
use crate::router::Router;

impl Router {
    /// Lets `service` answer the calls to the gRPC service `name`, such as `helloworld.Greeter`.
    /// The module that tonic generates has that name as `SERVICE_NAME`.
    ///
    /// A call may send any amount, and pause for any time: the body limit and the body timeouts do
    /// not apply under `/name/`. The service bounds the size of each message, as tonic does.
    ///
    /// A call's future and its stream are dropped when the client cancels it or its deadline passes.
    pub fn grpc_service<S, B>(self, name: &str, service: S) -> Self
    where
        S: Service<Request<RequestBody>, Response = Response<B>, Error: Into<BoxError>>
            + Clone
            + 'static,
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + 'static,
    {
        let calls = Router::new()
            .fallback_service(service)
            .max_body(usize::MAX)
            .body_timeout(Duration::MAX)
            .body_total_timeout(Duration::MAX);
        self.nest(&format!("/{name}"), calls)
    }
}
