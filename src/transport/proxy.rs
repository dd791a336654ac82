//! The PROXY protocol header, versions 1 and 2 (HAProxy's proxy-protocol.txt, 2.1 and 2.2).

use std::net::SocketAddr;

use ppp::{v1, v2};

const V1_PREFIX: &[u8] = b"PROXY ";
const V1_UNKNOWN: &[u8] = b"PROXY UNKNOWN ";
const V1_MAX: usize = 107;
/// The byte behind the signature, for version 2 and the command LOCAL.
const V2_LOCAL: u8 = 0x20;
/// The signature, the version, the family and the length of the rest.
const V2_FIXED: usize = 16;
/// The format allows 64 KiB. Balancers send a few hundred bytes, with all their extensions.
const V2_MAX: usize = 4096;

pub(super) enum Header {
    Unfinished,
    /// A balancer's own health check names no client.
    Whole {
        client: Option<SocketAddr>,
    },
}

/// Moves the header's bytes from the front of `input` to `seen`, and never one that lies behind it.
pub(super) fn read(seen: &mut Vec<u8>, input: &mut &[u8]) -> Result<Header, ()> {
    loop {
        let missing = missing(seen)?;
        if missing == 0 {
            return Ok(Header::Whole { client: parse(seen)? });
        }
        if input.is_empty() {
            return Ok(Header::Unfinished);
        }
        seen.extend_from_slice(input.split_off(..missing.min(input.len())).unwrap_or_default());
    }
}

/// How many more bytes the header has at least.
fn missing(seen: &[u8]) -> Result<usize, ()> {
    let fits = |prefix: &[u8]| seen.iter().zip(prefix).all(|(seen, wanted)| seen == wanted);
    if fits(V1_PREFIX) {
        match seen {
            [.., b'\r', b'\n'] => Ok(0),
            [.., b'\n'] if !seen.starts_with(V1_UNKNOWN) => Err(()),
            _ if seen.len() < V1_MAX => Ok(1),
            _ => Err(()),
        }
    } else if fits(v2::PROTOCOL_PREFIX) {
        let rest = seen.get(V2_FIXED - 2..).and_then(<[u8]>::first_chunk);
        let len = V2_FIXED + rest.map_or(0, |&len| u16::from_be_bytes(len).into());
        if len > V2_MAX { Err(()) } else { Ok(len - seen.len()) }
    } else {
        Err(())
    }
}

/// Whether the specification has the receiver skip the rest of this header, whatever it holds.
fn ignores_addresses(header: &[u8]) -> bool {
    header.starts_with(V1_UNKNOWN)
        || matches!(header.strip_prefix(v2::PROTOCOL_PREFIX), Some([V2_LOCAL, ..]))
}

fn parse(header: &[u8]) -> Result<Option<SocketAddr>, ()> {
    if ignores_addresses(header) {
        return Ok(None);
    }
    let client: SocketAddr = if header.starts_with(V1_PREFIX) {
        let text = str::from_utf8(header).ok().filter(|text| text.is_ascii());
        match v1::Header::try_from(text.ok_or(())?).map_err(drop)?.addresses {
            v1::Addresses::Tcp4(pair) => (pair.source_address, pair.source_port).into(),
            v1::Addresses::Tcp6(pair) => (pair.source_address, pair.source_port).into(),
            v1::Addresses::Unknown => return Ok(None),
        }
    } else {
        let header = v2::Header::try_from(header).map_err(drop)?;
        match header.addresses {
            v2::Addresses::IPv4(pair) => (pair.source_address, pair.source_port).into(),
            v2::Addresses::IPv6(pair) => (pair.source_address, pair.source_port).into(),
            v2::Addresses::Unix(_) | v2::Addresses::Unspecified => return Ok(None),
        }
    };
    Ok(Some(SocketAddr::new(client.ip().to_canonical(), client.port())))
}

/// Reads a PROXY header from `pieces`, as a connection would: its length, and the client in it.
pub fn read_proxy_header<'a>(
    pieces: impl IntoIterator<Item = &'a [u8]>,
) -> Option<(usize, Option<SocketAddr>)> {
    let (mut seen, mut len) = (Vec::new(), 0);
    for mut piece in pieces {
        len += piece.len();
        if let Header::Whole { client } = read(&mut seen, &mut piece).ok()? {
            return Some((len - piece.len(), client));
        }
    }
    None
}
