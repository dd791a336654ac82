//! Host names, as routers and certificates claim them.

use std::sync::Arc;

/// RFC 1035, 2.3.4.
const LONGEST_NAME: usize = 255;

/// Values by a host name, or by a wildcard such as `*.example.com`. As in a certificate, the star
/// stands for exactly one label (RFC 9525, 6.3). Case and a final dot do not count.
#[derive(Debug)]
pub(crate) struct HostMap<T> {
    /// Peers choose no key, so the hash need not resist them.
    exact: foldhash::HashMap<Box<[u8]>, Vec<T>>,
    /// By what follows `*.`.
    wildcards: foldhash::HashMap<Box<[u8]>, Vec<T>>,
}

impl<T> Default for HostMap<T> {
    fn default() -> Self {
        Self { exact: Default::default(), wildcards: Default::default() }
    }
}

impl<T> HostMap<T> {
    /// Returns whether `value` is the first for this pattern.
    pub(crate) fn insert(&mut self, pattern: &str, value: T) -> bool {
        let pattern = pattern.strip_suffix('.').unwrap_or(pattern).to_ascii_lowercase();
        let (map, key) = match pattern.strip_prefix("*.") {
            Some(parent) => (&mut self.wildcards, parent),
            None => (&mut self.exact, &*pattern),
        };
        let values = map.entry(key.as_bytes().into()).or_default();
        values.push(value);
        values.len() == 1
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.exact.is_empty() && self.wildcards.is_empty()
    }

    /// The values for `host`: those of its own name, and then those of its wildcard.
    pub(crate) fn matches<'m>(&'m self, host: &[u8]) -> impl Iterator<Item = &'m T> + use<'m, T> {
        let host = host.strip_suffix(b".").unwrap_or(host);
        let mut buffer = [0; LONGEST_NAME];
        let (mut exact, mut wildcard) = (None, None);
        if let Some(name) = buffer.get_mut(..host.len()) {
            name.copy_from_slice(host);
            name.make_ascii_lowercase();
            exact = self.exact.get(&*name);
            let dot = memchr::memchr(b'.', name).filter(|&dot| dot > 0);
            wildcard = dot.and_then(|dot| self.wildcards.get(&name[dot + 1..]));
        }
        exact.into_iter().chain(wildcard).flatten()
    }
}

/// The names of a listener's certificates, and which of those a connection has been shown.
#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "tls"), allow(dead_code))]
pub(crate) struct CertifiedHosts {
    /// Indices into the listener's certificates.
    pub(crate) by_host: Arc<HostMap<usize>>,
    pub(crate) shown: usize,
}

impl CertifiedHosts {
    /// Whether `host` has a certificate here, and the connection's is not one for it.
    pub(crate) fn is_misdirected(&self, host: &[u8]) -> bool {
        let mut certificates = self.by_host.matches(host).peekable();
        certificates.peek().is_some() && certificates.all(|&index| index != self.shown)
    }
}

/// The host in a valid `Host` header. An IPv6 address keeps its brackets.
pub(crate) fn without_port(authority: &[u8]) -> &[u8] {
    match memchr::memrchr2(b':', b']', authority) {
        Some(colon) if authority[colon] == b':' => &authority[..colon],
        _ => authority,
    }
}
