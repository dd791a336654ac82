//! A multipart upload, which is read as it arrives.

use std::time::Duration;

use corelane::http::header::CONTENT_TYPE;
use corelane::http::{Request, Response};
use corelane::{Body, Error, RequestBody, Router, StatusCode, response};
use http_body_util::BodyExt;
use multer::Multipart;
use serde::Serialize;

const MAX_UPLOAD_BYTES: usize = 32 << 20;
const MAX_PARTS: usize = 16;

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
    let mut multipart = Multipart::new(req.into_body().into_data_stream(), boundary);
    let mut parts = Vec::new();
    while let Some(mut field) = multipart.next_field().await.map_err(unreadable)? {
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

fn unreadable(error: multer::Error) -> Error {
    match error {
        // The body's own error has the right status, such as 413 or 408.
        multer::Error::StreamReadFailed(cause) => Error::internal(cause),
        _ => Error::new(StatusCode::BAD_REQUEST, "the upload is not valid multipart/form-data"),
    }
}
