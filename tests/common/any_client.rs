//! One blocking client for HTTP/1.1 and HTTP/2, plain and over TLS. It has one request at a time.

#![cfg(all(feature = "http2", feature = "tls"))]

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use socket2::{Domain, SockRef, Socket, Type};

use super::http2::{
    self, ACK, Answer, DEFAULT_WINDOW, END_STREAM, INITIAL_WINDOW_SIZE, MAX_PAYLOAD, PING,
    SETTINGS, Transcript,
};
use super::{Client, PATIENCE, Response};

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
    seen: Transcript,
    /// The stream of the latest request.
    stream: u32,
    /// The data that has been sent on that stream, and on all.
    sent_on_stream: u64,
    sent: u64,
}

impl Http2State {
    fn answer(&mut self) -> &mut Answer {
        self.seen.answers.entry(self.stream).or_default()
    }

    /// How much data the server's windows allow.
    fn window(&self) -> usize {
        let initial = self.seen.settings.get(&INITIAL_WINDOW_SIZE).unwrap_or(&DEFAULT_WINDOW);
        let stream =
            u64::from(*initial) + self.seen.answer(self.stream).credit - self.sent_on_stream;
        let connection = u64::from(DEFAULT_WINDOW) + self.seen.answer(0).credit - self.sent;
        stream.min(connection) as usize
    }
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
            // Only the socket holds the server back.
            client.write(&http2::wide_opening())?;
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
        self.write(&http2::setting(INITIAL_WINDOW_SIZE, size))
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
        self.http2.sent_on_stream = 0;
        let scheme = if self.scheme.is_tls() { "https" } else { "http" };
        let pseudo =
            [(":method", method), (":scheme", scheme), (":authority", "test"), (":path", target)];
        self.header_frames(&[&pseudo[..], &headers].concat(), length == Length::NoBody)
    }

    fn header_frames(&self, headers: &[(&str, &str)], ends_stream: bool) -> Vec<u8> {
        let flags = if ends_stream { END_STREAM } else { 0 };
        http2::headers(self.http2.stream, &http2::fields(headers), flags)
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
            let len = data.len().min(MAX_PAYLOAD).min(self.http2.window());
            if self.http2.answer().reset.is_some() {
                return Err(ErrorKind::ConnectionReset.into());
            } else if len == 0 {
                self.read_frame()?;
                continue;
            }
            self.http2.sent_on_stream += len as u64;
            self.http2.sent += len as u64;
            self.write(&http2::data(self.http2.stream, &data[..len], 0))?;
            data = &data[len..];
        }
        Ok(())
    }

    pub fn end_body(&mut self, trailers: &[(&str, &str)]) -> io::Result<()> {
        match self.length {
            Length::NoBody => Ok(()),
            _ if self.scheme.is_http2() && trailers.is_empty() => {
                self.write(&http2::data(self.http2.stream, &[], END_STREAM))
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
        self.write(&http2::cancel(self.http2.stream)).unwrap();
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
        let (status, headers) = self.read_until(|answer| !answer.heads.is_empty())?.heads.remove(0);
        Ok(Response { status, headers, body: Vec::new() })
    }

    /// The next part of a body of unknown length, behind [`head`](Self::head).
    pub fn chunk(&mut self) -> io::Result<Vec<u8>> {
        if self.scheme.is_http2() {
            let answer = self.read_until(|answer| !answer.body.is_empty() || answer.has_ended)?;
            Ok(std::mem::take(&mut answer.body))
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
        if response.status >= 200 {
            let answer = self.read_until(|answer| answer.has_ended)?;
            response.body = std::mem::take(&mut answer.body);
            response.headers.append(&mut answer.trailers);
        }
        Ok(response)
    }

    /// Reads HTTP/2's frames until the answer meets `condition`. A reset before that is an error.
    fn read_until(&mut self, condition: impl Fn(&Answer) -> bool) -> io::Result<&mut Answer> {
        while !condition(self.http2.answer()) {
            if self.http2.answer().reset.is_some() {
                return Err(ErrorKind::ConnectionReset.into());
            }
            self.read_frame()?;
        }
        Ok(self.http2.answer())
    }

    /// Reads one frame, and acknowledges it if it asks for that.
    fn read_frame(&mut self) -> io::Result<()> {
        let frame = self.http2.seen.read_frame(&mut self.raw.0)?;
        match frame.kind {
            _ if frame.flags & ACK != 0 => Ok(()),
            SETTINGS => self.write(&http2::frame(SETTINGS, ACK, 0, &[])),
            PING if !self.is_half_closed => {
                let payload = self.http2.seen.pings.last().expect("the frame is a ping");
                self.write(&http2::frame(PING, ACK, 0, payload))
            }
            _ => Ok(()),
        }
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
