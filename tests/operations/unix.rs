//! Unix sockets.

use std::fs;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;

use corelane::{Router, Server, ServerError, ServerErrorKind, ServerHandle};
use tempfile::TempDir;

use crate::common::{Client, PATIENCE, eventually, limits, on_both_backends};
use crate::service::{Service, assert_has, is_alive};

fn at(path: &Path) -> Server {
    Server::new().listen(format!("unix:{}", path.display())).workers(2).limits(|_| limits())
}

fn start(server: Server) -> Result<ServerHandle, ServerError> {
    server.start(|_| Router::new().get("/", |req, reply| reply.json(&req.peer_addr())))
}

fn connect(path: &Path) -> Client<UnixStream> {
    let stream = UnixStream::connect(path).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    Client::over(stream)
}

on_both_backends!(
    fn a_socket_serves_with_its_mode_and_is_removed_at_the_end(backend: Backend) {
        let folder = TempDir::new().unwrap();
        let (path, admin) = (folder.path().join("http"), folder.path().join("admin"));
        let server = at(&path).backend(backend).admin(format!("unix:{}", admin.display()));
        let handle = start(server.unix_socket_mode(0o660)).unwrap();
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o660);
        (0..20).for_each(|_| assert_eq!(connect(&path).get("/").text(), "null"));
        assert_eq!(connect(&admin).get("/ready").status, 200);
        assert!(handle.local_addrs().is_empty());
        handle.shutdown().unwrap();
        assert!(!path.exists() && !admin.exists());
    }
);

#[test]
fn an_abstract_socket_serves() {
    let name = format!("corelane-test-{}", std::process::id());
    let _handle = start(at(Path::new(&format!("@{name}")))).unwrap();
    let stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name).unwrap());
    assert_eq!(Client::over(stream.unwrap()).get("/").status, 200);
}

#[test]
fn an_abandoned_socket_is_replaced_and_a_live_one_is_not() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("http");
    drop(UnixListener::bind(&path).unwrap());
    let _handle = start(at(&path)).unwrap();
    assert_eq!(start(at(&path)).unwrap_err().kind(), ServerErrorKind::AddressInUse);
    assert_eq!(connect(&path).get("/").status, 200);
}

#[test]
fn another_kind_of_file_is_left_alone() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("notes");
    fs::write(&path, "precious").unwrap();
    assert_has(&start(at(&path)).unwrap_err().to_string(), "not a socket");
    assert_eq!(fs::read_to_string(&path).unwrap(), "precious");
}

#[test]
fn the_file_stays_through_upgrades_and_goes_with_the_last_process() {
    let mut service = Service::new();
    let path = service.path("http");
    service.start(service.command().env("CORELANE_LISTEN", format!("unix:{}", path.display())));
    service.install("CORELANE_CPUS=1023 exec \"$ECHO\"");
    service.fail_to_upgrade();
    service.link(crate::service::echo());
    service.upgrade();
    service.wait();
    assert_eq!(connect(&path).get("/inspect").json()["pid"], service.pid);
    service.signal("TERM");
    eventually("it ends", || !is_alive(service.pid));
    assert!(!path.exists());
}
