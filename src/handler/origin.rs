//! What the server knows of an async handler's request besides its bytes.

use std::sync::Arc;

use super::call_state::CallState;
use super::params::Params;
use super::parsed_request::ParsedRequest;
use crate::message::{ConnectionInfo, Tunneling};

/// A request's connection and route. As an extension, it stays when the body is taken or replaced.
#[derive(Clone)]
pub(crate) struct Origin {
    pub(super) info: ConnectionInfo,
    pub(super) pattern: Option<Arc<str>>,
    params: String,
    pub(crate) tunneling: Tunneling,
    /// `None` unless the route has async middleware.
    pub(crate) call: Option<Arc<CallState>>,
}

/// The origin of a request that the program has made itself.
static UNKNOWN: Origin = Origin {
    info: ConnectionInfo::UNKNOWN,
    pattern: None,
    params: String::new(),
    tunneling: Tunneling::ByUpgrade,
    call: None,
};

impl Origin {
    #[inline]
    pub(super) fn new(request: &ParsedRequest<'_>, call: Option<Arc<CallState>>) -> Self {
        Self {
            info: request.info.clone(),
            pattern: request.pattern.clone(),
            params: request.params.keep(),
            tunneling: request.head.tunneling,
            call,
        }
    }

    #[inline]
    pub(crate) fn of<B>(request: &http::Request<B>) -> &Self {
        request.extensions().get().unwrap_or(&UNKNOWN)
    }

    pub(super) fn params(&self) -> Params<'_> {
        Params::Kept(&self.params)
    }
}
