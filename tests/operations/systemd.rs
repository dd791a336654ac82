//! The service manager's protocol, with the test in systemd's place.

use std::net::{Shutdown, TcpListener};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use corelane::internal::receive_message;
use socket2::{Domain, SockAddr, Socket, Type};

use crate::common::{Client, PATIENCE, eventually, on_both_backends};
use crate::service::{Service, assert_has, metric, samples};

pub struct Manager {
    socket: Socket,
    name: String,
    pub store: Vec<(String, Socket)>,
}

impl Manager {
    pub fn new(service: &Service) -> Self {
        Self::at(service.path("notify").to_str().unwrap())
    }

    fn at(name: &str) -> Self {
        let socket = Socket::new(Domain::UNIX, Type::DGRAM, None).unwrap();
        socket.bind(&SockAddr::unix(name.replacen('@', "\0", 1)).unwrap()).unwrap();
        Self { socket, name: name.to_owned(), store: Vec::new() }
    }

    fn next(&mut self, within: Duration) -> Option<String> {
        self.socket.set_read_timeout(Some(within)).unwrap();
        let (message, fd) = receive_message(&self.socket).ok()?;
        let name = message.lines().find_map(|line| line.strip_prefix("FDNAME="));
        if message.starts_with("FDSTORE=1\n") {
            self.store.push((name.unwrap().to_owned(), fd.unwrap().into()));
        } else if message.starts_with("FDSTOREREMOVE=1\n") {
            self.store.retain(|(it, _)| Some(&**it) != name);
        }
        Some(message)
    }

    /// Reads up to the message that has this line, and returns it.
    #[track_caller]
    pub fn expect(&mut self, line: &str) -> String {
        let mut messages = std::iter::from_fn(|| self.next(PATIENCE));
        messages.find(|message| message.lines().any(|it| it == line)).expect(line)
    }

    /// A command for the service, which gets what is in the store.
    fn command(&self, service: &Service) -> Command {
        let mut command = service.command();
        command.env("NOTIFY_SOCKET", &self.name).env("CORELANE_ADMIN", "off");
        let names = Vec::from_iter(self.store.iter().map(|(name, _)| &**name));
        command.env("LISTEN_FDS", names.len().to_string()).env("LISTEN_FDNAMES", names.join(":"));
        pass_from_3_on(&mut command, self.store.iter().map(|it| it.1.as_raw_fd()).collect());
        let pass = if names.is_empty() { "" } else { "LISTEN_PID=$$" };
        let run = "WATCHDOG_PID=$$ exec \"$0\" >/dev/null";
        service.install(&format!("ln -sf \"$ECHO\" \"$0\" && {pass} {run}"));
        command
    }

    /// Starts the service, and returns the message that says that it is ready.
    #[track_caller]
    pub fn start(&mut self, service: &mut Service, variables: &[(&str, &str)]) -> String {
        service.spawn(self.command(service).envs(variables.iter().copied()));
        self.expect("READY=1")
    }

    /// Adds a socket as a socket unit would.
    pub fn activate(&mut self, name: &str) -> std::net::SocketAddr {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        self.store.push((name.to_owned(), listener.into()));
        address
    }
}

/// Gives the command's process `descriptors` as 3, 4 and so on. They have to be open when it is spawned.
#[allow(unsafe_code, reason = "the standard library passes only three descriptors")]
fn pass_from_3_on(command: &mut Command, mut descriptors: Vec<RawFd>) {
    let beyond = 3 + descriptors.len() as RawFd;
    // SAFETY: between fork and exec this only copies descriptors, and allocates nothing.
    unsafe {
        command.pre_exec(move || {
            for fd in &mut descriptors {
                *fd = libc::fcntl(*fd, libc::F_DUPFD_CLOEXEC, beyond);
            }
            let is_passed = descriptors.iter().zip(3..).all(|(&fd, to)| libc::dup2(fd, to) == to);
            if is_passed { Ok(()) } else { Err(std::io::Error::last_os_error()) }
        });
    }
}

fn managed(variables: &[(&str, &str)]) -> (Service, Manager) {
    let mut service = Service::new();
    let mut manager = Manager::new(&service);
    manager.start(&mut service, variables);
    (service, manager)
}

#[test]
fn it_reports_ready_and_then_stopping() {
    let mut service = Service::new();
    let mut manager = Manager::at(&format!("@{}", service.path("abstract").display()));
    let ready = manager.start(&mut service, &[]);
    assert_has(&ready, &format!("STATUS=listening on {}", service.address()));
    assert_eq!(service.get("/").status, 200);
    service.signal("TERM");
    assert_has(&manager.expect("STOPPING=1"), "EXTEND_TIMEOUT_USEC=");
    assert!(service.wait().success());
}

#[test]
fn a_start_that_fails_is_never_ready() {
    let mut service = Service::new();
    let mut manager = Manager::new(&service);
    service.spawn(manager.command(&service).env("CORELANE_CPUS", "1023"));
    assert!(manager.next(PATIENCE).unwrap().starts_with("STATUS=cannot start: cannot pin"));
    assert!(!service.wait().success());
    assert_eq!(manager.next(Duration::from_millis(1)), None);
}

