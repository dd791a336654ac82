//! Server-sent events, in the `text/event-stream` format of the HTML standard.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_core::Stream;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderValue, Response};
use serde::Serialize;
use tokio::time::{Sleep, sleep};

use crate::handler::body::Body;
use crate::handler::error::Error;

/// Load balancers close a connection that has been quiet for 30 or 60 seconds.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(15);
/// A comment, which clients ignore.
const KEEP_ALIVE: Bytes = Bytes::from_static(b":\n\n");

/// A 200 that sends each of `events` as soon as it is made, and a comment after each 15 seconds
/// without one. The comments keep proxies from closing the stream, and find a client that has left.
///
/// ```
/// use corelane::Router;
/// use corelane::response::{self, Event};
/// use futures_util::stream;
///
/// let router = Router::new().get_async("/news", async |_req| {
///     Ok(response::sse(stream::iter([Event::text("hello").event("greeting").id("1")])))
/// });
/// ```
pub fn sse(events: impl Stream<Item = Event> + 'static) -> Response<Body> {
    let stream = KeptAlive { events, interval: KEEP_ALIVE_INTERVAL, silence: None };
    let mut response = Response::new(Body::from_stream(stream));
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    // Without this, nginx holds events back until its buffer is full.
    headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}

/// One item of an [event stream](sse). No text can end it early, or forge a field.
#[derive(Clone, Debug)]
#[must_use]
pub struct Event {
    /// Its fields, without the empty line that ends it.
    lines: String,
}

impl Event {
    /// An event whose data is `text`. The client gets each line break in it as a line feed.
    pub fn text(text: impl AsRef<str>) -> Self {
        let lines = text.as_ref().split("\r\n").flat_map(|part| part.split(['\r', '\n']));
        Self { lines: lines.flat_map(|line| ["data: ", line, "\n"]).collect() }
    }

    /// An event whose data is `value` as JSON.
    ///
    /// # Errors
    ///
    /// A 500 if `value` does not serialise.
    pub fn json<T: Serialize + ?Sized>(value: &T) -> Result<Self, Error> {
        Ok(Self::text(serde_json::to_string(value)?))
    }

    /// Sets the name that the client listens for, which is `message` until then.
    pub fn event(self, name: impl AsRef<str>) -> Self {
        self.with_field("event: ", name.as_ref())
    }

    /// Sets what the client sends as `Last-Event-ID` when it reconnects.
    pub fn id(self, id: impl AsRef<str>) -> Self {
        self.with_field("id: ", id.as_ref())
    }

    /// Sets how long the client waits before it reconnects.
    pub fn retry(self, delay: Duration) -> Self {
        self.with_field("retry: ", &delay.as_millis().to_string())
    }

    /// Only data can span lines, and a client ignores an id that holds a NUL.
    fn with_field(mut self, prefix: &str, value: &str) -> Self {
        self.lines.extend([prefix, &value.replace(['\r', '\n', '\0'], " "), "\n"]);
        self
    }
}

pin_project_lite::pin_project! {
    struct KeptAlive<S> {
        #[pin]
        events: S,
        interval: Duration,
        // It runs from the first wait since something was sent.
        #[pin]
        silence: Option<Sleep>,
    }
}

impl<S: Stream<Item = Event>> Stream for KeptAlive<S> {
    type Item = Result<Bytes, Infallible>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let mut this = self.project();
        let bytes = match this.events.poll_next(cx) {
            Poll::Ready(event) => event.map(|event| Bytes::from(event.lines + "\n")),
            Poll::Pending => {
                if this.silence.is_none() {
                    this.silence.set(Some(sleep(*this.interval)));
                }
                ready!(this.silence.as_mut().as_pin_mut().expect("it is set").poll(cx));
                Some(KEEP_ALIVE)
            }
        };
        this.silence.set(None);
        Poll::Ready(bytes.map(Ok))
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{StreamExt, stream};

    use super::*;

    #[tokio::test]
    async fn each_silence_gets_a_comment() {
        let events = stream::iter([Event::text("a")]).chain(stream::pending());
        let stream = KeptAlive { events, interval: Duration::from_millis(1), silence: None };
        let sent: Vec<_> = stream.take(3).map(Result::unwrap).collect().await;
        assert_eq!(sent, ["data: a\n\n", ":\n\n", ":\n\n"]);
    }
}
