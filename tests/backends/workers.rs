use std::cell::Cell;
use std::collections::BTreeSet;
use std::net::{SocketAddr, TcpListener};

use core_affinity::CoreId;
use corelane::{Backend, Router, Server, ServerErrorKind, ServerHandle, Steering};

use crate::common::{self, Client, cannot_run, on_both_backends};

fn start(server: Server) -> Result<ServerHandle, corelane::ServerError> {
    server.start(|worker| {
        let (index, calls) = (worker.index(), Cell::new(0));
        Router::new()
            .get("/worker", move |_req, reply| reply.display(index))
            .get("/calls", move |_req, reply| reply.display(calls.replace(calls.get() + 1)))
            .get("/cpus", |_req, reply| reply.display(format_args!("{:?}", allowed_cpus())))
            .get("/peer", |req, reply| reply.json(&req.peer_addr()))
    })
}

fn allowed_cpus() -> Vec<usize> {
    core_affinity::get_core_ids().unwrap().into_iter().map(|core| core.id).collect()
}

fn bare(backend: Backend) -> Server {
    Server::new().backend(backend).limits(|_| common::limits())
}

/// The distinct answers to connections from `cpu`, which on loopback is also where they arrive.
fn answers_from(cpu: usize, address: SocketAddr, path: &'static str) -> Vec<String> {
    let connect = move || {
        assert!(core_affinity::set_for_current(CoreId { id: cpu }));
        (0..40)
            .map(|_| Client::connect(address).get(path).text().to_owned())
            .collect::<BTreeSet<_>>()
    };
    std::thread::spawn(connect).join().unwrap().into_iter().collect()
}

on_both_backends!(
    fn steering_serves_a_connection_on_the_cpu_that_received_it(backend: Backend) {
        let mut cpus = allowed_cpus();
        cpus.truncate(8);
        if cpus.len() < 2 {
            return cannot_run("steering needs two CPUs");
        }
        for order in [cpus.clone(), cpus.iter().rev().copied().collect()] {
            let server = bare(backend).listen("127.0.0.1:0").listen("127.0.0.2:0").cpus(order);
            let server = start(server.steering(Steering::Cpu)).unwrap();
            for (&cpu, &address) in
                cpus.iter().flat_map(|cpu| server.local_addrs().iter().map(move |it| (cpu, it)))
            {
                // On a busy machine a worker may seem blocked, and then another takes its connection.
                common::eventually("one CPU serves all forty", || {
                    answers_from(cpu, address, "/cpus") == [format!("[{cpu}]")]
                });
            }
        }
    }

    fn without_steering_every_worker_gets_connections_from_one_cpu(backend: Backend) {
        let cpus = allowed_cpus();
        let count = cpus.len().min(2);
        for steering in [Steering::Off, Steering::Auto] {
            let server =
                common::server(backend).workers(count).cpus(cpus.clone()).steering(steering);
            assert_eq!(
                answers_from(cpus[0], start(server).as_ref().unwrap().local_addr(), "/worker")
                    .len(),
                count
            );
        }
    }

    fn each_worker_has_state_of_its_own(backend: Backend) {
        let server = start(common::server(backend).workers(3)).unwrap();
        let mut calls = [0; 3];
        for _ in 0..90 {
            let mut client = Client::connect(server.local_addr());
            let worker: usize = client.get("/worker").text().parse().unwrap();
            assert_eq!(client.get("/calls").text(), calls[worker].to_string());
            calls[worker] += 1;
        }
        assert!(!calls.contains(&0));
    }

    fn a_second_server_on_the_same_port_gets_address_in_use(backend: Backend) {
        let first = start(common::server(backend).workers(2)).unwrap();
        let address = first.local_addr();
        let error = start(bare(backend).listen(address).workers(2)).unwrap_err();
        assert_eq!(error.kind(), ServerErrorKind::AddressInUse);
        assert!(error.to_string().contains("address in use"));
        Client::connect(address).get("/worker");
        first.shutdown().unwrap();
        assert_eq!(start(bare(backend).listen(address)).unwrap().local_addr(), address);
    }

    fn ipv4_and_ipv6_clients_are_seen_with_their_own_address(backend: Backend) {
        if TcpListener::bind("[::1]:0").is_err() {
            return cannot_run("loopback has no IPv6");
        }
        let expect_peers = |port: u16| {
            for host in ["127.0.0.1", "[::1]"] {
                let mut client = Client::connect(format!("{host}:{port}").parse().unwrap());
                assert_eq!(
                    client.get("/peer").json(),
                    client.stream().local_addr().unwrap().to_string()
                );
            }
        };
        let dual = start(bare(backend).listen("[::]:0").workers(2)).unwrap();
        let port = dual.local_addr().port();
        expect_peers(port);
        drop(dual);
        let _both =
            start(bare(backend).listen(format!("0.0.0.0:{port}")).listen(format!("[::]:{port}")))
                .unwrap();
        expect_peers(port);
    }
);
