//! Requests and responses, in no protocol's form.

mod connection_info;
mod control_headers;
mod headers;
mod negotiation;
mod refusal;
mod request_head;
mod response_head;
mod trusted_proxies;

pub(crate) use connection_info::ConnectionDetails;
#[cfg(feature = "tls")]
pub(crate) use connection_info::TlsDetails;
pub use connection_info::{ConnectionInfo, PeerCredentials};
pub(crate) use control_headers::{ControlHeaders, is_host};
#[cfg(any(feature = "http2", feature = "websocket"))]
pub(crate) use headers::is_token;
pub(crate) use headers::{
    HeaderList, Headers, decimal, has_token, header_fault, is_named, joined, map_overhead,
};
#[cfg(feature = "http2")]
pub(crate) use headers::{RECORD_PREFIX, push_record, record_prefix, split_record};
#[cfg(feature = "files")]
pub(crate) use negotiation::weighted;
pub(crate) use negotiation::{Negotiation, ResponseCoding, preferred};
pub use refusal::BodyError;
pub(crate) use refusal::{Late, Refusal};
pub(crate) use request_head::{
    BodyLength, Coding, Layout, Persistence, RequestHead, Span, Tunneling,
};
pub(crate) use response_head::{ContentType, Framing, ResponseHead, SERVER, is_framing_header};
pub(crate) use trusted_proxies::{ProxySource, TrustedProxies};
