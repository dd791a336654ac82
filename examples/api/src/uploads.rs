//! A multipart upload, which is read as it arrives.

use std::future::poll_fn;
use std::mem;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Poll;
use std::time::Duration;

use corelane::http::header::CONTENT_TYPE;
use corelane::http::{Request, Response};
use corelane::{Body, BodyError, Bytes, Error, RequestBody, Router, StatusCode, response};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use http_body_util::BodyExt;
use multer::{Field, Multipart};
use serde::Serialize;

const MAX_UPLOAD_BYTES: usize = 32 << 20;
const MAX_PARTS: usize = 16;
const MAX_PART_HEAD_BYTES: usize = 16 << 10;
const PIECE_BYTES: usize = 4 << 10;

#[derive(Serialize)]
struct Part {
    file_name: Option<String>,
    bytes: usize,
}

pub(crate) fn routes() -> Router {
    Router::new()
        .post_async("/uploads", upload)
        .max_body(MAX_UPLOAD_BYTES)
        .handler_timeout(Duration::from_secs(600))
}

async fn upload(req: Request<RequestBody>) -> Result<Response<Body>, Error> {
    let content_type = req.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let boundary = multer::parse_boundary(content_type.unwrap_or_default()).map_err(|_| {
        Error::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "an upload is multipart/form-data")
    })?;
    let taken = AtomicUsize::new(0);
    let chunks = in_pieces(req.into_body()).inspect_ok(|chunk| {
        taken.fetch_add(chunk.len(), Ordering::Relaxed);
    });
    let mut multipart = Multipart::new(chunks, boundary);
    let mut parts = Vec::new();
    while let Some(mut field) = next_part(&mut multipart, &taken).await? {
        if parts.len() == MAX_PARTS {
            return Err(Error::new(StatusCode::BAD_REQUEST, "the upload has too many parts"));
        }
        let mut part = Part { file_name: field.file_name().map(str::to_owned), bytes: 0 };
        while let Some(chunk) = field.chunk().await.map_err(unreadable)? {
            // A real service stores the chunk here, under a name of its own making.
            part.bytes += chunk.len();
        }
        parts.push(part);
    }
    response::json(&parts)
}

/// multer copies all that is ready into a buffer that never shrinks, and that the server's bound on
/// memory does not cover. So it gets the body in small pieces, with a pause after each.
fn in_pieces(body: RequestBody) -> impl Stream<Item = Result<Bytes, BodyError>> {
    let split = |chunk: Bytes| {
        let starts = (0..chunk.len()).step_by(PIECE_BYTES);
        stream::iter(starts.map(move |at| Ok(chunk.slice(at..chunk.len().min(at + PIECE_BYTES)))))
    };
    let mut pieces = body.into_data_stream().map_ok(split).try_flatten();
    let mut is_pause_due = false;
    stream::poll_fn(move |cx| {
        if mem::take(&mut is_pause_due) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let polled = pieces.poll_next_unpin(cx);
        is_pause_due = polled.is_ready();
        polled
    })
}

/// multer keeps all that comes before a part's content, and searches it again for each chunk. So
/// this bounds it. `taken` counts the bytes that multer is given.
async fn next_part<'a>(
    multipart: &mut Multipart<'a>,
    taken: &AtomicUsize,
) -> Result<Option<Field<'a>>, Error> {
    taken.store(0, Ordering::Relaxed);
    poll_fn(|cx| match multipart.poll_next_field(cx) {
        Poll::Pending if taken.load(Ordering::Relaxed) > MAX_PART_HEAD_BYTES => {
            Poll::Ready(Err(Error::new(StatusCode::BAD_REQUEST, "a part's head is too large")))
        }
        polled => polled.map_err(unreadable),
    })
    .await
}

fn unreadable(error: multer::Error) -> Error {
    match error {
        // The body's own error has the right status, such as 413 or 408.
        multer::Error::StreamReadFailed(cause) => Error::internal(cause),
        _ => Error::new(StatusCode::BAD_REQUEST, "the upload is not valid multipart/form-data"),
    }
}
