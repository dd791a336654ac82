//! The accessors that an async handler's request has besides its own.

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::time::Instant;

use serde::Deserialize;

use super::error::Error;
use super::origin::Origin;
use super::parse;
use crate::message::ConnectionInfo;

mod sealed {
    pub trait Sealed {}
    impl<B> Sealed for http::Request<B> {}
}

/// Gives an `http::Request` what an inline [`Request`](super::Request) has.
///
/// It reads one of the request's extensions. So it works whatever has become of the body, and in
/// tower layers and services too.
pub trait RequestExt: sealed::Sealed {
    /// See [`Request::path`](super::Request::path).
    fn path(&self) -> &str;

    /// See [`Request::query`](super::Request::query).
    fn query(&self) -> Option<&str>;

    /// See [`Request::header`](super::Request::header).
    fn header(&self, name: impl AsRef<str>) -> Option<&str>;

    /// See [`Request::extension`](super::Request::extension).
    fn extension<T: Send + Sync + 'static>(&self) -> Option<&T>;

    /// See [`Request::request_id`](super::Request::request_id).
    fn request_id(&self) -> Option<&str>;

    /// See [`Request::param`](super::Request::param).
    fn param(&self, name: &str) -> Result<Cow<'_, str>, Error>;

    /// See [`Request::param_as`](super::Request::param_as).
    fn param_as<T: FromStr>(&self, name: &str) -> Result<T, Error>;

    /// See [`Request::matched_path`](super::Request::matched_path).
    fn matched_path(&self) -> Option<&str>;

    /// See [`Request::query_as`](super::Request::query_as).
    fn query_as<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Error>;

    /// See [`Request::peer_addr`](super::Request::peer_addr).
    fn peer_addr(&self) -> Option<SocketAddr>;

    /// See [`Request::client_ip`](super::Request::client_ip).
    fn client_ip(&self) -> Option<IpAddr>;

    /// See [`Request::received_at`](super::Request::received_at). For a request that the program has
    /// made itself, it is now.
    fn received_at(&self) -> Instant;

    /// See [`Request::connection`](super::Request::connection).
    fn connection(&self) -> &ConnectionInfo;
}

impl<B> RequestExt for http::Request<B> {
    fn path(&self) -> &str {
        self.uri().path()
    }

    fn query(&self) -> Option<&str> {
        self.uri().query()
    }

    fn header(&self, name: impl AsRef<str>) -> Option<&str> {
        str::from_utf8(self.headers().get(name.as_ref())?.as_bytes()).ok()
    }

    fn extension<T: Send + Sync + 'static>(&self) -> Option<&T> {
        self.extensions().get()
    }

    fn request_id(&self) -> Option<&str> {
        Origin::id_of(self)?.to_str().ok()
    }

    fn param(&self, name: &str) -> Result<Cow<'_, str>, Error> {
        parse::param(name, Origin::of(self).params().get(name))
    }

    fn param_as<T: FromStr>(&self, name: &str) -> Result<T, Error> {
        parse::param_as(name, Origin::of(self).params().get(name))
    }

    fn matched_path(&self) -> Option<&str> {
        Origin::of(self).pattern.as_deref()
    }

    fn query_as<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Error> {
        parse::form(self.uri().query().unwrap_or("").as_bytes(), "query")
    }

    fn peer_addr(&self) -> Option<SocketAddr> {
        self.connection().peer
    }

    fn client_ip(&self) -> Option<IpAddr> {
        let headers = self.headers().iter();
        self.connection().client_ip(headers.map(|(name, value)| (name.as_ref(), value.as_bytes())))
    }

    fn received_at(&self) -> Instant {
        Origin::of(self).received_at()
    }

    fn connection(&self) -> &ConnectionInfo {
        &Origin::of(self).info
    }
}
