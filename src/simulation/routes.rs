//! The handlers. A path is `/kind/tag/size/nap`, and every answer carries its tag.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::panic::resume_unwind;
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::Duration;

use futures_util::stream;
use http::Response;

use super::scenario::Scenario;
use crate::sys::Time;
use crate::sys::counting_allocator::Counting;
use crate::{Body, Error, RequestBody, RequestExt, Router};

/// The tags of a client's requests start at its index times this.
pub(super) const TAGS_PER_CLIENT: usize = 1000;

/// In how many frames a streamed answer comes.
const FRAMES: usize = 4;

/// Lower-case letters that differ from tag to tag, and from place to place.
pub(super) fn content(tag: usize, size: usize) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(tag as u64);
    let period: Vec<u8> = (0..size.min(251)).map(|_| rng.u8(b'a'..=b'z')).collect();
    let mut content = period.repeat(size.div_ceil(251));
    content.truncate(size);
    content
}

/// One call of an async handler.
#[derive(Clone, Copy, Debug)]
pub(super) struct Call {
    pub(super) tag: usize,
    /// It counts from the arrival of the request, whose time the reply's judge checks.
    pub(super) deadline: Time,
    pub(super) started: Time,
    /// When it returned, panicked or was dropped.
    pub(super) ended: Time,
    /// A panic counts as a return.
    pub(super) has_returned: bool,
}

impl Call {
    pub(super) fn client(&self) -> usize {
        self.tag / TAGS_PER_CLIENT
    }
}

/// Notes the end of a call when it is dropped.
struct CallGuard<'a> {
    runtime: &'a Runtime,
    index: usize,
}

impl Drop for CallGuard<'_> {
    fn drop(&mut self) {
        let call = &mut self.runtime.calls.borrow_mut()[self.index];
        call.ended = self.runtime.now.get();
        call.has_returned |= std::thread::panicking();
    }
}

/// What handlers run on: timers on the virtual clock, and a log of their calls. Whatever holds it
/// when the workers are gone has leaked.
#[derive(Default)]
pub(super) struct Runtime {
    now: Cell<Time>,
    sleepers: RefCell<Vec<(Time, Waker)>>,
    pub(super) calls: RefCell<Vec<Call>>,
    /// The tag and the code of each close that a WebSocket's callback has heard of.
    #[cfg(feature = "websocket")]
    pub(super) closes: RefCell<Vec<(usize, u16)>>,
}

impl Runtime {
    /// Whether a handler is running for this client.
    pub(super) fn is_serving(&self, client: usize) -> bool {
        self.calls.borrow().iter().any(|call| call.client() == client && call.ended == Time::NEVER)
    }

    async fn log<T>(&self, tag: usize, deadline: Time, handler: impl Future<Output = T>) -> T {
        let guard = CallGuard { runtime: self, index: self.calls.borrow().len() };
        let started = self.now.get();
        let call = Call { tag, deadline, started, ended: Time::NEVER, has_returned: false };
        let not_the_servers = Counting::set(false);
        self.calls.borrow_mut().push(call);
        drop(not_the_servers);
        let result = handler.await;
        self.calls.borrow_mut()[guard.index].has_returned = true;
        result
    }

    /// Wakes the timers that are due, and returns when the next one is.
    pub(super) fn set_time(&self, now: Time) -> Time {
        self.now.set(now);
        let mut sleepers = self.sleepers.borrow_mut();
        sleepers.extract_if(.., |sleeper| sleeper.0 <= now).for_each(|sleeper| sleeper.1.wake());
        sleepers.iter().map(|sleeper| sleeper.0).min().unwrap_or(Time::NEVER)
    }

    pub(super) async fn sleep(&self, time: Duration) {
        let until = self.now.get() + time;
        poll_fn(|cx| {
            if self.now.get() >= until {
                return Poll::Ready(());
            }
            let mut sleepers = self.sleepers.borrow_mut();
            if !sleepers.iter().any(|it| it.0 == until && it.1.will_wake(cx.waker())) {
                sleepers.push((until, cx.waker().clone()));
            }
            Poll::Pending
        })
        .await;
    }
}

pub(super) fn router(runtime: &Rc<Runtime>, scenario: &Scenario) -> Router {
    let wanted = |req: &crate::Request<'_>| -> Result<_, Error> {
        Ok(content(req.param_as("tag")?, req.param_as("size")?))
    };
    let timeout = scenario.handler_timeout();
    let router = Router::new();
    #[cfg(feature = "websocket")]
    let router = router.merge(super::websocket::router(runtime));
    let (hanging, runtime) = (Rc::clone(runtime), Rc::clone(runtime));
    router
        .get_async("/Hang/{tag}/{size}/{nap}", async move |req| {
            let arrived = Time::ZERO + (req.received_at() - Time::ZERO.to_instant());
            hanging.log(req.param_as("tag")?, arrived + timeout, std::future::pending()).await
        })
        .handler_timeout(timeout)
        .get("/Copy/{tag}/{size}/{nap}", move |req, reply| reply.bytes(wanted(req)?))
        .get("/Share/{tag}/{size}/{nap}", move |req, reply| reply.shared(wanted(req)?.into()))
        .get("/Panic/{tag}/{size}/{nap}", |_, reply| {
            // Unlike `panic!`, this passes the hook by.
            reply.display(std::fmt::from_fn(|f| {
                f.write_str("the start of an answer")?;
                resume_unwind(Box::new(()))
            }))
        })
        .post("/Echo/{tag}/{size}/{nap}", |req, reply| reply.bytes(req.body()))
        .any_async("/{kind}/{tag}/{size}/{nap}", async move |req| {
            runtime.log(req.param_as("tag")?, Time::NEVER, later(req, Rc::clone(&runtime))).await
        })
        .cancel_on_close(scenario.cancel_on_close)
        .wrap(|req, reply, next| next.run(req, reply.header("Tag", &*req.param("tag")?)))
}

async fn later(
    mut req: http::Request<RequestBody>,
    runtime: Rc<Runtime>,
) -> Result<Response<Body>, Error> {
    let (kind, nap) =
        (req.param("kind")?.into_owned(), Duration::from_millis(req.param_as("nap")?));
    let (tag, size) = (req.param_as("tag")?, req.param_as("size")?);
    runtime.sleep(nap).await;
    Ok(Response::new(match kind.as_str() {
        "Wait" | "Ignore" => content(tag, size).into(),
        "Collect" => req.body_mut().bytes().await?.into(),
        "Relay" => Body::new(req.into_body()),
        "Stream" | "Break" => {
            let (content, breaks) = (bytes::Bytes::from(content(tag, size)), kind == "Break");
            Body::from_stream(stream::unfold(0, move |frame| {
                let (runtime, content) = (Rc::clone(&runtime), content.clone());
                async move {
                    runtime.sleep(nap / (FRAMES as u32 + 1)).await;
                    let item = match frame {
                        FRAMES if breaks => Err(io::Error::other("broken on purpose")),
                        FRAMES => return None,
                        _ => Ok(content.slice(size * frame / FRAMES..size * (frame + 1) / FRAMES)),
                    };
                    Some((item, frame + 1))
                }
            }))
        }
        _ => resume_unwind(Box::new(())),
    }))
}
