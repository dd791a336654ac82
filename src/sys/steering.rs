//! The classic BPF programs that pick a listener from a reuseport group.

use std::io;

use libc::{
    BPF_A, BPF_ABS, BPF_ALU, BPF_IMM, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_MOD, BPF_RET, BPF_W,
    sock_filter,
};
use socket2::Socket;

use super::set_option;

/// An index out of range makes the kernel use its hash.
const BY_HASH: u32 = u32::MAX;

/// How to treat a connection from this host. It arrives on its sender's CPU, and not on that of a
/// NIC queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Loopback {
    Steered,
    Spread,
}

/// Gives a connection that arrives on `cpus[n]` to listener `n` of `member`'s group.
pub(crate) fn steer_by_cpu(member: &Socket, cpus: &[usize], loopback: Loopback) -> io::Result<()> {
    let mut code = Vec::new();
    if loopback == Loopback::Spread {
        let spread = at_random(cpus.len());
        // If a packet has no device, asking for its type ends the program with the last value.
        code.extend([op(BPF_LD | BPF_IMM, BY_HASH), load(libc::SKF_AD_HATYPE)]);
        code.push(skip_unless(libc::ARPHRD_LOOPBACK.into(), spread.len() as u8));
        code.extend(spread);
    }
    code.push(load(libc::SKF_AD_CPU));
    for (index, &cpu) in cpus.iter().enumerate() {
        code.extend([skip_unless(cpu as u32, 1), op(BPF_RET | BPF_K, index as u32)]);
    }
    code.push(op(BPF_RET | BPF_K, BY_HASH));
    attach(member, &mut code)
}

/// Spreads new connections evenly over the first `count` listeners of `member`'s group.
pub(crate) fn spread_over_first(member: &Socket, count: usize) -> io::Result<()> {
    attach(member, &mut at_random(count))
}

/// Returns the group to the kernel's hash. An inherited group may still have a program.
pub(crate) fn stop_steering(member: &Socket) -> io::Result<()> {
    match set_option(member, libc::SOL_SOCKET, libc::SO_DETACH_REUSEPORT_BPF, &0) {
        Err(error) if error.raw_os_error() == Some(libc::ENOENT) => Ok(()),
        result => result,
    }
}

fn at_random(count: usize) -> [sock_filter; 3] {
    [load(libc::SKF_AD_RANDOM), op(BPF_ALU | BPF_MOD | BPF_K, count as u32), op(BPF_RET | BPF_A, 0)]
}

pub(super) fn op(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

fn load(ancillary: libc::c_int) -> sock_filter {
    op(BPF_LD | BPF_W | BPF_ABS, (libc::SKF_AD_OFF + ancillary) as u32)
}

pub(super) fn skip_unless(equals: u32, count: u8) -> sock_filter {
    sock_filter { jf: count, ..op(BPF_JMP | BPF_JEQ | BPF_K, equals) }
}

pub(super) fn attach(member: &Socket, code: &mut [sock_filter]) -> io::Result<()> {
    let len = u16::try_from(code.len()).map_err(|_| io::ErrorKind::InvalidInput)?;
    let program = libc::sock_fprog { len, filter: code.as_mut_ptr() };
    set_option(member, libc::SOL_SOCKET, libc::SO_ATTACH_REUSEPORT_CBPF, &program)
}

#[cfg(test)]
mod tests {
    use std::net::{SocketAddr, TcpStream};

    use socket2::{Domain, Type};

    use super::*;
    use crate::sys::{allowed_cpus, pin_to_cpu};

    /// How many of 60 local connections each of three listeners gets. The second is on the
    /// clients' CPU, and the third has no worker.
    fn shares(loopback: Loopback) -> [usize; 3] {
        let mut address = SocketAddr::from(([127, 0, 0, 1], 0));
        let group = [(); 3].map(|()| {
            let socket = Socket::new(Domain::IPV4, Type::STREAM.nonblocking(), None).unwrap();
            socket.set_reuse_port(true).unwrap();
            socket.bind(&address.into()).unwrap();
            socket.listen(128).unwrap();
            address = socket.local_addr().unwrap().as_socket().unwrap();
            socket
        });
        let cpu = allowed_cpus()[0];
        steer_by_cpu(&group[0], &[cpu + 1, cpu], loopback).unwrap();
        let connect = move || {
            assert!(pin_to_cpu(cpu));
            [(); 60].map(|()| TcpStream::connect(address).unwrap())
        };
        let _clients = std::thread::spawn(connect).join().unwrap();
        let mut shares = [0; 3];
        while shares.iter().sum::<usize>() < 60 {
            for (share, listener) in shares.iter_mut().zip(&group) {
                *share += usize::from(listener.accept().is_ok());
            }
        }
        shares
    }

    #[test]
    fn local_connections_follow_their_cpu_unless_they_are_spread() {
        assert_eq!(shares(Loopback::Steered), [0, 60, 0]);
        assert!(matches!(shares(Loopback::Spread), [(1..), (1..), 0]));
    }
}
