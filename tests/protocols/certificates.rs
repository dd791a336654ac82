//! Several certificates on one listener, the certificates of clients, and resumption.

use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{fs, thread};

use corelane::internal::with_variables;
use corelane::{Backend, Router, Server, ServerError, ServerHandle, Tls};
use rustls::client::{Resumption, Tls12Resumption};
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, HandshakeKind, SupportedProtocolVersion, version};

use crate::common::keys::{self, certificate, path, usual};
use crate::common::{self, Client, Process, eventually, example};

const VERSIONS: [&SupportedProtocolVersion; 2] = [&version::TLS12, &version::TLS13];

fn tls(name: &str) -> Tls {
    Tls::from_pem_files(path(name), path("ec-key"))
}

fn start(server: Server, variables: &[(&str, &str)]) -> Result<ServerHandle, ServerError> {
    let variables = variables.iter().map(|&(name, value)| (name.into(), value.into()));
    with_variables(server.admin("127.0.0.1:0"), variables)?.start(|_| {
        Router::new()
            .get("/", |req, reply| reply.display(req.connection().peer_certificates().len()))
    })
}

fn server() -> Server {
    common::server(Backend::Auto)
}

fn paths(names: &[&str]) -> String {
    names.iter().map(|name| path(name)).collect::<Vec<_>>().join(" , ")
}

fn shown(
    address: SocketAddr,
    host: &'static str,
    config: &Arc<ClientConfig>,
) -> CertificateDer<'static> {
    let mut client = keys::to_host(host, TcpStream::connect(address).unwrap(), config);
    client.get("/");
    client.0.get_ref().conn.peer_certificates().unwrap()[0].clone()
}

#[test]
fn sni_chooses_an_exact_name_then_a_wildcard_and_then_the_first() {
    let (chains, keys) = (paths(&["ec", "any-blog", "shop", "blog"]), paths(&["ec-key"; 4]));
    let variables = [("CORELANE_TLS_CERT", &*chains), ("CORELANE_TLS_KEY", &*keys)];
    let server = start(server(), &variables).unwrap();
    for version in VERSIONS {
        for (host, name) in [
            ("shop.test", "shop"),
            ("WWW.shop.test", "shop"),
            ("blog.test", "blog"),
            ("www.blog.test", "blog"),
            ("ann.blog.test", "any-blog"),
            ("127.0.0.1", "ec"),
        ] {
            let config = keys::config(version, &[]);
            assert!(shown(server.local_addr(), host, &config) == certificate(name), "{host}");
        }
    }
    for host in ["other.test", "two.labels.blog.test"] {
        let stream = TcpStream::connect(server.local_addr()).unwrap();
        let error = keys::to_host(host, stream, &usual()).try_response().unwrap_err();
        assert!(error.to_string().contains("localhost"), "{error}");
    }
}

#[test]
fn of_two_certificates_for_a_host_a_client_gets_one_that_it_can_check() {
    let both = tls("blog").and_pem_files(path("blog-rsa"), path("rsa-key"));
    let server = start(server().tls(both), &[]).unwrap();
    let mut provider = rustls::crypto::aws_lc_rs::default_provider();
    let algorithms = &mut provider.signature_verification_algorithms;
    let is_rsa = |(scheme, _): &(_, _)| *scheme == rustls::SignatureScheme::RSA_PSS_SHA256;
    algorithms.mapping = Vec::from_iter(algorithms.mapping.iter().copied().filter(is_rsa)).leak();
    let only_rsa = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(keys::roots())
        .with_no_client_auth();
    assert!(shown(server.local_addr(), "blog.test", &usual()) == certificate("blog"));
    assert!(shown(server.local_addr(), "blog.test", &only_rsa.into()) == certificate("blog-rsa"));
}

