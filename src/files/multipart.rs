//! The body for several ranges: `multipart/byteranges` (RFC 9110, 14.6).

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

use bytes::Bytes;

use super::file_body::Segment;
use super::range::content_range;
use super::resource::Variant;

pub(super) struct Multipart {
    /// The reply's own `Content-Type`, which names the boundary.
    pub(super) content_type: String,
    pub(super) segments: Vec<Segment>,
}

impl Multipart {
    pub(super) fn new(variant: &Variant, part_type: &str, ranges: Vec<Range<u64>>) -> Self {
        // The boundary is random, so that nobody can put it into a file beforehand.
        let boundary = format!("{:016x}", RandomState::new().hash_one(()));
        let mut segments = Vec::with_capacity(2 * ranges.len() + 1);
        for range in ranges {
            let stated = content_range(&range, variant.len());
            let head = format!(
                "\r\n--{boundary}\r\nContent-Type: {part_type}\r\nContent-Range: {stated}\r\n\r\n"
            );
            segments.push(Segment::Memory(Bytes::copy_from_slice(head.as_bytes())));
            segments.push(match variant.snapshot.slice(&range) {
                Some(bytes) => Segment::Memory(bytes),
                None => Segment::File(range),
            });
        }
        segments.push(Segment::Memory(Bytes::from(format!("\r\n--{boundary}--\r\n"))));
        Self { content_type: format!("multipart/byteranges; boundary={boundary}"), segments }
    }
}
