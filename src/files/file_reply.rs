//! What a request gets of a file, decided once for the inline and the async way to send it.

use std::ops::Range;

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::{Response, StatusCode};

use super::conditions::Conditions;
use super::disk::{Disk, FileBody};
use super::range::Selection;
use super::resource::{MIN_SENDFILE, Resource, Variant};
use crate::buffer::BodyChunk;
use crate::handler::{Body, Error, Reply, Sent};

pub(super) struct FileReply<'r> {
    resource: &'r Resource,
    variant: &'r Variant,
    coding: Option<&'static str>,
    status: StatusCode,
    /// The bytes of the variant to send.
    range: Range<u64>,
    content_range: Option<String>,
}

impl<'r> FileReply<'r> {
    pub(super) fn new(resource: &'r Resource, conditions: &Conditions<'_>) -> Self {
        let (coding, variant) = conditions.choose(resource);
        let len = variant.len;
        let (status, range, content_range) =
            match (conditions.unmet(variant), conditions.selection(variant)) {
                (Some(status), _) => (status, 0..0, None),
                (_, Selection::Whole) => (StatusCode::OK, 0..len, None),
                (_, Selection::Part(part)) => {
                    let stated = format!("bytes {}-{}/{len}", part.start, part.end - 1);
                    (StatusCode::PARTIAL_CONTENT, part, Some(stated))
                }
                (_, Selection::Unsatisfiable) => {
                    (StatusCode::RANGE_NOT_SATISFIABLE, 0..0, Some(format!("bytes */{len}")))
                }
            };
        Self { resource, variant, coding, status, range, content_range }
    }

    /// The body, if it can be sent without waiting for the disk. If not, it takes a
    /// [`response`](Self::response).
    pub(super) fn chunk(&self, takes_file: bool) -> Option<BodyChunk> {
        let Range { start, end } = self.range;
        if takes_file
            && end - start >= MIN_SENDFILE
            && let Some(file) = self.variant.file.upgrade()
            && file.is_warm
            && file.is_unchanged()
        {
            return Some(file.chunk(start..end));
        }
        let bytes = self.variant.bytes.as_ref().map(|it| it.slice(start as usize..end as usize));
        bytes.or((start == end).then(Bytes::new)).map(BodyChunk::Memory)
    }

    pub(super) fn reply(&self, chunk: BodyChunk, reply: Reply<'_>) -> Result<Sent, Error> {
        let reply = reply.status(self.status);
        let reply = self.headers().fold(reply, |reply, (name, value)| reply.header(name, value));
        match self.error_text() {
            Some(line) => reply.text(line),
            None => reply.piece(chunk),
        }
    }

    pub(super) fn response(&self, disk: &Disk) -> Result<Response<Body>, Error> {
        let mut response = Response::builder().status(self.status);
        if self.status == StatusCode::OK && self.range.is_empty() {
            // For HEAD, the server takes an empty body for one that was left out.
            response = response.header(CONTENT_LENGTH, 0);
        }
        let response = self.headers().fold(response, |it, (name, value)| it.header(name, value));
        Ok(response.body(match (self.error_text(), self.chunk(false)) {
            (Some(line), _) => line.into(),
            (_, Some(BodyChunk::Memory(bytes))) => bytes.into(),
            _ => {
                let file = self.variant.file.upgrade();
                let file = file.ok_or_else(|| Error::internal("a file was closed too early"))?;
                Body::pieces(FileBody::new(disk, file, self.range.clone()))
            }
        })?)
    }

    /// The body of an error.
    fn error_text(&self) -> Option<&'static str> {
        match self.status {
            StatusCode::PRECONDITION_FAILED => Some("the file is not the expected version\n"),
            StatusCode::RANGE_NOT_SATISFIABLE => Some("the range lies outside the file\n"),
            _ => None,
        }
    }

    fn headers(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let (has_file, is_error) = (self.status.is_success(), self.status.is_client_error());
        let content_type = has_file.then_some(&*self.resource.content_type);
        let headers = [
            ("Content-Type", content_type.or(is_error.then_some("text/plain; charset=utf-8"))),
            ("Content-Encoding", self.coding.filter(|_| has_file)),
            ("Content-Range", self.content_range.as_deref()),
            ("Accept-Ranges", has_file.then_some("bytes")),
            ("ETag", (!is_error).then_some(&*self.variant.etag)),
            ("Last-Modified", (!is_error).then_some(&*self.variant.last_modified)),
            ("Vary", (!self.resource.siblings.is_empty()).then_some("Accept-Encoding")),
        ];
        headers.into_iter().filter_map(|(name, value)| Some((name, value?)))
    }
}
