//! The examples that have async handlers.

use std::io::{self, Read, Write};
use std::time::{Duration, Instant};

use corelane::Backend;

use crate::common::head;
use crate::common::{Process, example, on_both_backends};

const MOST_MEMORY: usize = 64_000_000;

fn start(name: &str, backend: Backend) -> Process {
    Process::start(example(name).env("CORELANE_BACKEND", backend.to_string()))
}

on_both_backends!(
    fn async_service_has_its_routes(backend: Backend) {
        let service = start("async_service", backend);
        let mut client = service.connect();
        assert_eq!(client.get("/json").text(), r#"{"message":"Hello, World!"}"#);
        assert_eq!(client.get("/plaintext").text(), "Hello, World!");
        assert!(!client.get("/").body.is_empty());
        assert_eq!(client.post("/", "ignored").body, client.get("/").body);
        assert_eq!(client.post("/count", "four").text(), "4");
        for len in [0, 1, 65_536, 200_001] {
            assert_eq!(client.get(&format!("/stream/{len}")).body.len(), len);
        }
        assert_eq!(client.get("/sleep/soon").status, 400);
        let before = Instant::now();
        assert_eq!(client.get("/sleep/50").status, 200);
        assert!(before.elapsed() >= Duration::from_millis(50));

        let events = client.send(head("GET /events", &[])).head();
        assert_eq!(events.header("content-type"), Some("text/event-stream"));
        for event in ["data: tick 0\n\n", "data: tick 1\n\n"] {
            assert_eq!(client.chunk().unwrap().unwrap(), event.as_bytes());
        }
    }

    fn dynamic_counts_calls_over_all_workers_and_escapes_html(backend: Backend) {
        let mut command = example("dynamic");
        command.env("CORELANE_BACKEND", backend.to_string()).env("CORELANE_WORKERS", "2");
        let service = Process::start(&mut command);
        for calls in 1..=10 {
            let expected =
                serde_json::json!({ "route": "/route99", "rest": "a/b", "calls": calls });
            assert_eq!(service.connect().get("/route99/a/b").json(), expected);
        }
        let mut client = service.connect();
        assert_eq!(client.get("/route999").json()["calls"], 1);
        assert_eq!(client.get("/route1000").status, 404);
        assert_eq!(client.get("/").json().as_array().unwrap().len(), 1000);
        for (accept, is_html) in [
            ("text/html,application/xml;q=0.9,*/*;q=0.8", true),
            ("text/*", true),
            ("*/*", false),
            ("text/html;q=0.5, application/json", false),
        ] {
            let accept = format!("Accept: {accept}");
            let page = client.send(head("GET /route0/%3Cscript%3E", &[&accept])).response();
            assert_eq!(page.header("content-type").unwrap().starts_with("text/html"), is_html);
            assert_eq!(page.text().contains("<code>&lt;script&gt;</code>"), is_html, "{accept}");
            assert_eq!(page.header("vary"), Some("Accept"));
        }
    }

    fn upload_of_500_mb_stays_under_64_mb(backend: Backend) {
        let service = start("async_service", backend);
        let mut client = service.connect();
        client.send(head("POST /count", &["Content-Length: 500000000"]));
        let block = vec![b'x'; 1_000_000];
        (0..500).for_each(|_| client.stream().write_all(&block).unwrap());
        assert_eq!(client.response().text(), "500000000");
        assert!(service.memory("VmHWM") < MOST_MEMORY, "{} bytes", service.memory("VmHWM"));
    }

    fn unread_download_of_4_gb_stays_under_64_mb(backend: Backend) {
        let service = start("async_service", backend);
        let mut client = service.connect();
        assert_eq!(client.send(head("GET /stream/4000000000", &[])).head().status, 200);
        assert_eq!(service.connect().get("/sleep/1000").status, 200);
        let read = io::copy(&mut client.0.by_ref().take(100_000_000), &mut io::sink());
        assert_eq!(read.unwrap(), 100_000_000, "the download goes on");
        assert!(service.memory("VmHWM") < MOST_MEMORY, "{} bytes", service.memory("VmHWM"));
    }
);

#[cfg(feature = "tower")]
on_both_backends!(
    fn axum_app_has_its_routes(backend: Backend) {
        let app = start("axum_app", backend);
        let mut client = app.connect();
        assert_eq!(client.get("/json").text(), r#"{"message":"Hello, World!"}"#);
        assert_eq!(client.get("/plaintext").text(), "Hello, World!");
        assert_eq!(client.get("/notes/1").status, 404);
        let put = crate::common::request("PUT /notes/1", &[], "milk");
        assert_eq!(client.send(put).response().status, 204);
        let note = client.get("/notes/1");
        assert_eq!((note.text(), note.header("access-control-allow-origin")), ("milk", Some("*")));
    }
);
