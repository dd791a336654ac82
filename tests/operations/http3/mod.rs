//! HTTP/3 across upgrades, restarts and crashes.

mod client;
mod relay;

use std::net::{SocketAddr, UdpSocket};
use std::ops::RangeInclusive;
use std::time::Duration;
use std::{fs, thread};

use corelane::Backend;
use socket2::{Domain, Socket, Type};

use self::client::{Call, Connection, WINDOW};
use self::relay::Relay;
use crate::common::{eventually, keys, on_both_backends};
use crate::load::Load;
use crate::service::{Service, assert_has, echo, is_alive, metric, samples};
use crate::systemd::Manager;

const PEM: [&str; 2] = [
    concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/tls/ec.pem"),
    concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/tls/ec-key.pem"),
];

/// The variables of a service with HTTP/3 and two workers, followed by `more`.
fn variables<'a>(backend: Backend, more: &[(&'a str, &'a str)]) -> Vec<(&'a str, &'a str)> {
    let backend = if backend == Backend::IoUring { "io_uring" } else { "epoll" };
    let common = [
        ("CORELANE_BACKEND", backend),
        ("CORELANE_TLS_CERT", PEM[0]),
        ("CORELANE_TLS_KEY", PEM[1]),
        ("CORELANE_HTTP3", "on"),
        ("CORELANE_WORKERS", "2"),
        ("CORELANE_STEERING", "off"),
        // A client that the machine starves must not be taken for one that has gone.
        ("CORELANE_DRAIN_GRACE", "15s"),
    ];
    [&common, more].concat()
}

fn start(backend: Backend, more: &[(&str, &str)]) -> Service {
    Service::with(&variables(backend, more))
}

fn load(address: SocketAddr) -> Load {
    Load::of(move |index| client::poster(address, index))
}

/// Has the next upgrade run the program with these variables.
fn install_with(service: &Service, assignments: &str) {
    // The script puts the real program back, so that later upgrades run this name too.
    service.install(&format!("ln -sf \"$ECHO\" \"$0\" && {assignments} exec \"$0\""));
}

/// Checks how many UDP sockets the kernel has on `address`. One reading of its table can miss a row
/// while other sockets come and go.
#[track_caller]
fn expect_udp_sockets(address: SocketAddr, count: RangeInclusive<usize>) {
    let local = format!(": {:08X}:{:04X} ", u32::from_ne_bytes([127, 0, 0, 1]), address.port());
    eventually(&format!("{count:?} UDP sockets"), || {
        count.contains(&fs::read_to_string("/proc/net/udp").unwrap().matches(&local).count())
    });
}

fn alt_svc(address: SocketAddr) -> Option<String> {
    keys::connect(address, &keys::usual()).get("/").header("alt-svc").map(str::to_owned)
}

fn await_end(pid: u32) {
    eventually("the process ends", || !is_alive(pid));
}

/// A request that keeps its process alive until the test [finishes](Self::finish) it.
struct Upload {
    call: Call,
    _connection: Connection,
}

impl Upload {
    fn begin(address: SocketAddr) -> Self {
        let mut connection = Connection::open(address);
        let call = connection.begin("POST", "/").unwrap();
        // This request comes behind it, so the server then has both.
        connection.pid();
        Self { call, _connection: connection }
    }

    #[track_caller]
    fn finish(mut self) {
        self.call.end_with("at last").unwrap();
        assert_eq!(self.call.text().unwrap(), "at last");
    }
}

/// Upgrades, and has `manager` read what both processes say about it.
fn upgrade_under(manager: &mut Manager, service: &mut Service) {
    service.signal("USR2");
    let ready = manager.expect("READY=1");
    service.pid =
        ready.lines().find_map(|it| it.strip_prefix("MAINPID=")).unwrap().parse().unwrap();
    manager.expect("READY=1");
}

fn stored_for_quic(manager: &Manager) -> usize {
    manager.store.iter().filter(|(name, _)| name.starts_with("corelane.2.quic")).count()
}

