//! The examples, each in a process of its own.

#[cfg(feature = "tokio")]
mod on_tokio;

use crate::common::{Process, example, on_both_backends};

on_both_backends!(
    fn json_server_follows_techempowers_rules(backend: Backend) {
        let server =
            Process::start(example("json_server").env("CORELANE_BACKEND", backend.to_string()));
        let mut client = server.connect();
        for (path, kind, body) in [
            ("/json", "application/json", r#"{"message":"Hello, World!"}"#),
            ("/plaintext", "text/plain", "Hello, World!"),
        ] {
            let response = client.get(path);
            assert_eq!(response.text(), body);
            assert!(response.header("content-type").unwrap().starts_with(kind));
            assert!(
                ["server", "date", "content-length"].iter().all(|it| response.header(it).is_some())
            );
        }
    }

    fn an_example_drains_on_sigterm_and_on_ctrl_c(backend: Backend) {
        for signal in ["TERM", "INT"] {
            let mut server =
                Process::start(example("echo").env("CORELANE_BACKEND", backend.to_string()));
            let mut client = server.connect();
            let head =
                "POST / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n";
            assert_eq!(client.send(head).response().status, 100);
            server.signal(signal);
            crate::common::eventually("the drain", || {
                std::net::TcpStream::connect(server.address).is_err()
            });
            assert_eq!(client.send("ok").response().text(), "ok");
            drop(client);
            assert!(server.wait().success());
        }
    }
);

#[test]
fn echo_has_its_routes() {
    let server = Process::start(&mut example("echo"));
    let mut client = server.connect();
    assert_eq!(client.post("/", "a").text(), "a");
    assert_eq!(client.post("/echo", "b").text(), "b");
    assert_eq!(client.post("/json", "[ 1.1, true ]").text(), "[1.1,true]");
    assert_eq!(client.get("/bytes/100000").body.len(), 100_000);
    let statuses =
        ["/status/418", "/status/99", "/bytes/67108865", "/panic"].map(|it| client.get(it).status);
    assert_eq!(statuses, [418, 400, 400, 500]);

    let mut seen = client
        .send("PUT /inspect?a=1 HTTP/1.1\r\nHost: h\r\nX: 1\r\nx: 2\r\n\r\n")
        .response()
        .json();
    assert!(seen["cpu"].take().is_u64());
    let peer = client.stream().local_addr().unwrap();
    let expected = serde_json::json!({
        "method": "PUT", "path": "/inspect", "query": "a=1", "headers": {"host": "h", "x": "1, 2"},
        "peer": peer, "cpu": null, "pid": server.id(),
    });
    assert_eq!(seen, expected);
}
