//! An ordinary HTTP/3 client, made of the crates quinn and h3, behind blocking calls.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::{Arc, LazyLock};

use bytes::{BufMut, Bytes};
use corelane::http::Request;
use h3::client::{RequestStream, SendRequest};
use h3::error::{Code, StreamError};
use quinn::crypto::rustls::QuicClientConfig;
use quinn::{ClientConfig, ConnectionError, Endpoint, EndpointConfig, TransportConfig};
use tokio::runtime::{Builder, Runtime};

use crate::common::{PATIENCE, keys};

/// It acknowledges packets and reads GOAWAY while a test does something else.
static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap());

/// The server can be this far ahead of a reader.
pub const WINDOW: usize = 32 << 10;

fn wait<T>(future: impl Future<Output = T>) -> T {
    let bounded = async { tokio::time::timeout(PATIENCE, future).await };
    RUNTIME.block_on(bounded).expect("the server says something")
}

pub struct Connection {
    quic: quinn::Connection,
    requests: SendRequest<h3_quinn::OpenStreams, Bytes>,
}

impl Connection {
    pub fn open(address: SocketAddr) -> Self {
        wait(Self::connect(address))
    }

    async fn connect(address: SocketAddr) -> Self {
        let tls = QuicClientConfig::try_from(keys::config(&rustls::version::TLS13, &["h3"]));
        let mut config = ClientConfig::new(Arc::new(tls.unwrap()));
        let mut transport = TransportConfig::default();
        transport.max_idle_timeout(None).stream_receive_window((WINDOW as u32).into());
        config.transport_config(Arc::new(transport));
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        let endpoint =
            Endpoint::new(EndpointConfig::default(), None, socket, Arc::new(quinn::TokioRuntime));
        let handshake = endpoint.unwrap().connect_with(config, address, "localhost").unwrap();
        let quic = handshake.await.expect("the handshake succeeds");
        let (mut driver, requests) =
            h3::client::new(h3_quinn::Connection::new(quic.clone())).await.unwrap();
        tokio::spawn(async move { driver.wait_idle().await });
        Self { quic, requests }
    }

    /// Sends a request's head, and leaves its body open.
    pub fn begin(&mut self, method: &str, target: &str) -> Result<Call, StreamError> {
        let request = Request::builder().method(method).uri(format!("https://localhost{target}"));
        wait(self.requests.send_request(request.body(()).unwrap())).map(Call)
    }

    /// Sends a whole request.
    pub fn send(&mut self, method: &str, target: &str, body: &str) -> Result<Call, StreamError> {
        let mut call = self.begin(method, target)?;
        call.end_with(body)?;
        Ok(call)
    }

    /// Asks which process serves this connection.
    pub fn try_pid(&mut self) -> Result<u32, StreamError> {
        let text = self.send("GET", "/inspect", "")?.text()?;
        Ok(serde_json::from_str::<serde_json::Value>(&text).unwrap()["pid"].as_u64().unwrap()
            as u32)
    }

    #[track_caller]
    pub fn pid(&mut self) -> u32 {
        self.try_pid().unwrap()
    }

    #[track_caller]
    pub fn expect_stateless_reset(&mut self) {
        assert!(self.try_pid().is_err());
        assert_eq!(wait(self.quic.closed()), ConnectionError::Reset);
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.quic.close((Code::H3_NO_ERROR.value() as u32).into(), b"");
    }
}

/// One request and its response.
pub struct Call(RequestStream<h3_quinn::BidiStream<Bytes>, Bytes>);

impl Call {
    pub fn end_with(&mut self, body: &str) -> Result<(), StreamError> {
        wait(async {
            if !body.is_empty() {
                self.0.send_data(Bytes::copy_from_slice(body.as_bytes())).await?;
            }
            self.0.finish().await
        })
    }

    pub fn expect_ok(&mut self) -> Result<(), StreamError> {
        wait(self.0.recv_response()).map(|head| assert_eq!(head.status(), 200))
    }

    /// Reads at least `len` more bytes of the body, or else to its end.
    pub fn read(&mut self, len: usize) -> Result<Vec<u8>, StreamError> {
        let mut body = Vec::new();
        while body.len() < len
            && let Some(chunk) = wait(self.0.recv_data())?
        {
            body.put(chunk);
        }
        Ok(body)
    }

    /// The whole body of a 200.
    pub fn text(&mut self) -> Result<String, StreamError> {
        self.expect_ok()?;
        Ok(String::from_utf8(self.read(usize::MAX)?).unwrap())
    }
}

/// A client for a [`Load`](crate::load::Load). It repeats a request, on a new connection, only if
/// GOAWAY has kept it from being sent or the server has rejected it (RFC 9114, 4.1.1).
pub fn poster(address: SocketAddr, index: usize) -> impl FnMut(&str) -> io::Result<()> {
    let (keeps_connection, at_once) = (index % 2 == 1, 1 + index / 2);
    let mut kept: Option<Connection> = None;
    move |body| {
        let mut unanswered = at_once;
        while unanswered > 0 {
            let is_new = kept.is_none();
            let connection = kept.get_or_insert_with(|| Connection::open(address));
            let calls = Vec::from_iter((0..unanswered).map(|_| connection.send("POST", "/", body)));
            for (position, call) in calls.into_iter().enumerate() {
                match call.and_then(|mut call| call.text()) {
                    Ok(answer) if answer == body => unanswered -= 1,
                    // Many clients do not repeat the first request of a connection.
                    Err(error) if may_be_repeated(&error) && !(is_new && position == 0) => {}
                    other => return Err(io::Error::other(format!("{other:?} for {body:?}"))),
                }
            }
            if unanswered > 0 || !keeps_connection {
                kept = None;
            }
        }
        Ok(())
    }
}

fn may_be_repeated(error: &StreamError) -> bool {
    matches!(
        error,
        StreamError::RemoteClosing
            | StreamError::RemoteTerminate { code: Code::H3_REQUEST_REJECTED }
    )
}
