//! Helpers for the tests of this folder.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use corelane::http::{Request, Response};
use corelane::{Backend, Body, Error, RequestBody, Router, ServerHandle};

use crate::common::{self, Client};
pub use crate::common::{head, request};

pub type Answer = Result<Response<Body>, Error>;

/// A server, and a client that is connected to it.
pub fn serve(
    backend: Backend,
    router: impl Fn() -> Router + Send + Sync + 'static,
) -> (ServerHandle, Client) {
    let server = common::start(common::server(backend), router);
    let client = Client::connect(server.local_addr());
    (server, client)
}

/// `body` in chunks of `size` bytes, with the last chunk.
pub fn chunked(body: &[u8], size: usize) -> Vec<u8> {
    let frame = |it: &[u8]| [format!("{:x}\r\n", it.len()).as_bytes(), it, b"\r\n"].concat();
    body.chunks(size).chain([&[][..]]).flat_map(frame).collect()
}

/// Bytes in which a piece that is lost, repeated or out of place shows.
pub fn pattern(len: usize) -> Vec<u8> {
    (0..len as u32).map(|index| (index.wrapping_mul(2_654_435_761) >> 24) as u8).collect()
}

pub async fn pause(ms: u64) {
    tokio::time::sleep(Duration::from_millis(ms)).await;
}

pub async fn echo(mut req: Request<RequestBody>) -> Answer {
    Ok(Response::new(req.body_mut().bytes().await?.into()))
}

/// A number that a test and its handlers share.
#[derive(Clone, Default)]
pub struct Count(Arc<AtomicUsize>);

impl Count {
    pub fn add(&self, amount: usize) {
        self.0.fetch_add(amount, Ordering::SeqCst);
    }

    pub fn get(&self) -> usize {
        self.0.load(Ordering::SeqCst)
    }

    /// Counts one for as long as the result lives.
    pub fn hold(&self) -> impl Sized + use<> {
        struct Held(Count);
        impl Drop for Held {
            fn drop(&mut self) {
                self.0.0.fetch_sub(1, Ordering::SeqCst);
            }
        }
        self.add(1);
        Held(self.clone())
    }

    #[track_caller]
    pub fn reaches(&self, value: usize) {
        common::eventually(&format!("a count of {value}"), || self.get() == value);
    }

    /// Waits until the count is above zero and stands still, and returns it.
    pub fn settled(&self) -> usize {
        let mut last = 0;
        common::eventually("the count settles", || {
            std::thread::sleep(Duration::from_millis(200));
            std::mem::replace(&mut last, self.get()) == last && last > 0
        });
        last
    }
}
