//! HTTP/3, on quinn-proto. Each connection has a UDP socket of its own.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use quinn_proto::coding::Codec;
use quinn_proto::crypto::rustls::QuicClientConfig;
use quinn_proto::{
    Connection, ConnectionHandle, DatagramEvent, Dir, Endpoint, Event, ReadError, StreamEvent,
    StreamId, VarInt,
};

use super::socket::SERVER_NAME;
use crate::workloads::Workload;

const DATA: u64 = 0;
const HEADERS: u64 = 1;

/// A control stream's type, and a SETTINGS frame that is empty.
const CONTROL_STREAM: [u8; 3] = [0, 4, 0];

/// A header block that needs no dynamic table, and starts with the static entry for `:status: 200`.
const STATUS_200: [u8; 3] = [0, 0, 0xd9];

pub struct Http3<'a> {
    workload: &'a Workload,
    socket: UdpSocket,
    endpoint: Endpoint,
    handle: ConnectionHandle,
    quic: Connection,
    request: Vec<u8>,
    /// The requests that wait for the server to allow another stream.
    unsent: usize,
    /// What has come of each reply.
    replies: HashMap<StreamId, Vec<u8>>,
    datagram: Vec<u8>,
}

impl<'a> Http3<'a> {
    /// The calling thread is in the server's namespace. The end of the handshake counts as a reply.
    pub fn connect(
        server: SocketAddr,
        tls: &Arc<rustls::ClientConfig>,
        workload: &'a Workload,
    ) -> Result<Self> {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        socket.connect(server)?;
        socket.set_nonblocking(true)?;
        let config =
            quinn_proto::ClientConfig::new(Arc::new(QuicClientConfig::try_from(Arc::clone(tls))?));
        let mut endpoint = Endpoint::new(Arc::default(), None, true, None);
        let (handle, quic) = endpoint.connect(Instant::now(), config, server, SERVER_NAME)?;
        let (request, replies) = (request(workload)?, HashMap::new());
        Ok(Self {
            workload,
            socket,
            endpoint,
            handle,
            quic,
            request,
            unsent: 0,
            replies,
            datagram: Vec::new(),
        })
    }

    pub fn ask(&mut self) {
        self.unsent += 1;
    }

    pub fn flush(&mut self) -> Result<()> {
        while self.unsent > 0
            && let Some(id) = self.quic.streams().open(Dir::Bi)
        {
            let mut stream = self.quic.send_stream(id);
            ensure!(stream.write(&self.request)? == self.request.len(), "its window is shut");
            stream.finish()?;
            self.unsent -= 1;
        }
        let now = Instant::now();
        self.quic.handle_timeout(now);
        while let Some(transmit) = self.quic.poll_transmit(now, 1, &mut self.datagram) {
            self.socket.send(&self.datagram[..transmit.size]).context("cannot send")?;
            self.datagram.clear();
        }
        Ok(())
    }

    /// Reads all that has arrived, and returns how many replies that completes, or `None` if nothing has.
    pub fn receive(&mut self, buffer: &mut [u8]) -> Result<Option<usize>> {
        let (now, mut has_news) = (Instant::now(), false);
        loop {
            let (len, server) = match self.socket.recv_from(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                received => received.context("cannot read")?,
            };
            has_news = true;
            let event = self.endpoint.handle(
                now,
                server,
                None,
                None,
                buffer[..len].into(),
                &mut Vec::new(),
            );
            if let Some(DatagramEvent::ConnectionEvent(_, event)) = event {
                self.quic.handle_event(event);
            }
        }
        while let Some(event) = self.quic.poll_endpoint_events() {
            self.endpoint
                .handle_event(self.handle, event)
                .into_iter()
                .for_each(|it| self.quic.handle_event(it));
        }
        let mut complete = 0;
        while let Some(event) = self.quic.poll() {
            complete += usize::from(self.handle_event(event)?);
        }
        self.flush()?;
        Ok(has_news.then_some(complete))
    }

