//! Making listening sockets.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind::AddrInUse};
use std::net::SocketAddr;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use socket2::{Domain, SockAddr, Socket, Type};

use crate::config::Address;
use crate::server::error::{ServerError, ServerErrorKind};

/// How long to retry a port that is in use. The io_uring of a process that has just died holds its
/// port for some milliseconds more.
pub(super) const RETRY_FOR: Duration = Duration::from_millis(250);
/// systemd closes a stored listener some time after it was told to.
pub(super) const RETRY_FOR_STORED: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_millis(10);

/// How the sockets of one address are made.
#[derive(Default)]
pub(crate) struct BindOptions {
    pub(crate) only_v6: bool,
    pub(crate) backlog: i32,
    /// The permissions of a Unix socket's file, if not those of the umask.
    pub(crate) mode: Option<u32>,
    /// How long to wait for an address that is in use.
    pub(crate) retry_for: Duration,
    /// A port that the kernel chooses has to be free for UDP too.
    pub(crate) needs_udp: bool,
}

impl BindOptions {
    /// Makes the first listener of `address`.
    ///
    /// With SO_REUSEPORT from the start, a second server would join the first and take half of its
    /// traffic. So this claims the address alone, and only then opens it to [`join`](Self::join).
    pub(crate) fn claim(&self, address: &Address) -> io::Result<Socket> {
        self.retry(|| self.try_claim(address))
    }

    /// Makes a UDP socket, which becomes the last member of its reuseport group. The first one fails
    /// if anybody has the address.
    pub(crate) fn bind_udp(&self, address: SocketAddr, is_first: bool) -> io::Result<Socket> {
        if is_first {
            self.retry(|| self.try_bind_udp(address, false))?;
        }
        self.try_bind_udp(address, true)
    }

    fn try_bind_udp(&self, address: SocketAddr, reuse_port: bool) -> io::Result<Socket> {
        let socket = Socket::new(Domain::for_address(address), Type::DGRAM.nonblocking(), None)?;
        if address.is_ipv6() {
            socket.set_only_v6(self.only_v6)?;
        }
        socket.set_reuse_port(reuse_port)?;
        socket.bind(&address.into())?;
        Ok(socket)
    }

    fn retry(&self, bind: impl Fn() -> io::Result<Socket>) -> io::Result<Socket> {
        let deadline = Instant::now() + self.retry_for;
        loop {
            match bind() {
                Err(error) if error.kind() == AddrInUse && Instant::now() < deadline => {
                    std::thread::sleep(RETRY_INTERVAL);
                }
                result => return result,
            }
        }
    }

    /// Makes one more socket for a claimed address. The socket becomes the last member of the
    /// reuseport group when it listens.
    pub(crate) fn join(&self, first: &Socket, address: SocketAddr) -> io::Result<Socket> {
        first.set_reuse_port(true)?;
        self.bind_tcp(address, true)
    }

    fn try_claim(&self, address: &Address) -> io::Result<Socket> {
        let socket = match address {
            Address::Ip(address) => self.bind_first_tcp(*address)?,
            _ => self.bind_unix(address)?,
        };
        socket.listen(self.backlog)?;
        Ok(socket)
    }

    /// Binds a socket that others can join later, to an address on which nobody listens.
    ///
    /// Linux reads SO_REUSEPORT again at `listen`, and gVisor only at `bind`. So the option is on
    /// for the `bind` alone. Under gVisor that would join another server's group, which a probe
    /// without the option rules out first.
    fn bind_first_tcp(&self, address: SocketAddr) -> io::Result<Socket> {
        let probe = self.bind_tcp(address, false)?;
        // For port 0 the probe chooses: with the option, the kernel may give another group's port.
        let is_chosen = address.port() == 0;
        let address = probe.local_addr()?.as_socket().unwrap_or(address);
        if is_chosen && self.needs_udp {
            self.try_bind_udp(address, false)?;
        }
        let socket = self.bind_tcp(address, true)?;
        socket.set_reuse_port(false)?;
        Ok(socket)
    }

