use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{fs, thread};

use base64::prelude::{BASE64_STANDARD, Engine};
use corelane::{Backend, Router, Server, ServerError, ServerErrorKind, ServerHandle, Tls};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::WebPkiClientVerifier;
use rustls::{CipherSuiteCommon, HandshakeKind, ServerConfig, SupportedCipherSuite, version};

use crate::common::keys::{self, connect, usual};
use crate::common::{self, Client, Process, eventually, example, on_both_backends};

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
                connect(server.local_addrs()[1], &keys::config(version, &["unknown", "http/1.1"]));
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

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

/// The two certificates in `ec.pem`.
fn own_and_intermediate() -> (String, String) {
    let chain = keys::read("ec");
    let (own, intermediate) = chain.split_at(chain.rfind("-----BEGIN").unwrap());
    (own.to_owned(), intermediate.to_owned())
}

#[test]
fn pem_files_load_as_tools_and_editors_leave_them() {
    for name in ["ec", "rsa", "ed25519"] {
        let (chain, key) = (keys::read(name), keys::read(&format!("{name}-key")));
        let windows = format!("\u{feff}Bag Attributes\n{key}{chain}").replace('\n', " \r\n");
        let [little, big] = [u16::to_le_bytes, u16::to_be_bytes].map(|to| utf16(&windows, to));
        let joined = format!("{}{key}", chain.trim_end());
        let in_one = [windows.as_bytes(), &little, &big, joined.as_bytes()].map(|all| (all, all));
        for (chain, key) in in_one.into_iter().chain([(chain.as_bytes(), key.as_bytes())]) {
            let server = start_from(chain, key).unwrap();
            assert_eq!(connect(server.local_addrs()[1], &usual()).get("/").status, 200);
        }
    }
}

#[test]
fn the_intermediate_is_served_however_the_files_were_joined() {
    let (own, middle) = own_and_intermediate();
    let old: String = keys::read("rsa").lines().map(|line| format!("# {line}\n")).collect();
    for chain in [
        format!("{} {middle}", own.trim_end()),
        format!("{}subject=CN = middle\n{middle}", own.trim_end()),
        format!("\u{feff}{own}\u{feff}{middle}"),
        format!("{own}{middle}").replace('\n', "\n\t  "),
        format!("{own}{middle}").replace('\n', "\r"),
        format!("{own}# the issuer\n{middle}").replace('\n', "\r"),
        format!("{old}{own}Zertifikat f\u{fc}r alle\n{middle}\0"),
    ] {
        let server = start_from(chain.as_bytes(), keys::read("ec-key").as_bytes()).unwrap();
        let mut client = connect(server.local_addrs()[1], &usual());
        assert_eq!(client.get("/").status, 200);
        assert_eq!(client.0.get_ref().conn.peer_certificates().unwrap(), keys::chain("ec"));
    }
}

#[track_caller]
fn assert_refused(chain: impl AsRef<[u8]>, key: &str, cause: &str) {
    let error = start_from(chain.as_ref(), key.as_bytes()).unwrap_err();
    let is_right = error.kind() == ServerErrorKind::Config && error.to_string().contains(cause);
    assert!(is_right, "{error}");
}

fn without_line(text: &str, index: usize) -> String {
    let mut lines: Vec<_> = text.split_inclusive('\n').collect();
    lines.remove(index);
    lines.concat()
}

#[test]
fn a_bad_pair_stops_the_start_with_the_file_and_the_cause() {
    let (own, middle) = own_and_intermediate();
    let both = keys::read("rsa") + &keys::read("encrypted-rsa-key");
    for (chain, key, cause) in [
        (&*keys::read("ec"), "rsa-key", "key.pem\" does not match"),
        (&keys::read("version-1"), "rsa-key", "key.pem\" does not match"),
        (&keys::read("ec"), "encrypted-key", "key.pem\" is encrypted"),
        (&both, "encrypted-rsa-key", "key.pem\" is encrypted"),
        (&keys::read("ec"), "ec", "key.pem\" holds no PEM private key"),
        ("", "ec-key", "chain.pem\" holds no PEM certificate"),
        (&keys::read("rsa-key"), "rsa-key", "no PEM certificate, only RSA PRIVATE KEY"),
        (&own[..300], "ec-key", "chain.pem\" is not valid PEM"),
        (&format!("{middle}{own}"), "ec-key", "is for certificate 2"),
    ] {
        assert_refused(chain, &keys::read(key), cause);
    }
    assert_refused(keys::certificate("ec"), &keys::read("ec-key"), "chain.pem\" is not text");
    assert_refused(keys::read("rsa"), &without_line(&keys::read("rsa-key"), 3), "is damaged");
    let error = start_with(common::server(Backend::Epoll), Tls::from_pem_files("/absent.pem", ""))
        .unwrap_err();
    assert!(error.to_string().contains("/absent.pem\": No such file"), "{error}");
}

