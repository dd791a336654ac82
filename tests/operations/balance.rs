//! Which worker, and which process, gets a new connection.

use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::time::Duration;

use corelane::Backend;
use socket2::{SockAddr, Socket, Type};

use crate::common::{Client, PATIENCE, eventually, on_both_backends};
use crate::service::{Service, metric, samples};

on_both_backends!(
    fn shares_are_even_over_tcp(backend: Backend) {
        even_shares(backend, Listener::Tcp)
    }
    fn shares_are_even_on_a_unix_socket(backend: Backend) {
        even_shares(backend, Listener::Unix)
    }
    fn shares_are_even_under_socket_activation(backend: Backend) {
        even_shares(backend, Listener::Activated)
    }
    fn a_worker_whose_clients_have_left_gets_the_next(backend: Backend) {
        refill(backend)
    }
    fn with_balance_off_the_kernel_chooses(backend: Backend) {
        unbalanced(backend)
    }
    fn new_connections_avoid_a_stuck_predecessor(backend: Backend) {
        stuck_predecessor(backend)
    }
);

#[derive(Clone, Copy, Debug)]
enum Listener {
    Tcp,
    Unix,
    Activated,
}

struct Site {
    service: Service,
    address: SockAddr,
}

impl Site {
    fn start(backend: Backend, listener: Listener, variables: &[(&str, &str)]) -> Self {
        let mut service = Service::new();
        let mut command = service.command();
        command.env("CORELANE_BACKEND", backend.to_string()).envs(variables.iter().copied());
        let path = service.path("socket");
        match listener {
            Listener::Tcp => {}
            Listener::Unix => {
                command.env("CORELANE_LISTEN", format!("unix:{}", path.display()));
            }
            Listener::Activated => {
                let socket = TcpListener::bind("127.0.0.1:0").unwrap();
                command.stdin(OwnedFd::from(socket)).env("LISTEN_FDS", "1");
                service
                    .install(r#"ln -sf "$ECHO" "$0" && LISTEN_PID=$$ exec "$0" 3<&0 </dev/null"#);
            }
        }
        service.start(&mut command);
        let address = match listener {
            Listener::Unix => SockAddr::unix(path).unwrap(),
            Listener::Tcp | Listener::Activated => service.address().into(),
        };
        Self { service, address }
    }

    fn connect(&self) -> Client<Socket> {
        let socket = Socket::new(self.address.domain(), Type::STREAM, None).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.connect(&self.address).unwrap();
        Client::over(socket)
    }

    fn one_by_one(&self, count: usize) -> Vec<Client<Socket>> {
        (0..count).flat_map(|_| self.burst(1)).collect()
    }

    fn burst(&self, count: usize) -> Vec<Client<Socket>> {
        let mut clients: Vec<_> = (0..count).map(|_| self.connect()).collect();
        for client in &mut clients {
            assert_eq!(client.get("/").status, 200);
        }
        clients
    }

    /// Each worker's open connections.
    fn shares(&self) -> Vec<usize> {
        let open = samples(self.service.admin(), "corelane_connections_open");
        open.into_iter().map(|count| count as usize).collect()
    }

    fn await_open(&self, count: usize) {
        eventually("the closes are seen", || {
            metric(self.service.admin(), "corelane_connections_open") == count as f64
        });
    }

    /// A worker that the machine starves for a moment counts as blocked and is passed over, so a
    /// busy machine may need more than one attempt. A server that does not balance fails them all.
    #[track_caller]
    fn expect_even_shares(&self, connect: impl Fn() -> Vec<Client<Socket>>) {
        let mut attempts = Vec::new();
        for _ in 0..4 {
            self.await_open(0);
            let clients = connect();
            let shares = self.shares();
            if shares.iter().all(|&share| share <= clients.len() / shares.len() + 1) {
                return assert_eq!(shares.iter().sum::<usize>(), clients.len());
            }
            attempts.push(shares);
        }
        panic!("the shares are uneven: {attempts:?}");
    }
}

fn even_shares(backend: Backend, listener: Listener) {
    for workers in ["2", "8"] {
        let site = Site::start(backend, listener, &[("CORELANE_WORKERS", workers)]);
        for count in [8, 16, 64] {
            site.expect_even_shares(|| site.one_by_one(count));
            site.expect_even_shares(|| site.burst(count));
        }
    }
}

fn refill(backend: Backend) {
    let site = Site::start(backend, Listener::Tcp, &[("CORELANE_WORKERS", "2")]);
    site.expect_even_shares(|| {
        let mut by_worker = [Vec::new(), Vec::new()];
        for _ in 0..16 {
            let client = site.burst(1);
            let worker = if site.shares()[0] > by_worker[0].len() { 0 } else { 1 };
            by_worker[worker].extend(client);
        }
        let [mut clients, leaving] = by_worker;
        drop(leaving);
        site.await_open(clients.len());
        clients.extend(site.one_by_one(clients.len()));
        clients
    });
}

fn unbalanced(backend: Backend) {
    let variables = [("CORELANE_WORKERS", "8"), ("CORELANE_BALANCE", "off")];
    let site = Site::start(backend, Listener::Tcp, &variables);
    // The kernel's hash gives some worker five or more of sixteen in one attempt out of three.
    eventually("a worker gets far more than its share", || {
        site.await_open(0);
        let _clients = site.one_by_one(16);
        site.shares().into_iter().any(|share| share >= 5)
    });
}

fn stuck_predecessor(backend: Backend) {
    for listener in [Listener::Tcp, Listener::Unix, Listener::Activated] {
        let mut site = Site::start(backend, listener, &[("CORELANE_WORKERS", "2")]);
        // One worker is stuck where it cannot hear of the upgrade, and then the whole process.
        let mut blocker = site.burst(1).remove(0);
        blocker.send("GET /block/60000 HTTP/1.1\r\nHost: a\r\n\r\n");
        std::thread::sleep(Duration::from_millis(100));
        site.service.upgrade();
        site.one_by_one(16);
        site.service.signal_first("STOP");
        for mut client in site.one_by_one(16) {
            assert_eq!(client.get("/inspect").json()["pid"], site.service.pid);
        }
    }
}
