//! The settings that say whose word counts for a client's address.

use std::sync::Arc;

use http::HeaderName;

use crate::message::{ProxySource, TrustedProxies};
use crate::server::builder::Server;
use crate::server::error::ServerError;

const SOURCES: &str = "networks such as 10.0.0.0/8, single addresses, and unix";
const HEADER: &str = "the name of one header, such as X-Forwarded-For";

impl Server {
    /// Sets the proxies whose word counts for [`client_ip`](crate::Request::client_ip). By default
    /// there are none.
    ///
    /// Each is a network such as `10.0.0.0/8`, one address, or `unix` for the peers of a Unix
    /// socket. Anything else fails the start.
    pub fn trusted_proxies(mut self, networks: impl IntoIterator<Item: ToString>) -> Self {
        self.trusted_proxies = networks.into_iter().map(|network| network.to_string()).collect();
        self
    }

    /// Sets the one header in which [trusted proxies](Self::trusted_proxies) report the client
    /// (`X-Forwarded-For`). It is read as a list of addresses, except that `Forwarded` is read as
    /// RFC 7239 has it.
    ///
    /// Name a header that your proxies always set or append to, or a client can forge it.
    pub fn client_ip_header(mut self, name: impl AsRef<str>) -> Self {
        self.client_ip_header = name.as_ref().to_owned();
        self
    }
}

/// Applies `CORELANE_TRUSTED_PROXIES`.
pub(super) fn set_sources(server: &mut Server, value: &str) -> Result<(), String> {
    server.trusted_proxies.clear();
    if super::values::is_off(value) {
        return Ok(());
    }
    let is_separator = |it: char| it == ',' || it.is_whitespace();
    for source in value.split(is_separator).filter(|source| !source.is_empty()) {
        ProxySource::parse(source).ok_or_else(|| format!("{SOURCES}, with commas between"))?;
        server.trusted_proxies.push(source.to_owned());
    }
    Ok(())
}

/// Applies `CORELANE_CLIENT_IP_HEADER`.
pub(super) fn set_header(server: &mut Server, value: &str) -> Result<(), String> {
    HeaderName::try_from(value).map_err(|_| HEADER)?;
    server.client_ip_header = value.to_owned();
    Ok(())
}

/// The two settings as connections use them, or `None` if no proxy is trusted.
pub(crate) fn trusted(server: &Server) -> Result<Option<Arc<TrustedProxies>>, ServerError> {
    let refusal = |method: &str, value: &str, accepted: &str| {
        ServerError::config(format!("Server::{method} has {value:?}, but it accepts {accepted}"))
    };
    let header = HeaderName::try_from(&server.client_ip_header)
        .map_err(|_| refusal("client_ip_header", &server.client_ip_header, HEADER))?;
    let mut sources = Vec::new();
    for text in &server.trusted_proxies {
        let source = ProxySource::parse(text);
        sources.push(source.ok_or_else(|| refusal("trusted_proxies", text, SOURCES))?);
    }
    Ok((!sources.is_empty()).then(|| Arc::new(TrustedProxies { sources, header })))
}
