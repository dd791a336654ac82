//! A blocking HTTP/3 client that sends exactly the bytes that it is given.
//!
//! It has no thread, so it reads, acknowledges and repeats only while a test waits in it.

pub mod qpack;
pub mod wire;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::{Duration, Instant};

use corelane::Bytes;
use corelane::http::HeaderMap;
use quinn_proto::crypto::rustls::QuicClientConfig;
use quinn_proto::{
    ClientConfig, Connection, ConnectionError, ConnectionHandle, DatagramEvent, Dir, Endpoint,
    Event, ReadError, StreamEvent, StreamId, TransportConfig, VarInt, WriteError,
};

use super::{PATIENCE, Response, keys};

/// How a client connects.
pub struct Options {
    pub host: &'static str,
    pub tls: Arc<rustls::ClientConfig>,
    pub transport: TransportConfig,
    /// Whether the client opens its control stream by itself.
    pub sends_settings: bool,
}

impl Default for Options {
    fn default() -> Self {
        let mut transport = TransportConfig::default();
        transport.max_idle_timeout(None).initial_rtt(Duration::from_millis(30));
        let tls = keys::config(&rustls::version::TLS13, &["h3"]);
        Self { host: "localhost", tls, transport, sends_settings: true }
    }
}

impl Options {
    /// The server may send this much on a stream that the client does not read.
    pub fn with_stream_window(size: u32) -> Self {
        let mut options = Self::default();
        options.transport.stream_receive_window(size.into());
        options
    }

    pub fn into_config(self) -> ClientConfig {
        let mut config = ClientConfig::new(Arc::new(QuicClientConfig::try_from(self.tls).unwrap()));
        config.transport_config(Arc::new(self.transport));
        config
    }
}

/// What has come on a request's stream.
#[derive(Debug, Default)]
pub struct Answer {
    /// Those that the test has not taken yet.
    pub heads: VecDeque<Response>,
    pub body: Vec<u8>,
    pub trailers: Vec<(String, String)>,
    pub has_ended: bool,
    /// The codes of the server's RESET_STREAM and STOP_SENDING.
    pub reset: Option<u64>,
    pub stopped: Option<u64>,
    has_final_head: bool,
}

impl Answer {
    pub fn is_over(&self) -> bool {
        self.has_ended || self.reset.is_some()
    }

    fn add_frame(&mut self, kind: u64, payload: &[u8]) {
        match (kind, self.has_final_head) {
            (wire::HEADERS, false) => {
                let head = qpack::decode_response(payload).expect("the head is well formed");
                let (status, headers) = (head.status().as_u16(), list(head.headers()));
                self.has_final_head = status >= 200;
                self.heads.push_back(Response { status, headers, body: Vec::new() });
            }
            (wire::HEADERS, true) if self.trailers.is_empty() => {
                self.trailers = list(&qpack::decode_trailers(payload).expect("they are trailers"));
            }
            (wire::DATA, true) if self.trailers.is_empty() => self.body.extend_from_slice(payload),
            _ => panic!("a frame of type {kind} is out of place"),
        }
    }
}

fn list(headers: &HeaderMap) -> Vec<(String, String)> {
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    headers.iter().map(|(name, value)| (name.to_string(), text(value.as_bytes()))).collect()
}

/// What QUIC has yet to take for a stream.
#[derive(Default)]
struct Unsent {
    bytes: VecDeque<u8>,
    ends: bool,
}

/// Dropping it closes the connection.
pub struct Http3Client {
    socket: UdpSocket,
    endpoint: Endpoint,
    handle: ConnectionHandle,
    pub quic: Connection,
    is_connected: bool,
    pub control: Option<StreamId>,
    unsent: BTreeMap<StreamId, Unsent>,
    /// The start of each stream's next frame.
    unparsed: BTreeMap<StreamId, Vec<u8>>,
    readable: BTreeSet<StreamId>,
    /// These streams are not read, so they earn the server no credit.
    pub unread: BTreeSet<StreamId>,
    answers: BTreeMap<StreamId, Answer>,
    /// The id in each of the server's GOAWAY frames.
    pub goaways: Vec<u64>,
    pub closed: Option<ConnectionError>,
    /// So many of the next datagrams are lost on their way to the server.
    pub loses_next: usize,
}

