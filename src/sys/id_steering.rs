//! The classic BPF program that steers a QUIC packet by its connection id, and the ids that it reads.
//!
//! An id has 16 bytes: one for a load balancer, 8 random ones, 2 for the process's generation, 2 for
//! the worker, and 3 more random ones. A process and its successor steer each other's packets, so
//! this is a format of the handover.

use std::io;

use libc::{
    BPF_A, BPF_ABS, BPF_ADD, BPF_ALU, BPF_B, BPF_H, BPF_IMM, BPF_IND, BPF_JEQ, BPF_JMP, BPF_JSET,
    BPF_K, BPF_LD, BPF_LDX, BPF_MOD, BPF_RET, BPF_W, sock_filter,
};
use socket2::Socket;

use super::steering::{attach, op, skip_unless};

pub(crate) const ID_LEN: usize = 16;
const GENERATION_AT: usize = 9;
const WORKER_AT: usize = 11;

/// Tells a balancer that knows QUIC-LB that the id names no server, and how long it is.
const UNROUTABLE: u8 = 0xe0 | (ID_LEN as u8 - 1);

/// Where the destination id lies in each form of header (RFC 8999, 5).
const LONG_FORM: u32 = 0x80;
const SHORT_ID_AT: u32 = 1;
const LONG_ID_LEN_AT: u32 = 5;
const LONG_ID_AT: u32 = 6;

/// The worker that has made a connection id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct IdOwner {
    /// Tells the worker's process from the others that share the sockets.
    pub(crate) generation: u16,
    pub(crate) worker: u16,
}

impl IdOwner {
    pub(crate) fn of(id: &[u8]) -> Option<Self> {
        let id: &[u8; ID_LEN] = id.try_into().ok()?;
        let read = |at: usize| u16::from_be_bytes([id[at], id[at + 1]]);
        Some(Self { generation: read(GENERATION_AT), worker: read(WORKER_AT) })
    }

    /// Makes an id of random bytes.
    pub(crate) fn stamp(self, mut id: [u8; ID_LEN]) -> [u8; ID_LEN] {
        id[0] = UNROUTABLE;
        id[GENERATION_AT..][..2].copy_from_slice(&self.generation.to_be_bytes());
        id[WORKER_AT..][..2].copy_from_slice(&self.worker.to_be_bytes());
        id
    }
}

/// The sockets that one process reads: a run of places in the group, one for each worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Bank {
    pub(crate) generation: u16,
    pub(crate) first: usize,
    pub(crate) workers: usize,
}

/// Gives the ids of these banks to their workers, and spreads all others over the last bank.
pub(crate) fn steer_by_id(member: &Socket, banks: &[Bank]) -> io::Result<()> {
    let choose = |bank: &Bank, load: sock_filter| {
        [
            load,
            op(BPF_ALU | BPF_MOD | BPF_K, bank.workers as u32),
            op(BPF_ALU | BPF_ADD | BPF_K, bank.first as u32),
            op(BPF_RET | BPF_A, 0),
        ]
    };
    let newest = banks.last().ok_or(io::ErrorKind::InvalidInput)?;
    // A client's first id has eight random bytes at least, so its first packets stay together.
    let spread = choose(newest, op(BPF_LD | BPF_W | BPF_IND, 4));
    let mut code = vec![
        op(BPF_LDX | BPF_IMM, SHORT_ID_AT),
        op(BPF_LD | BPF_B | BPF_ABS, 0),
        sock_filter { jf: 3 + spread.len() as u8, ..op(BPF_JMP | BPF_JSET | BPF_K, LONG_FORM) },
        op(BPF_LDX | BPF_IMM, LONG_ID_AT),
        op(BPF_LD | BPF_B | BPF_ABS, LONG_ID_LEN_AT),
        sock_filter { jt: spread.len() as u8, ..op(BPF_JMP | BPF_JEQ | BPF_K, ID_LEN as u32) },
    ];
    code.extend(spread);
    code.push(op(BPF_LD | BPF_H | BPF_IND, GENERATION_AT as u32));
    for bank in banks {
        let to_worker = choose(bank, op(BPF_LD | BPF_H | BPF_IND, WORKER_AT as u32));
        code.push(skip_unless(bank.generation.into(), to_worker.len() as u8));
        code.extend(to_worker);
    }
    code.extend(spread);
    attach(member, &mut code)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::io::Read;
    use std::net::{SocketAddr, UdpSocket};

    use socket2::{Domain, Type};

    use super::*;

    #[test]
    fn a_packet_goes_to_the_worker_of_its_id_or_else_to_the_newest_bank() {
        let mut address = SocketAddr::from(([127, 0, 0, 1], 0));
        let group = [(); 5].map(|()| {
            let socket = Socket::new(Domain::IPV4, Type::DGRAM.nonblocking(), None).unwrap();
            socket.set_reuse_port(true).unwrap();
            socket.bind(&address.into()).unwrap();
            address = socket.local_addr().unwrap().as_socket().unwrap();
            socket
        });
        let old = Bank { generation: 7, first: 2, workers: 3 };
        let new = Bank { generation: 0x1234, first: 0, workers: 2 };
        steer_by_id(&group[4], &[old, new]).unwrap();
        let place = |packet: &[u8]| {
            UdpSocket::bind("127.0.0.1:0").unwrap().send_to(packet, address).unwrap();
            (0..5).cycle().find(|&place| (&group[place]).read(&mut [0; 64]).is_ok()).unwrap()
        };
        let short = |id: &[u8]| [&[0x40], id, &[0; 20]].concat();
        let long = |id: &[u8]| [&[0xc0, 0, 0, 0, 1, id.len() as u8], id, &[0; 20]].concat();
        let id = |generation, worker, byte| IdOwner { generation, worker }.stamp([byte; ID_LEN]);

        for (bank, worker) in [(old, 0), (old, 2), (new, 1)] {
            let id = id(bank.generation, worker, 9);
            assert_eq!(IdOwner::of(&id), Some(IdOwner { generation: bank.generation, worker }));
            assert_eq!(
                [place(&short(&id)), place(&long(&id))],
                [bank.first + usize::from(worker); 2]
            );
        }
        let of_gone = (0..8).map(|byte| place(&short(&id(8, 0, byte))));
        let of_clients = (0..8).map(|byte| place(&long(&[&id(7, 0, byte)[..], &[0; 4]].concat())));
        assert_eq!(BTreeSet::from_iter(of_gone), [0, 1].into());
        assert_eq!(BTreeSet::from_iter(of_clients), [0, 1].into());
    }
}
