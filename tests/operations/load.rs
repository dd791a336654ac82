//! Clients that POST without a pause for thought, and never retry.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::common::{Client, eventually};

/// Half of them open a connection for each request, and half keep theirs for as long as they may.
const CLIENTS: usize = 6;

#[derive(Default)]
struct Shared {
    stop: AtomicBool,
    answered: [AtomicU64; CLIENTS],
}

pub struct Load {
    shared: Arc<Shared>,
    clients: Vec<JoinHandle<io::Result<()>>>,
}

impl Load {
    /// Over HTTP/1.1.
    pub fn start(address: SocketAddr) -> Self {
        Self::of(|index| poster(address, index))
    }

    /// `client` makes the function with which the client of an index has a body echoed.
    pub fn of<P>(client: impl Fn(usize) -> P) -> Self
    where
        P: FnMut(&str) -> io::Result<()> + Send + 'static,
    {
        let shared = Arc::<Shared>::default();
        let spawn = |index| {
            let (shared, post) = (Arc::clone(&shared), client(index));
            thread::spawn(move || run(index, &shared, post))
        };
        let clients = (0..CLIENTS).map(spawn).collect();
        Self { shared, clients }
    }

    /// Waits until every client has had some more answers, or one has failed.
    pub fn advance(&self) {
        let now = || self.shared.answered.each_ref().map(|count| count.load(Relaxed));
        let before = now();
        eventually("every client is answered", || {
            self.clients.iter().any(JoinHandle::is_finished)
                || now().iter().zip(before).all(|(&now, before)| now >= before + 5)
        });
    }

    #[track_caller]
    pub fn expect_no_failure(mut self) {
        self.advance();
        self.shared.stop.store(true, Relaxed);
        for client in self.clients.drain(..) {
            client.join().unwrap().expect("no request fails");
        }
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.shared.stop.store(true, Relaxed);
    }
}

fn run(
    index: usize,
    shared: &Shared,
    mut post: impl FnMut(&str) -> io::Result<()>,
) -> io::Result<()> {
    while !shared.stop.load(Relaxed) {
        post(&format!("{index} {}", shared.answered[index].load(Relaxed)))?;
        shared.answered[index].fetch_add(1, Relaxed);
        // The server gets a CPU even on a small machine, and kept connections are idle at times.
        thread::sleep(Duration::from_micros(200 * index as u64 + 100));
    }
    Ok(())
}

fn poster(address: SocketAddr, index: usize) -> impl FnMut(&str) -> io::Result<()> {
    let (mut kept, persistence) = (None, ["close", "keep-alive"][index % 2]);
    move |body| {
        let mut client = kept.take().map_or_else(|| Client::try_connect(address), Ok)?;
        let head = format!("POST /echo HTTP/1.1\r\nHost: test\r\nConnection: {persistence}");
        let request = format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        client.0.get_mut().write_all(request.as_bytes())?;
        let response = client.try_response()?;
        if (response.status, response.text()) != (200, body) {
            return Err(io::Error::other(format!("a wrong answer: {response:?}")));
        }
        kept = (response.header("connection") != Some("close")).then_some(client);
        Ok(())
    }
}
