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
use crate::client::{self, Dialogue, Socket};
use crate::rig::Running;
use crate::workloads::{Protocol, Workload};

/// The size of the scratch space for [`Batcher::exchange`].
pub const BUFFER_SIZE: usize = 256 << 10;

struct Connection<'a> {
    socket: Socket,
    dialogue: Box<dyn Dialogue + 'a>,
    owed: usize,
}

pub struct Batcher<'a> {
    server: &'a Running,
    workload: &'a Workload,
    tls: Option<Arc<ClientConfig>>,
    connections: Vec<Connection<'a>>,
}

impl<'a> Batcher<'a> {
    pub fn new(bench: &Bench, server: &'a Running, workload: &'a Workload) -> Result<Self> {
        let tls = workload.tls.then(|| {
            client::tls_config(&bench.launcher.certificate()?, workload.protocol.is_http2())
        });
        Ok(Self { server, workload, tls: tls.transpose()?, connections: Vec::new() })
    }

    /// Sends on every connection, and checks every reply. `buffer` is scratch space.
    pub fn exchange(&mut self, buffer: &mut [u8]) -> Result<()> {
        if self.connections.is_empty() {
            self.connect()?;
            self.collect(buffer)?;
        }
        for connection in &mut self.connections {
            for _ in 0..self.workload.depth {
                connection.dialogue.ask(&mut connection.socket.unsent);
            }
            connection.socket.flush()?;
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
        self.connections.first()?.dialogue.compressed_len()
    }

    fn connect(&mut self) -> Result<()> {
        self.server.place.namespace.enter()?;
        for count in 0..self.workload.connections {
            // No server's backlog is shorter than this.
            if count % 128 == 127 {
                yield_now();
            }
            let mut socket = Socket::new(self.server.connect()?, self.tls.as_ref())?;
            let mut dialogue = client::dialogue(self.workload);
            let owed = dialogue.open(&mut socket.unsent);
            socket.flush()?;
            self.connections.push(Connection { socket, dialogue, owed });
        }
        Ok(())
    }

    fn collect(&mut self, buffer: &mut [u8]) -> Result<()> {
        let mut last_news = Instant::now();
        while self.connections.iter().any(|it| it.owed > 0) {
            yield_now();
            let mut has_news = false;
            for Connection { socket, dialogue, owed } in &mut self.connections {
                while *owed > 0 {
                    let Some(len) = socket.receive(buffer)? else { break };
                    let replies = dialogue.feed(&buffer[..len], &mut socket.unsent)?;
                    ensure!(replies <= *owed, "it sent a reply too many");
                    *owed -= replies;
                    socket.flush()?;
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
