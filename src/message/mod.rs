//! Requests and responses, in no protocol's form.

mod request_head;

pub(crate) use request_head::{BodyLength, Coding, RequestHead, Span, split_lines};
