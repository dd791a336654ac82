//! UDP sockets, read and written in batches, with the kernel's offloads (GRO and GSO).

use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use libc::c_int;
use socket2::{SockAddr, SockAddrStorage, Socket};

use super::{check, set_option};

/// The most that one message carries. With an offload, that is many datagrams.
pub(crate) const LARGEST_MESSAGE: usize = 64 * 1024;

/// The most messages of one call.
pub(crate) const BATCH: usize = 32;

/// All of a worker's clients share one socket, whose default buffers hold only a few hundred packets.
pub(crate) const WANTED_BUFFER: usize = 4 << 20;

/// So many datagrams of an Ethernet's size fit one message.
const MOST_SEGMENTS: usize = 44;

/// Room for a message's control data: an address, a time and a segment size.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
struct ControlData([u8; 104]);

/// Sets the options that QUIC needs.
pub(crate) fn prepare(socket: &Socket, address: SocketAddr) -> io::Result<()> {
    let is_wildcard = c_int::from(address.ip().is_unspecified());
    socket.set_nonblocking(true)?;
    socket.set_recv_buffer_size(WANTED_BUFFER)?;
    socket.set_send_buffer_size(WANTED_BUFFER)?;
    set_option(socket, libc::SOL_SOCKET, libc::SO_TIMESTAMPNS, &1)?;
    // RFC 9000, 14: datagrams must not be fragmented. An IPv6 socket may carry IPv4 too.
    set_option(socket, libc::SOL_IP, libc::IP_MTU_DISCOVER, &libc::IP_PMTUDISC_PROBE)?;
    if address.is_ipv6() {
        set_option(socket, libc::SOL_IPV6, libc::IPV6_MTU_DISCOVER, &libc::IPV6_PMTUDISC_PROBE)?;
        set_option(socket, libc::SOL_IPV6, libc::IPV6_RECVPKTINFO, &is_wildcard)?;
    } else {
        set_option(socket, libc::SOL_IP, libc::IP_PKTINFO, &is_wildcard)?;
    }
    // A kernel without GRO delivers the datagrams one by one.
    let _ = set_option(socket, libc::SOL_UDP, libc::UDP_GRO, &1);
    Ok(())
}

/// Counts the messages that the kernel drops for a socket, nearly always for lack of room.
#[derive(Debug)]
pub(crate) struct DropCounter {
    socket: Weak<Socket>,
    /// The kernel's count goes on from earlier processes.
    at_start: u32,
}

impl DropCounter {
    pub(crate) fn new(socket: &Arc<Socket>) -> Self {
        Self { socket: Arc::downgrade(socket), at_start: drops(socket).unwrap_or(0) }
    }

    pub(crate) fn get(&self) -> u64 {
        let now = self.socket.upgrade().and_then(|socket| drops(&socket).ok());
        now.map_or(0, |now| now.wrapping_sub(self.at_start).into())
    }
}

fn drops(socket: &Socket) -> io::Result<u32> {
    let mut info = [0u32; libc::SK_MEMINFO_DROPS as usize + 1];
    let mut len = size_of_val(&info) as libc::socklen_t;
    let (fd, at) = (socket.as_raw_fd(), info.as_mut_ptr().cast());
    // SAFETY: the kernel writes at most `len` bytes to `info`, and any bytes are valid there.
    check(unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_MEMINFO, at, &raw mut len) })?;
    Ok(info[libc::SK_MEMINFO_DROPS as usize])
}

/// Where a message lies in a buffer, and whom it is from or for.
#[derive(Clone, Debug)]
pub(crate) struct Message {
    pub(crate) peer: SocketAddr,
    /// The server's address, if the socket is bound to a wildcard.
    pub(crate) local: Option<IpAddr>,
    pub(crate) bytes: Range<usize>,
    /// The length of each datagram but the last. It is never zero.
    pub(crate) segment: usize,
}

/// The messages of one read, each with the time at which the kernel got it.
pub(crate) struct Inbox {
    pub(crate) buffer: Vec<u8>,
    pub(crate) messages: Vec<(Message, Option<SystemTime>)>,
}

impl Inbox {
    /// An inbox for as many messages as fit in `size` bytes, and for one at least.
    pub(crate) fn new(size: usize) -> Self {
        let capacity = (size / LARGEST_MESSAGE).clamp(1, BATCH);
        Self { buffer: vec![0; capacity * LARGEST_MESSAGE], messages: Vec::with_capacity(capacity) }
    }

