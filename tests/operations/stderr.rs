//! A process whose stderr nobody reads.

use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, ExitStatus};

use corelane::Backend;

use crate::common::{Client, PATIENCE, eventually, example, on_both_backends};

/// The echo example, with a stderr that is full from its start-up line on.
struct Muted {
    child: Child,
    address: SocketAddr,
    _unread: BufReader<UnixStream>,
}

impl Muted {
    fn start(backend: Backend) -> Self {
        let (reader, mut writer) = UnixStream::pair().unwrap();
        reader.set_read_timeout(Some(PATIENCE)).unwrap();
        let child = example("echo")
            .env("CORELANE_BACKEND", backend.to_string())
            .env("CORELANE_SHUTDOWN_TIMEOUT", "300ms")
            .env("CORELANE_ACCESS_LOG", "stderr")
            .stderr(OwnedFd::from(writer.try_clone().unwrap()))
            .spawn()
            .unwrap();
        let mut reader = BufReader::new(reader);
        let mut lines = (&mut reader).lines().map(Result::unwrap);
        let line = lines.find(|line| line.contains("listening on ")).unwrap();
        let address = line.split("listening on ").nth(1).unwrap().split(';').next().unwrap();

        // The server shares this flag, so it is set only while the server has nothing to say.
        writer.set_nonblocking(true).unwrap();
        while writer.write(b"\n").is_ok() {}
        writer.set_nonblocking(false).unwrap();
        Self { child, address: address.parse().unwrap(), _unread: reader }
    }

    fn terminate(&mut self) -> ExitStatus {
        let kill = ["-c", r#"kill "$0""#, &self.child.id().to_string()];
        assert!(Command::new("sh").args(kill).status().unwrap().success());
        eventually("the process ends", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }
}

impl Drop for Muted {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

on_both_backends!(
    fn sigterm_ends_a_process_whose_worker_has_something_to_warn_of(backend: Backend) {
        let mut server = Muted::start(backend);
        let mut client = Client::connect(server.address);
        assert_eq!(client.get("/").status, 200);
        // The shutdown timeout cuts this request off, with a warning.
        client.send("POST / HTTP/1.1\r\nHost: test\r\nExpect: 100-continue\r\n");
        assert_eq!(client.send("Content-Length: 2\r\n\r\n").head().status, 100);
        assert!(server.terminate().success());
    }

    fn sigterm_ends_a_process_whose_main_cannot_print_its_error(backend: Backend) {
        let mut server = Muted::start(backend);
        let mut client = Client::connect(server.address);
        assert_eq!(client.get("/").status, 200);
        // The panic hook writes to stderr, and so the worker is stuck.
        client.send("GET /panic HTTP/1.1\r\nHost: test\r\n\r\n");
        assert_eq!(server.terminate().code(), Some(1));
    }
);