#[test]
fn an_intermediate_that_cannot_be_read_stops_the_start() {
    let (own, middle) = own_and_intermediate();
    let line = own.lines().count() + 1;
    let damaged_line = format!("the BEGIN or END in line {line} needs five hyphens");
    for (middle, cause) in [
        (middle[1..].into(), &*damaged_line),
        (middle[..13].into(), &damaged_line),
        (middle.replace("-----", "\u{2014}\u{2013}").into_bytes(), &damaged_line),
        (middle.replace('\n', "\\n").into_bytes(), &damaged_line),
        (without_line(&middle, 0).into_bytes(), "ends no section"),
        (middle[..200].into(), &format!("begins in line {line} has no END")),
        (without_line(&middle, 2).into_bytes(), "certificate 2 in"),
        (middle.replacen("\nM", "\n*", 1).into_bytes(), "not base64"),
        (middle.replace(" CERT", " TRUSTED CERT").into_bytes(), "`openssl x509`"),
        (middle.replace("CERTIFICATE", "PKCS7").into_bytes(), "`openssl pkcs7"),
        (utf16(&middle, u16::to_le_bytes), "joins UTF-8 text to UTF-16"),
        (keys::chain("ec")[1].to_vec(), "or binary data"),
    ] {
        assert_refused([own.as_bytes(), &middle].concat(), &keys::read("ec-key"), cause);
    }
    let mixed = [utf16(&format!("\u{feff}{own}"), u16::to_le_bytes), middle.into()].concat();
    assert_refused(mixed, &keys::read("ec-key"), "joins UTF-8 text to UTF-16");
}

#[test]
fn a_key_in_place_of_a_path_is_never_repeated() {
    for name in ["ec-key", "rsa-key", "ed25519-key"] {
        let pem = keys::read(name);
        let body: String = pem.lines().filter(|line| !line.starts_with('-')).collect();
        let forms = [pem.replace('\n', "\\n"), BASE64_STANDARD.encode(&pem), body, pem];
        for secret in &forms {
            let repeats = |text: &str| {
                let mut pieces = secret.as_bytes().windows(12);
                pieces.any(|piece| memchr::memmem::find(text.as_bytes(), piece).is_some())
            };
            for (chain, key) in [(&keys::path("ec"), secret), (secret, secret)] {
                let tls = Tls::from_pem_files(chain, key);
                assert!(!repeats(&format!("{:?}", Server::new().tls(tls.clone()))));
                let error = start_with(common::server(Backend::Epoll), tls).unwrap_err();
                assert!(error.to_string().contains("looks like a file's content"), "{error}");
                assert!(!repeats(&format!("{error} {error:?}")));

                let variables = [("CORELANE_TLS_CERT", chain), ("CORELANE_TLS_KEY", key)];
                let output = example("json_server").envs(variables).output().unwrap();
                assert!(!output.status.success());
                assert!(!repeats(&String::from_utf8_lossy(
                    &[output.stdout, output.stderr].concat()
                )));
            }
        }
    }
}

#[test]
fn a_certificates_version_and_extensions_are_for_the_client_to_judge() {
    for name in ["version-1", "critical"] {
        let server =
            start_from(keys::read(name).as_bytes(), keys::read("ec-key").as_bytes()).unwrap();
        assert_eq!(keys::served(server.local_addrs()[1]), keys::certificate(name));
    }
}

const HOUR: Duration = Duration::from_secs(3600);