    /// Replaces the messages with the socket's next ones. Returns whether it may have more.
    pub(crate) fn receive(&mut self, socket: &Socket) -> bool {
        self.messages.clear();
        let capacity = self.buffer.len() / LARGEST_MESSAGE;
        let mut peers = [const { MaybeUninit::<libc::sockaddr_in6>::uninit() }; BATCH];
        let mut controls = [const { MaybeUninit::<ControlData>::uninit() }; BATCH];
        let mut parts = [libc::iovec { iov_base: std::ptr::null_mut(), iov_len: 0 }; BATCH];
        // SAFETY: all zeros is a header without buffers.
        let mut headers: [libc::mmsghdr; BATCH] = unsafe { std::mem::zeroed() };
        let rooms = self.buffer.chunks_exact_mut(LARGEST_MESSAGE).zip(&mut parts);
        for (((room, part), (peer, control)), header) in
            rooms.zip(peers.iter_mut().zip(&mut controls)).zip(&mut headers)
        {
            *part = libc::iovec { iov_base: room.as_mut_ptr().cast(), iov_len: room.len() };
            let header = &mut header.msg_hdr;
            (header.msg_iov, header.msg_iovlen) = (part, 1);
            (header.msg_name, header.msg_namelen) =
                (peer.as_mut_ptr().cast(), size_of_val(peer) as _);
            (header.msg_control, header.msg_controllen) =
                (control.as_mut_ptr().cast(), size_of_val(control) as _);
        }
        let (fd, at) = (socket.as_raw_fd(), headers.as_mut_ptr());
        // SAFETY: the first `capacity` headers point to buffers of the lengths that they state.
        let received =
            check(unsafe { libc::recvmmsg(fd, at, capacity as _, 0, std::ptr::null_mut()) });
        let count = match received {
            Ok(count) => count,
            Err(error) => return error.kind() == ErrorKind::Interrupted,
        };
        for (index, header) in headers[..count].iter().enumerate() {
            // SAFETY: the kernel has just filled this header, whose buffers are still there.
            self.messages.extend(unsafe { describe(header, index * LARGEST_MESSAGE) });
        }
        count == capacity
    }
}

/// Reads what the kernel has said about a message that lies at `start`.
///
/// # Safety
///
/// `recvmmsg` has filled `header` and the buffers that it points to.
unsafe fn describe(header: &libc::mmsghdr, start: usize) -> Option<(Message, Option<SystemTime>)> {
    let (len, header) = (header.msg_len as usize, &header.msg_hdr);
    let mut storage = SockAddrStorage::zeroed();
    let name_len = (header.msg_namelen as usize).min(size_of::<libc::sockaddr_in6>());
    // SAFETY: the kernel has written an address of that length, and the storage is large enough for any.
    let peer = unsafe {
        std::ptr::copy_nonoverlapping(
            header.msg_name.cast::<u8>(),
            (&raw mut storage).cast(),
            name_len,
        );
        SockAddr::new(storage, name_len as _).as_socket()?
    };
    let mut message = Message { peer, local: None, bytes: start..start + len, segment: len.max(1) };
    let mut arrived = None;
    // SAFETY: the kernel has written whole control messages, each with the data that its type says.
    unsafe {
        let mut next = libc::CMSG_FIRSTHDR(header);
        while let Some(control) = next.as_ref() {
            let data = libc::CMSG_DATA(next);
            match (control.cmsg_level, control.cmsg_type) {
                (libc::SOL_SOCKET, libc::SCM_TIMESTAMPNS) => {
                    let time = data.cast::<libc::timespec>().read_unaligned();
                    let time = Duration::new(time.tv_sec as u64, time.tv_nsec as u32);
                    arrived = SystemTime::UNIX_EPOCH.checked_add(time);
                }
                (libc::SOL_UDP, libc::UDP_GRO) => {
                    message.segment = data.cast::<c_int>().read_unaligned().max(1) as usize;
                }
                (libc::SOL_IP, libc::IP_PKTINFO) => {
                    let info = data.cast::<libc::in_pktinfo>().read_unaligned();
                    message.local = Some(Ipv4Addr::from(info.ipi_addr.s_addr.to_ne_bytes()).into());
                }
                (libc::SOL_IPV6, libc::IPV6_PKTINFO) => {
                    let info = data.cast::<libc::in6_pktinfo>().read_unaligned();
                    message.local = Some(info.ipi6_addr.s6_addr.into());
                }
                _ => {}
            }
            next = libc::CMSG_NXTHDR(header, next);
        }
    }
    Some((message, arrived))
}