on_both_backends!(
    fn twenty_upgrades_under_load_lose_no_request(backend: Backend) {
        const SIZE: usize = 64 * WINDOW;
        let mut service = start(backend, &[]);
        let (address, first) = (service.address(), service.pid);
        let mut downloader = Connection::open(address);
        let mut download = downloader.send("GET", &format!("/bytes/{SIZE}"), "").unwrap();
        download.expect_ok().unwrap();

        let (load, mut downloaded) = (load(address), 0);
        for _ in 0..5 {
            let mut old = Vec::new();
            for _ in 0..4 {
                load.advance();
                old.push(service.pid);
                service.upgrade();
                assert_eq!(Connection::open(address).pid(), service.pid);
                downloaded += download.read(WINDOW).unwrap().len();
            }
            old.into_iter().filter(|&pid| pid != first).for_each(await_end);
        }
        load.expect_no_failure();
        // At most six processes have been alive at once.
        expect_udp_sockets(address, 6..=12);

        assert!(is_alive(first));
        assert_eq!(downloaded + download.read(usize::MAX).unwrap().len(), SIZE);
        drop(downloader);
        assert!(service.wait().success());
        service.expect_no_warning();
    }

    fn the_number_of_workers_may_change(backend: Backend) {
        let mut service = start(backend, &[]);
        let address = service.address();
        let (load, upload) = (load(address), Upload::begin(address));
        // The first process keeps the first two places. The others take 2 to 5, 6 to 8, 2, 3 to 7, and 8 to 9.
        for (round, workers) in [4, 3, 1, 5, 2].into_iter().enumerate() {
            let old = service.pid;
            install_with(&service, &format!("CORELANE_WORKERS={workers}"));
            service.upgrade();
            eventually("every worker answers", || {
                let requests = samples(service.admin(), "corelane_requests_total");
                requests.len() == workers && requests.iter().all(|&count| count > 0.0)
            });
            if round > 0 {
                await_end(old);
            }
        }
        upload.finish();
        load.expect_no_failure();
        expect_udp_sockets(address, 10..=10);
    }

    fn a_failed_upgrade_changes_nothing(backend: Backend) {
        let mut service = start(backend, &[]);
        let address = service.address();
        let (load, mut kept) = (load(address), Connection::open(address));
        kept.pid();
        for (script, why) in [
            ("exit 3", "exited with status 3"),
            // This one has bound sockets of its own when it fails.
            ("CORELANE_CPUS=1022-1023 exec \"$ECHO\"", "cannot pin a worker"),
            ("unset CORELANE_TLS_CERT CORELANE_TLS_KEY; exec \"$ECHO\"", "give a certificate"),
        ] {
            service.install(script);
            assert_has(&service.fail_to_upgrade(), why);
            assert_eq!([kept.pid(), Connection::open(address).pid()], [service.pid; 2]);
            expect_udp_sockets(address, 2..=2);
            load.advance();
        }
        service.link(echo());
        service.upgrade();
        assert_eq!(Connection::open(address).pid(), service.pid);
        load.expect_no_failure();
    }

    fn a_drain_finishes_a_request_and_sends_goaway(backend: Backend) {
        let mut service = start(backend, &[]);
        let upload = Upload::begin(service.address());
        let mut idle = Connection::open(service.address());
        idle.pid();
        service.signal("TERM");
        eventually("GOAWAY comes", || match idle.try_pid() {
            Err(h3::error::StreamError::RemoteClosing) => true,
            answer => answer.map(|_| false).unwrap(),
        });
        drop(idle);
        upload.finish();
        assert!(service.wait().success());
        assert!(!service.log().contains("did not finish"));
    }

    fn a_client_of_a_process_that_has_crashed_gets_a_reset(backend: Backend) {
        let mut service = Service::new();
        let mut manager = Manager::new(&service);
        manager.start(&mut service, &variables(backend, &[]));
        let address = service.address();
        upgrade_under(&mut manager, &mut service);
        let mut of_crashed = Connection::open(address);
        assert_eq!(of_crashed.pid(), service.pid);
        // Two banks and the secret.
        assert_eq!(stored_for_quic(&manager), 5);

        service.kill();
        await_end(service.pid);
        let newcomer = thread::spawn(move || Connection::open(address).pid());
        manager.store.reverse();
        manager.start(&mut service, &variables(backend, &[("CORELANE_WORKERS", "3")]));
        of_crashed.expect_stateless_reset();
        assert_eq!(newcomer.join().unwrap(), service.pid);
        load(address).expect_no_failure();
        assert_eq!(stored_for_quic(&manager), 5);
        expect_udp_sockets(address, 4..=4);
    }

    fn a_client_that_comes_during_a_restart_is_served(backend: Backend) {
        let mut service = Service::new();
        let mut manager = Manager::new(&service);
        manager.start(&mut service, &variables(backend, &[]));
        let address = service.address();
        let upload = Upload::begin(address);
        service.signal("TERM");
        manager.expect("STOPPING=1");
        upload.finish();
        assert!(service.wait().success());

        let newcomer = thread::spawn(move || Connection::open(address).pid());
        manager.start(&mut service, &variables(backend, &[]));
        assert_eq!(newcomer.join().unwrap(), service.pid);
        expect_udp_sockets(address, 2..=2);
    }
);

