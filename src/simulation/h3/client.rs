//! A QUIC client with a script of requests, and the judge of what they come to.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use quinn_proto::coding::Codec;
use quinn_proto::congestion::CubicConfig;
use quinn_proto::crypto::rustls::QuicClientConfig;
use quinn_proto::{
    ClientConfig, Connection, ConnectionError, ConnectionHandle, DatagramEvent, Dir, Endpoint,
    Event, ReadError, Side, StreamId, TransportConfig, VarInt,
};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::path::Path;
use crate::proto::h3::{decode_fields, encode_fields};
use crate::simulation::backend::UdpSocket;
use crate::simulation::routes::{TAGS_PER_CLIENT, content};
use crate::sys::Time;

pub(super) const SERVER: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1)), 443);

const DATA: u32 = 0x00;
const HEADERS: u32 = 0x01;
const GOAWAY: u32 = 0x07;
const NO_ERROR: u32 = 0x100;
const INTERNAL_ERROR: u32 = 0x102;
const REJECTED: u32 = 0x10b;
const CANCELLED: u32 = 0x10c;

const GETS: [&str; 6] = ["Copy", "Share", "Costly", "Wait", "Stream", "Break"];
const POSTS: [&str; 4] = ["Echo", "Collect", "Relay", "Ignore"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fate {
    Answered,
    /// Its body broke off on purpose, and the client could tell.
    CutOff,
    /// The client gave it up, or vanished.
    Abandoned,
    /// A drain kept it from being sent, or told the client that it may repeat it.
    Rejected,
}

impl Fate {
    pub(super) const COUNT: usize = 4;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Planned,
    Open(StreamId),
    Whole,
    Reset(VarInt),
    Cancelled,
}

struct Request {
    kind: &'static str,
    tag: usize,
    size: usize,
    starts: Time,
    cancels: Time,
    stage: Stage,
    unsent: Bytes,
    received: Vec<u8>,
}

impl Request {
    fn new(tag: usize, starts: Time, rng: &mut Rng) -> Self {
        let kind = rng.choice([&GETS[..], &POSTS].concat()).unwrap();
        let size = rng.choice([0, 10, 1000, 1100, 5000, 20_000, 150_000]).unwrap();
        let nap = rng.choice([0, 5, 300]).unwrap();
        let (path, length) = (format!("/{kind}/{tag}/{size}/{nap}"), size.to_string());
        let has_body = POSTS.contains(&kind);
        let method = if has_body { "POST" } else { "GET" };
        let mut fields =
            vec![(":method", method), (":scheme", "https"), (":authority", "a"), (":path", &path)];
        fields.extend((has_body && rng.bool()).then_some(("content-length", &*length)));
        let fields = fields.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes()));
        let mut unsent = frame(HEADERS, &encode_fields(fields));
        if has_body {
            let piece = rng.choice([700, usize::MAX]).unwrap();
            unsent.extend(content(tag, size).chunks(piece).flat_map(|data| frame(DATA, data)));
        }
        let patience = Duration::from_millis(rng.u64(..200));
        let cancels = if rng.u8(..8) == 0 { starts + patience } else { Time::NEVER };
        let (stage, unsent) = (Stage::Planned, unsent.into());
        Self { kind, tag, size, starts, cancels, stage, unsent, received: Vec::new() }
    }

    fn advance(&mut self, quic: &mut Connection, may_start: bool, now: Time) {
        if self.stage == Stage::Planned && may_start && self.starts <= now {
            self.stage = quic.streams().open(Dir::Bi).map_or(Stage::Planned, Stage::Open);
        }
        let Stage::Open(id) = self.stage else { return };
        // These calls fail for a half that has ended, which is no concern of a client's.
        if !self.unsent.is_empty()
            && let Ok(written) = quic.send_stream(id).write(&self.unsent)
        {
            self.unsent = self.unsent.slice(written..);
            let _ = self.unsent.is_empty().then(|| quic.send_stream(id).finish());
        }
        self.stage = match read(quic, id, &mut self.received) {
            Ok(()) => Stage::Whole,
            Err(ReadError::Reset(code)) => Stage::Reset(code),
            Err(ReadError::Blocked) if self.cancels <= now => Stage::Cancelled,
            Err(ReadError::Blocked) => return,
        };
        let _ = quic.recv_stream(id).stop(CANCELLED.into());
        let _ = quic.send_stream(id).reset(CANCELLED.into());
    }

    /// When it next does something by itself.
    fn wakes_at(&self, now: Time) -> Time {
        let at = match self.stage {
            Stage::Planned => self.starts,
            Stage::Open(_) => self.cancels,
            _ => Time::NEVER,
        };
        if at > now { at } else { Time::NEVER }
    }

    fn check_answer(&self) {
        let frames = frames(&self.received);
        let [(HEADERS, head), body @ ..] = &frames[..] else { panic!("{} has no head", self.tag) };
        assert_eq!(decode_fields(head).unwrap()[0], (b":status".to_vec(), b"200".to_vec()));
        assert!(body.iter().all(|(kind, _)| *kind == DATA));
        let body: Vec<_> = body.iter().map(|(_, data)| *data).collect();
        assert!(body.concat() == content(self.tag, self.size), "{} has a wrong body", self.tag);
    }
}

