//! Finding a client's address in the header that trusted proxies append to.

use std::net::{IpAddr, SocketAddr};

use http::HeaderName;
use http::header::FORWARDED;
use ipnet::{IpNet, Ipv4Net};

/// Where a trusted proxy connects from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ProxySource {
    Network(IpNet),
    UnixSocket,
}

impl ProxySource {
    /// Reads a network, one address, or the word `unix`.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        if text.trim_end_matches(':').eq_ignore_ascii_case("unix") {
            return Some(Self::UnixSocket);
        }
        let (address, prefix) = match text.split_once('/') {
            Some((address, prefix)) => (address, Some(prefix.parse::<u8>().ok()?)),
            None => (text, None),
        };
        let address: IpAddr = without_brackets(address).parse().ok()?;
        let network = match prefix {
            Some(prefix) => IpNet::new(address, prefix).ok()?,
            None => address.into(),
        };
        // A peer such as ::ffff:10.0.0.1 is compared as the IPv4 address that it stands for.
        Some(Self::Network(match (address, address.to_canonical(), network.prefix_len()) {
            (IpAddr::V6(_), IpAddr::V4(mapped), prefix @ 96..) => {
                Ipv4Net::new(mapped, prefix - 96).ok()?.into()
            }
            _ => network,
        }))
    }
}

#[derive(Debug)]
pub(crate) struct TrustedProxies {
    pub(crate) sources: Vec<ProxySource>,
    pub(crate) header: HeaderName,
}

impl TrustedProxies {
    /// `None` stands for the peer of a Unix socket.
    pub(super) fn trusts(&self, hop: Option<IpAddr>) -> bool {
        self.sources.iter().any(|source| match source {
            ProxySource::Network(network) => hop.is_some_and(|hop| network.contains(&hop)),
            ProxySource::UnixSocket => hop.is_none(),
        })
    }

    /// Walks back from `peer` to the first hop that is not trusted. All that stands to the left of
    /// that hop is the client's own text, and is not read.
    pub(super) fn client_ip<'a>(
        &self,
        peer: Option<IpAddr>,
        headers: impl Iterator<Item = (&'a [u8], &'a [u8])>,
    ) -> Option<IpAddr> {
        if !self.trusts(peer) {
            return peer;
        }
        let named = headers.filter(|(name, _)| name.eq_ignore_ascii_case(self.header.as_ref()));
        let lines: Vec<_> = named.map(|(_, value)| value).collect();
        let mut hop = peer;
        for entry in lines.iter().rev().flat_map(|line| split_from_right(line, b',')) {
            let node = if self.header == FORWARDED { for_parameter(entry)? } else { entry };
            hop = Some(address(node)?);
            if !self.trusts(hop) {
                break;
            }
        }
        hop
    }
}

/// The items of a list, last first. A separator between quotes does not count.
fn split_from_right(list: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let mut is_quoted = false;
    let items = list.rsplit(move |&byte| {
        is_quoted ^= byte == b'"';
        byte == separator && !is_quoted
    });
    items.map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}

/// The value of `for` in an element of `Forwarded` (RFC 7239, 4).
fn for_parameter(element: &[u8]) -> Option<&[u8]> {
    // An escaped quote, in a host that the client has chosen, would shift where the element starts.
    if element.contains(&b'\\') {
        return None;
    }
    split_from_right(element, b';').find_map(|pair| {
        let (name, value) = pair.split_at_checked("for=".len())?;
        name.eq_ignore_ascii_case(b"for=").then_some(value)
    })
}

/// Reads an address, which may have quotes, brackets and a port.
fn address(node: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(node).ok()?.trim_matches('"');
    let with_port = || text.parse().ok().map(|address: SocketAddr| address.ip());
    let address = without_brackets(text).parse().ok().or_else(with_port)?;
    Some(address.to_canonical())
}

fn without_brackets(text: &str) -> &str {
    text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn client(header: &'static str, peer: &str, lines: &[&str]) -> Option<String> {
        let sources = ["10.0.0.0/8", "[fd00::]/8", "::ffff:172.16.0.0/108", "unix"];
        let proxies = TrustedProxies {
            sources: sources.map(|source| ProxySource::parse(source).unwrap()).into(),
            header: HeaderName::from_static(header),
        };
        let name = header.to_uppercase();
        let headers = lines.iter().map(|line| (name.as_bytes(), line.as_bytes()));
        let other = (&b"x-real-ip"[..], &b"6.6.6.6"[..]);
        proxies.client_ip(peer.parse().ok(), headers.chain([other])).map(|ip| ip.to_string())
    }

    #[test]
    fn client_is_the_first_hop_from_the_right_that_is_not_trusted() {
        for (peer, lines, expected) in [
            ("192.0.2.1", &["6.6.6.6"][..], Some("192.0.2.1")),
            ("10.0.0.1", &[], Some("10.0.0.1")),
            ("10.0.0.1", &["6.6.6.6, 192.0.2.1,10.1.1.1"], Some("192.0.2.1")),
            ("10.0.0.1", &["6.6.6.6", "192.0.2.1", "10.1.1.1, ,"], Some("192.0.2.1")),
            ("10.0.0.1", &["\"nonsense, 192.0.2.1:4711"], Some("192.0.2.1")),
            ("10.0.0.1", &["10.2.2.2, 10.1.1.1"], Some("10.2.2.2")),
            ("10.0.0.1", &["6.6.6.6, unknown"], None),
            ("172.16.3.4", &["192.0.2.1, ::ffff:10.1.1.1"], Some("192.0.2.1")),
            ("fd00::1", &["[2001:db8::1]:4711"], Some("2001:db8::1")),
            ("unix", &["2001:db8::1"], Some("2001:db8::1")),
            ("unix", &[], None),
        ] {
            assert_eq!(client("x-forwarded-for", peer, lines).as_deref(), expected, "{lines:?}");
        }
    }

    #[test]
    fn forwarded_gives_its_for_parameter_and_nothing_between_quotes() {
        for (line, expected) in [
            ("for=6.6.6.6, proto=https;For=192.0.2.1, for=10.1.1.1", Some("192.0.2.1")),
            (r#"for="[2001:db8::1]:4711""#, Some("2001:db8::1")),
            (r#"for=192.0.2.1;host="a,for=6.6.6.6;b""#, Some("192.0.2.1")),
            (r#"for=192.0.2.1;host="a,for=6.6.6.6;b=\"c""#, None),
            ("for=6.6.6.6, proto=https", None),
            ("for=_hidden", None),
        ] {
            assert_eq!(client("forwarded", "10.0.0.1", &[line]).as_deref(), expected, "{line}");
        }
    }
}
