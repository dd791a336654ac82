//! The ways in which a client makes the server hold output and input.

use std::io::{self, Write};
use std::net::{SocketAddr, TcpStream};

use super::server::Bounded;
use crate::MIB;
use crate::common::any_client::{AnyClient, Length, Scheme};
use crate::common::websocket::{self, BINARY, FINAL, NO_MASK};

/// How a client gets a reply.
#[derive(Clone, Copy, Debug)]
pub enum Download {
    Http(Scheme),
    /// As a message of a WebSocket.
    WebSocket(Scheme),
    /// The client reads its socket, and opens no HTTP/2 window.
    ShutWindow,
}

impl Download {
    pub fn over_http() -> Vec<Self> {
        Scheme::ALL.map(Self::Http).into_iter().chain([Self::ShutWindow]).collect()
    }

    pub fn over_websocket() -> Vec<Self> {
        vec![Self::WebSocket(Scheme::Http1), Self::WebSocket(Scheme::Http1Tls)]
    }

    pub fn all() -> Vec<Self> {
        [Self::over_http(), Self::over_websocket()].concat()
    }

    pub fn ask(self, server: &Bounded, path: &str) -> io::Result<AnyClient> {
        let mut client = match self {
            Self::Http(scheme) => server.connect(scheme)?,
            Self::WebSocket(scheme) => return server.websocket(scheme, &format!("/socket{path}")),
            Self::ShutWindow => {
                let mut client = server.connect(Scheme::Http2)?;
                client.set_stream_windows(0)?;
                client
            }
        };
        client.send_head("GET", path, &[], Length::NoBody)?;
        Ok(client)
    }

    /// Reads the whole reply, and returns its length.
    pub fn read(self, client: &mut AnyClient) -> io::Result<usize> {
        match self {
            Self::Http(_) => {}
            Self::ShutWindow => client.set_stream_windows(1 << 30)?,
            Self::WebSocket(_) => return Ok(websocket::read_message(&mut client.raw.0)?.len()),
        }
        Ok(client.response()?.body.len())
    }
}

/// A way to make the server hold input.
#[derive(Clone, Copy, Debug)]
pub enum Upload {
    Head(Scheme),
    /// The start of a body for the route at this path.
    Body(Scheme, &'static str),
    Message(Scheme),
}

impl Upload {
    /// How much each sends.
    pub const LEN: usize = 60_000;

    pub fn over_websocket() -> Vec<Self> {
        vec![Self::Message(Scheme::Http1), Self::Message(Scheme::Http1Tls)]
    }

    pub fn over_http() -> Vec<Self> {
        let mut all = Vec::new();
        for scheme in Scheme::ALL {
            all.push(Self::Head(scheme));
            all.extend(["/length", "/collect", "/unread"].map(|path| Self::Body(scheme, path)));
        }
        all
    }

    pub fn begin(self, server: &Bounded) -> io::Result<AnyClient> {
        let filler = "x".repeat(Self::LEN);
        let mut client;
        match self {
            Self::Head(scheme) => {
                client = server.connect(scheme)?;
                let head = client.encode_head("GET", "/", &[("long", &filler)], Length::NoBody);
                client.write(&head[..Self::LEN])?;
            }
            Self::Body(scheme, path) => {
                client = server.connect(scheme)?;
                client.send_head("POST", path, &[], Length::Stated(MIB))?;
                client.send_data(filler.as_bytes())?;
            }
            Self::Message(scheme) => {
                client = server.websocket(scheme, "/socket")?;
                let head = websocket::header(FINAL | BINARY, MIB, NO_MASK);
                client.write(&[&head, filler.as_bytes()].concat())?;
            }
        }
        Ok(client)
    }
}

/// Most of a TLS `ClientHello`, in whole records.
pub fn unfinished_handshake(address: SocketAddr) -> io::Result<TcpStream> {
    let mut hello = vec![0; Upload::LEN];
    hello[..4].copy_from_slice(&[1, 0, 0xf0, 0]);
    let mut socket = TcpStream::connect(address)?;
    for record in hello.chunks(15_000) {
        socket
            .write_all(&[&[22, 3, 1][..], &(record.len() as u16).to_be_bytes(), record].concat())?;
    }
    Ok(socket)
}
