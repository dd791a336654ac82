use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;
use std::{fs, thread};

use corelane::{Backend, Router, Server, ServerError, ServerErrorKind, ServerHandle, Tls};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::WebPkiClientVerifier;
use rustls::{HandshakeKind, ServerConfig, version};

use crate::common::{self, Client, Process, eventually, example, on_both_backends};
use crate::keys::{self, connect, usual};

fn start_with(server: Server, tls: Tls) -> Result<ServerHandle, ServerError> {
    server.listen_tls("127.0.0.1:0", tls).start(|worker| {
        let index = worker.index();
        Router::new()
            .get("/", move |_req, reply| reply.display(index))
            .get("/peer", |req, reply| reply.json(&req.peer_addr()))
            .post("/", |req, reply| reply.shared(req.body().to_vec().into()))
            .max_body(16 << 20)
    })
}

/// A plain listener, and then one with TLS.
fn start(server: Server) -> ServerHandle {
    start_with(server, Tls::from_pem_files(keys::path("ec"), keys::path("ec-key"))).unwrap()
}

fn start_from(chain: &[u8], key: &[u8]) -> Result<ServerHandle, ServerError> {
    let folder = tempfile::tempdir().unwrap();
    let paths = ["chain.pem", "key.pem"].map(|name| folder.path().join(name));
    fs::write(&paths[0], chain).and(fs::write(&paths[1], key)).unwrap();
    start_with(common::server(Backend::Epoll), Tls::from_pem_files(&paths[0], &paths[1]))
}

on_both_backends!(
    fn both_versions_carry_bodies_of_every_size_beside_a_plain_listener(backend: Backend) {
        let server = start(common::server(backend));
        assert_eq!(Client::connect(server.local_addr()).get("/").status, 200);
        for version in [&version::TLS12, &version::TLS13] {
            let mut client =
                connect(server.local_addrs()[1], &keys::config(version, &["h2", "http/1.1"]));
            for size in [0, 1, 16_384, 100_000, 8_000_000] {
                let body: Vec<_> = (0..size).map(|at| (at % 251) as u8).collect();
                assert!(client.post("/", &body).body == body);
            }
            assert_eq!(client.0.get_ref().conn.alpn_protocol(), Some(&b"http/1.1"[..]));
            // rustls reports a close without close_notify as an error.
            client.send("GET / HTTP/1.1\r\nHost: a\r\n\r\nGET / HTTP/1.0\r\n\r\n");
            assert_eq!([client.response().status, client.response().status], [200, 200]);
            client.expect_close();
        }
    }

    fn a_session_is_resumed_on_any_worker(backend: Backend) {
        let server = start(common::server(backend).workers(3));
        for version in [&version::TLS12, &version::TLS13] {
            let (config, mut workers) =
                (keys::config(version, &[]), std::collections::BTreeSet::new());
            for round in 0..40 {
                let mut client = connect(server.local_addrs()[1], &config);
                workers.insert(client.get("/").body);
                assert_eq!(
                    client.0.get_ref().conn.handshake_kind() == Some(HandshakeKind::Resumed),
                    round > 0
                );
            }
            assert!(workers.len() > 1);
        }
    }

    fn plain_http_on_the_tls_port_gets_a_readable_400(backend: Backend) {
        let server = start(common::server(backend));
        let response = Client::connect(server.local_addrs()[1]).get("/");
        assert_eq!((response.status, response.text()), (400, "this port speaks TLS: use https\n"));
    }

    fn a_handshake_and_a_head_have_their_timeouts(backend: Backend) {
        let server = start(
            common::server(backend)
                .limits(|_| common::limits().head_timeout(Duration::from_secs(2))),
        );
        let address = server.local_addrs()[1];
        let (mut silent, mut started) = (Client::connect(address), Client::connect(address));
        started.send(b"\x16\x03\x01");
        assert_eq!(connect(address, &usual()).send("GET / HT").response().status, 408);
        silent.expect_close();
        started.expect_close();
    }

    fn a_proxy_header_comes_before_the_handshake(backend: Backend) {
        let server = start(common::server(backend).proxy_protocol(true));
        let mut stream = TcpStream::connect(server.local_addrs()[1]).unwrap();
        stream.write_all(b"PROXY TCP4 192.0.2.7 192.0.2.1 5555 443\r\n").unwrap();
        assert_eq!(keys::over(stream, &usual()).get("/peer").json(), "192.0.2.7:5555");
    }

    fn draining_ends_an_idle_connection_with_close_notify(backend: Backend) {
        let server = start(
            common::server(backend)
                .limits(|_| corelane::Limits::new().drain_grace(Duration::from_millis(50))),
        );
        let mut client = connect(server.local_addrs()[1], &usual());
        client.get("/");
        let stopping = thread::spawn(|| server.shutdown());
        client.expect_close();
        stopping.join().unwrap().unwrap();
    }
);

#[test]
fn pem_files_load_as_tools_and_editors_leave_them() {
    for name in ["ec", "rsa", "ed25519"] {
        let (chain, key) = (keys::read(name), keys::read(&format!("{name}-key")));
        let windows = format!("\u{feff}Bag Attributes\n{key}{chain}").replace('\n', " \r\n");
        let utf16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let joined = format!("{}{key}", chain.trim_end());
        let in_one = [windows.as_bytes(), &utf16, joined.as_bytes()].map(|both| (both, both));
        for (chain, key) in in_one.into_iter().chain([(chain.as_bytes(), key.as_bytes())]) {
            let server = start_from(chain, key).unwrap();
            assert_eq!(connect(server.local_addrs()[1], &usual()).get("/").status, 200);
        }
    }
}

