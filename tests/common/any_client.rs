//! One blocking client for HTTP/1.1 and HTTP/2, plain and over TLS. It has one request at a time.

#![cfg(all(feature = "http2", feature = "tls"))]

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use corelane::internal::HpackDecoder;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use socket2::{Domain, SockRef, Socket, Type};

use super::{Client, PATIENCE, Response};

/// The types of HTTP/2's frames.
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const WINDOW_UPDATE: u8 = 8;
const CONTINUATION: u8 = 9;
/// Their flags.
const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;

const MAX_PAYLOAD: usize = 16 * 1024;
const DEFAULT_WINDOW: i64 = 65_535;
const INITIAL_WINDOW_SIZE: u8 = 4;
const CANCEL: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    Http1,
    Http1Tls,
    Http2,
    Http2Tls,
}

impl Scheme {
    pub const ALL: [Self; 4] = [Self::Http1, Self::Http1Tls, Self::Http2, Self::Http2Tls];

    pub fn is_http2(self) -> bool {
        matches!(self, Self::Http2 | Self::Http2Tls)
    }

    pub fn is_tls(self) -> bool {
        matches!(self, Self::Http1Tls | Self::Http2Tls)
    }
}

/// The certificate that the client trusts.
pub fn test_certificate() -> corelane::Tls {
    corelane::Tls::from_pem_files(pem("ec"), pem("ec-key"))
}

fn pem(name: &str) -> String {
    format!("{}/tests/fixtures/tls/{name}.pem", env!("CARGO_MANIFEST_DIR"))
}

/// What a request's head says about its body.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Length {
    NoBody,
    Stated(usize),
    Unknown,
}

pub trait Stream: Read + Write + Send {}
impl<S: Read + Write + Send> Stream for S {}

pub struct AnyClient {
    scheme: Scheme,
    /// It carries the bytes of either version.
    pub raw: Client<Box<dyn Stream>>,
    socket: TcpStream,
    is_half_closed: bool,
    is_head_request: bool,
    length: Length,
    http2: Http2State,
}

#[derive(Default)]
struct Http2State {
    stream: u32,
    decoder: HpackDecoder,
    initial_window: i64,
    stream_window: i64,
    connection_window: i64,
    /// What has come of the response while the client waited for a window.
    received: VecDeque<Frame>,
    has_response_ended: bool,
}

struct Frame {
    kind: u8,
    flags: u8,
    payload: Vec<u8>,
    headers: Vec<(String, String)>,
}

impl AnyClient {
    /// `addresses` are the server's plain one and its TLS one.
    pub fn connect(scheme: Scheme, addresses: &[SocketAddr]) -> Self {
        let socket = TcpStream::connect(addresses[usize::from(scheme.is_tls())]).unwrap();
        Self::over(scheme, socket).expect("the connection opens")
    }

    /// A connection whose kernel buffers take little, so that unread output stays in the server.
    pub fn connect_narrow(scheme: Scheme, addresses: &[SocketAddr]) -> io::Result<Self> {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        socket.set_recv_buffer_size(8 << 10)?;
        socket.set_tcp_mss(1460)?;
        socket.connect(&addresses[usize::from(scheme.is_tls())].into())?;
        Self::over(scheme, socket.into())
    }

    fn over(scheme: Scheme, socket: TcpStream) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        let stream: Box<dyn Stream> = if scheme.is_tls() {
            Box::new(StreamOwned::new(tls_session(scheme), socket.try_clone()?))
        } else {
            Box::new(socket.try_clone()?)
        };
        let mut client = Self {
            scheme,
            raw: Client::over(stream),
            socket,
            is_half_closed: false,
            is_head_request: false,
            length: Length::NoBody,
            http2: Http2State::default(),
        };
        if scheme.is_http2() {
            client.http2.initial_window = DEFAULT_WINDOW;
            client.http2.connection_window = DEFAULT_WINDOW;
            client.write(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")?;
            // With windows of 1 GiB, only the socket holds the server back.
            client.set_stream_windows(1 << 30)?;
            client.write_frame(WINDOW_UPDATE, 0, 0, &(1_u32 << 30).to_be_bytes())?;
            client.read_frame()?;
        }
        Ok(client)
    }

    pub fn half_close(&mut self) {
        self.is_half_closed = true;
        self.socket.shutdown(Shutdown::Write).unwrap();
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let stream = self.raw.0.get_mut();
        stream.write_all(bytes)?;
        stream.flush()
    }

    /// Sets how much the server may send on each HTTP/2 stream.
    pub fn set_stream_windows(&mut self, size: u32) -> io::Result<()> {
        let setting = [&[0, INITIAL_WINDOW_SIZE][..], &size.to_be_bytes()].concat();
        self.write_frame(SETTINGS, 0, 0, &setting)
    }

