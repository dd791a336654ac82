//! One server and one blocking client for every protocol on every kind of socket.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Duration;

use corelane::websocket::{Message, Upgrade};
use corelane::{Backend, Bytes, Limits, Router, ServerHandle, Tls};
use socket2::{Domain, SockFilter, Socket, Type};
use tempfile::TempDir;

use crate::common::http2::{self, ACK, SETTINGS, Transcript};
use crate::common::keys;
use crate::common::websocket::{self, FINAL, NO_MASK, PONG};
use crate::common::{self, Client, PATIENCE};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Tcp,
    Tls,
    Unix,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Http1,
    Http2,
    WebSocket,
}

pub const EVERY_PROTOCOL: &[Protocol] = &[Protocol::Http1, Protocol::Http2, Protocol::WebSocket];

/// A server with one worker, which sends as many bytes as it is asked for.
pub struct Site {
    pub handle: ServerHandle,
    folder: TempDir,
    /// `/block` waits here twice.
    gate: Arc<Barrier>,
}

impl Site {
    pub fn start(backend: Backend, limits: Limits) -> Self {
        let folder = TempDir::new().unwrap();
        let tls = Tls::from_pem_files(keys::path("ec"), keys::path("ec-key"));
        let server = common::server(backend)
            .listen_tls("127.0.0.1:0", tls)
            .listen(format!("unix:{}", folder.path().join("socket").display()))
            .admin("127.0.0.1:0")
            .limits(|_| limits);
        let gate = Arc::new(Barrier::new(2));
        let shared = Arc::clone(&gate);
        let handle = common::start(server, move || router(Arc::clone(&shared)));
        Self { handle, folder, gate }
    }

    /// A peer for each of `protocols` on each transport.
    pub fn peers(&self, protocols: &[Protocol]) -> Vec<Peer> {
        let mut peers = self.silent_peers(protocols);
        for peer in &mut peers {
            peer.open();
            peer.ask_for(1);
            assert_eq!(peer.receive().unwrap(), 1);
        }
        peers
    }

    /// The same, before they have sent anything. [`Peer::open`] has to follow.
    pub fn silent_peers(&self, protocols: &[Protocol]) -> Vec<Peer> {
        let mut peers = Vec::new();
        for transport in [Transport::Tcp, Transport::Tls, Transport::Unix] {
            peers.extend(protocols.iter().map(|&protocol| self.connect(transport, protocol)));
        }
        peers
    }

    fn connect(&self, transport: Transport, protocol: Protocol) -> Peer {
        let addresses = self.handle.local_addrs();
        let tcp = match transport {
            Transport::Tcp => Some(narrow(addresses[0])),
            Transport::Tls => Some(narrow(addresses[1])),
            Transport::Unix => None,
        };
        let share = || tcp.as_ref().unwrap().try_clone().unwrap();
        let stream: Box<dyn Stream> = match transport {
            Transport::Tcp => Box::new(share()),
            Transport::Tls => {
                let alpn = if protocol == Protocol::Http2 { "h2" } else { "http/1.1" };
                let config = keys::config(&rustls::version::TLS13, &[alpn]);
                Box::new(keys::over(share(), &config).0.into_inner())
            }
            Transport::Unix => {
                let stream = UnixStream::connect(self.folder.path().join("socket")).unwrap();
                stream.set_read_timeout(Some(PATIENCE)).unwrap();
                Box::new(stream)
            }
        };
        let client = Client::over(Paced { stream, pace: None });
        Peer {
            client,
            tcp,
            transport,
            protocol,
            seen: Transcript::default(),
            next_stream: 1,
            unread_streams: VecDeque::new(),
        }
    }

    /// Runs `meanwhile` while a handler blocks the worker.
    pub fn while_blocked(&self, meanwhile: impl FnOnce()) {
        struct Release<'a>(&'a Barrier);
        impl Drop for Release<'_> {
            fn drop(&mut self) {
                self.0.wait();
            }
        }
        let mut blocker = Client::connect(self.handle.local_addr());
        blocker.send("GET /block HTTP/1.1\r\nHost: a\r\n\r\n");
        self.gate.wait();
        let _release = Release(&self.gate);
        meanwhile();
    }

    pub fn metric(&self, series: &str) -> usize {
        let page = Client::connect(self.handle.admin_addr().unwrap()).get("/metrics");
        let value = page.text().lines().find_map(|line| line.strip_prefix(series));
        value.expect(series).trim().parse().unwrap()
    }
}

fn router(gate: Arc<Barrier>) -> Router {
    let filler = |len| Bytes::from(vec![b'x'; len]);
    Router::new()
        .get_async("/wait/until-close", async |_req| std::future::pending().await)
        .cancel_on_close(true)
        .get_async("/wait", async |_req| std::future::pending().await)
        .get("/bytes/{len}", move |req, reply| reply.shared(filler(req.param("len")?.parse()?)))
        .get("/block", move |_req, reply| {
            gate.wait();
            gate.wait();
            reply.empty()
        })
        .get_async("/socket", async move |req| {
            Ok(Upgrade::new(&req)?.accept(async move |mut socket| {
                while let Ok(Some(Message::Text(text))) = socket.recv().await {
                    let Ok(len) = text.parse() else { return socket.close(1000, "as asked") };
                    let _ = socket.send(Message::Binary(filler(len))).await;
                }
            }))
        })
}

/// A connection with a small window, so that what it has not read stays in the server's kernel.
fn narrow(address: SocketAddr) -> TcpStream {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_recv_buffer_size(8 << 10).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.set_tcp_nodelay(true).unwrap();
    socket.connect(&address.into()).unwrap();
    socket.into()
}