impl Http3Client {
    #[track_caller]
    pub fn connect(address: SocketAddr) -> Self {
        Self::connect_with(address, Options::default()).expect("the handshake succeeds")
    }

    pub fn connect_with(address: SocketAddr, options: Options) -> io::Result<Self> {
        let sends_settings = options.sends_settings;
        let mut client = Self::begin(address, options);
        client.wait(|client| client.is_connected)?;
        if sends_settings {
            client.control = Some(client.open_one_way(wire::OPENING));
        }
        Ok(client)
    }

    /// A client that has yet to send its first packet.
    pub fn begin(address: SocketAddr, options: Options) -> Self {
        let mut endpoint = Endpoint::new(Arc::default(), None, true, None);
        let (host, config) = (options.host, options.into_config());
        let (handle, quic) = endpoint.connect(Instant::now(), config, address, host).unwrap();
        Self {
            socket: socket_for(address),
            endpoint,
            handle,
            quic,
            is_connected: false,
            control: None,
            unsent: BTreeMap::new(),
            unparsed: BTreeMap::new(),
            readable: BTreeSet::new(),
            unread: BTreeSet::new(),
            answers: BTreeMap::new(),
            goaways: Vec::new(),
            closed: None,
            loses_next: 0,
        }
    }

    pub fn local_addr(&self) -> SocketAddr {
        self.socket.local_addr().unwrap()
    }

    /// Goes on from another port, as behind a NAT that has forgotten the client.
    pub fn rebind(&mut self) {
        self.socket = socket_for(self.quic.remote_address());
    }

    /// Opens a request's stream, once the server allows that, and queues `bytes` on it.
    #[track_caller]
    pub fn open(&mut self, bytes: &[u8]) -> StreamId {
        self.try_open(Dir::Bi, bytes).expect("the server allows another request")
    }

    #[track_caller]
    pub fn open_one_way(&mut self, bytes: &[u8]) -> StreamId {
        self.try_open(Dir::Uni, bytes).expect("the server allows another stream")
    }

    pub fn try_open(&mut self, direction: Dir, bytes: &[u8]) -> io::Result<StreamId> {
        let mut opened = None;
        self.wait(|client| {
            opened = client.quic.streams().open(direction);
            opened.is_some()
        })?;
        let id = opened.unwrap();
        self.queue(id, bytes);
        Ok(id)
    }

    /// The bytes leave at the next [`flush`](Self::flush) or wait, as far as the windows allow.
    pub fn queue(&mut self, id: StreamId, bytes: &[u8]) {
        self.unsent.entry(id).or_default().bytes.extend(bytes);
    }

    /// Queues the end of the stream.
    pub fn end(&mut self, id: StreamId) {
        self.unsent.entry(id).or_default().ends = true;
    }

    /// Queues a whole stream.
    #[track_caller]
    pub fn ask_with(&mut self, bytes: &[u8]) -> StreamId {
        let id = self.open(bytes);
        self.end(id);
        id
    }

    /// Queues a GET.
    #[track_caller]
    pub fn ask(&mut self, target: &str) -> StreamId {
        self.ask_with(&wire::head("GET", target, &[]))
    }

    #[track_caller]
    pub fn get(&mut self, target: &str) -> Response {
        let id = self.ask(target);
        self.response(id)
    }

    #[track_caller]
    pub fn post(&mut self, target: &str, body: &[u8]) -> Response {
        let head = wire::head("POST", target, &[("content-length", &body.len().to_string())]);
        let id = self.ask_with(&[head, wire::data(body)].concat());
        self.response(id)
    }

    /// Gives a request up in both directions.
    pub fn cancel(&mut self, id: StreamId) {
        self.unsent.remove(&id);
        // Either half may have ended.
        let code = VarInt::from_u64(wire::REQUEST_CANCELLED).unwrap();
        let _ = self.quic.send_stream(id).reset(code);
        let _ = self.quic.recv_stream(id).stop(code);
    }

    /// How many of the stream's bytes wait for the server's windows.
    pub fn unsent(&self, id: StreamId) -> usize {
        self.unsent.get(&id).map_or(0, |unsent| unsent.bytes.len())
    }

    pub fn answer(&mut self, id: StreamId) -> &mut Answer {
        self.answers.entry(id).or_default()
    }

