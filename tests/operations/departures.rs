//! What a process does about clients that leave an async handler.

use corelane::Backend;

use crate::common::{Client, Process, cannot_run, eventually, example, on_both_backends};
use crate::service::{Service, metric};

on_both_backends!(
    fn the_variable_decides_whether_a_half_closed_client_is_answered(backend: Backend) {
        half_close(backend)
    }
    fn half_closed_connections_give_way_when_descriptors_run_out(backend: Backend) {
        crowd(backend)
    }
    fn they_also_give_way_to_the_clients_of_another_worker(backend: Backend) {
        other_worker(backend)
    }
);

fn half_close(backend: Backend) {
    for (value, path, status) in [("off", "/sleep/200", Some(200)), ("on", "/sleep/10000", None)] {
        let mut command = example("async_service");
        command.env("CORELANE_BACKEND", backend.to_string()).env("CORELANE_CANCEL_ON_CLOSE", value);
        let server = Process::start(&mut command);
        let mut client = server.connect();
        client.send(format!("GET {path} HTTP/1.1\r\nHost: a\r\n\r\n")).half_close();
        match status {
            Some(status) => assert_eq!(client.response().status, status),
            None => client.expect_close(),
        }
    }
}

/// A service with descriptors for some 50 connections.
fn cramped(backend: Backend, variables: &[(&str, &str)]) -> Service {
    let mut service = Service::new();
    service.install(r#"ulimit -n 80 && exec "$PROGRAM""#);
    let mut command = service.command();
    command.env("PROGRAM", example("async_service").get_program());
    service.start(command.env("CORELANE_BACKEND", backend.to_string()).envs(variables.to_vec()));
    service
}

fn abandon_requests(service: &Service, count: usize) {
    let address = service.address();
    for _ in 0..count {
        Client::connect(address).send("GET /sleep/60000 HTTP/1.1\r\nHost: a\r\n\r\n");
    }
}

fn crowd(backend: Backend) {
    for workers in ["1", "2"] {
        let service = cramped(backend, &[("CORELANE_WORKERS", workers)]);
        abandon_requests(&service, 800);
        assert_eq!(service.get("/").status, 200);
    }
}

fn other_worker(backend: Backend) {
    let [first, second, ..] = core_affinity::get_core_ids().unwrap()[..] else {
        return cannot_run("steering needs two CPUs");
    };
    let cpus = format!("{},{}", first.id, second.id);
    let variables =
        [("CORELANE_WORKERS", "2"), ("CORELANE_CPUS", &cpus), ("CORELANE_STEERING", "cpu")];
    let service = cramped(backend, &variables);
    // On loopback a connection is steered to its client's CPU.
    let clients = std::thread::spawn(move || {
        assert!(core_affinity::set_for_current(first));
        abandon_requests(&service, 100);
        eventually("all are accepted", || {
            metric(service.admin(), "corelane_connections_accepted_total") == 100.0
        });
        assert!(core_affinity::set_for_current(second));
        let mut clients = [(); 8].map(|()| Client::connect(service.address()));
        for client in &mut clients {
            assert_eq!(client.get("/").status, 200);
        }
    });
    clients.join().unwrap();
}