/// Runs `test` for all of the peers at once, each on a thread that is named after it.
pub fn side_by_side(peers: Vec<Peer>, test: impl Fn(Peer) + Sync) {
    thread::scope(|scope| {
        for peer in peers {
            let name = format!("{:?} over {:?}", peer.protocol, peer.transport);
            thread::Builder::new().name(name).spawn_scoped(scope, || test(peer)).unwrap();
        }
    });
}

trait Stream: Read + Write + Send {}
impl<S: Read + Write + Send> Stream for S {}

struct Pace {
    /// For how many more bytes it applies.
    bytes: usize,
    /// What is sent ahead of each read.
    chatter: Vec<u8>,
}

struct Paced {
    stream: Box<dyn Stream>,
    pace: Option<Pace>,
}

impl Read for Paced {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(pace) = self.pace.as_mut().filter(|pace| pace.bytes > 0) else {
            return self.stream.read(buffer);
        };
        // A Unix socket that was closed refuses this, and still has all of its output.
        let _ = self.stream.write_all(&pace.chatter);
        let most = buffer.len().min(4096);
        let len = self.stream.read(&mut buffer[..most])?;
        pace.bytes = pace.bytes.saturating_sub(len);
        thread::sleep(Duration::from_micros(10) * len as u32);
        Ok(len)
    }
}

impl Write for Paced {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}

pub struct Peer {
    client: Client<Paced>,
    tcp: Option<TcpStream>,
    transport: Transport,
    protocol: Protocol,
    seen: Transcript,
    next_stream: u32,
    /// The HTTP/2 streams whose answers have yet to be received.
    unread_streams: VecDeque<u32>,
}

impl Peer {
    /// Says what comes before the first request or message.
    pub fn open(&mut self) {
        match self.protocol {
            Protocol::Http1 => {}
            Protocol::Http2 => {
                // Only the socket holds the server back.
                self.send(http2::wide_opening());
                assert_eq!(self.seen.read_frame(&mut self.client.0).unwrap().kind, SETTINGS);
                self.send(http2::frame(SETTINGS, ACK, 0, &[]));
            }
            Protocol::WebSocket => {
                self.send(websocket::upgrade("/socket"));
                assert_eq!(self.client.head().status, 101);
            }
        }
    }

    /// Opens a WebSocket on a stream of an HTTP/2 connection, and has one message answered.
    pub fn open_socket_stream(&mut self) {
        let id = self.next_stream;
        self.next_stream += 2;
        self.send(http2::headers(id, &http2::websocket_block("/socket"), 0));
        self.send(http2::data(id, &websocket::text("1"), 0));
        while self.seen.answer(id).body.is_empty() {
            self.seen.read_frame(&mut self.client.0).unwrap();
        }
    }

    /// Drops every packet from now on, as if its network had gone. A Unix socket has none.
    pub fn vanish(&self) {
        const RETURN: u16 = 6;
        let Some(tcp) = &self.tcp else { return };
        let socket = socket2::SockRef::from(tcp);
        // This sends an acknowledgement that was being delayed.
        socket.set_tcp_quickack(true).unwrap();
        socket.attach_filter(&[SockFilter::new(RETURN, 0, 0, 0)]).unwrap();
    }

    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.client.send(bytes);
    }

    pub fn send_text(&mut self, text: &str) {
        self.send(websocket::text(text));
    }

    pub fn ask_for(&mut self, len: usize) {
        let path = format!("/bytes/{len}");
        match self.protocol {
            Protocol::Http1 => self.send(format!("GET {path} HTTP/1.1\r\nHost: a\r\n\r\n")),
            Protocol::Http2 => {
                self.send(http2::get(self.next_stream, &path));
                self.unread_streams.push_back(self.next_stream);
                self.next_stream += 2;
            }
            Protocol::WebSocket => self.send_text(&len.to_string()),
        }
    }

    /// Reads the next `bytes` at 100 KB/s at most.
    pub fn slow_down(&mut self, bytes: usize) {
        self.client.0.get_mut().pace = Some(Pace { bytes, chatter: Vec::new() });
    }

    /// Like [`slow_down`](Self::slow_down), and sends something harmless ahead of each read.
    pub fn slow_down_and_chatter(&mut self, bytes: usize) {
        let chatter = match self.protocol {
            Protocol::Http1 => b"GET /bytes/0 HTTP/1.1\r\nHost: a\r\n\r\n".to_vec(),
            Protocol::Http2 => http2::window_update(0, 4096),
            Protocol::WebSocket => websocket::frame(FINAL | PONG, &[], NO_MASK),
        };
        self.client.0.get_mut().pace = Some(Pace { bytes, chatter });
    }

    /// Reads a whole answer, and returns the length of its content.
    pub fn receive(&mut self) -> io::Result<usize> {
        match self.protocol {
            Protocol::Http1 => Ok(self.client.try_response()?.body.len()),
            Protocol::Http2 => self.receive_stream(),
            Protocol::WebSocket => Ok(websocket::read_message(&mut self.client.0)?.len()),
        }
    }

    fn receive_stream(&mut self) -> io::Result<usize> {
        // Without a request, this waits for the end of the connection.
        let id = self.unread_streams.pop_front().unwrap_or(self.next_stream);
        while !self.seen.answer(id).is_over() {
            self.seen.read_frame(&mut self.client.0)?;
        }
        let answer = self.seen.answer(id);
        if answer.has_ended {
            Ok(answer.body.len())
        } else {
            Err(ErrorKind::ConnectionAborted.into())
        }
    }
}
