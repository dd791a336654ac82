//! Requests and responses, in no protocol's form.

mod connection_info;
mod control_headers;
mod headers;
mod hosts;
mod negotiation;
mod plain_head;
mod refusal;
mod request_head;
mod request_id;
mod response_head;
mod trusted_proxies;

pub(crate) use connection_info::{ConnectionDetails, TlsDetails};
pub use connection_info::{ConnectionInfo, PeerCredentials};
pub(crate) use control_headers::{ControlHeaders, is_host};
pub(crate) use headers::{
    HeaderList, Headers, RECORD_PREFIX, decimal, has_token, header_fault, is_named, is_token,
    joined, map_overhead, push_record, record_prefix, split_record,
};
pub(crate) use hosts::{CertifiedHosts, HostMap, without_port};
pub(crate) use negotiation::{Negotiation, ResponseCoding, preferred, weighted};
pub(crate) use plain_head::PlainHeads;
pub use refusal::BodyError;
pub(crate) use refusal::{Late, Refusal};
pub(crate) use request_head::{
    BodyLength, Coding, Layout, Persistence, RequestHead, Span, Tunneling,
};
pub(crate) use request_id::{REQUEST_ID, RequestIds};
pub(crate) use response_head::{ContentType, Framing, ResponseHead, SERVER, is_framing_header};
pub(crate) use trusted_proxies::{ProxySource, TrustedProxies};
