//! The table's columns, and a client for any of them. It has one request at a time.

use std::io;
use std::net::SocketAddr;

use quinn_proto::StreamId;

use crate::common::Response;
use crate::common::any_client::{AnyClient, Length, Scheme};
use crate::common::http3::{Http3Client, wire};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Column {
    Tcp(Scheme),
    Http3,
}

impl Column {
    pub fn over_tcp() -> Vec<Self> {
        Scheme::ALL.map(Self::Tcp).into()
    }

    pub fn all() -> Vec<Self> {
        [Self::over_tcp(), vec![Self::Http3]].concat()
    }

    /// Whether a connection outlives a request that fails.
    pub fn has_streams(self) -> bool {
        !matches!(self, Self::Tcp(Scheme::Http1 | Scheme::Http1Tls))
    }
}

pub enum Caller {
    Tcp(Box<AnyClient>),
    /// With the stream of the latest request, and whether that has a body.
    Http3(Box<Http3Client>, Option<(StreamId, Length)>),
}

impl Caller {
    /// `addresses` are the server's plain one and its TLS one.
    pub fn connect(column: Column, addresses: &[SocketAddr]) -> Self {
        match column {
            Column::Tcp(scheme) => Self::Tcp(AnyClient::connect(scheme, addresses).into()),
            Column::Http3 => Self::Http3(Http3Client::connect(addresses[1]).into(), None),
        }
    }

    pub fn send_head(
        &mut self,
        method: &str,
        target: &str,
        headers: &[(&str, &str)],
        length: Length,
    ) -> io::Result<()> {
        let (client, request) = match self {
            Self::Tcp(client) => return client.send_head(method, target, headers, length),
            Self::Http3(client, request) => (client, request),
        };
        let stated = if let Length::Stated(len) = length { Some(len.to_string()) } else { None };
        let mut headers = headers.to_vec();
        headers.extend(stated.as_deref().map(|len| ("content-length", len)));
        let id = client.open(&wire::head(method, target, &headers));
        if length == Length::NoBody {
            client.end(id);
        }
        *request = Some((id, length));
        client.flush();
        Ok(())
    }

    pub fn send_data(&mut self, data: &[u8]) -> io::Result<()> {
        match self {
            Self::Tcp(client) => client.send_data(data),
            Self::Http3(client, request) => {
                let id = request.unwrap().0;
                client.queue(id, &wire::data(data));
                client.wait(|client| client.unsent(id) == 0)
            }
        }
    }

    pub fn end_body(&mut self, trailers: &[(&str, &str)]) -> io::Result<()> {
        match self {
            Self::Tcp(client) => return client.end_body(trailers),
            Self::Http3(_, None | Some((_, Length::NoBody))) => {}
            Self::Http3(client, Some((id, _))) => {
                if !trailers.is_empty() {
                    client.queue(*id, &wire::headers(trailers));
                }
                client.end(*id);
            }
        }
        Ok(())
    }

    /// Gives the request up, and returns the client if its connection is still open.
    pub fn cancel(self) -> Option<Self> {
        match self {
            Self::Tcp(client) => client.cancel().map(|client| Self::Tcp(client.into())),
            Self::Http3(mut client, request) => {
                client.cancel(request.unwrap().0);
                client.flush();
                Some(Self::Http3(client, None))
            }
        }
    }

    pub fn half_close(&mut self) {
        match self {
            Self::Tcp(client) => client.half_close(),
            Self::Http3(..) => panic!("a QUIC connection cannot be half-closed"),
        }
    }

    /// The next head alone, which may be that of a `100 Continue`.
    pub fn head(&mut self) -> io::Result<Response> {
        match self {
            Self::Tcp(client) => client.head(),
            Self::Http3(client, request) => client.try_head(request.unwrap().0),
        }
    }

    /// The next part of a body of unknown length, behind [`head`](Self::head).
    pub fn chunk(&mut self) -> io::Result<Vec<u8>> {
        match self {
            Self::Tcp(client) => client.chunk(),
            Self::Http3(client, request) => client
                .answer_when(request.unwrap().0, |answer| {
                    !answer.body.is_empty() || answer.has_ended
                })
                .map(|answer| std::mem::take(&mut answer.body)),
        }
    }

    /// A whole response. It is an error if the server cuts it off.
    pub fn response(&mut self) -> io::Result<Response> {
        match self {
            Self::Tcp(client) => client.response(),
            Self::Http3(client, request) => client.try_response(request.unwrap().0),
        }
    }
}
