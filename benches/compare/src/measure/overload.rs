//! Useful answers against offered load, from clients that give up.

use std::collections::{HashMap, VecDeque};
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use socket2::{Domain, Socket, Type};

use super::Bench;
use super::load::Load;
use crate::client::Checker;
use crate::results::{Curve, Figures, Goodput};
use crate::rig::Running;
use crate::servers::Server;
use crate::workloads::{Protocol, Workload};

/// The offered loads, as multiples of each server's own capacity.
const LOADS: [f64; 5] = [0.5, 1.0, 1.5, 2.0, 5.0];

/// A client closes its connection when it has waited this long.
const PATIENCE: Duration = Duration::from_secs(1);

pub fn measure(
    bench: &Bench,
    workload: &Workload,
    servers: &[Server],
    progress: &ProgressBar,
) -> Result<Figures> {
    let loads: &[f64] = if bench.quick { &[0.5, 2.0] } else { &LOADS };
    progress.set_length((loads.len() * servers.len()) as u64);
    // The queue needs time to grow past the clients' patience.
    let (warm_up, time) = (bench.seconds.mul_f64(2.5), bench.seconds);
    let mut curves = Vec::new();
    for server in servers {
        let (capacity, mut curve) = (capacity(bench, server, workload)?, Curve::new(server));
        for &load in loads {
            let (server, client) = &bench.start_unprivileged(server, workload, 1)?;
            let offer = || Offer::new(server, workload)?.run(load * capacity, warm_up, time);
            let useful = client.run(offer).map_err(|error| server.blame(error))?;
            curve.points.push(Goodput { load, capacity, useful });
            progress.inc(1);
        }
        curves.push(curve);
    }
    Ok(Figures::Overload { curves })
}

/// The requests per second that a few patient clients get on kept connections.
fn capacity(bench: &Bench, server: &Server, workload: &Workload) -> Result<f64> {
    let workload = &Workload { protocol: Protocol::Http1, ..workload.clone() };
    let (server, client) = &bench.start_unprivileged(server, workload, 1)?;
    let load = Load { server, workload, connections: 4, rate: None, time: bench.seconds / 2 };
    Ok(load.run(std::slice::from_ref(client))?.per_second)
}

struct Visit {
    stream: TcpStream,
    is_sent: bool,
    reply: Vec<u8>,
}

/// Clients that each open a connection for one request, whatever has become of the earlier ones.
struct Offer<'a> {
    server: &'a Running,
    workload: &'a Workload,
    epoll: Epoll,
    open: HashMap<u64, Visit>,
    /// When each visit gives up, the earliest first.
    deadlines: VecDeque<(Instant, u64)>,
}

impl<'a> Offer<'a> {
    fn new(server: &'a Running, workload: &'a Workload) -> Result<Self> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        Ok(Self { server, workload, epoll, open: HashMap::new(), deadlines: VecDeque::new() })
    }

    /// Returns the useful answers per second, over the `time` that follows the warm-up.
    fn run(mut self, rate: f64, warm_up: Duration, time: Duration) -> Result<f64> {
        let (began, gap) = (Instant::now(), Duration::from_secs_f64(1.0 / rate));
        let (mut next_due, mut next_id, mut useful) = (began, 0, 0u32);
        let mut events = [EpollEvent::empty(); 256];
        while began.elapsed() < warm_up + time {
            let ready = self.epoll.wait(&mut events, 1u8)?;
            let now = Instant::now();
            while let Some((_, id)) = self.deadlines.pop_front_if(|(at, _)| *at <= now) {
                self.open.remove(&id);
            }
            for event in &events[..ready] {
                useful += u32::from(self.advance(event.data())? && now >= began + warm_up);
            }
            while next_due <= now {
                self.connect(next_id, next_due)?;
                (next_due, next_id) = (next_due + gap, next_id + 1);
            }
        }
        Ok(f64::from(useful) / time.as_secs_f64())
    }

    fn connect(&mut self, id: u64, due: Instant) -> Result<()> {
        let socket = Socket::new(Domain::IPV4, Type::STREAM.nonblocking(), None)?;
        match socket.connect(&self.server.address.into()) {
            Err(error) if error.raw_os_error() == Some(libc::EINPROGRESS) => {}
            connected => connected.context("cannot connect")?,
        }
        let flags = EpollFlags::EPOLLIN | EpollFlags::EPOLLOUT | EpollFlags::EPOLLET;
        self.epoll.add(&socket, EpollEvent::new(flags, id))?;
        self.open.insert(id, Visit { stream: socket.into(), is_sent: false, reply: Vec::new() });
        self.deadlines.push_back((due + PATIENCE, id));
        Ok(())
    }

    /// Returns whether the visit has ended with a useful answer. A 503 or a reset is none.
    fn advance(&mut self, id: u64) -> Result<bool> {
        let Some(visit) = self.open.get_mut(&id) else { return Ok(false) };
        if !std::mem::replace(&mut visit.is_sent, true) {
            visit.stream.write_all(&self.workload.request()).context("cannot send")?;
        }
        let ended = visit.stream.read_to_end(&mut visit.reply);
        if ended.is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            return Ok(false);
        }
        let reply = std::mem::take(&mut visit.reply);
        self.open.remove(&id);
        if reply.is_empty() || reply.starts_with(b"HTTP/1.1 503") {
            return Ok(false);
        }
        let replies = Checker::default().feed(&reply, &self.workload.expect)?;
        ensure!(replies == 1, "a connection has ended with {replies} whole replies");
        Ok(true)
    }
}
