//! The request that an inline handler borrows.

use std::any::Any;
use std::borrow::Cow;
use std::cell::OnceCell;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::sync::LazyLock;
use std::time::Instant;

use http::{Extensions, Method, Version};
use serde::Deserialize;

use super::async_handler::AsyncRequest;
use super::error::Error;
use super::origin::Origin;
use super::parse;
use super::parsed_request::ParsedRequest;
use crate::message::{ConnectionInfo, Headers, Tunneling};

/// A request, borrowed from the buffer that it arrived in.
pub struct Request<'a> {
    head: Head<'a>,
    body: &'a [u8],
    /// The value that inline middleware has handed on last.
    handed: Option<&'a Handed<'a>>,
}

/// A value on the stack of inline middleware.
struct Handed<'a> {
    value: &'a dyn Extension,
    /// The request as that middleware got it.
    outer: &'a Request<'a>,
    /// A copy of the value with all earlier ones, if a handler has asked for them as a map.
    all: OnceCell<Extensions>,
}

trait Extension: Any {
    fn copy_into(&self, extensions: &mut Extensions);
}

impl<T: Clone + Send + Sync + 'static> Extension for T {
    fn copy_into(&self, extensions: &mut Extensions) {
        extensions.insert(self.clone());
    }
}

#[derive(Clone, Copy)]
enum Head<'a> {
    Parsed(&'a ParsedRequest<'a>),
    /// Inside async middleware: the request as the middleware has left it.
    Owned(&'a AsyncRequest),
}

impl<'a> Request<'a> {
    #[inline(always)]
    pub(crate) fn of_parsed(request: &'a ParsedRequest<'a>, body: &'a [u8]) -> Self {
        Self { head: Head::Parsed(request), body, handed: None }
    }

    pub(crate) fn of_owned(request: &'a AsyncRequest, body: &'a [u8]) -> Self {
        Self { head: Head::Owned(request), body, handed: None }
    }

    /// Lends this request to `inner`, with `value` among its extensions.
    #[inline]
    pub(crate) fn with_extension<T: Clone + Send + Sync + 'static, R>(
        &self,
        value: &T,
        inner: impl FnOnce(&Request<'_>) -> R,
    ) -> R {
        let handed = Handed { value, outer: self, all: OnceCell::new() };
        inner(&Request { head: self.head, body: self.body, handed: Some(&handed) })
    }