    /// Waits until the answer meets `condition`. A reset before that is an error.
    pub fn answer_when(
        &mut self,
        id: StreamId,
        condition: impl Fn(&Answer) -> bool,
    ) -> io::Result<&mut Answer> {
        self.wait(|client| condition(client.answer(id)) || client.answer(id).reset.is_some())?;
        match self.answer(id) {
            answer if condition(answer) => Ok(answer),
            answer => {
                let cause = format!("the stream is reset with {:#x?}", answer.reset);
                Err(io::Error::new(ErrorKind::ConnectionReset, cause))
            }
        }
    }

    /// The next head alone, which may be that of a `100 Continue`.
    pub fn try_head(&mut self, id: StreamId) -> io::Result<Response> {
        Ok(self.answer_when(id, |answer| !answer.heads.is_empty())?.heads.pop_front().unwrap())
    }

    pub fn try_response(&mut self, id: StreamId) -> io::Result<Response> {
        let mut response = self.try_head(id)?;
        if response.status >= 200 {
            let answer = self.answer_when(id, |answer| answer.has_ended)?;
            response.body = std::mem::take(&mut answer.body);
            response.headers.append(&mut answer.trailers);
        }
        Ok(response)
    }

    #[track_caller]
    pub fn response(&mut self, id: StreamId) -> Response {
        self.try_response(id).expect("a whole response arrives")
    }

    /// Waits until the server resets the stream, and returns the code.
    #[track_caller]
    pub fn reset_code(&mut self, id: StreamId) -> u64 {
        let answer = self.answer_when(id, Answer::is_over).expect("the stream comes to an end");
        answer.reset.unwrap_or_else(|| panic!("there is no reset in {:?}", answer.heads))
    }

    /// Waits until the server closes the connection, and returns HTTP/3's code.
    #[track_caller]
    pub fn close_code(&mut self) -> u64 {
        self.until("the server closes", |client| client.closed.is_some());
        match self.closed.as_ref().unwrap() {
            ConnectionError::ApplicationClosed(close) => close.error_code.into(),
            other => panic!("the connection has ended so: {other}"),
        }
    }

    #[track_caller]
    pub fn until(&mut self, what: &str, condition: impl FnMut(&mut Self) -> bool) {
        if let Err(error) = self.wait(condition) {
            panic!("{error}, while waiting for this: {what}");
        }
    }

    /// Keeps the connection going for `time`.
    #[track_caller]
    pub fn idle_for(&mut self, time: Duration) {
        let end = Instant::now() + time;
        self.until("time passes", |_| Instant::now() >= end);
    }

    /// Keeps the connection going until `condition` holds. Its end before that is an error.
    pub fn wait(&mut self, mut condition: impl FnMut(&mut Self) -> bool) -> io::Result<()> {
        let give_up = Instant::now() + PATIENCE;
        while !condition(self) {
            if let Some(error) = &self.closed {
                return Err(io::Error::new(ErrorKind::ConnectionAborted, error.clone()));
            } else if Instant::now() > give_up {
                return Err(ErrorKind::WouldBlock.into());
            }
            self.turn(Duration::from_millis(5));
        }
        Ok(())
    }

    /// Sends, waits for input for at most `timeout`, and answers that.
    pub fn turn(&mut self, timeout: Duration) {
        self.flush();
        let timer = self.quic.poll_timeout().map(|at| at.saturating_duration_since(Instant::now()));
        self.receive(timer.map_or(timeout, |timer| timer.min(timeout)));
        self.quic.handle_timeout(Instant::now());
        self.handle_events();
        self.read_streams();
        self.flush();
    }

    /// Sends what can be sent now, and reads nothing.
    pub fn flush(&mut self) {
        self.unsent.retain(|&id, unsent| {
            let mut stream = self.quic.send_stream(id);
            while !unsent.bytes.is_empty() {
                match stream.write(unsent.bytes.as_slices().0) {
                    Ok(written) => drop(unsent.bytes.drain(..written)),
                    Err(WriteError::Blocked) => return true,
                    Err(WriteError::Stopped(_) | WriteError::ClosedStream) => return false,
                }
            }
            if unsent.ends {
                // This fails if the server has stopped the stream.
                let _ = stream.finish();
            }
            false
        });
        let mut datagram = Vec::new();
        while let Some(transmit) = self.quic.poll_transmit(Instant::now(), 1, &mut datagram) {
            if self.loses_next > 0 {
                self.loses_next -= 1;
            } else {
                // A datagram that cannot be sent is lost like any other.
                let _ = self.socket.send_to(&datagram[..transmit.size], transmit.destination);
            }
            datagram.clear();
        }
    }

