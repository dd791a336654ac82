//! Reporting a request to the access log and the histogram.

use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;

use http::{Method, StatusCode, Version};

use super::context::ConnContext;
use crate::handler::ParsedRequest;
use crate::message::{ConnectionInfo, RequestHead};
use crate::metrics::{ABANDONED, Observer, Record};
use crate::sys::Time;

/// What the log says about a response.
#[derive(Clone, Copy)]
pub(super) struct Summary {
    pub(super) status: StatusCode,
    pub(super) body_bytes: u64,
}

impl Summary {
    pub(super) const ABANDONED: Self = Self { status: ABANDONED, body_bytes: 0 };
}

/// What the log says about a request.
#[derive(Clone, Copy)]
pub(crate) struct RequestLine<'a> {
    pub(crate) method: &'a Method,
    pub(crate) target: &'a [u8],
    pub(crate) version: Version,
}

/// A request as the log sees it.
#[derive(Clone, Copy)]
pub(super) enum Logged<'a> {
    /// The head is sound, so its headers may name the client.
    Head(&'a ParsedRequest<'a>),
    Line(&'a RequestLine<'a>),
}

impl<'a> RequestLine<'a> {
    pub(crate) fn of(head: &'a RequestHead, raw: &'a [u8]) -> Self {
        Self { method: &head.method, target: &raw[head.target()], version: head.version }
    }
}

impl<'a> Logged<'a> {
    #[inline]
    pub(super) fn line(self) -> RequestLine<'a> {
        match self {
            Self::Head(request) => RequestLine::of(request.head, request.raw),
            Self::Line(line) => *line,
        }
    }

    fn client(self, info: &ConnectionInfo) -> Option<IpAddr> {
        match self {
            Self::Head(request) => info.client_ip(request.headers()),
            Self::Line(_) => info.peer.map(|peer| peer.ip()),
        }
    }

    /// Logs a request that has been answered in the turn in which it came.
    #[inline(never)]
    pub(super) fn log(self, summary: Summary, context: &ConnContext<'_>) {
        if let Some(observer) = &context.worker.observer {
            let RequestLine { method, target, version } = self.line();
            let client = self.client(context.info);
            let (peer, started) = (context.info.peer, context.worker.now);
            let Summary { status, body_bytes } = summary;
            observer(&Record {
                method,
                target,
                version,
                peer,
                client,
                status,
                body_bytes,
                started,
            });
        }
    }

    /// Keeps the line for later, if anything is logged.
    #[inline]
    pub(super) fn keep(self, context: &ConnContext<'_>) -> Option<Box<PendingLog>> {
        let observer = context.worker.observer.as_ref()?;
        Some(self.keep_for(Rc::clone(observer), context))
    }

    #[inline(never)]
    fn keep_for(self, observer: Observer, context: &ConnContext<'_>) -> Box<PendingLog> {
        let RequestLine { method, target, version } = self.line();
        Box::new(PendingLog {
            observer,
            method: method.clone(),
            target: target.into(),
            version,
            client: self.client(context.info),
            peer: context.info.peer,
            started: context.worker.now,
        })
    }
}

/// A request that is logged when it has ended.
pub(super) struct PendingLog {
    observer: Observer,
    method: Method,
    target: Box<[u8]>,
    version: Version,
    peer: Option<SocketAddr>,
    client: Option<IpAddr>,
    started: Time,
}

impl PendingLog {
    pub(super) fn size(&self) -> usize {
        size_of::<Self>() + self.target.len()
    }

    pub(super) fn log(&self, summary: Summary) {
        let Self { ref observer, ref method, ref target, version, peer, client, started } = *self;
        let Summary { status, body_bytes } = summary;
        observer(&Record { method, target, version, peer, client, status, body_bytes, started });
    }
}
