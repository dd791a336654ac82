//! A request's head where it arrived, with its route's part in it.

use std::sync::Arc;

use super::label::Label;
use super::params::Params;
use crate::message::{ConnectionInfo, Headers, RequestHead, is_named};
use crate::sys::Time;

/// What both kinds of handler get their request from.
#[derive(Clone, Copy)]
pub(crate) struct ParsedRequest<'a> {
    pub(crate) head: &'a RequestHead,
    /// Begins with the head's bytes.
    pub(crate) raw: &'a [u8],
    pub(crate) info: &'a ConnectionInfo,
    /// The route's path as it was written.
    pub(crate) pattern: &'a Option<Arc<str>>,
    pub(crate) params: Params<'a>,
    pub(crate) received_at: Time,
}

impl<'a> ParsedRequest<'a> {
    #[inline]
    pub(crate) fn headers(&self) -> Headers<'a> {
        self.head.headers(self.raw)
    }

    #[inline]
    pub(crate) fn label(&self) -> Label<'a> {
        let Self { head, raw, .. } = *self;
        Label { method: &head.method, path: head.path(raw), id: head.id(raw) }
    }

    /// The value of the first header of this name.
    pub(crate) fn header<const N: usize>(&self, lower_case: &[u8; N]) -> Option<&'a [u8]> {
        self.headers().find(|(name, _)| is_named(name, lower_case)).map(|(_, value)| value)
    }
}