pub(super) struct Client {
    address: SocketAddr,
    endpoint: Endpoint,
    quic: Connection,
    to_server: Path<(SocketAddr, Vec<u8>)>,
    from_server: Path<Vec<u8>>,
    requests: Vec<Request>,
    connects: Time,
    rebinds: Time,
    vanishes: Time,
    has_vanished: bool,
    is_connected: bool,
    end: Option<ConnectionError>,
    /// All that has come on the server's control stream.
    control: Vec<u8>,
    rng: Rng,
}

impl Client {
    /// It starts its requests within `span` of `start`.
    pub(super) fn new(index: usize, start: Time, span: Duration, mut rng: Rng) -> Self {
        let connects = start + span.mul_f64(rng.f64() / 4.0);
        let mut endpoint = Endpoint::new(Arc::default(), None, true, None);
        let connecting =
            endpoint.connect(connects.to_instant(), config(&mut rng), SERVER, "localhost");
        let spread = span.mul_f64(rng.choice([0.0, 0.7]).unwrap());
        let tags = (index * TAGS_PER_CLIENT..).take(rng.usize(1..10));
        let requests = tags
            .map(|tag| Request::new(tag, connects + spread.mul_f64(rng.f64()), &mut rng))
            .collect();
        let mut sometimes = |one_in| {
            if rng.u8(..one_in) == 0 {
                connects + span.mul_f64(rng.f64() / 2.0)
            } else {
                Time::NEVER
            }
        };
        Self {
            address: ([198, 51, 100, index as u8], 1000).into(),
            endpoint,
            quic: connecting.unwrap().1,
            requests,
            connects,
            rebinds: sometimes(2),
            vanishes: sometimes(8),
            has_vanished: false,
            is_connected: false,
            end: None,
            control: Vec::new(),
            to_server: Path::new(&mut rng),
            from_server: Path::new(&mut rng),
            rng,
        }
    }

    /// Returns when it next has something to do.
    pub(super) fn act(&mut self, server: &mut UdpSocket, now: Time) -> Time {
        self.has_vanished |= self.vanishes <= now;
        if self.has_vanished {
            return Time::NEVER;
        } else if now < self.connects {
            return self.connects;
        }
        for (_, datagram) in server.sent.extract_if(.., |(to, _)| *to == self.address) {
            self.from_server.send(datagram, now, &mut self.rng);
        }
        for (at, (from, datagram)) in self.to_server.arrivals(now) {
            server.deliver(from, datagram, at);
        }
        self.receive(now);
        self.converse(now);
        let mut datagram = Vec::new();
        while self.quic.poll_transmit(now.to_instant(), 1, &mut datagram).is_some() {
            self.to_server.send((self.address, std::mem::take(&mut datagram)), now, &mut self.rng);
        }
        let timer = self.quic.poll_timeout().map_or(Time::NEVER, Time::of_instant);
        let next = timer.min(self.to_server.next_arrival()).min(self.from_server.next_arrival());
        self.requests.iter().map(|request| request.wakes_at(now)).fold(next, Time::min)
    }

    fn receive(&mut self, now: Time) {
        for (_, datagram) in self.from_server.arrivals(now) {
            let (now, bytes) = (now.to_instant(), datagram[..].into());
            let event = self.endpoint.handle(now, SERVER, None, None, bytes, &mut Vec::new());
            if let Some(DatagramEvent::ConnectionEvent(_, event)) = event {
                self.quic.handle_event(event);
            }
        }
        self.quic.handle_timeout(now.to_instant());
        while let Some(event) = self.quic.poll_endpoint_events() {
            let answer = self.endpoint.handle_event(ConnectionHandle(0), event);
            answer.into_iter().for_each(|answer| self.quic.handle_event(answer));
        }
        while let Some(event) = self.quic.poll() {
            match event {
                Event::Connected => {
                    self.is_connected = true;
                    let control = self.quic.streams().open(Dir::Uni).unwrap();
                    assert_eq!(self.quic.send_stream(control).write(&[0, 4, 0]), Ok(3));
                }
                Event::ConnectionLost { reason } => self.end = Some(reason),
                _ => {}
            }
        }
    }

