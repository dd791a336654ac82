//! What the server knows of an async handler's request besides its bytes.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use http::HeaderValue;

use super::call_state::CallState;
use super::params::Params;
use super::parsed_request::ParsedRequest;
use crate::message::{ConnectionInfo, REQUEST_ID, Tunneling};
use crate::sys::Time;

/// A request's connection and route. As an extension, it stays when the body is taken or replaced.
#[derive(Clone)]
pub(crate) struct Origin {
    pub(super) info: ConnectionInfo,
    pub(super) pattern: Option<Arc<str>>,
    params: String,
    pub(crate) received_at: Time,
    pub(crate) tunneling: Tunneling,
    has_id: bool,
    /// `None` unless the route has async middleware.
    pub(crate) call: Option<Arc<CallState>>,
}

/// When a request is shed, as an extension of one that may also have to queue for the pool.
#[derive(Clone)]
#[cfg_attr(not(feature = "tower"), expect(dead_code))]
pub(crate) struct ShedTerms {
    pub(crate) max_queue_delay: Duration,
    /// Whether the client has closed its side. `None` if that drops the handler anyway.
    pub(crate) has_closed: Option<Arc<AtomicBool>>,
}

/// The origin of a request that the program has made itself.
static UNKNOWN: Origin = Origin {
    info: ConnectionInfo::UNKNOWN,
    pattern: None,
    params: String::new(),
    received_at: Time::NEVER,
    tunneling: Tunneling::ByUpgrade,
    has_id: false,
    call: None,
};

impl Origin {
    #[inline]
    pub(super) fn new(request: &ParsedRequest<'_>, call: Option<Arc<CallState>>) -> Self {
        Self {
            info: request.info.clone(),
            pattern: request.pattern.clone(),
            params: request.params.keep(),
            received_at: request.received_at,
            tunneling: request.head.tunneling,
            has_id: request.head.has_id,
            call,
        }
    }

    #[inline]
    pub(crate) fn of<B>(request: &http::Request<B>) -> &Self {
        request.extensions().get().unwrap_or(&UNKNOWN)
    }

    /// The request's id, if the server has given it one.
    #[inline]
    pub(crate) fn id_of<B>(request: &http::Request<B>) -> Option<&HeaderValue> {
        if Self::of(request).has_id { request.headers().get(REQUEST_ID) } else { None }
    }

    pub(super) fn received_at(&self) -> Instant {
        if self.received_at == Time::NEVER { Instant::now() } else { self.received_at.to_instant() }
    }

    pub(super) fn params(&self) -> Params<'_> {
        Params::Kept(&self.params)
    }
}
