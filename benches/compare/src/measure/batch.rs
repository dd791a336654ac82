//! A client for a thread that shares the server's CPU and real-time priority.
//!
//! The server cannot run until this thread yields, so it wakes to find a request on every
//! connection, as it would at full load. It then runs until it has nothing left to do.

use std::sync::Arc;
use std::thread::{sleep, yield_now};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustls::ClientConfig;

use super::Bench;
use crate::client::{self, Dialogue, Http3, Socket};
use crate::rig::Running;
use crate::workloads::{Protocol, Workload};

/// The size of the scratch space for [`Batcher::exchange`].
pub const BUFFER_SIZE: usize = 256 << 10;

struct Connection<'a> {
    link: Link<'a>,
    owed: usize,
}

enum Link<'a> {
    Tcp(Socket, Box<dyn Dialogue + 'a>),
    Quic(Box<Http3<'a>>),
}

impl Link<'_> {
    fn send(&mut self, requests: usize) -> Result<()> {
        match self {
            Self::Tcp(socket, dialogue) => {
                (0..requests).for_each(|_| dialogue.ask(&mut socket.unsent));
                socket.flush()
            }
            Self::Quic(http3) => {
                (0..requests).for_each(|_| http3.ask());
                http3.flush()
            }
        }
    }

    /// Returns how many replies a read completes, or `None` if nothing has arrived.
    fn receive(&mut self, buffer: &mut [u8]) -> Result<Option<usize>> {
        match self {
            Self::Tcp(socket, dialogue) => {
                let Some(len) = socket.receive(buffer)? else { return Ok(None) };
                let replies = dialogue.feed(&buffer[..len], &mut socket.unsent)?;
                socket.flush().map(|()| Some(replies))
            }
            Self::Quic(http3) => http3.receive(buffer),
        }
    }
}

pub struct Batcher<'a> {
    server: &'a Running,
    workload: &'a Workload,
    tls: Option<Arc<ClientConfig>>,
    connections: Vec<Connection<'a>>,
}

impl<'a> Batcher<'a> {
    pub fn new(bench: &Bench, server: &'a Running, workload: &'a Workload) -> Result<Self> {
        let tls = workload
            .tls
            .then(|| client::tls_config(&bench.launcher.certificate()?, workload.protocol.alpn()));
        Ok(Self { server, workload, tls: tls.transpose()?, connections: Vec::new() })
    }

    /// Sends on every connection, and checks every reply. `buffer` is scratch space.
    pub fn exchange(&mut self, buffer: &mut [u8]) -> Result<()> {
        if self.connections.is_empty() {
            self.connect()?;
            self.collect(buffer)?;
        }
        for connection in &mut self.connections {
            connection.link.send(self.workload.depth)?;
            connection.owed = self.workload.depth;
        }
        self.collect(buffer)?;
        if self.workload.protocol == Protocol::Http1Close {
            self.connections.clear();
            // What a server does about the close belongs to this batch.
            yield_now();
        }
        Ok(())
    }

    /// The length of the latest body as it was sent, if it was compressed.
    pub fn compressed_len(&self) -> Option<usize> {
        let Link::Tcp(_, dialogue) = &self.connections.first()?.link else { return None };
        dialogue.compressed_len()
    }

    fn connect(&mut self) -> Result<()> {
        self.server.place.namespace.enter()?;
        for count in 0..self.workload.connections {
            // No server's backlog is shorter than this.
            if count % 128 == 127 {
                yield_now();
            }
            let mut connection = self.open()?;
            connection.link.send(0)?;
            self.connections.push(connection);
        }
        Ok(())
    }

    fn open(&self) -> Result<Connection<'a>> {
        if let (Protocol::Http3, Some(tls)) = (self.workload.protocol, &self.tls) {
            let http3 = Http3::connect(self.server.address, tls, self.workload)?;
            return Ok(Connection { link: Link::Quic(Box::new(http3)), owed: 1 });
        }
        let mut socket = Socket::new(self.server.connect()?, self.tls.as_ref())?;
        let mut dialogue = client::dialogue(self.workload);
        let owed = dialogue.open(&mut socket.unsent);
        Ok(Connection { link: Link::Tcp(socket, dialogue), owed })
    }

    fn collect(&mut self, buffer: &mut [u8]) -> Result<()> {
        let mut last_news = Instant::now();
        while self.connections.iter().any(|it| it.owed > 0) {
            yield_now();
            let mut has_news = false;
            for Connection { link, owed } in &mut self.connections {
                while *owed > 0 {
                    let Some(replies) = link.receive(buffer)? else { break };
                    ensure!(replies <= *owed, "it sent a reply too many");
                    *owed -= replies;
                    has_news = true;
                }
            }
            if has_news {
                last_news = Instant::now();
            } else {
                ensure!(last_news.elapsed() < Duration::from_secs(5), "no reply in 5 s");
                // It may be waiting for a kernel thread, which a yield would not let run.
                sleep(Duration::from_micros(50));
            }
        }
        Ok(())
    }
}
