//! The service in `echo.proto`. Only [`router`] knows of corelane.

use corelane::{RequestBody, RequestExt, Router, http};
use tonic::transport::server::TcpConnectInfo;
use tonic::{Request, Response, Status, Streaming};
use tower::ServiceExt;

use crate::proto::echo_server::{self, Echo, EchoServer};
use crate::proto::{Length, Note};

/// The code that `build.rs` generates.
#[allow(missing_docs)]
pub mod proto {
    tonic::include_proto!("echo");
}

/// The service, beside an ordinary route.
pub fn router() -> Router {
    let service = EchoServer::new(Echoer).map_request(add_remote_addr);
    Router::new()
        .get("/", |_req, reply| reply.text("This port serves echo.Echo over gRPC.\n"))
        .grpc_service(echo_server::SERVICE_NAME, service)
}

/// Puts the client's address where tonic's `remote_addr()` looks for it.
fn add_remote_addr(mut request: http::Request<RequestBody>) -> http::Request<RequestBody> {
    let connection = request.connection();
    let info =
        TcpConnectInfo { local_addr: connection.local_addr(), remote_addr: connection.peer_addr() };
    request.extensions_mut().insert(info);
    request
}

/// Answers the calls.
#[derive(Debug)]
pub struct Echoer;

#[tonic::async_trait]
impl Echo for Echoer {
    type SplitStream = tokio_stream::Iter<std::vec::IntoIter<Result<Note, Status>>>;
    type ChatStream = Streaming<Note>;

    async fn say(&self, request: Request<Note>) -> Result<Response<Note>, Status> {
        let note = request.into_inner();
        if note.text.is_empty() {
            return Err(Status::invalid_argument("the note is empty"));
        }
        Ok(Response::new(note))
    }

    async fn split(&self, request: Request<Note>) -> Result<Response<Self::SplitStream>, Status> {
        let words = request.get_ref().text.split_whitespace();
        let notes: Vec<_> = words.map(|word| Ok(Note { text: word.to_owned() })).collect();
        Ok(Response::new(tokio_stream::iter(notes)))
    }

    async fn count(&self, request: Request<Streaming<Note>>) -> Result<Response<Length>, Status> {
        let mut notes = request.into_inner();
        let mut bytes = 0;
        while let Some(note) = notes.message().await? {
            bytes += note.text.len() as u64;
        }
        Ok(Response::new(Length { bytes }))
    }

    async fn chat(
        &self,
        request: Request<Streaming<Note>>,
    ) -> Result<Response<Self::ChatStream>, Status> {
        Ok(Response::new(request.into_inner()))
    }

    async fn locate(&self, request: Request<Note>) -> Result<Response<Note>, Status> {
        match request.remote_addr() {
            Some(address) => Ok(Response::new(Note { text: address.to_string() })),
            None => Err(Status::not_found("the client has no IP address")),
        }
    }
}