    pub fn get(&mut self, target: &str) -> io::Result<Response> {
        self.send_head("GET", target, &[], Length::NoBody)?;
        self.response()
    }

    pub fn send_head(
        &mut self,
        method: &str,
        target: &str,
        headers: &[(&str, &str)],
        length: Length,
    ) -> io::Result<()> {
        let head = self.encode_head(method, target, headers, length);
        self.write(&head)
    }

    /// Starts a request, and returns its head for the caller to [`write`](Self::write).
    pub fn encode_head(
        &mut self,
        method: &str,
        target: &str,
        headers: &[(&str, &str)],
        length: Length,
    ) -> Vec<u8> {
        self.is_head_request = method == "HEAD";
        self.length = length;
        let stated = if let Length::Stated(len) = length { len.to_string() } else { String::new() };
        let mut headers = headers.to_vec();
        if !stated.is_empty() {
            headers.push(("content-length", &stated));
        }
        if !self.scheme.is_http2() {
            if length == Length::Unknown {
                headers.push(("transfer-encoding", "chunked"));
            }
            let lines = http1_lines(&headers);
            return format!("{method} {target} HTTP/1.1\r\nhost: test\r\n{lines}").into_bytes();
        }
        self.http2.stream = (self.http2.stream + 1) | 1;
        self.http2.stream_window = self.http2.initial_window;
        self.http2.received.clear();
        self.http2.has_response_ended = false;
        let scheme = if self.scheme.is_tls() { "https" } else { "http" };
        let pseudo =
            [(":method", method), (":scheme", scheme), (":authority", "test"), (":path", target)];
        self.header_frames(&[&pseudo[..], &headers].concat(), length == Length::NoBody)
    }

    fn header_frames(&self, headers: &[(&str, &str)], ends_stream: bool) -> Vec<u8> {
        let mut block = Vec::new();
        for (name, value) in headers {
            // In HPACK, this is a literal that is not indexed.
            block.push(0);
            push_hpack_string(name, &mut block);
            push_hpack_string(value, &mut block);
        }
        let last = (block.len() - 1) / MAX_PAYLOAD;
        let mut frames = Vec::new();
        for (index, fragment) in block.chunks(MAX_PAYLOAD).enumerate() {
            let kind = if index == 0 { HEADERS } else { CONTINUATION };
            let mut flags = if index == last { END_HEADERS } else { 0 };
            if index == 0 && ends_stream {
                flags |= END_STREAM;
            }
            frames.extend(frame(kind, flags, self.http2.stream, fragment));
        }
        frames
    }

    /// Sends a part of the body. Over HTTP/2 it waits for the server's windows.
    pub fn send_data(&mut self, mut data: &[u8]) -> io::Result<()> {
        if !self.scheme.is_http2() {
            if self.length != Length::Unknown {
                return self.write(data);
            }
            return self
                .write(&[format!("{:x}\r\n", data.len()).as_bytes(), data, b"\r\n"].concat());
        }
        while !data.is_empty() {
            let window = self.http2.stream_window.min(self.http2.connection_window);
            let len = data.len().min(MAX_PAYLOAD).min(window.max(0) as usize);
            if self.http2.received.iter().any(|frame| frame.kind == RST_STREAM) {
                return Err(ErrorKind::ConnectionReset.into());
            } else if len == 0 {
                self.read_frame()?;
                continue;
            }
            self.http2.stream_window -= len as i64;
            self.http2.connection_window -= len as i64;
            self.write_frame(DATA, 0, self.http2.stream, &data[..len])?;
            data = &data[len..];
        }
        Ok(())
    }

    pub fn end_body(&mut self, trailers: &[(&str, &str)]) -> io::Result<()> {
        match self.length {
            Length::NoBody => Ok(()),
            _ if self.scheme.is_http2() && trailers.is_empty() => {
                self.write_frame(DATA, END_STREAM, self.http2.stream, &[])
            }
            _ if self.scheme.is_http2() => self.write(&self.header_frames(trailers, true)),
            Length::Stated(_) => Ok(()),
            Length::Unknown => self.write(format!("0\r\n{}", http1_lines(trailers)).as_bytes()),
        }
    }

    /// Gives the request up: with a reset of the connection, or over HTTP/2 of the stream.
    pub fn cancel(mut self) -> Option<Self> {
        if !self.scheme.is_http2() {
            self.reset();
            return None;
        }
        self.write_frame(RST_STREAM, 0, self.http2.stream, &CANCEL.to_be_bytes()).unwrap();
        Some(self)
    }

    pub fn reset(self) {
        // This fails only on a connection that the server has reset already.
        let _ = SockRef::from(&self.socket).set_linger(Some(Duration::ZERO));
    }