    fn bind_tcp(&self, address: SocketAddr, reuse_port: bool) -> io::Result<Socket> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
        if address.is_ipv6() {
            socket.set_only_v6(self.only_v6)?;
        }
        socket.set_reuse_address(true)?;
        socket.set_reuse_port(reuse_port)?;
        // Accepted connections inherit this option.
        socket.set_tcp_nodelay(true)?;
        socket.bind(&address.into())?;
        Ok(socket)
    }

    fn bind_unix(&self, address: &Address) -> io::Result<Socket> {
        if let Address::Path(path) = address {
            remove_if_abandoned(path)?;
        }
        let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
        socket.bind(&address.to_kernel()?)?;
        // Nobody can connect before `listen`, so no client ever meets the umask's permissions.
        self.set_mode(address)?;
        Ok(socket)
    }

    pub(crate) fn set_mode(&self, address: &Address) -> io::Result<()> {
        match (address, self.mode) {
            (Address::Path(path), Some(mode)) => {
                fs::set_permissions(path, Permissions::from_mode(mode))
            }
            _ => Ok(()),
        }
    }
}

/// Removes the file of a socket that nobody listens on, and no other file.
fn remove_if_abandoned(path: &Path) -> io::Result<()> {
    let Ok(metadata) = fs::symlink_metadata(path) else { return Ok(()) };
    if !metadata.file_type().is_socket() {
        return Err(io::Error::other("a file that is not a socket is in the way"));
    }
    let probe = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
    match probe.connect(&SockAddr::unix(path)?) {
        Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => fs::remove_file(path),
        _ => Ok(()),
    }
}

/// The file of a Unix socket.
pub(crate) struct SocketFile {
    path: PathBuf,
    inode: u64,
    /// Whether the file is removed on drop. The file must stay while another process has the
    /// socket.
    pub(crate) is_ours: bool,
}

impl SocketFile {
    pub(crate) fn of(address: &Address, is_ours: bool) -> Option<Self> {
        let Address::Path(path) = address else { return None };
        let metadata =
            fs::symlink_metadata(path).ok().filter(|file| file.file_type().is_socket())?;
        Some(Self { path: std::path::absolute(path).ok()?, inode: metadata.ino(), is_ours })
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if self.is_ours
            && fs::symlink_metadata(&self.path).is_ok_and(|file| file.ino() == self.inode)
        {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// Turns a failure to bind or listen into an error that names the cure.
pub(crate) fn explain(address: &Address, error: io::Error) -> ServerError {
    let ss = if address.port().is_some() { "ss -ltnp" } else { "ss -lxp" };
    let hint = format!("`{ss}` shows by whom");
    explain_with(format!("cannot listen on {address}"), address.port(), &hint, error)
}

pub(crate) fn explain_udp(address: SocketAddr, error: io::Error) -> ServerError {
    let what = format!("cannot listen for HTTP/3 on UDP {address}");
    let hint = "`ss -lunp` shows by whom. A server that drains keeps its UDP port until it exits, \
                and a socket unit must not name the port in ListenDatagram=";
    explain_with(what, Some(address.port()), hint, error)
}

/// `hint` says how to find who has an address that is in use.
fn explain_with(what: String, port: Option<u16>, hint: &str, error: io::Error) -> ServerError {
    match (error.kind(), port) {
        (AddrInUse, _) => {
            let why = format!("address in use (Address already in use); {hint}");
            ServerError::new(ServerErrorKind::AddressInUse, format!("{what}: {why}"))
        }
        (io::ErrorKind::PermissionDenied, Some(1..1024)) => ServerError::caused_by(
            ServerErrorKind::Listen,
            &format!("{what} without CAP_NET_BIND_SERVICE"),
            error,
        ),
        _ => ServerError::caused_by(ServerErrorKind::Listen, &what, error),
    }
}
