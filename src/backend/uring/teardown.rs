//! A ring is not freed while the kernel can still use its buffers.
//!
//! The tests keep the ring alive through a second descriptor. So what ends an operation is the
//! backend and not the ring's close, and the kernel can be asked afterwards what it still holds.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use io_uring::opcode::{Recv, Send};

use super::{UringBackend, probe_io_uring};
use crate::backend::{ConnId, IoBackend, IoEvent, ListenSocket, Setup};
use crate::buffer::{BodyChunk, MemoryAccount, Output};
use crate::sys::EventFd;

const PATIENCE: Duration = Duration::from_secs(20);

/// How many operations of this kind wait in the kernel.
fn waiting(ring: &OwnedFd, opcode: u8) -> usize {
    let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", ring.as_raw_fd())).unwrap();
    let (_, polls) = info.split_once("PollList:").expect("the kernel lists a ring's operations");
    polls.matches(&format!(" op={opcode},")).count()
}

/// Leaves the rest of the event's batch untaken.
fn await_event<T>(backend: &mut UringBackend, wanted: impl Fn(IoEvent) -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = std::iter::from_fn(|| backend.next()).find_map(&wanted) {
            return found;
        }
        assert!(Instant::now() < deadline, "the event does not come");
        backend.wait(Some(Duration::from_millis(10))).unwrap();
    }
}

fn listening_backend(on_runtime: bool) -> (UringBackend, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let address = listener.local_addr().unwrap();
    let socket = Arc::new(listener.into());
    let listeners = vec![ListenSocket { socket, address: 0, wakes_one: false }];
    let event_fd = Arc::new(EventFd::new().unwrap());
    let mut backend = UringBackend::new(&Setup {
        udp_sockets: Vec::new(),
        listeners,
        event_fd,
        on_runtime,
        tiny: false,
        memory: crate::buffer::MemoryBound::new(0, usize::MAX, 1),
    })
    .unwrap();
    backend.set_accepting(true).unwrap();
    (backend, address)
}

fn connect(backend: &mut UringBackend, address: SocketAddr) -> (TcpStream, ConnId) {
    let client = TcpStream::connect(address).unwrap();
    await_event(backend, |event| matches!(event, IoEvent::Incoming(0)).then_some(()));
    let arrival = backend.accept(0).unwrap().unwrap();
    (client, backend.adopt(arrival.socket).unwrap())
}

/// Gives `end` a backend with every kind of operation under way, in the middle of a batch.
fn check(on_runtime: bool, end: impl FnOnce(UringBackend)) {
    let (mut backend, address) = listening_backend(on_runtime);
    let ring = backend.as_fd().try_clone_to_owned().unwrap();
    let mut clients = [(); 4].map(|()| connect(&mut backend, address));

    let body = Bytes::from(vec![0; 64 << 20]);
    let mut output = Output::default();
    output.push_chunk(BodyChunk::Memory(body.clone()), &MemoryAccount::unbounded());
    assert!(backend.send(clients[0].1, output).is_none());
    await_event(&mut backend, |event| matches!(event, IoEvent::Stalled(_)).then_some(()));
    std::iter::from_fn(|| backend.next()).for_each(drop);
    backend.wait(Some(Duration::ZERO)).unwrap();

    // One buffer is lent out, more input is unseen, and a send has yet to be submitted.
    clients[1].0.write_all(&[0; 20_000]).unwrap();
    clients[2].0.write_all(b"small").unwrap();
    let reader =
        await_event(
            &mut backend,
            |it| if let IoEvent::Received(conn) = it { Some(conn) } else { None },
        );
    let mut output = Output::default();
    output.push(b"quick");
    backend.send(reader, output);
    assert!(waiting(&ring, Recv::CODE) >= 2);

    end(backend);
    assert!(body.is_unique(), "the stalled send's body was leaked");
    assert_eq!((waiting(&ring, Recv::CODE), waiting(&ring, Send::CODE)), (0, 0));
    // An operation that went on would keep its socket open.
    for (mut client, _) in clients {
        client.set_read_timeout(Some(PATIENCE)).unwrap();
        let ending = client.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
        assert!(matches!(ending, Ok(_) | Err(ErrorKind::ConnectionReset)), "{ending:?}");
    }
}

fn can_run() -> bool {
    let Err(why) = probe_io_uring() else { return true };
    assert!(std::env::var_os("CI").is_none(), "this test cannot run: {why}");
    let _ = writeln!(std::io::stderr(), "skipped: {why}");
    false
}

#[test]
fn shutdown_ends_every_operation_before_it_frees_a_buffer() {
    for on_runtime in [false, true].into_iter().filter(|_| can_run()) {
        check(on_runtime, drop);
    }
}

#[test]
fn panic_ends_every_operation_before_it_frees_a_buffer() {
    for on_runtime in [false, true].into_iter().filter(|_| can_run()) {
        check(on_runtime, |backend| {
            let worker = AssertUnwindSafe(|| {
                let _owned = backend;
                resume_unwind(Box::new(()))
            });
            assert!(catch_unwind::<_, ()>(worker).is_err());
        });
    }
}

#[test]
fn send_to_a_full_socket_is_never_deferred() {
    // The second length is more than a socket holds, so that send falls short part-way.
    let cases = [false, true]
        .into_iter()
        .flat_map(|on_runtime| [(on_runtime, 100), (on_runtime, 16 << 20)]);
    for (on_runtime, len) in cases.filter(|_| can_run()) {
        let (mut backend, address) = listening_backend(on_runtime);
        let ring = backend.as_fd().try_clone_to_owned().unwrap();
        let (mut client, conn) = connect(&mut backend, address);
        let mut expected = Vec::new();
        for letter in (b'a'..=b'z').cycle() {
            expected.resize(expected.len() + len, letter);
            std::iter::from_fn(|| backend.next()).for_each(drop);
            assert!(backend.send(conn, vec![letter; len].into()).is_none());
            backend.wait(Some(Duration::ZERO)).unwrap();
            let outcome = await_event(&mut backend, |event| match event {
                IoEvent::Sent(_, output) => Some(Some(output)),
                IoEvent::Stalled(_) => Some(None),
                _ => None,
            });
            // A send that the kernel had kept for later would transmit these instead.
            let Some(mut output) = outcome else { break };
            output.buffer.fill(b'!');
            assert!(expected.len() < 64 << 20, "a full socket does not make the send stall");
        }
        assert_eq!(waiting(&ring, Send::CODE), 0);

        let total = expected.len();
        let reader = std::thread::spawn(move || {
            let mut received = vec![0; total];
            client.read_exact(&mut received).map(|()| received)
        });
        await_event(&mut backend, |event| matches!(event, IoEvent::Sent(..)).then_some(()));
        assert!(reader.join().unwrap().unwrap() == expected);
    }
}