    /// The next head alone, which may be that of a `100 Continue`.
    pub fn head(&mut self) -> io::Result<Response> {
        if !self.scheme.is_http2() {
            return self.raw.try_head();
        }
        let mut headers = self.next_of_response()?.headers;
        let (name, status) = headers.remove(0);
        assert_eq!(name, ":status");
        Ok(Response { status: status.parse().unwrap(), headers, body: Vec::new() })
    }

    /// The next part of a body of unknown length, behind [`head`](Self::head).
    pub fn chunk(&mut self) -> io::Result<Vec<u8>> {
        if self.scheme.is_http2() {
            Ok(self.next_of_response()?.payload)
        } else {
            Ok(self.raw.chunk()?.unwrap_or_default())
        }
    }

    /// A whole response. It is an error if the server cuts it off.
    pub fn response(&mut self) -> io::Result<Response> {
        if !self.scheme.is_http2() {
            return if self.is_head_request { self.head() } else { self.raw.try_response() };
        }
        let mut response = self.head()?;
        while !self.http2.has_response_ended {
            let frame = self.next_of_response()?;
            match frame.kind {
                DATA => response.body.extend(frame.payload),
                _ => response.headers.extend(frame.headers),
            }
        }
        Ok(response)
    }

    fn next_of_response(&mut self) -> io::Result<Frame> {
        loop {
            match self.http2.received.pop_front() {
                None => self.read_frame()?,
                Some(frame) if frame.kind == RST_STREAM => {
                    return Err(ErrorKind::ConnectionReset.into());
                }
                Some(frame) => {
                    self.http2.has_response_ended = frame.flags & END_STREAM != 0;
                    return Ok(frame);
                }
            }
        }
    }

    /// Reads one frame. It acts on one for the connection, and keeps one of the response.
    fn read_frame(&mut self) -> io::Result<()> {
        let mut head = [0; 9];
        self.raw.0.read_exact(&mut head)?;
        let (kind, flags, stream) = (head[3], head[4], number(&head[5..]));
        let mut payload = vec![0; number(&head[..3]) as usize];
        self.raw.0.read_exact(&mut payload)?;
        let is_ours = stream == self.http2.stream;
        let mut headers = Vec::new();
        match kind {
            SETTINGS if flags & ACK == 0 => {
                if let Some(it) = payload.chunks(6).find(|it| it[1] == INITIAL_WINDOW_SIZE) {
                    self.http2.initial_window = number(&it[2..]).into();
                }
                self.write_frame(SETTINGS, ACK, 0, &[])?;
            }
            PING if flags & ACK == 0 && !self.is_half_closed => {
                self.write_frame(PING, ACK, 0, &payload)?;
            }
            WINDOW_UPDATE if stream == 0 => {
                self.http2.connection_window += i64::from(number(&payload));
            }
            WINDOW_UPDATE if is_ours => self.http2.stream_window += i64::from(number(&payload)),
            HEADERS => {
                assert!(flags & END_HEADERS != 0, "this client takes no CONTINUATION");
                let text = |bytes| String::from_utf8(bytes).unwrap();
                let decoded = self.http2.decoder.decode(&payload).expect("the block is valid");
                headers.extend(decoded.into_iter().map(|(name, value)| (text(name), text(value))));
            }
            _ => {}
        }
        if is_ours && matches!(kind, DATA | HEADERS | RST_STREAM) {
            self.http2.received.push_back(Frame { kind, flags, payload, headers });
        }
        Ok(())
    }

    fn write_frame(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) -> io::Result<()> {
        self.write(&frame(kind, flags, stream, payload))
    }
}

fn tls_session(scheme: Scheme) -> ClientConnection {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(pem("root")).unwrap()).unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = ClientConfig::builder_with_provider(provider);
    let builder = builder.with_safe_default_protocol_versions().unwrap();
    let mut config = builder.with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec![if scheme.is_http2() { "h2" } else { "http/1.1" }.into()];
    ClientConnection::new(config.into(), "localhost".try_into().unwrap()).unwrap()
}

/// The headers' lines, and the empty one behind them.
fn http1_lines(headers: &[(&str, &str)]) -> String {
    let lines: String =
        headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    lines + "\r\n"
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let len = (payload.len() as u32).to_be_bytes();
    [&len[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

fn number(bytes: &[u8]) -> u32 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u32::from(byte))
}

/// RFC 7541, 5.1 and 5.2, without Huffman's code.
fn push_hpack_string(text: &str, block: &mut Vec<u8>) {
    block.push(text.len().min(127) as u8);
    if let Some(mut rest) = text.len().checked_sub(127) {
        while rest >= 128 {
            block.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        block.push(rest as u8);
    }
    block.extend_from_slice(text.as_bytes());
}