    fn receive(&mut self, timeout: Duration) {
        self.socket.set_nonblocking(timeout.is_zero()).unwrap();
        self.socket.set_read_timeout(Some(timeout).filter(|timeout| !timeout.is_zero())).unwrap();
        let mut buffer = [0; 2048];
        for count in 0..64 {
            let Ok((len, from)) = self.socket.recv_from(&mut buffer) else { break };
            let (now, datagram) = (Instant::now(), buffer[..len].into());
            let event = self.endpoint.handle(now, from, None, None, datagram, &mut Vec::new());
            if let Some(DatagramEvent::ConnectionEvent(_, event)) = event {
                self.quic.handle_event(event);
            }
            if count == 0 {
                self.socket.set_nonblocking(true).unwrap();
            }
        }
    }

    fn handle_events(&mut self) {
        while let Some(event) = self.quic.poll_endpoint_events() {
            if let Some(answer) = self.endpoint.handle_event(self.handle, event) {
                self.quic.handle_event(answer);
            }
        }
        while let Some(event) = self.quic.poll() {
            match event {
                Event::Connected => self.is_connected = true,
                Event::ConnectionLost { reason } => self.closed = Some(reason),
                Event::Stream(StreamEvent::Opened { dir }) => {
                    self.readable.extend(self.quic.streams().accept(dir));
                }
                Event::Stream(StreamEvent::Readable { id }) => drop(self.readable.insert(id)),
                Event::Stream(StreamEvent::Stopped { id, error_code }) => {
                    self.answer(id).stopped = Some(error_code.into());
                    // RFC 9000, 3.5. This fails if all has been acknowledged.
                    let _ = self.quic.send_stream(id).reset(error_code);
                }
                _ => {}
            }
        }
    }

    fn read_streams(&mut self) {
        let ids: Vec<_> = self.readable.extract_if(.., |id| !self.unread.contains(id)).collect();
        for id in ids {
            let mut stream = self.quic.recv_stream(id);
            let Ok(mut chunks) = stream.read(true) else { continue };
            let unparsed = self.unparsed.entry(id).or_default();
            let end = loop {
                match chunks.next(usize::MAX) {
                    Ok(Some(chunk)) if id.dir() == Dir::Uni && chunk.offset == 0 => {
                        assert_eq!(chunk.bytes[0], 0, "the server's stream is its control stream");
                        unparsed.extend_from_slice(&chunk.bytes[1..]);
                    }
                    Ok(Some(chunk)) => unparsed.extend_from_slice(&chunk.bytes),
                    end => break end,
                }
            };
            let answer = self.answers.entry(id).or_default();
            while let Some((kind, payload)) = wire::take_frame(unparsed) {
                match (id.dir(), kind) {
                    (Dir::Bi, _) => answer.add_frame(kind, &payload),
                    (Dir::Uni, wire::GOAWAY) => {
                        self.goaways.push(wire::read_integer(&mut &payload[..]).unwrap());
                    }
                    (Dir::Uni, _) => assert_eq!(kind, wire::SETTINGS),
                }
            }
            match end {
                Ok(_) => {
                    assert!(unparsed.is_empty() && answer.has_final_head, "a stream ends early");
                    answer.has_ended = true;
                }
                Err(ReadError::Reset(code)) => answer.reset = Some(code.into()),
                Err(ReadError::Blocked) => {}
            }
        }
    }
}

impl Drop for Http3Client {
    fn drop(&mut self) {
        self.quic.close(Instant::now(), VarInt::from_u64(wire::NO_ERROR).unwrap(), Bytes::new());
        self.flush();
    }
}

/// A socket on the loopback address of the server's family.
pub fn socket_for(server: SocketAddr) -> UdpSocket {
    let socket = match server {
        SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)),
        SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::LOCALHOST, 0)),
    };
    let socket = socket.unwrap();
    socket2::SockRef::from(&socket).set_recv_buffer_size(4 << 20).unwrap();
    socket
}
