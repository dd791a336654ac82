//! The id by which a request is found in the logs.
//!
//! It travels as a header of the request, which the server puts in the place of the client's own.
//! So a tower layer finds it too, and a handler that forwards headers passes it on.

use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};

use http::HeaderName;

use super::connection_info::ConnectionInfo;
use super::headers::Headers;

/// The header that holds the id, in the request and in its reply.
pub(crate) const REQUEST_ID: &str = "x-request-id";

/// It leaves room for a trace id of AWS's with all its parts.
const LONGEST_ID: usize = 200;

/// Gives ids to one worker's requests.
pub(crate) struct RequestIds {
    /// Where trusted proxies report an id.
    proxy_header: HeaderName,
    /// An id is a keyed hash of a count, so it does not show how many requests there were.
    key: RandomState,
    count: Cell<u64>,
}

impl RequestIds {
    pub(crate) fn new(proxy_header: HeaderName) -> Self {
        Self { proxy_header, key: RandomState::new(), count: Cell::new(0) }
    }

    /// A new id: 128 bits in hexadecimal.
    pub(crate) fn make(&self) -> [u8; 32] {
        let count = self.count.replace(self.count.get() + 2);
        let bits =
            u128::from(self.key.hash_one(count)) << 64 | u128::from(self.key.hash_one(count + 1));
        std::array::from_fn(|index| b"0123456789abcdef"[(bits >> (4 * index)) as usize & 15])
    }

    /// The id that the peer has sent, if it is a trusted proxy and a log can hold the id as it is.
    pub(crate) fn reported<'a>(
        &self,
        headers: Headers<'a>,
        info: &ConnectionInfo,
    ) -> Option<&'a [u8]> {
        if !info.is_from_trusted_proxy() {
            return None;
        }
        // A proxy that appends its own leaves the client's in front.
        let named =
            headers.filter(|(name, _)| name.eq_ignore_ascii_case(self.proxy_header.as_ref()));
        let (_, id) = named.last()?;
        let is_plain = |byte: &u8| byte.is_ascii_graphic() && !b"\"\\".contains(byte);
        ((1..=LONGEST_ID).contains(&id.len()) && id.iter().all(is_plain)).then_some(id)
    }
}
