//! The UDP sockets of HTTP/3, which a process shares with those before and after it.
//!
//! Two processes must never read one socket, since each would take the other's packets. So each
//! reads a *bank* of its own within the reuseport group, and a BPF program steers a packet to the
//! bank of its connection id. A close would move another socket into the gap, so every process
//! holds all the sockets, and hands them all on. A process marks the sockets of its bank with its
//! generation. That mark ends with the process, and the next successor may take the bank.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use socket2::{Domain, Socket, Type};

use super::bind::{self, BindOptions, RETRY_FOR, RETRY_FOR_STORED};
use super::group::{LabeledSocket, ListenerGroup};
use super::label::{Label, Origin, Role};
use crate::config::{Address, Config};
use crate::server::error::{ServerError, ServerErrorKind};
use crate::sys::id_steering::{Bank, steer_by_id};
use crate::sys::{self, lock};
use crate::transport::{Generation, QuicSettings};

/// The sockets of one address, in the order of their reuseport group.
pub(crate) struct UdpGroup {
    /// The index of the address among those that the server serves.
    pub(crate) served: usize,
    pub(crate) address: SocketAddr,
    only_v6: bool,
    sockets: Vec<LabeledSocket>,
    /// How many of the sockets came from another process.
    inherited: usize,
    own: Bank,
    /// The banks of the other processes, as the program has them.
    others: Vec<Bank>,
    generation: Arc<Generation>,
}

/// All of a server's.
#[derive(Default)]
pub(crate) struct UdpListeners {
    pub(crate) groups: Vec<UdpGroup>,
    secret: Option<Secret>,
    /// The sockets that were inherited, and that the settings no longer ask for. While an earlier
    /// process reads them, their address cannot be bound anew, so they are kept for a successor.
    stale: Vec<LabeledSocket>,
    has_closed_stale: bool,
}

/// The secret of stateless resets and of Retry. It waits in a Unix socket, where it is only peeked
/// at. So it passes through a handover and through systemd's store as a listener does.
struct Secret {
    bytes: [u8; 32],
    holder: LabeledSocket,
    is_inherited: bool,
}

impl UdpListeners {
    /// Plans a group for each of `served` that has TLS, if HTTP/3 is on, and has those advertise it.
    pub(crate) fn plan(
        config: &Config,
        served: &mut [ListenerGroup],
        inherited: Vec<LabeledSocket>,
    ) -> Result<Self, ServerError> {
        let mut this =
            Self { groups: Vec::new(), secret: None, stale: inherited, has_closed_stale: false };
        if !config.http3 {
            return Ok(this);
        }
        this.stale.sort_by_key(|socket| socket.label.index);
        for (index, tcp) in served.iter_mut().filter(|group| group.role == Role::Serve).enumerate()
        {
            let Some(address) = tcp.address.ip().filter(|_| tcp.layers.tls.is_some()) else {
                continue;
            };
            // A listener with routes of its own must not send its clients to the public port.
            let mapped = config.alt_svc_port.filter(|_| tcp.layers.name.is_none());
            tcp.layers.http3_port = Some(mapped.unwrap_or(address.port()));
            let only_v6 = address.is_ipv6() && tcp.first().only_v6().unwrap_or(false);
            let group = UdpGroup::gather(index, address, only_v6, &mut this.stale);
            this.groups.push(group);
        }
        if this.groups.is_empty() {
            let source = config.sources.http3;
            let certificate = config.sources.tls_cert.named_like(source);
            return Err(ServerError::config(format!(
                "{source} turns HTTP/3 on, which needs an IP address with TLS: give a certificate with {certificate}"
            )));
        }
        let secret = Secret::inherit(&mut this.stale).map_or_else(Secret::new, Ok);
        let failed = |error| {
            ServerError::caused_by(ServerErrorKind::System, "cannot make a key for QUIC", error)
        };
        this.secret = Some(secret.map_err(failed)?);
        Ok(this)
    }

    /// Takes the stale sockets if no process reads them, so that the caller closes them.
    pub(crate) fn take_stale(&mut self) -> Vec<LabeledSocket> {
        if self.stale.iter().any(|stale| matches!(lock::mark_of(&stale.socket), Ok(Some(_)))) {
            return Vec::new();
        }
        self.has_closed_stale |= !self.stale.is_empty();
        std::mem::take(&mut self.stale)
    }

    /// Takes a bank in each group. It gets no packet until [`steer`](Self::steer).
    pub(crate) fn open(&mut self, workers: usize) -> Result<(), ServerError> {
        let retry_for = if self.has_closed_stale { RETRY_FOR_STORED } else { RETRY_FOR };
        for group in &mut self.groups {
            group
                .take_bank(workers, retry_for)
                .map_err(|error| bind::explain_udp(group.address, error))?;
        }
        Ok(())
    }

    pub(crate) fn settings(&self, group: &UdpGroup) -> QuicSettings {
        let secret = self.secret.as_ref().expect("a server with a group has a secret").bytes;
        QuicSettings { generation: Arc::clone(&group.generation), secret, address: group.address }
    }

    /// Has new connections come to this process, and leaves every other live process its own.
    pub(crate) fn steer(&mut self) -> Result<(), ServerError> {
        for group in &mut self.groups {
            group.steer().map_err(|error| {
                let what = format!("cannot steer HTTP/3 on {}", group.address);
                ServerError::caused_by(ServerErrorKind::Listen, &what, error)
            })?;
        }
        Ok(())
    }

    /// Whether another process read some of the sockets when this one last looked.
    pub(crate) fn is_shared(&self) -> bool {
        !self.stale.is_empty() || self.groups.iter().any(|group| !group.others.is_empty())
    }