#[test]
fn an_upgrade_names_the_new_main_process_which_then_feeds_the_watchdog() {
    let (mut service, mut manager) = managed(&[("WATCHDOG_USEC", "4000000")]);
    service.install("exit 3");
    service.signal("USR2");
    assert_has(&manager.expect("RELOADING=1"), "MONOTONIC_USEC=");
    let failed = manager.expect("READY=1");
    assert!(failed.contains("STATUS=upgrade failed") && !failed.contains("MAINPID"));

    service.link(crate::service::echo());
    let old = service.pid;
    service.signal("USR2");
    let ready = manager.expect("READY=1");
    service.pid =
        ready.lines().find_map(|it| it.strip_prefix("MAINPID=")).unwrap().parse().unwrap();
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", service.pid)).unwrap();
    assert_ne!(stat.split(' ').nth(3), Some(&*old.to_string()), "systemd has to be its parent");
    assert_has(&manager.next(PATIENCE).unwrap(), "READY=1");
    assert!(service.wait().success());
    for _ in 0..3 {
        assert_eq!(manager.next(PATIENCE).unwrap(), "WATCHDOG=1\n");
    }
    assert_eq!((service.serving_pid(), manager.store.len()), (service.pid, 1));
}

#[test]
fn one_blocked_worker_starves_the_watchdog() {
    let (service, mut manager) = managed(&[("WATCHDOG_USEC", "200000"), ("CORELANE_WORKERS", "2")]);
    (0..3).for_each(|_| _ = manager.expect("WATCHDOG=1"));
    let mut client = Client::connect(service.address());
    client.send("GET /block/60000 HTTP/1.1\r\nHost: test\r\n\r\n");
    eventually("the feeding ends", || manager.next(Duration::from_secs(1)).is_none());
    service.await_log("has not turned", 1);
}

#[test]
fn stored_listeners_come_back_in_their_order() {
    let cpus = core_affinity::get_core_ids().unwrap();
    let [a, b, ..] = cpus[..] else { return crate::common::cannot_run("it needs two CPUs") };
    let list = format!("{},{}", a.id, b.id);
    let steered =
        [("CORELANE_WORKERS", "2"), ("CORELANE_CPUS", &list), ("CORELANE_STEERING", "cpu")];
    let (mut service, mut manager) = managed(&steered);
    service.kill();
    manager.store.reverse();
    manager.start(&mut service, &steered);
    service.upgrade();
    service.wait();
    for cpu in [a, b, a, b] {
        let address = service.address();
        let ask = move || {
            assert!(core_affinity::set_for_current(cpu));
            Client::connect(address).get("/inspect").json()
        };
        assert_eq!(std::thread::spawn(ask).join().unwrap()["cpu"], cpu.id);
    }
}

#[test]
fn a_stored_listener_that_is_in_the_way_is_given_up() {
    let (mut service, mut manager) = managed(&[]);
    let (address, stored) = (service.address(), manager.store[0].0.clone());
    service.kill();
    manager.start(&mut service, &[("CORELANE_LISTEN", &address.to_string())]);
    assert_eq!(Client::connect(address).get("/").status, 200);
    assert!(manager.store.len() == 1 && manager.store[0].0 != stored);
}

#[test]
fn a_listener_that_a_later_version_has_stored_is_given_up() {
    let mut service = Service::new();
    let mut manager = Manager::new(&service);
    let address = manager.activate("corelane.2.unknown");
    manager.start(&mut service, &[]);
    assert_ne!(service.address(), address);
    assert!(manager.store.iter().all(|(name, _)| name.starts_with("corelane.1.")));
}

on_both_backends!(
    fn a_connection_waits_out_a_crash(backend: Backend) {
        let backend = backend.to_string();
        let (mut service, mut manager) = managed(&[("CORELANE_BACKEND", &backend)]);
        let address = service.address();
        service.kill();
        let mut client = Client::connect(address);
        client.send("GET /status/201 HTTP/1.1\r\nHost: test\r\n\r\n");
        manager.start(&mut service, &[("CORELANE_BACKEND", &backend), ("CORELANE_WORKERS", "2")]);
        assert_eq!((client.response().status, service.address()), (201, address));
        assert_eq!(manager.store.len(), 2);
    }

    fn activated_sockets_are_served_and_survive_an_upgrade(backend: Backend) {
        let mut service = Service::new();
        let mut manager = Manager::new(&service);
        let (address, admin) = (manager.activate("corelane.socket"), manager.activate("admin"));
        let mut first = Client::connect(address);
        let backend = backend.to_string();
        manager.start(&mut service, &[("CORELANE_BACKEND", &backend), ("CORELANE_WORKERS", "3")]);
        assert_eq!(first.get("/").status, 200);
        assert_eq!(metric(admin, "corelane_requests_total"), 1.0);
        drop(first);

        service.upgrade();
        service.wait();
        assert_eq!((service.address(), service.serving_pid()), (address, service.pid));
        assert_eq!(samples(admin, "corelane_requests_total").len(), 3);
        assert_eq!(manager.store.len(), 2, "a unit's sockets are not stored");
    }

    fn a_dead_listener_ends_the_process_with_an_error(backend: Backend) {
        let backend = backend.to_string();
        let variables = [("CORELANE_BACKEND", &*backend), ("CORELANE_WORKERS", "2")];
        let (mut service, manager) = managed(&variables);
        manager.store[1].1.shutdown(Shutdown::Both).unwrap();
        assert_eq!(service.wait().code(), Some(1));
        assert_has(&service.log(), "a listener is dead");
    }
);
