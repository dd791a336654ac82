//! Where a server listens.

use std::ffi::OsStr;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{fmt, io};

use socket2::{Domain, SockAddr, Socket, Type};

pub(super) const ACCEPTED: &str = "an IP address with a port, such as 0.0.0.0:80 or [::]:80, \
                                   localhost:PORT, :PORT for every address, or unix:PATH";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Address {
    Ip(SocketAddr),
    Path(PathBuf),
    /// A Unix socket without a file.
    Abstract(Vec<u8>),
}

impl Address {
    /// Reads an address. The error says what is accepted.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let scheme = text.split_once(':').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("unix"));
        let Some((_, name)) = scheme else {
            return parse_ip(text).map(Self::Ip).ok_or_else(|| ACCEPTED.into());
        };
        let address = match name.strip_prefix('@') {
            Some(name) => Self::Abstract(name.into()),
            None => Self::Path(name.into()),
        };
        if matches!(name, "" | "@") || name.contains('\0') || address.to_kernel().is_err() {
            return Err("unix:PATH with a path of 1 to 107 bytes".into());
        }
        Ok(address)
    }

    /// The address that `socket` is bound to.
    pub(crate) fn of(socket: &Socket) -> io::Result<Self> {
        let address = socket.local_addr()?;
        if let Some(address) = address.as_socket() {
            Ok(Self::Ip(address))
        } else if let Some(path) = address.as_pathname() {
            Ok(Self::Path(path.into()))
        } else if let Some(name) = address.as_abstract_namespace() {
            Ok(Self::Abstract(name.into()))
        } else {
            Err(io::Error::other("it is neither an IP nor a Unix socket"))
        }
    }

    pub(crate) fn to_kernel(&self) -> io::Result<SockAddr> {
        match self {
            Self::Ip(address) => Ok((*address).into()),
            Self::Path(path) => SockAddr::unix(path),
            Self::Abstract(name) => SockAddr::unix(OsStr::from_bytes(&[&[0], &name[..]].concat())),
        }
    }

    pub(crate) fn ip(&self) -> Option<SocketAddr> {
        if let Self::Ip(address) = self { Some(*address) } else { None }
    }

    /// Whether the two are equal or have the same port, so that one can stand in for the other.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        self == other || self.port().is_some() && self.port() == other.port()
    }

    pub(crate) fn port(&self) -> Option<u16> {
        self.ip().map(|address| address.port())
    }
}

fn parse_ip(text: &str) -> Option<SocketAddr> {
    if let Ok(address) = text.parse() {
        return Some(address);
    }
    let (host, port) = text.split_once(':').unwrap_or(("localhost", text));
    let ip = match &*host.to_ascii_lowercase() {
        "localhost" => Ipv4Addr::LOCALHOST.into(),
        "" | "*" => every_address(),
        _ => return None,
    };
    Some(SocketAddr::new(ip, port.parse().ok()?))
}

/// `[::]`, which takes IPv4 too, or `0.0.0.0` where the kernel or a sandbox has no IPv6.
fn every_address() -> IpAddr {
    match Socket::new(Domain::IPV6, Type::STREAM, None) {
        Ok(_) => Ipv6Addr::UNSPECIFIED.into(),
        Err(_) => Ipv4Addr::UNSPECIFIED.into(),
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(address) => address.fmt(f),
            Self::Path(path) => write!(f, "unix:{}", path.as_os_str().as_bytes().escape_ascii()),
            Self::Abstract(name) => write!(f, "unix:@{}", name.escape_ascii()),
        }
    }
}