    /// Whether the programs still name a process that has gone.
    pub(crate) fn is_steering_outdated(&self) -> bool {
        self.groups.iter().any(|group| group.live_banks().is_ok_and(|live| live != group.others))
    }

    /// Notes that a successor is starting, whose connections must draw no reset from this process.
    pub(crate) fn expect_successor(&self) {
        self.groups.iter().for_each(|group| group.generation.set_others(None));
    }

    /// All that a successor gets.
    pub(crate) fn sockets(&self) -> impl Iterator<Item = &LabeledSocket> {
        let holder = self.secret.as_ref().map(|secret| &secret.holder);
        self.groups.iter().flat_map(|group| &group.sockets).chain(holder).chain(&self.stale)
    }

    /// Those of the sockets that this process has made.
    pub(crate) fn new_sockets(&self) -> impl Iterator<Item = &LabeledSocket> {
        let holder =
            self.secret.as_ref().filter(|it| !it.is_inherited).map(|secret| &secret.holder);
        self.groups.iter().flat_map(|group| &group.sockets[group.inherited..]).chain(holder)
    }
}

impl UdpGroup {
    /// Takes the sockets of `address` out of `inherited`, which is in the order of their places.
    fn gather(
        served: usize,
        address: SocketAddr,
        only_v6: bool,
        inherited: &mut Vec<LabeledSocket>,
    ) -> Self {
        let fits = |LabeledSocket { label, socket }: &mut LabeledSocket| {
            label.role == Role::Quic
                && Address::of(socket).is_ok_and(|has| has.ip() == Some(address))
                && socket.only_v6().unwrap_or(false) == only_v6
        };
        let mut sockets: Vec<LabeledSocket> = inherited.extract_if(.., fits).collect();
        // If one has been lost, as from a store that was full, the others have changed their places.
        if sockets.iter().enumerate().any(|(place, socket)| socket.label.index != place) {
            inherited.append(&mut sockets);
        }
        let (own, generation) =
            (Bank { generation: 0, first: 0, workers: 0 }, Arc::new(Generation::new(0)));
        Self {
            served,
            address,
            only_v6,
            inherited: sockets.len(),
            sockets,
            own,
            others: Vec::new(),
            generation,
        }
    }

    /// The socket that one of this process's workers reads.
    pub(crate) fn socket_of(&self, worker: usize) -> Arc<Socket> {
        Arc::clone(&self.sockets[self.own.first + worker].socket)
    }

    /// The banks of the other processes that are alive.
    fn live_banks(&self) -> io::Result<Vec<Bank>> {
        let mut banks = Vec::<Bank>::new();
        for (place, LabeledSocket { socket, .. }) in self.sockets.iter().enumerate() {
            match (lock::mark_of(socket)?.map(|mark| mark as u16), banks.last_mut()) {
                (Some(generation), Some(last)) if last.generation == generation => {
                    last.workers += 1
                }
                (Some(generation), _) => banks.push(Bank { generation, first: place, workers: 1 }),
                (None, _) => {}
            }
        }
        Ok(banks)
    }

    fn take_bank(&mut self, workers: usize, retry_for: Duration) -> io::Result<()> {
        let live = self.live_banks()?;
        let mut first = 0;
        for bank in &live {
            if bank.first < first + workers {
                first = bank.first + bank.workers;
            }
        }
        let options = BindOptions { only_v6: self.only_v6, retry_for, ..BindOptions::default() };
        while self.sockets.len() < first + workers {
            let socket = options.bind_udp(self.address, self.sockets.is_empty())?;
            self.sockets.push(labeled(socket, Role::Quic, self.served, self.sockets.len())?);
        }
        let mut generation = u16::from_be_bytes(sys::random()?);
        while live.iter().any(|bank| bank.generation == generation) {
            generation = generation.wrapping_add(1);
        }
        for LabeledSocket { socket, .. } in &self.sockets[first..first + workers] {
            lock::mark(socket, generation.into())?;
            sys::udp::prepare(socket, self.address)?;
        }
        self.own = Bank { generation, first, workers };
        self.generation = Arc::new(Generation::new(generation));
        Ok(())
    }

    fn steer(&mut self) -> io::Result<()> {
        self.others = self.live_banks()?;
        steer_by_id(&self.sockets[0].socket, &[&self.others[..], &[self.own]].concat())?;
        self.generation.set_others(Some(self.others.iter().map(|bank| bank.generation).collect()));
        Ok(())
    }
}

impl Secret {
    fn new() -> io::Result<Self> {
        let bytes = sys::random()?;
        let (sender, holder) = Socket::pair(Domain::UNIX, Type::DGRAM.nonblocking(), None)?;
        sender.send(&bytes)?;
        Ok(Self { bytes, holder: labeled(holder, Role::QuicSecret, 0, 0)?, is_inherited: false })
    }

    fn inherit(inherited: &mut Vec<LabeledSocket>) -> Option<Self> {
        let at = inherited.iter().position(|socket| socket.label.role == Role::QuicSecret)?;
        let mut bytes = [0; 32];
        sys::socket::peek(&inherited[at].socket, &mut bytes)
            .ok()
            .filter(|&len| len == bytes.len())?;
        Some(Self { bytes, holder: inherited.remove(at), is_inherited: true })
    }
}

fn labeled(socket: Socket, role: Role, group: usize, index: usize) -> io::Result<LabeledSocket> {
    let label =
        Label { role, origin: Origin::Named, group, index, inode: sys::inode(socket.as_raw_fd())? };
    Ok(LabeledSocket { label, socket: Arc::new(socket) })
}