/// Messages that wait to be sent together.
pub(crate) struct Outbox {
    pub(crate) buffer: Vec<u8>,
    pub(crate) messages: Vec<Message>,
    /// Where the next message is made. It is empty between two messages.
    pub(crate) draft: Vec<u8>,
    most_segments: usize,
}

impl Outbox {
    pub(crate) fn new() -> Self {
        Self {
            buffer: Vec::new(),
            messages: Vec::new(),
            draft: Vec::new(),
            most_segments: MOST_SEGMENTS,
        }
    }

    /// How many datagrams the next message may have.
    pub(crate) fn most_segments(&self) -> usize {
        self.most_segments
    }

    /// Whether it is time to send. Large output leaves at once, so its buffers stay in the CPU's cache.
    pub(crate) fn is_full(&self) -> bool {
        self.messages.len() >= BATCH || self.buffer.len() >= LARGEST_MESSAGE / 2
    }

    /// Queues the draft, as datagrams of `segment` bytes.
    pub(crate) fn queue_draft(&mut self, peer: SocketAddr, local: Option<IpAddr>, segment: usize) {
        let bytes = self.buffer.len()..self.buffer.len() + self.draft.len();
        if self.buffer.is_empty() {
            std::mem::swap(&mut self.buffer, &mut self.draft);
        } else {
            self.buffer.append(&mut self.draft);
        }
        self.messages.push(Message { peer, local, bytes, segment: segment.max(1) });
    }

    /// Sends the messages, but for those that find the socket's buffer full. One that the kernel
    /// refuses for another reason is lost, as on a network.
    pub(crate) fn send(&mut self, socket: &Socket) {
        while !self.messages.is_empty() {
            let done = match send_batch(socket, &self.messages, &self.buffer) {
                Ok(sent) => sent,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(error) if error.kind() == ErrorKind::Interrupted => 0,
                Err(error) => {
                    if matches!(error.raw_os_error(), Some(libc::EIO | libc::EINVAL)) {
                        self.send_first_without_offload(socket);
                    }
                    1
                }
            };
            self.messages.drain(..done);
        }
        self.buffer.clear();
    }

    /// The kernel or the device may lack GSO. That is so if the same datagrams go one by one.
    #[cold]
    fn send_first_without_offload(&mut self, socket: &Socket) {
        let first = &self.messages[0];
        let Range { start, end } = first.bytes;
        let single =
            |at: usize| Message { bytes: at..end.min(at + first.segment), ..first.clone() };
        let is_sent = |at| send_batch(socket, &[single(at)], &self.buffer).is_ok();
        if end - start > first.segment && (start..end).step_by(first.segment).all(is_sent) {
            self.most_segments = 1;
        }
    }
}

/// Returns how many of the messages have been sent, which is one at least.
fn send_batch(socket: &Socket, messages: &[Message], buffer: &[u8]) -> io::Result<usize> {
    let mut peers = [const { MaybeUninit::<SockAddr>::uninit() }; BATCH];
    let mut controls = [const { MaybeUninit::<ControlData>::uninit() }; BATCH];
    let mut parts = [const { MaybeUninit::<libc::iovec>::uninit() }; BATCH];
    let mut headers = [const { MaybeUninit::<libc::mmsghdr>::uninit() }; BATCH];
    let places = peers.iter_mut().zip(&mut controls).zip(parts.iter_mut().zip(&mut headers));
    for (message, ((peer, control), (part, header))) in messages.iter().zip(places) {
        let bytes = &buffer[message.bytes.clone()];
        let peer = peer.write(message.peer.into());
        let control = control.write(ControlData([0; _]));
        // SAFETY: all zeros is a header without buffers.
        let header = &mut header.write(unsafe { std::mem::zeroed() }).msg_hdr;
        (header.msg_name, header.msg_namelen) = (peer.as_ptr().cast_mut().cast(), peer.len());
        header.msg_iov = part.write(libc::iovec {
            iov_base: bytes.as_ptr().cast_mut().cast(),
            iov_len: bytes.len(),
        });
        header.msg_iovlen = 1;
        header.msg_controllen = control.fill(message) as _;
        header.msg_control = std::ptr::from_mut(control).cast();
    }
    let (fd, count) = (socket.as_raw_fd(), messages.len().min(BATCH));
    // SAFETY: that many headers have been written, and all that they point to outlives the call.
    check(unsafe { libc::sendmmsg(fd, headers.as_mut_ptr().cast(), count as _, 0) })
}

