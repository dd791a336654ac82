//! What a request gets of a file, decided once for the inline and the async way to send it.

use std::io;
use std::ops::Range;

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::{Response, StatusCode};

use super::budget::Budget;
use super::conditions::Conditions;
use super::file_body::{FileBody, Segment};
use super::multipart::Multipart;
use super::options::Options;
use super::range::{Selection, content_range};
use super::resource::{Compressed, Resource, Variant};
use crate::buffer::BodyChunk;
use crate::handler::{Body, Error, Reply, Sent};
use crate::message::ResponseCoding;

pub(super) struct FileReply<'r> {
    resource: &'r Resource,
    variant: &'r Variant,
    status: StatusCode,
    content: Content<'r>,
    content_range: Option<String>,
}

enum Content<'r> {
    /// These bytes of the variant.
    Range(Range<u64>),
    Multipart(Multipart),
    /// All of the plain file, in the coding that the router would have given it.
    Compressed(ResponseCoding, &'r Compressed),
    /// No body, as for a 304.
    None,
    /// A line of text in place of the file.
    Error(&'static str),
}

impl<'r> FileReply<'r> {
    pub(super) fn new(resource: &'r Resource, conditions: &Conditions<'_>) -> Self {
        let mut reply = Self::whole(resource, conditions, StatusCode::OK);
        let variant = reply.variant;
        if let Some(status) = conditions.unmet(variant) {
            reply.status = status;
            reply.content = match status {
                StatusCode::NOT_MODIFIED => Content::None,
                _ => Content::Error("the file is not the expected version\n"),
            };
            return reply;
        }
        match conditions.selection(variant) {
            Selection::Whole => {}
            Selection::Part(range) => {
                reply.status = StatusCode::PARTIAL_CONTENT;
                reply.content_range = Some(content_range(&range, variant.len()));
                reply.content = Content::Range(range);
            }
            // Clients would take the `Content-Encoding` for that of the whole multipart body.
            Selection::Parts(_) if variant.coding.is_some() => {}
            Selection::Parts(ranges) => {
                reply.status = StatusCode::PARTIAL_CONTENT;
                reply.content =
                    Content::Multipart(Multipart::new(variant, &resource.content_type, ranges));
            }
            Selection::Unsatisfiable => {
                reply.status = StatusCode::RANGE_NOT_SATISFIABLE;
                reply.content_range = Some(format!("bytes */{}", variant.len()));
                reply.content = Content::Error("the range lies outside the file\n");
            }
        }
        reply
    }

    /// All of the file with this status, whatever the request's preconditions and ranges say.
    pub(super) fn whole(
        resource: &'r Resource,
        conditions: &Conditions<'_>,
        status: StatusCode,
    ) -> Self {
        let variant = conditions.choose(resource);
        let content = Content::Range(0..variant.len());
        Self { resource, variant, status, content, content_range: None }
    }

    /// Whether a router that compresses would compress this reply.
    pub(super) fn is_compressible(&self) -> bool {
        matches!(self.content, Content::Range(_))
            && self.status != StatusCode::PARTIAL_CONTENT
            && self.variant.coding.is_none()
            && self.resource.is_compressible()
    }

    /// Gives a [compressible](Self::is_compressible) reply this coding, if the cache has it, and
    /// returns whether it has.
    pub(super) fn compress(&mut self, coding: ResponseCoding) -> bool {
        let Some(compressed) = self.resource.compressed(coding) else { return false };
        self.content = Content::Compressed(coding, compressed);
        true
    }

    /// The body as one chunk, or `None` if it takes a [`response`](Self::response). It fails if the
    /// file has changed, or if reading it would wait.
    pub(super) fn chunk(&self, takes_file: bool, budget: &Budget) -> io::Result<Option<BodyChunk>> {
        let bytes = match &self.content {
            Content::Range(range) => return self.variant.snapshot.chunk(range, takes_file, budget),
            Content::Multipart(_) => return Ok(None),
            Content::Compressed(_, compressed) => compressed.bytes.clone(),
            Content::None => Bytes::new(),
            Content::Error(line) => Bytes::from_static(line.as_bytes()),
        };
        Ok(Some(BodyChunk::Memory(bytes)))
    }

    /// Answers inline, with the body that [`chunk`](Self::chunk) has given.
    pub(super) fn reply(&self, chunk: BodyChunk, reply: Reply<'_>) -> Result<Sent, Error> {
        let mut reply = reply.status(self.status);
        for (name, value) in self.headers() {
            reply = reply.header(name, value);
        }
        reply.chunk(chunk)
    }

    pub(super) fn response(self, options: &Options) -> Result<Response<Body>, Error> {
        let mut response = Response::builder().status(self.status);
        if matches!(&self.content, Content::Range(range) if range.is_empty()) {
            // For HEAD, the server takes an empty body for one that was left out.
            response = response.header(CONTENT_LENGTH, 0);
        }
        for (name, value) in self.headers() {
            response = response.header(name, value);
        }
        let segments = match (self.chunk(false, &options.budget), self.content) {
            (Ok(Some(BodyChunk::Memory(bytes))), _) => return Ok(response.body(bytes.into())?),
            (_, Content::Range(range)) => vec![Segment::File(range)],
            (_, Content::Multipart(multipart)) => multipart.segments,
            (_, Content::Compressed(..) | Content::None | Content::Error(_)) => Vec::new(),
        };
        let body = FileBody::new(&self.variant.snapshot, segments, options);
        Ok(response.body(Body::from_file(body))?)
    }

    fn headers(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let content_type = match &self.content {
            Content::Range(_) | Content::Compressed(..) => Some(&*self.resource.content_type),
            Content::Multipart(multipart) => Some(&*multipart.content_type),
            Content::None => None,
            Content::Error(_) => Some("text/plain; charset=utf-8"),
        };
        let (coding, etag) = match &self.content {
            Content::Range(_) | Content::Multipart(_) => {
                (self.variant.coding, self.variant.etag.as_ref())
            }
            Content::Compressed(coding, compressed) => {
                (Some(coding.name()), Some(&compressed.etag))
            }
            Content::None | Content::Error(_) => (None, self.variant.etag.as_ref()),
        };
        let is_about_file = !matches!(self.content, Content::Error(_));
        // The page of a 404 is not a version of what was asked for.
        let has_validators = !self.status.is_client_error();
        let last_modified = self.variant.modified.as_ref().map(|modified| &*modified.text);
        let has_ranges =
            self.status.is_success() && !matches!(self.content, Content::Compressed(..));
        let headers = [
            ("Content-Type", content_type),
            ("Content-Encoding", coding),
            ("Content-Range", self.content_range.as_deref()),
            ("Accept-Ranges", has_ranges.then_some("bytes")),
            ("ETag", etag.filter(|_| has_validators).map(String::as_str)),
            ("Last-Modified", last_modified.filter(|_| has_validators)),
            ("Cache-Control", self.resource.cache_control.as_deref().filter(|_| is_about_file)),
            ("Vary", self.resource.varies.then_some("Accept-Encoding")),
        ];
        headers.into_iter().filter_map(|(name, value)| Some((name, value?)))
    }
}
