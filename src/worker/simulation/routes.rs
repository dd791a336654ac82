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

use crate::sys::Time;
use crate::{Body, Error, RequestBody, RequestExt, Router};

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

/// Timers on the virtual clock. Whatever holds it when the worker is gone has leaked.
#[derive(Default)]
pub(super) struct Clock {
    now: Cell<Time>,
    sleepers: RefCell<Vec<(Time, Waker)>>,
}

impl Clock {
    /// Wakes those that are due, and returns when the next one is.
    pub(super) fn set(&self, now: Time) -> Time {
        self.now.set(now);
        let mut sleepers = self.sleepers.borrow_mut();
        sleepers.extract_if(.., |sleeper| sleeper.0 <= now).for_each(|sleeper| sleeper.1.wake());
        sleepers.iter().map(|sleeper| sleeper.0).min().unwrap_or(Time::NEVER)
    }

    async fn sleep(&self, time: Duration) {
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

pub(super) fn router(clock: &Rc<Clock>, handler_timeout: Duration) -> Router {
    let wanted = |req: &crate::Request<'_>| -> Result<_, Error> {
        Ok(content(req.param_as("tag")?, req.param_as("size")?))
    };
    let clock = Rc::clone(clock);
    Router::new()
        .get_async("/Hang/{tag}/{size}/{nap}", async |_| std::future::pending().await)
        .handler_timeout(handler_timeout)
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
        .any_async("/{kind}/{tag}/{size}/{nap}", async move |req| later(req, clock.clone()).await)
        .wrap(|req, reply, next| next.run(req, reply.header("Tag", &*req.param("tag")?)))
}

async fn later(
    mut req: http::Request<RequestBody>,
    clock: Rc<Clock>,
) -> Result<Response<Body>, Error> {
    let (kind, nap) =
        (req.param("kind")?.into_owned(), Duration::from_millis(req.param_as("nap")?));
    let (tag, size) = (req.param_as("tag")?, req.param_as("size")?);
    clock.sleep(nap).await;
    Ok(Response::new(match kind.as_str() {
        "Wait" | "Ignore" => content(tag, size).into(),
        "Collect" => req.body_mut().bytes().await?.into(),
        "Relay" => Body::new(req.into_body()),
        "Stream" | "Break" => {
            let (content, breaks) = (bytes::Bytes::from(content(tag, size)), kind == "Break");
            Body::from_stream(stream::unfold(0, move |frame| {
                let (clock, content) = (Rc::clone(&clock), content.clone());
                async move {
                    clock.sleep(nap / (FRAMES as u32 + 1)).await;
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
