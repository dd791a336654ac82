//! What each worker counts, the page that shows it, and the access log.

mod access_log;
mod counters;
mod histogram;
mod line;
mod peak;
mod prometheus;
mod queue;
mod worker_metrics;

use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;

use http::{Method, StatusCode, Version};

pub(crate) use access_log::AccessLog;
pub(crate) use counters::{Counters, Refused, TimedOut};
pub use line::LogFormat;
pub(crate) use prometheus::Page;
pub(crate) use worker_metrics::WorkerMetrics;

use crate::sys::Time;

/// What is recorded for a request that ended before its answer began. nginx uses the same.
pub(crate) const ABANDONED: StatusCode = match StatusCode::from_u16(499) {
    Ok(status) => status,
    Err(_) => unreachable!(),
};

/// One request, answered or abandoned.
pub(crate) struct Record<'a> {
    pub(crate) method: &'a Method,
    /// The path and the query, as they were sent.
    pub(crate) target: &'a [u8],
    pub(crate) version: Version,
    pub(crate) peer: Option<SocketAddr>,
    /// The peer's address, or the one that trusted proxies have reported.
    pub(crate) client: Option<IpAddr>,
    pub(crate) id: Option<&'a [u8]>,
    /// The route's path as it was written.
    pub(crate) route: Option<&'a str>,
    pub(crate) headers: LoggedHeaders<&'a [u8]>,
    pub(crate) status: StatusCode,
    pub(crate) body_bytes: u64,
    /// When the request's head arrived.
    pub(crate) started: Time,
}

/// The request's headers that the access log can have. They are read only for a format that does.
#[derive(Clone, Copy, Default)]
pub(crate) struct LoggedHeaders<T> {
    pub(crate) host: Option<T>,
    pub(crate) referrer: Option<T>,
    pub(crate) user_agent: Option<T>,
}

impl<T> LoggedHeaders<T> {
    pub(crate) fn map<'a, U>(&'a self, convert: impl Fn(&'a T) -> U) -> LoggedHeaders<U> {
        LoggedHeaders {
            host: self.host.as_ref().map(&convert),
            referrer: self.referrer.as_ref().map(&convert),
            user_agent: self.user_agent.as_ref().map(&convert),
        }
    }
}

/// Called on the worker's thread when the last byte of a reply has been made, or when the request
/// is given up. It must not block.
pub(crate) type Observer = Rc<dyn Fn(&Record<'_>)>;
