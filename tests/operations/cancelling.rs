//! `CORELANE_CANCEL_ON_CLOSE`.

use corelane::Backend;

use crate::common::{Process, example, on_both_backends};

on_both_backends! {
    fn the_variable_decides_whether_a_half_closed_client_is_answered(backend) { half_close(backend) }
}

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
