//! How long an established client waits while thousands of others connect with TLS.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use rustls::{ClientConfig, ClientConnection};

use super::Bench;
use crate::client::{Checker, Socket, tls_config, tls_session};
use crate::results::{Figures, Spread, StormWait, median};
use crate::rig::{Place, Running};
use crate::servers::Server;
use crate::workloads::Workload;

/// The established client's pause between an answer and its next request.
const PAUSE: Duration = Duration::from_millis(1);
const PATIENCE: Duration = Duration::from_secs(30);

struct Round {
    /// The established client's waits, in milliseconds.
    waits: Spread,
    /// Until the last of the new clients had its answer.
    lasted: Duration,
}

pub fn measure(
    bench: &Bench,
    workload: &Workload,
    servers: &[Server],
    progress: &ProgressBar,
) -> Result<Figures> {
    progress.set_length(servers.len() as u64 * u64::from(bench.long_rounds()));
    let tls = tls_config(&bench.launcher.certificate()?, workload.protocol.alpn())?;
    let connections = workload.connections / if bench.quick { 10 } else { 1 };
    let workload = &Workload { connections, ..workload.clone() };
    let mut all: Vec<Vec<Round>> = servers.iter().map(|_| Vec::new()).collect();
    for _ in 0..bench.long_rounds() {
        for (server, rounds) in servers.iter().zip(&mut all) {
            let (server, client) = &bench.start_unprivileged(server, workload, 1)?;
            // Real-time priority keeps the storm's own client from adding to the waits.
            let urgent = Place::new(&client.namespace, bench.client_cpus()?)?;
            let round = round(server, workload, &tls, client, &urgent);
            rounds.push(round.map_err(|error| server.blame(error))?);
            progress.inc(1);
        }
    }
    let waits = servers.iter().zip(all).map(|(server, rounds)| StormWait {
        server: server.name.clone(),
        side: server.side(),
        median_millis: median(rounds.iter().map(|it| it.waits.median)),
        worst_millis: Spread::of(rounds.iter().map(|it| it.waits.high)),
        seconds: median(rounds.iter().map(|it| it.lasted.as_secs_f64())),
    });
    Ok(Figures::Storm { waits: waits.collect() })
}

fn round(
    server: &Running,
    workload: &Workload,
    tls: &Arc<ClientConfig>,
    client: &Place,
    urgent: &Place,
) -> Result<Round> {
    let mut established = client.run(|| {
        let stream = server.connect()?;
        stream.set_nonblocking(false)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        let mut socket = Socket::new(stream, Some(tls))?;
        ask(&mut socket, workload).map(|_| socket)
    })?;
    // Making the key shares first lets the clients arrive faster than a server can answer.
    let sessions = (0..workload.connections).map(|_| tls_session(tls)).collect::<Result<_>>()?;
    let is_over = AtomicBool::new(false);
    let watch = || {
        let mut waits = vec![ask(&mut established, workload)?];
        while !is_over.load(Ordering::Relaxed) {
            std::thread::sleep(PAUSE);
            waits.push(ask(&mut established, workload)?);
        }
        Ok(Spread::of(waits.iter().map(|it| it.as_secs_f64() * 1000.0)))
    };
    std::thread::scope(|scope| {
        let watcher = scope.spawn(|| urgent.run(watch));
        let stormed = client.run(|| storm(server, workload, sessions));
        is_over.store(true, Ordering::Relaxed);
        let waits = watcher.join().expect("a client panicked")?;
        // The new clients close only now, so that their leaving is not part of the waits.
        stormed.map(|(lasted, _clients)| Round { waits, lasted })
    })
}

/// One request on a socket that blocks. Returns how long the answer took.
fn ask(socket: &mut Socket, workload: &Workload) -> Result<Duration> {
    let (began, mut checker, mut buffer) = (Instant::now(), Checker::default(), [0; 4096]);
    socket.unsent.extend(workload.request());
    loop {
        socket.flush()?;
        let len = socket.receive(&mut buffer)?.context("the established client got no answer")?;
        if checker.feed(&buffer[..len], &workload.expect)? > 0 {
            return Ok(began.elapsed());
        }
    }
}

/// Connects all clients at once, and has each get one answer. Returns how long that took.
fn storm(
    server: &Running,
    workload: &Workload,
    sessions: Vec<ClientConnection>,
) -> Result<(Duration, Vec<(Socket, Checker)>)> {
    let (began, epoll) = (Instant::now(), Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?);
    let mut clients = Vec::new();
    for session in sessions {
        let stream = server.connect()?;
        epoll.add(&stream, EpollEvent::new(EpollFlags::EPOLLIN, clients.len() as u64))?;
        let mut socket = Socket::with_session(stream, Some(session));
        socket.unsent.extend(workload.request());
        socket.flush()?;
        clients.push((socket, Checker::default()));
    }
    let (mut unanswered, mut events, mut buffer) =
        (clients.len(), [EpollEvent::empty(); 256], [0; 4096]);
    while unanswered > 0 {
        ensure!(began.elapsed() < PATIENCE, "{unanswered} new clients got no answer");
        let ready = epoll.wait(&mut events, 100u8)?;
        for event in &events[..ready] {
            let (socket, checker) = &mut clients[event.data() as usize];
            let len = socket.receive(&mut buffer)?.unwrap_or(0);
            unanswered -= checker.feed(&buffer[..len], &workload.expect)?;
            socket.flush()?;
        }
    }
    Ok((began.elapsed(), clients))
}