    fn converse(&mut self, now: Time) {
        if !self.is_connected {
            return;
        }
        let control =
            read(&mut self.quic, StreamId::new(Side::Server, Dir::Uni, 0), &mut self.control);
        assert_eq!(control, Err(ReadError::Blocked), "the control stream has ended");
        // RFC 9000, 9: an address must not change before the handshake is confirmed.
        if self.rebinds <= now && self.quic.stats().frame_rx.handshake_done > 0 {
            self.address.set_port(self.address.port() + 1);
            self.rebinds = Time::NEVER;
            self.quic.ping();
        }
        let may_start = self.first_rejected().is_none();
        self.requests
            .iter_mut()
            .for_each(|request| request.advance(&mut self.quic, may_start, now));
        let is_over = |request: &Request| !matches!(request.stage, Stage::Planned | Stage::Open(_));
        if self.requests.iter().all(is_over) && self.address.ip() != Ipv4Addr::new(198, 51, 100, 0)
        {
            // The first client leaves the close to the server.
            self.quic.close(now.to_instant(), NO_ERROR.into(), Bytes::new());
        }
    }

    /// The id in the server's last GOAWAY.
    fn first_rejected(&self) -> Option<u64> {
        let (_, mut id) = frames(self.control.get(1..)?).into_iter().rfind(|it| it.0 == GOAWAY)?;
        Some(VarInt::decode(&mut id).unwrap().into())
    }

    /// `handled` has the tags of the requests that have reached a handler.
    pub(super) fn judge(&self, handled: &BTreeSet<usize>, has_drained: bool) -> Vec<Fate> {
        let is_rejected = |stage| match stage {
            Stage::Planned => true,
            Stage::Open(id) => self.first_rejected().is_some_and(|first| u64::from(id) >= first),
            stage => stage == Stage::Reset(REJECTED.into()),
        };
        let judge = |request: &Request| match request.stage {
            Stage::Whole if request.kind != "Break" => {
                request.check_answer();
                Fate::Answered
            }
            Stage::Reset(code) if request.kind == "Break" && code == INTERNAL_ERROR.into() => {
                Fate::CutOff
            }
            Stage::Cancelled => Fate::Abandoned,
            Stage::Planned | Stage::Open(_) if self.has_vanished => Fate::Abandoned,
            stage if has_drained && is_rejected(stage) && !handled.contains(&request.tag) => {
                Fate::Rejected
            }
            stage => panic!(
                "{} {} is left as {stage:?}, after GOAWAY {:?} and {:?}",
                request.kind,
                request.tag,
                self.first_rejected(),
                self.end
            ),
        };
        self.requests.iter().map(judge).collect()
    }
}

pub(super) fn pem(name: &str) -> String {
    format!("{}/tests/fixtures/tls/{name}.pem", env!("CARGO_MANIFEST_DIR"))
}

fn config(rng: &mut Rng) -> ClientConfig {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(pem("root")).unwrap()).unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let tls = rustls::ClientConfig::builder_with_provider(provider);
    let tls = tls.with_safe_default_protocol_versions().unwrap();
    let mut tls = tls.with_root_certificates(roots).with_no_client_auth();
    tls.alpn_protocols = vec![b"h3".into()];
    let mut transport = TransportConfig::default();
    // It outlasts the server's timeouts, but ends a client that comes once the server has gone.
    transport.max_idle_timeout(Duration::from_secs(200).try_into().ok());
    transport.stream_receive_window(rng.choice([8000_u32, 1 << 20]).unwrap().into());
    transport.receive_window(rng.choice([20_000_u32, 1 << 24]).unwrap().into());
    // quinn-proto never repeats a lost Finished if its first requests fill the congestion window.
    let mut congestion = CubicConfig::default();
    congestion.initial_window(256 << 10);
    transport.congestion_controller_factory(Arc::new(congestion));
    let mut config = ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls).unwrap()));
    config.transport_config(Arc::new(transport));
    config
}

/// Appends all that the stream has to `received`. It succeeds at the stream's end.
fn read(quic: &mut Connection, id: StreamId, received: &mut Vec<u8>) -> Result<(), ReadError> {
    let mut stream = quic.recv_stream(id);
    let mut chunks = stream.read(true).unwrap();
    while let Some(chunk) = chunks.next(usize::MAX)? {
        received.extend_from_slice(&chunk.bytes);
    }
    Ok(())
}

fn frame(kind: u32, payload: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    [kind, payload.len() as u32].into_iter().for_each(|it| VarInt::from(it).encode(&mut bytes));
    [&bytes, payload].concat()
}

/// The type and the payload of each whole frame.
fn frames(mut bytes: &[u8]) -> Vec<(u32, &[u8])> {
    let next = || {
        let mut integer = || VarInt::decode(&mut bytes).ok().map(u64::from);
        let (kind, len) = (integer()?, integer()?);
        Some((kind as u32, bytes.split_off(..len as usize)?))
    };
    std::iter::from_fn(next).collect()
}