#[test]
fn an_upgrade_turns_it_on_and_off() {
    let mut service = start(Backend::Epoll, &[("CORELANE_HTTP3", "off")]);
    let address = service.address();
    let turn = |service: &mut Service, value: &str| {
        install_with(service, &format!("CORELANE_HTTP3={value}"));
        service.upgrade();
        // The old process may take one more connection over TCP.
        eventually("Alt-Svc follows", || alt_svc(address).is_some() == (value == "on"));
    };
    assert_eq!(alt_svc(address), None);
    expect_udp_sockets(address, 0..=0);
    turn(&mut service, "on");
    let upload = Upload::begin(address);

    // The process with the upload still has the port.
    turn(&mut service, "off");
    turn(&mut service, "off");
    turn(&mut service, "on");
    assert_eq!(Connection::open(address).pid(), service.pid);
    turn(&mut service, "off");
    upload.finish();
    expect_udp_sockets(address, 0..=0);
    turn(&mut service, "on");
    assert_eq!(Connection::open(address).pid(), service.pid);
}

#[test]
fn the_store_keeps_no_socket_that_the_settings_do_not_want() {
    let mut service = Service::new();
    let mut manager = Manager::new(&service);
    manager.start(&mut service, &variables(Backend::Epoll, &[]));
    let address = service.address();
    install_with(&service, "CORELANE_HTTP3=off");
    upgrade_under(&mut manager, &mut service);
    (0..3).for_each(|_| _ = manager.expect("FDSTOREREMOVE=1"));
    expect_udp_sockets(address, 0..=0);

    for (value, stored) in [("on", 3), ("off", 0)] {
        service.kill();
        await_end(service.pid);
        manager.start(&mut service, &variables(Backend::Epoll, &[("CORELANE_HTTP3", value)]));
        assert_eq!(stored_for_quic(&manager), stored);
    }
    expect_udp_sockets(address, 0..=0);
}

#[test]
fn a_store_that_is_too_small_gets_the_listeners_first() {
    let mut service = Service::new();
    let mut manager = Manager::new(&service);
    manager.start(&mut service, &variables(Backend::Epoll, &[]));
    let is_for_quic = manager.store.iter().map(|(name, _)| name.starts_with("corelane.2.quic"));
    assert_eq!(Vec::from_iter(is_for_quic), [false, false, true, true, true]);
}

#[test]
fn a_group_that_the_store_has_lost_a_socket_of_is_bound_anew() {
    let mut service = Service::new();
    let mut manager = Manager::new(&service);
    let variables = variables(Backend::Epoll, &[("CORELANE_WORKERS", "3")]);
    manager.start(&mut service, &variables);
    service.kill();
    manager.store.retain(|(name, _)| !name.starts_with("corelane.2.quic.named.0.0."));
    assert_eq!(stored_for_quic(&manager), 3);
    manager.start(&mut service, &variables);
    load(service.address()).expect_no_failure();
    assert_eq!(stored_for_quic(&manager), 4);
    expect_udp_sockets(service.address(), 3..=3);
}

