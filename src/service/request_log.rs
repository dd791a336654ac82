//! Reporting a request to the access log and the histogram.

use std::net::SocketAddr;

use http::{Method, StatusCode, Version};

use super::context::ConnContext;
use crate::message::RequestHead;
use crate::metrics::{Observer, Record};
use crate::sys::Time;

/// What the log says about a request.
#[derive(Clone, Copy)]
pub(crate) struct RequestLine<'a> {
    pub(crate) method: &'a Method,
    pub(crate) target: &'a [u8],
    pub(crate) version: Version,
}

impl<'a> RequestLine<'a> {
    pub(crate) fn of(head: &'a RequestHead, raw: &'a [u8]) -> Self {
        Self { method: &head.method, target: &raw[head.target()], version: head.version }
    }

    /// Logs a request that has been answered in the turn in which it came.
    #[inline(never)]
    pub(super) fn log(self, status: StatusCode, body_bytes: u64, context: &ConnContext<'_>) {
        if let Some(observer) = &context.service.observer {
            let Self { method, target, version } = self;
            let (peer, started) = (context.info.peer, context.service.now);
            observer(&Record { method, target, version, peer, status, body_bytes, started });
        }
    }

    /// Keeps the line for later, if anything is logged.
    #[inline]
    pub(super) fn keep(self, context: &ConnContext<'_>) -> Option<Box<PendingLog>> {
        Some(Box::new(PendingLog {
            observer: context.service.observer.clone()?,
            method: self.method.clone(),
            target: self.target.into(),
            version: self.version,
            peer: context.info.peer,
            started: context.service.now,
        }))
    }
}

/// A request that is logged when it has ended.
pub(super) struct PendingLog {
    observer: Observer,
    method: Method,
    target: Box<[u8]>,
    version: Version,
    peer: Option<SocketAddr>,
    started: Time,
}

impl PendingLog {
    pub(super) fn size(&self) -> usize {
        size_of::<Self>() + self.target.len()
    }

    pub(super) fn log(&self, status: StatusCode, body_bytes: u64) {
        let Self { ref observer, ref method, ref target, version, peer, started } = *self;
        observer(&Record { method, target, version, peer, status, body_bytes, started });
    }
}
