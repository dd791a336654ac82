//! Which CPUs a worker, and the threads that it starts, may run on.

use corelane::internal::with_variables;
use corelane::{Router, Server, Steering};
use serde_json::{Value, json};

use crate::common::{self, Client, cannot_run, on_both_backends};

fn allowed_cpus() -> Vec<usize> {
    core_affinity::get_core_ids().unwrap().into_iter().map(|core| core.id).collect()
}

/// The CPUs of the process, if there are enough of them to tell pinned from unpinned.
fn several_cpus() -> Option<Vec<usize>> {
    let cpus = allowed_cpus();
    if cpus.len() < 2 {
        cannot_run("it needs two CPUs");
        return None;
    }
    Some(cpus)
}

/// The CPUs of a thread that is started with the router, and of one that a handler starts.
fn observe(server: Server) -> Value {
    let of_new_thread = || std::thread::spawn(allowed_cpus).join().unwrap();
    let server = server.start(move |worker| {
        let (of_router, cpu) = (of_new_thread(), worker.cpu());
        Router::new().get("/", move |_req, reply| {
            reply.json(&json!({ "router": of_router, "handler": of_new_thread(), "cpu": cpu }))
        })
    });
    let server = server.unwrap();
    Client::connect(server.local_addr()).get("/").json()
}

on_both_backends!(
    fn a_worker_is_pinned_after_its_router_is_built(backend: Backend) {
        let Some(all) = several_cpus() else { return };
        let seen = observe(common::server(backend).cpus([all[1]]));
        assert_eq!(seen, json!({ "router": all, "handler": [all[1]], "cpu": all[1] }));
    }

    fn with_pinning_off_a_handlers_threads_get_every_cpu(backend: Backend) {
        let Some(all) = several_cpus() else { return };
        let server = common::server(backend).workers(all.len());
        let by_variable = with_variables(server.clone(), [("CORELANE_PIN".into(), "off".into())]);
        for server in [by_variable.unwrap(), server.cpus(all.clone()).pin(false)] {
            assert_eq!(observe(server), json!({ "router": all, "handler": all, "cpu": null }));
        }
    }

    fn steering_by_cpu_is_refused_with_pinning_off(backend: Backend) {
        let server = common::server(backend).workers(2).cpus([0, 1]).pin(false);
        let error = server.steering(Steering::Cpu).start(|_| Router::new()).unwrap_err();
        assert!(error.to_string().contains("leave pinning on"), "{error}");
    }
);
