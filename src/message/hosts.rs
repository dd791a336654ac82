//! Host names, as routers and certificates claim them.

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
