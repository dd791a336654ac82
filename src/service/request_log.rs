//! Reporting a request to the access log and the histogram.

use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;

use http::{Method, StatusCode, Version};

use super::context::ConnContext;
use crate::handler::{Label, ParsedRequest};
use crate::message::{ConnectionInfo, RequestHead, is_named};
use crate::metrics::{ABANDONED, LoggedHeaders, Observer, Record};
use crate::sys::Time;

/// The access log has at most this many bytes of a header.
const LONGEST_HEADER: usize = 1024;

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

/// All that is known of a request whose head is not sound.
pub(super) struct Unrouted<'a> {
    pub(super) line: RequestLine<'a>,
    pub(super) id: Option<&'a [u8]>,
}

/// A request as the log sees it.
#[derive(Clone, Copy)]
pub(super) enum Logged<'a> {
    /// The head is sound, so its headers may name the client.
    Head(&'a ParsedRequest<'a>),
    Line(&'a Unrouted<'a>),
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
            Self::Line(request) => request.line,
        }
    }

    #[inline]
    pub(super) fn label(self) -> Label<'a> {
        match self {
            Self::Head(request) => request.label(),
            Self::Line(&Unrouted { line, id }) => {
                let path_len = memchr::memchr(b'?', line.target).unwrap_or(line.target.len());
                Label { method: line.method, path: &line.target[..path_len], id }
            }
        }
    }

    fn route(self) -> Option<&'a Arc<str>> {
        match self {
            Self::Head(request) => request.pattern.as_ref(),
            Self::Line(_) => None,
        }
    }

    fn headers(self, context: &ConnContext<'_>) -> LoggedHeaders<&'a [u8]> {
        let mut logged = LoggedHeaders::default();
        let (Self::Head(request), true) = (self, context.worker.logs_headers) else {
            return logged;
        };
        for (name, value) in request.headers() {
            let field = match name {
                _ if is_named(name, b"host") => &mut logged.host,
                _ if is_named(name, b"referer") => &mut logged.referrer,
                _ if is_named(name, b"user-agent") => &mut logged.user_agent,
                _ => continue,
            };
            field.get_or_insert(&value[..value.len().min(LONGEST_HEADER)]);
        }
        logged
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
            let (peer, started) = (context.info.peer, context.worker.arrival.at());
            let Summary { status, body_bytes } = summary;
            observer(&Record {
                method,
                target,
                version,
                peer,
                client,
                id: self.label().id,
                route: self.route().map(|route| &**route),
                headers: self.headers(context),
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
            id: self.label().id.map(Box::from),
            route: self.route().cloned(),
            headers: self.headers(context).map(|&value| value.into()),
            started: context.worker.arrival.at(),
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
    id: Option<Box<[u8]>>,
    route: Option<Arc<str>>,
    headers: LoggedHeaders<Box<[u8]>>,
    started: Time,
}

impl PendingLog {
    pub(super) fn size(&self) -> usize {
        let LoggedHeaders { host, referrer, user_agent } = &self.headers;
        let fields = [&self.id, host, referrer, user_agent].into_iter().flatten();
        size_of::<Self>() + self.target.len() + fields.map(|field| field.len()).sum::<usize>()
    }

    pub(super) fn log(&self, summary: Summary) {
        let Self { ref observer, ref method, ref target, version, peer, client, started, .. } =
            *self;
        let Summary { status, body_bytes } = summary;
        let (id, route) = (self.id.as_deref(), self.route.as_deref());
        let headers = self.headers.map(|value| &**value);
        observer(&Record {
            method,
            target,
            version,
            peer,
            client,
            id,
            route,
            headers,
            status,
            body_bytes,
            started,
        });
    }
}
