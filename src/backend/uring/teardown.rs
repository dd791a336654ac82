//! A ring is not freed while the kernel can still use its buffers.
//!
//! The tests keep the ring alive through a second descriptor. So what ends an operation is the
//! backend and not the ring's close, and the kernel can be asked afterwards what it still holds.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use io_uring::opcode::{Recv, Send};

use super::{UringBackend, probe_io_uring};
use crate::backend::{Backend, Event, Setup};
use crate::handler::Output;
use crate::sys::Bell;

const PATIENCE: Duration = Duration::from_secs(20);

/// How many operations of this kind wait in the kernel.
fn waiting(ring: &OwnedFd, opcode: u8) -> usize {
    let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", ring.as_raw_fd())).unwrap();
    let (_, polls) = info.split_once("PollList:").expect("the kernel lists a ring's operations");
    polls.matches(&format!(" op={opcode},")).count()
}

/// Leaves the rest of the event's batch untaken.
fn await_event<T>(backend: &mut UringBackend, wanted: impl Fn(Event) -> Option<T>) -> T {
    let give_up = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = std::iter::from_fn(|| backend.next()).find_map(&wanted) {
            return found;
        }
        assert!(Instant::now() < give_up, "the event does not come");
        backend.wait(Some(Duration::from_millis(10))).unwrap();
    }
}

/// Gives `end` a backend with every kind of operation under way, in the middle of a batch.
fn check(hosted: bool, end: impl FnOnce(UringBackend)) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let address = listener.local_addr().unwrap();
    let (listeners, bell) = (vec![Arc::new(listener.into())], Arc::new(Bell::new().unwrap()));
    let mut backend = UringBackend::new(&Setup { listeners, bell, hosted, tiny: false }).unwrap();
    let ring = backend.as_fd().try_clone_to_owned().unwrap();
    backend.set_accepting(true);
    let mut clients = [(); 4].map(|()| {
        let client = TcpStream::connect(address).unwrap();
        let accepted =
            |event| if let Event::Accepted { conn, .. } = event { Some(conn) } else { None };
        (client, await_event(&mut backend, accepted))
    });

    let body = Bytes::from(vec![0; 64 << 20]);
    let mut output = Output::default();
    output.push_shared(body.clone());
    assert!(backend.send(clients[0].1, output).is_none());
    await_event(&mut backend, |event| matches!(event, Event::Stalled(_)).then_some(()));
    std::iter::from_fn(|| backend.next()).for_each(drop);
    backend.wait(Some(Duration::ZERO)).unwrap();

    // One buffer is lent out, more input is unseen, and a send has yet to be submitted.
    clients[1].0.write_all(&[0; 20_000]).unwrap();
    clients[2].0.write_all(b"small").unwrap();
    let reader =
        await_event(
            &mut backend,
            |it| if let Event::Received(conn) = it { Some(conn) } else { None },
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
    for hosted in [false, true].into_iter().filter(|_| can_run()) {
        check(hosted, drop);
    }
}

#[test]
fn panic_ends_every_operation_before_it_frees_a_buffer() {
    for hosted in [false, true].into_iter().filter(|_| can_run()) {
        check(hosted, |backend| {
            let worker = AssertUnwindSafe(|| {
                let _owned = backend;
                resume_unwind(Box::new(()))
            });
            assert!(catch_unwind::<_, ()>(worker).is_err());
        });
    }
}
