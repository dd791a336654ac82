//! Where a server listens.

use std::ffi::OsStr;
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{fmt, io};

use socket2::{SockAddr, Socket};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Address {
    Ip(SocketAddr),
    Path(PathBuf),
    /// A Unix socket without a file.
    Abstract(Vec<u8>),
}

impl Address {
    /// Returns what is accepted if `text` is not.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let Some(name) = text.strip_prefix("unix:") else {
            let accepted = "an IP address with a port, such as 0.0.0.0:80 or [::]:80, or unix:PATH";
            return text.parse().map(Self::Ip).map_err(|_| accepted.into());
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
        let found = address.as_socket().map(Self::Ip);
        let found = found.or_else(|| Some(Self::Path(address.as_pathname()?.into())));
        let found = found.or_else(|| Some(Self::Abstract(address.as_abstract_namespace()?.into())));
        found.ok_or_else(|| io::Error::other("it is neither an IP nor a Unix socket"))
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

    /// Whether one may stand for the other, and so take its settings.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        self == other || self.port().is_some() && self.port() == other.port()
    }

    pub(crate) fn port(&self) -> Option<u16> {
        self.ip().map(|address| address.port())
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