    /// Returns whether the event completes a reply.
    fn handle_event(&mut self, event: Event) -> Result<bool> {
        match event {
            Event::Connected => {
                let control =
                    self.quic.streams().open(Dir::Uni).context("it allows no control stream")?;
                self.quic.send_stream(control).write(&CONTROL_STREAM)?;
                Ok(true)
            }
            Event::Stream(StreamEvent::Readable { id }) if id.dir() == Dir::Bi => self.read(id),
            Event::ConnectionLost { reason } => bail!("the connection has ended: {reason}"),
            _ => Ok(false),
        }
    }

    fn read(&mut self, id: StreamId) -> Result<bool> {
        let mut stream = self.quic.recv_stream(id);
        // QUIC reports each frame, and an earlier report may have led to the stream's end.
        let Ok(mut chunks) = stream.read(true) else { return Ok(false) };
        let reply = self.replies.entry(id).or_default();
        loop {
            match chunks.next(usize::MAX) {
                Ok(Some(chunk)) => reply.extend_from_slice(&chunk.bytes),
                Ok(None) => break,
                Err(ReadError::Blocked) => return Ok(false),
                Err(ReadError::Reset(code)) => bail!("it reset a stream, with the code {code}"),
            }
        }
        check(&self.replies.remove(&id).unwrap_or_default(), self.workload).map(|()| true)
    }
}

/// A HEADERS frame with a GET for https. No string is Huffman-coded (RFC 9204, 4.5).
fn request(workload: &Workload) -> Result<Vec<u8>> {
    let (mut block, mut frame) = (vec![0, 0, 0xd1, 0xd7], vec![HEADERS as u8]);
    // These bytes name the static entries for `:authority` and `:path`.
    for (name, value) in [(0x50, SERVER_NAME), (0x51, &*workload.path)] {
        block.push(name);
        write_string(0, 0x7f, value, &mut block)?;
    }
    for (name, value) in workload.headers {
        write_string(0x20, 0x07, &name.to_ascii_lowercase(), &mut block)?;
        write_string(0, 0x7f, value, &mut block)?;
    }
    VarInt::try_from(block.len())?.encode(&mut frame);
    Ok([frame, block].concat())
}

/// The length starts in the bits of `first` that are in `mask`.
fn write_string(first: u8, mask: u8, text: &str, block: &mut Vec<u8>) -> Result<()> {
    match text.len().checked_sub(mask.into()) {
        None => block.push(first | text.len() as u8),
        Some(rest @ ..0x80) => block.extend([first | mask, rest as u8]),
        Some(_) => bail!("'{text}' is too long for this client"),
    }
    block.extend_from_slice(text.as_bytes());
    Ok(())
}

fn check(mut reply: &[u8], workload: &Workload) -> Result<()> {
    let (mut is_ok, mut body) = (false, Vec::new());
    while !reply.is_empty() {
        let (kind, len) = (VarInt::decode(&mut reply)?, VarInt::decode(&mut reply)?);
        let payload =
            reply.split_off(..len.into_inner() as usize).context("a frame is cut short")?;
        match kind.into_inner() {
            DATA => body.extend_from_slice(payload),
            HEADERS => is_ok |= payload.starts_with(&STATUS_200),
            _ => {}
        }
    }
    ensure!(is_ok, "a reply has another status than 200");
    workload.expect.check(&body)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workloads::{JSON, named};

    #[test]
    fn a_reply_counts_only_with_its_status_and_its_whole_body() {
        let is_good = |status: u8, body: &str| {
            let head = [HEADERS as u8, 3, 0, 0, status];
            let reply = [&head[..], &[DATA as u8, body.len() as u8], body.as_bytes()].concat();
            check(&reply, &named("http3")).is_ok()
        };
        assert_eq!(
            [is_good(0xd9, JSON), is_good(0xdb, JSON), is_good(0xd9, &JSON[1..])],
            [true, false, false]
        );
    }
}