impl ControlData {
    /// Writes the message's segment size and source address. Returns the length of those.
    fn fill(&mut self, message: &Message) -> usize {
        let mut len = 0;
        if message.bytes.len() > message.segment {
            self.push(&mut len, libc::SOL_UDP, libc::UDP_SEGMENT, message.segment as u16);
        }
        match message.local {
            Some(IpAddr::V4(local)) => {
                let source = libc::in_addr { s_addr: u32::from_ne_bytes(local.octets()) };
                let info =
                    libc::in_pktinfo { ipi_ifindex: 0, ipi_spec_dst: source, ipi_addr: source };
                self.push(&mut len, libc::SOL_IP, libc::IP_PKTINFO, info);
            }
            Some(IpAddr::V6(local)) => {
                let source = libc::in6_addr { s6_addr: local.octets() };
                let info = libc::in6_pktinfo { ipi6_addr: source, ipi6_ifindex: 0 };
                self.push(&mut len, libc::SOL_IPV6, libc::IPV6_PKTINFO, info);
            }
            None => {}
        }
        len
    }

    fn push<T: Copy>(&mut self, len: &mut usize, level: c_int, kind: c_int, data: T) {
        let used = size_of::<libc::cmsghdr>() + size_of::<T>();
        let place = &mut self.0[*len..*len + used.next_multiple_of(align_of::<Self>())];
        *len += place.len();
        // SAFETY: all its fields are integers.
        let mut header: libc::cmsghdr = unsafe { std::mem::zeroed() };
        (header.cmsg_len, header.cmsg_level, header.cmsg_type) = (used as _, level, kind);
        let at = place.as_mut_ptr().cast::<libc::cmsghdr>();
        // SAFETY: `place` has room for the header and, behind it, the data.
        unsafe {
            at.write_unaligned(header);
            at.add(1).cast::<T>().write_unaligned(data);
        }
    }
}

#[cfg(test)]
mod tests {
    use socket2::{Domain, Type};

    use super::*;

    fn bound(address: &str) -> (Socket, u16) {
        let address: SocketAddr = address.parse().unwrap();
        let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None).unwrap();
        socket.bind(&address.into()).unwrap();
        prepare(&socket, address).unwrap();
        let port = socket.local_addr().unwrap().as_socket().unwrap().port();
        (socket, port)
    }

    fn datagrams(socket: &Socket, count: usize) -> Vec<(Message, Vec<u8>)> {
        let (mut inbox, mut all) = (Inbox::new(0), Vec::new());
        while all.len() < count {
            inbox.receive(socket);
            for (message, arrived) in &inbox.messages {
                assert!(arrived.is_some());
                let parts = inbox.buffer[message.bytes.clone()].chunks(message.segment);
                all.extend(parts.map(|part| (message.clone(), part.to_vec())));
            }
        }
        all
    }

    #[test]
    fn a_wildcard_answers_from_the_address_that_was_asked() {
        let ((server, port), (client, _)) = (bound("0.0.0.0:0"), bound("127.0.0.1:0"));
        let asked = SocketAddr::from(([127, 0, 0, 9], port));
        client.send_to(b"question", &asked.into()).unwrap();
        let (Message { peer, local, .. }, _) = datagrams(&server, 1).remove(0);

        let mut outbox = Outbox::new();
        outbox.draft.extend_from_slice(b"onetwo3");
        outbox.queue_draft(peer, local, 3);
        outbox.send(&server);
        let answers = datagrams(&client, 3);
        assert!(answers.iter().all(|(message, _)| message.peer == asked));
        assert_eq!(Vec::from_iter(answers.iter().map(|it| &it.1[..])), [&b"one"[..], b"two", b"3"]);
    }

    #[test]
    fn a_socket_that_refuses_segments_sends_them_one_by_one() {
        let ((server, _), (client, port)) = (bound("127.0.0.1:0"), bound("127.0.0.1:0"));
        // Without checksums the kernel refuses GSO, with EINVAL.
        set_option(&server, libc::SOL_SOCKET, libc::SO_NO_CHECK, &1).unwrap();
        let mut outbox = Outbox::new();
        for port in [0, port] {
            assert_eq!(outbox.most_segments(), MOST_SEGMENTS);
            outbox.draft.extend_from_slice(b"onetwo");
            outbox.queue_draft(SocketAddr::from(([127, 0, 0, 1], port)), None, 3);
            outbox.send(&server);
        }
        assert_eq!(outbox.most_segments(), 1);
        assert_eq!(
            Vec::from_iter(datagrams(&client, 2).into_iter().map(|it| it.1)),
            [b"one", b"two"]
        );
    }
}