#[test]
fn the_server_binds_udp_beside_a_socket_unit() {
    let mut service = Service::new();
    let mut manager = Manager::new(&service);
    let address = manager.activate("corelane.socket");
    manager.start(&mut service, &variables(Backend::Epoll, &[]));
    let upload = Upload::begin(address);
    upgrade_under(&mut manager, &mut service);
    upload.finish();
    assert_has(&alt_svc(address).unwrap(), &format!("h3=\":{}\"", address.port()));
    assert_eq!(Connection::open(address).pid(), service.pid);
}

#[test]
fn a_second_server_cannot_join_the_port() {
    let start_second = |address: SocketAddr| {
        let mut second = Service::new();
        let listen = address.to_string();
        let variables = variables(Backend::Epoll, &[("CORELANE_LISTEN", &listen)]);
        second.spawn(second.command().envs(variables));
        assert_eq!(second.wait().code(), Some(1));
        second.log()
    };
    let mut service = start(Backend::Epoll, &[]);
    let (address, upload) = (service.address(), Upload::begin(service.address()));
    assert_has(&start_second(address), "address in use");

    // A drain gives up the TCP port at once.
    service.signal("TERM");
    eventually("TCP is refused", || std::net::TcpStream::connect(address).is_err());
    let log = start_second(address);
    assert_has(&log, &format!("HTTP/3 on UDP {address}: address in use"));
    assert_has(&log, "A server that drains keeps its UDP port until it exits");
    expect_udp_sockets(address, 2..=2);
    upload.finish();
    assert!(service.wait().success());

    // Nor does it join another program that would let it.
    let other = Socket::new(Domain::IPV4, Type::DGRAM, None).unwrap();
    other.set_reuse_port(true).unwrap();
    other.bind(&address.into()).unwrap();
    assert_has(&start_second(address), "address in use");
}

#[test]
fn a_client_out_of_reach_holds_up_no_upgrade_and_then_gets_a_reset() {
    let limits = [("CORELANE_DRAIN_GRACE", "100ms"), ("CORELANE_WRITE_TIMEOUT", "10s")];
    let mut service = start(Backend::Epoll, &limits);
    let relay = Relay::to(service.address());
    let mut connection = Connection::open(relay.address);
    connection.pid();
    // The old process would wait for an acknowledgement that has not passed.
    thread::sleep(Duration::from_millis(300));
    relay.lead_to(&[]);
    service.upgrade();
    assert!(service.wait().success());
    relay.lead_to(&[service.address()]);
    connection.expect_stateless_reset();
}

#[test]
fn a_packet_that_is_copied_to_another_address_ends_no_connection() {
    let service = start(Backend::Epoll, &[("CORELANE_LISTEN", "127.0.0.1:0,127.0.0.2:0")]);
    let line = service.await_log("listening on ", 1);
    let other = line.split([' ', ',', ';']).find(|word| word.starts_with("127.0.0.2:")).unwrap();
    let relay = Relay::to(service.address());
    let mut connection = Connection::open(relay.address);
    connection.pid();
    relay.lead_to(&[other.parse().unwrap(), service.address()]);
    (0..50).for_each(|_| assert_eq!(connection.pid(), service.pid));
}

#[test]
fn a_process_counts_only_its_own_dropped_datagrams() {
    let mut service = start(Backend::Epoll, &[("CORELANE_WORKERS", "1")]);
    let (address, admin) = (service.address(), service.admin());
    service.signal("STOP");
    let sender = UdpSocket::bind("127.0.0.1:0").unwrap();
    eventually("the buffer overflows", || {
        (0..50).for_each(|_| _ = sender.send_to(&[0; 60_000], address).unwrap());
        let table = fs::read_to_string("/proc/net/udp").unwrap();
        let row = table.lines().find(|row| row.contains(&format!(":{:04X} ", address.port())));
        row.is_some_and(|row| row.split_whitespace().last() != Some("0"))
    });
    service.signal("CONT");
    assert!(metric(admin, "corelane_udp_dropped_total") > 0.0);
    for _ in 0..2 {
        let old = service.pid;
        service.upgrade();
        await_end(old);
    }
    // The third process reads the socket of the first.
    expect_udp_sockets(address, 2..=2);
    assert_eq!(metric(admin, "corelane_udp_dropped_total"), 0.0);
}