    /// The method. A `GET` route also sees `HEAD`.
    #[inline]
    pub fn method(&self) -> &'a Method {
        match self.head {
            Head::Parsed(request) => &request.head.method,
            Head::Owned(request) => request.method(),
        }
    }

    /// The version of HTTP.
    pub fn version(&self) -> Version {
        match self.head {
            Head::Parsed(request) => request.head.version,
            Head::Owned(request) => request.version(),
        }
    }

    /// The path as it was sent: without the query, and not percent-decoded.
    pub fn path(&self) -> &'a str {
        match self.head {
            Head::Parsed(request) => checked(request.head.path(request.raw)),
            Head::Owned(request) => request.uri().path(),
        }
    }

    /// What follows the `?`, as it was sent.
    pub fn query(&self) -> Option<&'a str> {
        match self.head {
            Head::Parsed(request) => request.head.query.of(request.raw).get(1..).map(checked),
            Head::Owned(request) => request.uri().query(),
        }
    }

    /// The query's parameters as a `T`. No query counts as an empty one.
    ///
    /// # Errors
    ///
    /// A 400 that names the cause.
    pub fn query_as<T: Deserialize<'a>>(&self) -> Result<T, Error> {
        parse::form(self.query().unwrap_or("").as_bytes(), "query")
    }

    /// What `{name}` or `{*name}` in the route matched, percent-decoded.
    ///
    /// # Errors
    ///
    /// A 400 if it is not UTF-8, and a 500 if the route has no such parameter.
    pub fn param(&self, name: &str) -> Result<Cow<'a, str>, Error> {
        parse::param(name, self.raw_param(name))
    }

    /// Like [`param`](Self::param), and parsed.
    ///
    /// # Errors
    ///
    /// Also a 400 if it does not parse.
    pub fn param_as<T: FromStr>(&self, name: &str) -> Result<T, Error> {
        parse::param_as(name, self.raw_param(name))
    }

    /// A parameter as it was sent.
    #[inline]
    pub(crate) fn raw_param(&self, name: &str) -> Option<&'a str> {
        match self.head {
            Head::Parsed(request) => request.params.get(name),
            Head::Owned(request) => Origin::of(request).params().get(name),
        }
    }

    /// The route's path as it was written, with the prefixes that it is nested under, such as
    /// `/users/{id}`. It suits the label of a metric, since a client cannot invent one.
    ///
    /// A nested fallback has its prefix and `/{*_}`. The outermost fallback and the 404 have none.
    pub fn matched_path(&self) -> Option<&'a str> {
        match self.head {
            Head::Parsed(request) => request.pattern.as_deref(),
            Head::Owned(request) => Origin::of(request).pattern.as_deref(),
        }
    }

    /// The value of this type that middleware has handed on, such as the user.
    pub fn extension<T: Send + Sync + 'static>(&self) -> Option<&'a T> {
        match self.handed {
            Some(Handed { value, outer, .. }) => {
                (*value as &dyn Any).downcast_ref().or_else(|| outer.extension())
            }
            None => self.extensions().get(),
        }
    }

    /// All such values, as the map that an async request has. It copies those of inline middleware,
    /// which [`extension`](Self::extension) does not.
    pub fn extensions(&self) -> &'a Extensions {
        static EMPTY: LazyLock<Extensions> = LazyLock::new(Extensions::new);
        match (self.handed, self.head) {
            (Some(Handed { value, outer, all }), _) => all.get_or_init(|| {
                let mut extensions = outer.extensions().clone();
                (*value).copy_into(&mut extensions);
                extensions
            }),
            (None, Head::Parsed(request)) => request.info.extensions().unwrap_or(&EMPTY),
            (None, Head::Owned(request)) => request.extensions(),
        }
    }

    /// The request's id, if the server [gives them](crate::Server::request_id).
    pub fn request_id(&self) -> Option<&'a str> {
        let id = match self.head {
            Head::Parsed(request) => request.head.id(request.raw),
            Head::Owned(request) => Origin::id_of(request).map(http::HeaderValue::as_bytes),
        };
        str::from_utf8(id?).ok()
    }

    /// The first header of this name, in any case, if its value is UTF-8. Cookies are all in one.
    pub fn header(&self, name: impl AsRef<str>) -> Option<&'a str> {
        let name = name.as_ref();
        let named = |(found, _): &(&[u8], _)| found.eq_ignore_ascii_case(name.as_bytes());
        let value = match self.head {
            Head::Parsed(request) => request.headers().find(named)?.1,
            Head::Owned(request) => request.headers().get(name)?.as_bytes(),
        };
        str::from_utf8(value).ok()
    }

    pub(crate) fn tunneling(&self) -> Tunneling {
        match self.head {
            Head::Parsed(request) => request.head.tunneling,
            Head::Owned(request) => Origin::of(request).tunneling,
        }
    }

    pub(crate) fn is_grpc(&self) -> bool {
        self.header("content-type").is_some_and(|it| it.starts_with("application/grpc"))
    }

    /// Every header in the order of arrival, with its name in the case that was sent.
    pub fn headers(&self) -> impl Iterator<Item = (&'a str, &'a [u8])> + use<'a> {
        match self.head {
            Head::Parsed(request) => RequestHeaders::Parsed(request.headers()),
            Head::Owned(request) => RequestHeaders::Owned(request.headers().iter()),
        }
    }

    /// The whole body, without its chunking or compression.
    ///
    /// Middleware around an async route sees an empty one, since that route's body streams.
    #[inline]
    pub fn body(&self) -> &'a [u8] {
        self.body
    }

    /// The body as JSON, whatever its `Content-Type`. A UTF-8 byte order mark is skipped.
    ///
    /// # Errors
    ///
    /// A 400 that names the cause.
    pub fn json<T: Deserialize<'a>>(&self) -> Result<T, Error> {
        parse::json(self.body)
    }

    /// The body as a URL-encoded form, whatever its `Content-Type`.
    ///
    /// # Errors
    ///
    /// A 400 that names the cause.
    pub fn form<T: Deserialize<'a>>(&self) -> Result<T, Error> {
        parse::form(self.body, "form")
    }

    /// The client's address: the socket's peer, or the one in a PROXY header.
    ///
    /// A Unix socket has none.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        self.connection().peer
    }

    /// The client's address behind [trusted proxies](crate::Server::trusted_proxies): the nearest
    /// hop that is not one of them. Without any, it is that of [`peer_addr`](Self::peer_addr).
    ///
    /// It is `None` if that hop has no address, or if a proxy has reported something else, such as
    /// `unknown`.
    pub fn client_ip(&self) -> Option<IpAddr> {
        self.connection().client_ip(self.headers().map(|(name, value)| (name.as_bytes(), value)))
    }

    /// When the request's head reached this host. Its time in the kernel's queues counts, to within
    /// about 10 ms, except on a Unix socket.
    pub fn received_at(&self) -> Instant {
        match self.head {
            Head::Parsed(request) => request.received_at.to_instant(),
            Head::Owned(request) => Origin::of(request).received_at(),
        }
    }

    /// The connection that the request has come on.
    pub fn connection(&self) -> &'a ConnectionInfo {
        match self.head {
            Head::Parsed(request) => request.info,
            Head::Owned(request) => &Origin::of(request).info,
        }
    }
}

enum RequestHeaders<'a> {
    Parsed(Headers<'a>),
    Owned(http::header::Iter<'a, http::HeaderValue>),
}

impl<'a> Iterator for RequestHeaders<'a> {
    type Item = (&'a str, &'a [u8]);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        match self {
            Self::Parsed(headers) => headers.next().map(|(name, value)| (checked(name), value)),
            Self::Owned(headers) => {
                headers.next().map(|(name, value)| (name.as_str(), value.as_bytes()))
            }
        }
    }
}

/// The parser has refused every target and header name that is not UTF-8.
fn checked(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap_or_default()
}

impl fmt::Debug for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut f = f.debug_struct("Request");
        f.field("method", self.method()).field("path", &self.path()).finish_non_exhaustive()
    }
}
