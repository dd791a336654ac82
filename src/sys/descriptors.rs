//! Descriptors that come from another process, or go to one.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering};

use socket2::{MsgHdr, SockRef, Socket, Type};

use super::check;

/// A control message with one descriptor.
#[repr(C)]
struct Rights {
    header: libc::cmsghdr,
    fd: RawFd,
    padding: u32,
}

const RIGHTS_LEN: usize = size_of::<libc::cmsghdr>() + size_of::<RawFd>();

impl Rights {
    fn empty() -> Self {
        // SAFETY: all its fields are integers.
        unsafe { std::mem::zeroed() }
    }
}

/// Sends one message on a connected Unix socket, with a copy of `fd` if there is one.
pub(crate) fn send_message(
    socket: &Socket,
    message: &str,
    fd: Option<BorrowedFd<'_>>,
) -> io::Result<()> {
    let mut rights = Rights::empty();
    rights.header.cmsg_len = RIGHTS_LEN as _;
    rights.header.cmsg_level = libc::SOL_SOCKET;
    rights.header.cmsg_type = libc::SCM_RIGHTS;
    rights.fd = fd.map_or(-1, |fd| fd.as_raw_fd());
    // SAFETY: `Rights` has no gap between its fields, so all its bytes are initialised.
    let control: [u8; size_of::<Rights>()] = unsafe { std::mem::transmute(rights) };
    let parts = [IoSlice::new(message.as_bytes())];
    let header = MsgHdr::new().with_buffers(&parts);
    let header = if fd.is_some() { header.with_control(&control) } else { header };
    again_if_interrupted(|| socket.sendmsg(&header, libc::MSG_NOSIGNAL)).map(drop)
}

/// Receives one message, and the descriptor that came with it. The message is empty if the peer has
/// gone.
pub(crate) fn receive_message(socket: &Socket) -> io::Result<(String, Option<OwnedFd>)> {
    let mut bytes = [0u8; 4096];
    let mut rights = Rights::empty();
    let mut part = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    // SAFETY: all zeros is a header without buffers.
    let mut header: libc::msghdr = unsafe { std::mem::zeroed() };
    header.msg_iov = &raw mut part;
    header.msg_iovlen = 1;
    header.msg_control = (&raw mut rights).cast();
    header.msg_controllen = RIGHTS_LEN as _;
    let len = again_if_interrupted(|| {
        // SAFETY: both buffers outlive the call, and are at least as long as the header says.
        check(unsafe { libc::recvmsg(socket.as_raw_fd(), &raw mut header, libc::MSG_CMSG_CLOEXEC) }
            as i64)
    })?;
    let kind = (rights.header.cmsg_level, rights.header.cmsg_type);
    let fd = (kind == (libc::SOL_SOCKET, libc::SCM_RIGHTS))
        // SAFETY: the kernel writes such a message only with a new descriptor in it.
        .then(|| unsafe { OwnedFd::from_raw_fd(rights.fd) });
    Ok((String::from_utf8_lossy(&bytes[..len]).into_owned(), fd))
}

fn again_if_interrupted<T>(mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match call() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

/// The number that tells one socket from every other, in whichever process it is open.
pub(crate) fn inode(fd: RawFd) -> io::Result<u64> {
    let mut status = MaybeUninit::<libc::stat>::uninit();
    // SAFETY: `status` is valid for writing. A descriptor that is not open gives EBADF.
    check(unsafe { libc::fstat(fd, status.as_mut_ptr()) })?;
    // SAFETY: the call has succeeded, and so has filled it.
    Ok(unsafe { status.assume_init() }.st_ino)
}

/// The stream listeners among `LISTEN_FDS`, and the sockets whose names are `is_ours`, with their
/// names. Only the first call gets them.
pub(crate) fn take_passed_listeners(
    is_ours: fn(&str) -> bool,
) -> io::Result<Vec<(Socket, String)>> {
    static TAKEN: AtomicBool = AtomicBool::new(false);
    if TAKEN.swap(true, Ordering::Relaxed) {
        return Ok(Vec::new());
    }
    let adopt = |(fd, name): (RawFd, String)| {
        // SAFETY: sd-notify has just set a flag on it, so it is open.
        let borrowed = unsafe { BorrowedFd::borrow_raw(fd) };
        let socket = SockRef::from(&borrowed);
        let listens = socket.is_listener().ok()? && socket.r#type().ok()? == Type::STREAM;
        // SAFETY: the service manager gave it to this process, whose listeners are the server's
        // to own (see `Server::systemd`), and this runs once.
        (listens || is_ours(&name)).then(|| (unsafe { Socket::from_raw_fd(fd) }, name))
    };
    // The names are paired here, because sd-notify fails on names that were meant for an ancestor
    // process.
    let names = std::env::var("LISTEN_FDNAMES").unwrap_or_default();
    let names = names.split(':').chain(std::iter::repeat("")).map(str::to_owned);
    Ok(sd_notify::listen_fds()?.zip(names).filter_map(adopt).collect())
}

/// The socket that a predecessor has left open as `fd`. Only the first call gets it.
///
/// An environment variable names the descriptor, and unrelated child processes inherit that
/// variable. So the descriptor is taken only if it has the expected inode.
pub(crate) fn take_inherited_socket(fd: RawFd, its_inode: u64) -> Option<Socket> {
    static TAKEN: AtomicBool = AtomicBool::new(false);
    if inode(fd).ok()? != its_inode || TAKEN.swap(true, Ordering::Relaxed) {
        return None;
    }
    // SAFETY: it is open, it is the socket that was left for this call, and this runs once.
    let socket = unsafe { Socket::from_raw_fd(fd) };
    socket.set_cloexec(true).ok().map(|()| socket)
}