/// A server process with this certificate for `ec-key`, and the file that holds it.
fn process_with(certificate: &[u8]) -> (Process, tempfile::NamedTempFile) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, keys::to_pem(certificate)).unwrap();
    let mut command = example("json_server");
    command.env("CORELANE_TLS_CERT", file.path()).env("CORELANE_TLS_KEY", keys::path("ec-key"));
    (Process::start(&mut command), file)
}

#[test]
fn a_certificate_outside_its_dates_never_replaces_a_valid_one() {
    let now = SystemTime::now();
    let (server, file) = process_with(&keys::certificate("ec"));
    for (certificate, complaint) in [
        (keys::dated(now - 2 * HOUR, now - HOUR), "expired at"),
        (keys::dated(now + HOUR, now + 2 * HOUR), "is not valid before"),
    ] {
        fs::write(&file, keys::to_pem(&certificate)).unwrap();
        eventually("the complaint", || server.log().contains(complaint));
        // A successor would read the same file.
        server.signal("USR2");
        eventually("the refusal of the upgrade", || {
            let is_refusal = |line: &str| line.contains("unlike the one in service");
            server.log().lines().any(|line| line.contains(complaint) && is_refusal(line))
        });
        assert_eq!(keys::served(server.address), keys::certificate("ec"));
    }

    // The date is cut to whole seconds.
    let start = SystemTime::now() + Duration::from_secs(5);
    let early = keys::dated(start, start + HOUR);
    fs::write(&file, keys::to_pem(&early)).unwrap();
    eventually("the renewal", || keys::served(server.address) == early);
    assert!(SystemTime::now() > start - Duration::from_secs(1));
}

#[test]
fn a_certificate_outside_its_dates_draws_a_warning_at_the_start() {
    let now = SystemTime::now();
    for (certificate, warning) in [
        (keys::dated(now - 2 * HOUR, now - HOUR), "expired at"),
        (keys::dated(now + HOUR, now + 2 * HOUR), "is not valid before"),
    ] {
        let (server, _file) = process_with(&certificate);
        eventually("the warning", || {
            server.log().lines().any(|line| line.contains("WARN") && line.contains(warning))
        });
        assert_eq!(keys::served(server.address), certificate);
    }
}

#[test]
fn a_client_is_not_asked_for_another_key_share() {
    use rustls::crypto::aws_lc_rs::kx_group::{SECP256R1, SECP384R1, X25519, X25519MLKEM768};
    let server = start(common::server(Backend::Epoll));
    for groups in [
        &[X25519MLKEM768, X25519, SECP256R1, SECP384R1][..],
        &[X25519MLKEM768, SECP384R1],
        &[X25519, SECP256R1, SECP384R1],
        &[SECP256R1, SECP384R1, X25519],
        &[SECP384R1, X25519],
        &[SECP384R1],
    ] {
        for version in [&version::TLS13, &version::TLS12] {
            let provider =
                CryptoProvider { kx_groups: groups.into(), ..(*keys::provider()).clone() };
            let config = rustls::ClientConfig::builder_with_provider(provider.into())
                .with_protocol_versions(&[version])
                .unwrap()
                .with_root_certificates(keys::roots())
                .with_no_client_auth();
            let mut client = connect(server.local_addrs()[1], &config.into());
            assert_eq!(client.get("/").status, 200);
            let tls = &client.0.get_ref().conn;
            let first = groups.iter().find(|group| group.usable_for_version(version.version));
            assert_eq!(tls.negotiated_key_exchange_group().unwrap().name(), first.unwrap().name());
            assert_eq!(tls.handshake_kind(), Some(HandshakeKind::Full));
        }
    }
}

fn own_config(provider: Arc<CryptoProvider>) -> ServerConfig {
    let key = PrivateKeyDer::from_pem_file(keys::path("ec-key")).unwrap();
    let builder = ServerConfig::builder_with_provider(provider);
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    builder.with_single_cert(keys::chain("ec"), key).unwrap()
}

