//! The well-behaved client.

use std::net::SocketAddr;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::common::Client;

/// The longest that the witness may wait for one answer. A server that serves it takes
/// milliseconds, so this leaves room for a busy machine and still catches a worker that is held up.
const MAX_WAIT: Duration = Duration::from_secs(3);

/// Asks every 10 ms on one connection, and checks each answer.
#[must_use]
pub struct Witness {
    stop: Sender<()>,
    thread: JoinHandle<(u64, Duration)>,
}

impl Witness {
    /// Returns when it has had its first answer.
    pub fn start(address: SocketAddr) -> Self {
        let mut client = Client::connect(address);
        let (stop, stopped) = mpsc::channel();
        let mut ask = move |count: u64| {
            let (tag, start) = (format!("witness-{count}"), Instant::now());
            assert_eq!(client.get(&format!("/tag/{tag}")).text(), tag);
            start.elapsed()
        };
        ask(0);
        let thread = thread::spawn(move || {
            let (mut count, mut longest) = (1, Duration::ZERO);
            loop {
                let pause = stopped.recv_timeout(Duration::from_millis(10));
                longest = longest.max(ask(count));
                count += 1;
                if pause != Err(RecvTimeoutError::Timeout) {
                    return (count, longest);
                }
            }
        });
        Self { stop, thread }
    }

    /// Asserts that it was served throughout, and is served still.
    #[track_caller]
    pub fn finish(self) {
        drop(self.stop);
        let (count, longest) = self.thread.join().expect("the well-behaved client is served");
        println!("the witness had {count} answers, the slowest in {longest:.1?}");
        assert!(longest < MAX_WAIT, "the well-behaved client waited {longest:.1?} for an answer");
    }
}
