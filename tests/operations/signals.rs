//! The signals that renewal hooks, logrotate and container runtimes send, and the death of the process.

use std::fs;

use crate::common::{Client, eventually, on_both_backends};
use crate::service::Service;

on_both_backends!(
    fn sighup_and_sigusr1_reopen_the_log_and_lose_nothing(backend: Backend) {
        let mut service = Service::new();
        let log = service.path("access");
        let mut command = service.command();
        command.env("CORELANE_BACKEND", backend.to_string()).env("CORELANE_ACCESS_LOG", &log);
        service.start(&mut command);
        for (count, signal) in [(1, "HUP"), (2, "USR1")] {
            let mut client = Client::connect(service.address());
            client
                .send(format!("POST /?{signal} HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\n"));
            fs::rename(&log, service.path("rotated")).unwrap();
            service.signal(signal);
            service.await_log("reopening the access log", count);
            let response = client.send("hi").response();
            assert_eq!((response.text(), response.header("connection")), ("hi", None));
            eventually("the new log has the request", || {
                fs::read_to_string(&log).is_ok_and(|lines| lines.contains(signal))
            });
        }
        assert_eq!((service.serving_pid(), service.status_of("/ready")), (service.pid, 200));
    }

    fn sigquit_drains(backend: Backend) {
        let mut service = Service::with(&[("CORELANE_BACKEND", &backend.to_string())]);
        let mut client = Client::connect(service.address());
        client.send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\n");
        service.signal("QUIT");
        service.await_log("draining", 1);
        assert_eq!(client.send("hi").response().text(), "hi");
        drop(client);
        assert!(service.wait().success());
    }

    #[cfg(feature = "tokio")]
    fn a_crash_resets_an_http_10_stream(backend: Backend) {
        use std::io::{ErrorKind, Read, Write};
        use std::os::unix::net::UnixStream;

        fn begin(mut client: Client<impl Read + Write + 'static>) -> Box<dyn Read> {
            client.send("GET /events HTTP/1.0\r\n\r\n").head();
            // The second event shows that the turn which sent the head is over.
            client.0.read_exact(&mut [0; "data: tick 0\n\n".len() + 1]).unwrap();
            Box::new(client.0)
        }
        let mut service = Service::new();
        service.link(crate::common::example("async_service").get_program().into());
        let listen = format!("127.0.0.1:0,unix:{}", service.path("http").display());
        let mut command = service.command();
        command.env("CORELANE_BACKEND", backend.to_string()).env("CORELANE_LISTEN", listen);
        service.start(&mut command);
        let unix = UnixStream::connect(service.path("http")).unwrap();
        let streams = [begin(Client::connect(service.address())), begin(Client::over(unix))];
        service.kill();
        for mut stream in streams {
            let ending = stream.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
            assert_eq!(ending, Err(ErrorKind::ConnectionReset));
        }
    }
);

/// Files that have not changed are read again only on such an order.
#[cfg(feature = "tls")]
#[test]
fn sighup_and_sigusr1_reload_the_certificate() {
    let pem = |name| format!("{}/tests/fixtures/tls/{name}.pem", env!("CARGO_MANIFEST_DIR"));
    let service =
        Service::with(&[("CORELANE_TLS_CERT", &pem("ec")), ("CORELANE_TLS_KEY", &pem("ec-key"))]);
    for (count, signal) in [(1, "HUP"), (2, "USR1")] {
        service.signal(signal);
        service.await_log("loaded the certificate in", count);
    }
}