#[test]
fn h2_is_not_agreed_on_while_http2_is_off() {
    for listed in [&["h2", "http/1.1"][..], &["h2"]] {
        let mut config = own_config(keys::provider());
        config.alpn_protocols = listed.iter().map(|&name| name.into()).collect();
        let server = common::server(Backend::Epoll);
        #[cfg(feature = "http2")]
        let server = server.http2(false);
        let server = start_with(server, Tls::from_config(config)).unwrap();
        let offer = |alpn| connect(server.local_addrs()[1], &keys::config(&version::TLS13, alpn));

        let mut client = offer(&["h2", "http/1.1"]);
        assert_eq!(client.get("/").status, 200);
        assert_eq!(client.0.get_ref().conn.alpn_protocol(), Some(&b"http/1.1"[..]));
        let refused = offer(&["h2"]).try_response().unwrap_err();
        assert!(refused.to_string().contains("NoApplicationProtocol"), "{refused}");
    }
}

#[test]
fn early_data_is_not_invited() {
    let mut config = own_config(keys::provider());
    config.max_early_data_size = 4096;
    let server = start_with(common::server(Backend::Epoll), Tls::from_config(config)).unwrap();
    let mut eager = Arc::unwrap_or_clone(usual());
    eager.enable_early_data = true;
    let eager = Arc::new(eager);
    connect(server.local_addrs()[1], &eager).get("/");
    let mut client = connect(server.local_addrs()[1], &eager);
    assert!(client.0.get_mut().conn.early_data().is_none());
    assert_eq!(client.get("/").status, 200);
    assert_eq!(client.0.get_ref().conn.handshake_kind(), Some(HandshakeKind::Resumed));
}

/// Stands in for the 2^24 records that one key of AES-GCM may encrypt.
const RECORD_LIMIT: u64 = 64;

fn with_few_records() -> Tls {
    use rustls::crypto::aws_lc_rs::cipher_suite::TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256 as AES;
    let SupportedCipherSuite::Tls12(aes) = AES else { unreachable!() };
    let common = CipherSuiteCommon { confidentiality_limit: RECORD_LIMIT, ..aes.common };
    let suite = Box::leak(Box::new(rustls::Tls12CipherSuite { common, ..*aes }));
    let cipher_suites = vec![SupportedCipherSuite::Tls12(suite)];
    let provider = CryptoProvider { cipher_suites, ..(*keys::provider()).clone() };
    Tls::from_config(own_config(provider.into()))
}

on_both_backends!(
    fn tls_12_ends_in_good_order_before_its_keys_run_out(backend: Backend) {
        let server = start_with(common::server(backend).workers(1), with_few_records()).unwrap();
        let config = keys::config(&version::TLS12, &[]);
        let [mut client, mut other] = [(); 2].map(|()| connect(server.local_addrs()[1], &config));
        let last =
            (0..RECORD_LIMIT).find(|_| client.get("/").header("connection") == Some("close"));
        assert!(last.unwrap() > RECORD_LIMIT / 4);
        client.expect_close();
        assert_eq!(other.get("/").header("connection"), None);
    }

    fn a_reply_that_outlasts_the_keys_of_tls_12_is_seen_to_be_cut(backend: Backend) {
        let server = start_with(common::server(backend), with_few_records()).unwrap();
        let mut client = connect(server.local_addrs()[1], &keys::config(&version::TLS12, &[]));
        let body = vec![0; 2 * RECORD_LIMIT as usize * 16_384];
        client
            .send(format!("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n", body.len()));
        let error = client.send(body).0.read_to_end(&mut Vec::new()).unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    }
);

#[cfg(feature = "http2")]
#[test]
fn http2_on_tls_12_goes_away_before_its_keys_run_out() {
    use crate::common::http2::{NO_ERROR, RawClient, get, wide_opening};

    let server =
        start_with(common::server(Backend::Epoll).http2(true), with_few_records()).unwrap();
    let client = connect(server.local_addrs()[1], &keys::config(&version::TLS12, &["h2"]));
    let mut client = RawClient::new(client.0.into_inner(), wide_opening());
    for stream in (1..256).step_by(2) {
        client.send(get(stream, "/"));
        if client.answer(stream).has_ended && client.seen.goaway.is_some() {
            break;
        }
    }
    assert_eq!(client.seen.goaway_code(), Some(NO_ERROR));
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