#[test]
fn each_pair_is_renewed_by_itself_and_has_its_expiry_in_the_metrics() {
    let folder = tempfile::tempdir().unwrap();
    let [first, second] = ["first.pem", "the \"second\""].map(|name| folder.path().join(name));
    fs::copy(path("ec"), &first).and(fs::copy(path("shop"), &second)).unwrap();
    let pairs = Tls::from_pem_files(&first, path("ec-key")).and_pem_files(&second, path("ec-key"));
    // Two listeners have the same files, which must not repeat a sample.
    let server = start(server().listen("127.0.0.1:0").tls(pairs), &[]).unwrap();
    let expiries = || {
        let page = Client::connect(server.admin_addr().unwrap()).get("/metrics");
        let prefix = "corelane_tls_certificate_expiry_timestamp_seconds{file=\"";
        let prefix = format!("{prefix}{}/", folder.path().display());
        Vec::from_iter(
            page.text().lines().filter_map(|it| Some(it.strip_prefix(&prefix)?.to_owned())),
        )
    };
    assert_eq!(expiries(), [r#"first.pem"} 4102444800"#, r#"the \"second\""} 4102444800"#]);

    fs::write(&first, "damaged").and(fs::copy(path("blog"), &second)).unwrap();
    eventually("the new names are served", || {
        let stream = TcpStream::connect(server.local_addr()).unwrap();
        let mut client = keys::to_host("blog.test", stream, &usual());
        let rustls::StreamOwned { conn, sock } = client.0.get_mut();
        conn.complete_io(sock).is_ok()
    });
    assert!(shown(server.local_addr(), "localhost", &usual()) == certificate("ec"));

    let at = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
    fs::write(&first, keys::to_pem(&keys::dated(at(1_000_000_000), at(4_000_000_000)))).unwrap();
    eventually("the new date", || expiries()[0] == r#"first.pem"} 4000000000"#);
}

#[test]
fn files_that_do_not_fit_together_stop_the_start() {
    let folder = tempfile::tempdir().unwrap();
    let revoking = folder.path().join("ca.pem").display().to_string();
    let list = "-----BEGIN X509 CRL-----\nAAAA\n-----END X509 CRL-----\n";
    fs::write(&revoking, keys::read("client-ca") + list).unwrap();
    let (cert, key, ca) = ("CORELANE_TLS_CERT", "CORELANE_TLS_KEY", "CORELANE_TLS_CLIENT_CA");
    let (two, ec_key) = (paths(&["ec", "shop"]), path("ec-key"));
    let pair = [(cert, &*path("ec")), (key, &*ec_key)];
    for (variables, cause) in [
        (&[(cert, &*two), (key, &*ec_key)][..], "list 2 and 1 files"),
        (&[(cert, "a.pem,,b.pem")], "one comma between"),
        (&[(cert, &*two), (key, &*paths(&["ec-key", "rsa-key"]))], "does not match"),
        (&[(ca, &*path("client-ca"))], "CORELANE_TLS_CLIENT_CA is set without CORELANE_TLS_CERT"),
        (&[pair[0], pair[1], (ca, "missing.pem")], "cannot read the TLS client CA file"),
        (&[pair[0], pair[1], (ca, &*ec_key)], "holds no PEM certificate"),
        (&[pair[0], pair[1], (ca, &*revoking)], "revocation list"),
    ] {
        let error = start(server(), variables).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    let own = rustls::ServerConfig::builder_with_provider(keys::provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(keys::chain("ec"), keys::key("ec"));
    let own = server().tls(Tls::from_config(own.unwrap()));
    let error = start(own, &[(ca, &*path("client-ca"))]).unwrap_err();
    assert!(error.to_string().contains("no client CA"), "{error}");
}

fn identified(
    version: &'static SupportedProtocolVersion,
    own: CertificateDer<'static>,
) -> ClientConfig {
    let config = keys::client(version).with_root_certificates(keys::roots());
    config.with_client_auth_cert(vec![own], keys::key("ec")).unwrap()
}

/// One client with a certificate for each way to resume.
fn members(own: &CertificateDer<'static>) -> [Arc<ClientConfig>; 3] {
    let [tls12, tls13] = VERSIONS.map(|version| identified(version, own.clone()));
    let mut by_id = tls12.clone();
    by_id.resumption = Resumption::default().tls12_resumption(Tls12Resumption::SessionIdOnly);
    [tls12, tls13, by_id].map(Arc::new)
}

#[derive(Debug, PartialEq)]
enum Visit {
    Refused,
    /// With this many certificates, as the handler sees them.
    Full(usize),
    Resumed(usize),
}

fn visit(address: SocketAddr, config: &Arc<ClientConfig>) -> Visit {
    use std::io::Write;
    let mut client = keys::connect(address, config);
    let sent = client.0.get_mut().write_all(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n");
    let Ok(response) = sent.and_then(|()| client.try_response()) else { return Visit::Refused };
    let count = response.text().parse().unwrap_or(0);
    match client.0.get_ref().conn.handshake_kind() {
        Some(HandshakeKind::Resumed) => Visit::Resumed(count),
        _ => Visit::Full(count),
    }
}

#[test]
fn a_client_ca_admits_only_its_own_clients_however_it_is_set() {
    let (ca, chain, key) = (path("client-ca"), path("ec"), path("ec-key"));
    let pair = [("CORELANE_TLS_CERT", &*chain), ("CORELANE_TLS_KEY", &*key)];
    let authority = ("CORELANE_TLS_CLIENT_CA", &*ca);
    let one_worker = || Server::new().workers(1).limits(|_| common::limits());
    for (server, variables) in [
        (server(), &[pair[0], pair[1], authority][..]),
        (server().tls(tls("ec").client_ca(&ca)), &[]),
        (server().tls(tls("shop").client_ca(&ca)), &pair),
        (one_worker().listen_tls("127.0.0.1:0", tls("ec")), &[authority]),
    ] {
        let server = start(server, variables).unwrap();
        for member in members(&certificate("client")) {
            assert_eq!(visit(server.local_addr(), &member), Visit::Full(1));
            assert_eq!(visit(server.local_addr(), &member), Visit::Resumed(1));
        }
        let anonymous = VERSIONS.map(|version| keys::config(version, &[]));
        for stranger in members(&certificate("shop")).iter().chain(&anonymous) {
            assert_eq!(visit(server.local_addr(), stranger), Visit::Refused);
        }
    }
}

#[test]
fn a_session_is_resumed_only_on_its_own_listener() {
    let mutual = tls("ec").client_ca(path("client-ca"));
    let server = server().listen("127.0.0.1:0").tls(tls("ec")).listen_tls("127.0.0.1:0", mutual);
    let server = start(server, &[]).unwrap();
    let &[first, second, mutual] = server.local_addrs() else { panic!() };
    for member in members(&certificate("client")) {
        let visits = [first, first, second, mutual].map(|address| visit(address, &member));
        assert_eq!(visits, [Visit::Full(0), Visit::Resumed(0), Visit::Full(0), Visit::Full(1)]);
    }
}

#[test]
fn a_renewed_client_ca_ends_the_sessions_of_the_old_one() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::copy(path("client-ca"), &file).unwrap();
    let server = Process::start(
        example("json_server")
            .envs([("CORELANE_TLS_CERT", path("ec")), ("CORELANE_TLS_KEY", path("ec-key"))])
            .env("CORELANE_TLS_CLIENT_CA", file.path()),
    );
    assert!(server.log().contains("(mutual TLS)"));
    let visits = |all: &[_; 3]| all.each_ref().map(|config| visit(server.address, config));
    let (old, new) = (members(&certificate("client")), members(&certificate("shop")));
    fs::write(&file, "damaged").unwrap();
    eventually("the complaint", || server.log().contains("the old client CA stays in service"));
    assert_eq!(visits(&old), [const { Visit::Full(0) }; 3]);
    fs::copy(path("root"), &file).unwrap();
    eventually("the renewal", || server.log().contains("loaded the client CA"));
    assert_eq!(visits(&old), [const { Visit::Refused }; 3]);
    assert_eq!(visits(&new), [const { Visit::Full(0) }; 3]);
}

#[test]
fn resuming_does_not_outlast_the_clients_certificate() {
    let server = start(server().tls(tls("ec").client_ca(path("client-ca"))), &[]).unwrap();
    let end = SystemTime::now() + Duration::from_secs(5);
    let members = members(&keys::client_until(end));
    let visits = || members.each_ref().map(|member| visit(server.local_addr(), member));
    assert_eq!(visits(), [const { Visit::Full(1) }; 3]);
    thread::sleep(
        end.duration_since(SystemTime::now()).unwrap_or_default() + Duration::from_secs(1),
    );
    assert_eq!(visits(), [const { Visit::Refused }; 3]);
}

#[test]
fn tickets_survive_an_upgrade() {
    let mut server = Process::start(
        example("echo")
            .envs([("CORELANE_TLS_CERT", path("ec")), ("CORELANE_TLS_KEY", path("ec-key"))]),
    );
    let clients = VERSIONS.map(|version| keys::config(version, &[]));
    let address = server.address;
    let visits = || clients.each_ref().map(|client| visit(address, client));
    assert_eq!(visits(), [const { Visit::Full(0) }; 2]);
    server.signal("USR2");
    assert!(server.wait().success());
    let after = visits();
    eventually("the successor's id", || server.log().contains(" has taken over"));
    let log = server.log();
    let successor = log.split("upgraded: process ").nth(1).unwrap().split(' ').next().unwrap();
    let stopped = std::process::Command::new("sh").args(["-c", "kill $0", successor]).status();
    assert!(stopped.unwrap().success());
    assert_eq!(after, [const { Visit::Resumed(0) }; 2]);
}