#[test]
fn a_bad_pair_stops_the_start_with_the_file_and_the_cause() {
    let cut = &keys::read("ec")[..300];
    for (chain, key, cause) in [
        (&*keys::read("ec"), "rsa-key", "key.pem\" does not match"),
        (&keys::read("version-1"), "rsa-key", "key.pem\" does not match"),
        (&keys::read("ec"), "encrypted-key", "key.pem\" is encrypted"),
        (&keys::read("rsa"), "encrypted-rsa-key", "key.pem\" is encrypted"),
        (&keys::read("ec"), "ec", "key.pem\" holds no PEM private key"),
        ("", "ec-key", "chain.pem\" holds no PEM certificate"),
        (cut, "ec-key", "chain.pem\" is not valid PEM"),
    ] {
        let error = start_from(chain.as_bytes(), keys::read(key).as_bytes()).unwrap_err();
        assert!(
            error.kind() == ServerErrorKind::Config && error.to_string().contains(cause),
            "{error}"
        );
    }
    let error = start_with(common::server(Backend::Epoll), Tls::from_pem_files("/absent.pem", ""))
        .unwrap_err();
    assert!(error.to_string().contains("/absent.pem\": No such file"), "{error}");
}

#[test]
fn a_version_1_certificate_is_served() {
    let server =
        start_from(keys::read("version-1").as_bytes(), keys::read("ec-key").as_bytes()).unwrap();
    let config = keys::client(&version::TLS13)
        .dangerous()
        .with_custom_certificate_verifier(std::sync::Arc::new(keys::Pinned("version-1")))
        .with_no_client_auth();
    assert_eq!(connect(server.local_addrs()[1], &config.into()).get("/").status, 200);
}

#[test]
fn a_renewed_certificate_is_picked_up_and_a_bad_one_is_not() {
    let folder = tempfile::tempdir().unwrap();
    let (chain, key) = (folder.path().join("chain.pem"), folder.path().join("key.pem"));
    fs::copy(keys::path("ec"), &chain).and(fs::copy(keys::path("ec-key"), &key)).unwrap();
    let server = Process::start(
        example("json_server").env("CORELANE_TLS_CERT", &chain).env("CORELANE_TLS_KEY", &key),
    );
    let served = || {
        let mut client = connect(server.address, &usual());
        client.get("/json");
        client.0.get_ref().conn.peer_certificates().unwrap()[0].clone()
    };
    fs::copy(keys::path("rsa"), &chain).unwrap();
    eventually("the complaint", || server.log().contains("the old certificate stays in service"));
    assert_eq!(served(), keys::certificate("ec"));
    fs::copy(keys::path("rsa-key"), &key).unwrap();
    eventually("the renewal", || served() == keys::certificate("rsa"));
}

#[test]
fn a_configuration_of_ones_own_can_require_client_certificates() {
    let chain = || keys::chain("ec");
    let key = || PrivateKeyDer::from_pem_file(keys::path("ec-key")).unwrap();
    let verifier =
        WebPkiClientVerifier::builder_with_provider(keys::roots().into(), keys::provider())
            .build()
            .unwrap();
    let config = ServerConfig::builder_with_provider(keys::provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(verifier)
        .with_single_cert(chain(), key());
    let server =
        start_with(common::server(Backend::Auto), Tls::from_config(config.unwrap())).unwrap();

    let known = keys::client(&version::TLS13)
        .with_root_certificates(keys::roots())
        .with_client_auth_cert(chain(), key());
    assert_eq!(connect(server.local_addrs()[1], &known.unwrap().into()).get("/").status, 200);
    let refused = connect(server.local_addrs()[1], &usual()).try_response().unwrap_err();
    assert!(refused.to_string().contains("CertificateRequired"), "{refused}");
}

#[test]
fn moving_a_listener_never_turns_its_tls_off() {
    let tls = || Tls::from_pem_files(keys::path("ec"), keys::path("ec-key"));
    let moved = |server| {
        let variable = ("CORELANE_LISTEN".into(), "127.0.0.1:0".into());
        corelane::internal::with_variables(server, [variable])
    };
    let two = |first| Server::new().listen_tls(first, tls()).listen("0.0.0.0:0");
    for first in ["0.0.0.0:0", "10.0.0.1:0"] {
        let error = moved(two(first)).unwrap_err();
        assert!(error.to_string().contains("not clear which TLS"), "{error}");
    }
    let others = [Server::new().listen_tls("0.0.0.0:443", tls()), Server::new().tls(tls())];
    for server in others.into_iter().chain([two("127.0.0.1:0")]) {
        let server = common::start(moved(server).unwrap().workers(1), Router::new);
        assert_eq!(connect(server.local_addr(), &usual()).get("/").status, 404);
    }
}

#[cfg(feature = "files")]
#[test]
fn a_file_is_encrypted_although_plain_clients_get_it_from_the_kernel() {
    let folder = tempfile::tempdir().unwrap();
    let files = corelane::Files::new(folder.path()).unwrap();
    let tls = Tls::from_pem_files(keys::path("ec"), keys::path("ec-key"));
    let server = common::server(Backend::Epoll).listen_tls("127.0.0.1:0", tls);
    let server = common::start(server, move || files.router());
    let mut plain = Client::connect(server.local_addr());
    let mut secure = connect(server.local_addrs()[1], &usual());
    for size in [100_000, 1_000_000, 3_000_000] {
        let content: Vec<_> = (0..size).map(|at| (at % 251) as u8).collect();
        fs::write(folder.path().join(size.to_string()), &content).unwrap();
        for _ in 0..2 {
            assert!(plain.get(&format!("/{size}")).body == content);
            assert!(secure.get(&format!("/{size}")).body == content);
        }
    }
}
