//! Turning HTTP/3 on: `Alt-Svc`, the addresses, and their TLS.

use std::fs;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;

use corelane::{Backend, Listener, Router, Server, Tls};
use quinn_proto::ConnectionError;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::version::{TLS12, TLS13};
use rustls::{CipherSuite, ServerConfig, SupportedProtocolVersion};

use super::{Site, server};
use crate::common::any_client::{AnyClient, Scheme, test_certificate};
use crate::common::http3::{Http3Client, Options, wire};
use crate::common::keys::{self, path};
use crate::common::{self, Response, eventually, on_both_backends};

fn tls(name: &str) -> Tls {
    Tls::from_pem_files(path(name), path("ec-key"))
}

fn says(text: &'static str) -> Router {
    Router::new().get("/", move |_, reply| reply.text(text))
}

fn alt_svc(response: &Response) -> Vec<&str> {
    let named = response.headers.iter().filter(|(name, _)| name == "alt-svc");
    named.map(|(_, value)| value.as_str()).collect()
}

#[test]
fn replies_over_tls_name_the_port_and_others_do_not() {
    for mapped in [None, Some(443)] {
        let server = common::server(Backend::Auto).listen_tls("127.0.0.1:0", test_certificate());
        let site = Site::start(mapped.into_iter().fold(server.http3(true), Server::alt_svc_port));
        let addresses = site.handle.local_addrs();
        let value = format!("h3=\":{}\"", mapped.unwrap_or(addresses[1].port()));
        // All are open at once, so that one's header could leak into another's reply.
        let mut clients = Scheme::ALL.map(|it| (it, AnyClient::connect(it, addresses)));
        let mut over_quic = Http3Client::connect(addresses[1]);
        for target in ["/", "/async", "/bytes/100000", "/nowhere", "/"] {
            for (scheme, client) in &mut clients {
                let expected = if scheme.is_tls() { vec![&*value] } else { vec![] };
                assert_eq!(alt_svc(&client.get(target).unwrap()), expected, "{scheme:?} {target}");
            }
            assert_eq!(over_quic.get(target).header("alt-svc"), None);
        }
        for (scheme, client) in &mut clients {
            assert_eq!(alt_svc(&client.get("/own-alt-svc").unwrap()), ["clear"], "{scheme:?}");
        }
    }
}

#[test]
fn nothing_is_advertised_while_http3_is_off() {
    let site = Site::start(server(Backend::Auto).http3(false));
    assert_eq!(keys::connect(site.address, &keys::usual()).get("/").header("alt-svc"), None);
}

fn own_config(
    provider: CryptoProvider,
    version: &'static SupportedProtocolVersion,
) -> ServerConfig {
    let builder = ServerConfig::builder_with_provider(provider.into());
    let builder = builder.with_protocol_versions(&[version]).unwrap().with_no_client_auth();
    builder.with_single_cert(keys::chain("ec"), keys::key("ec")).unwrap()
}

#[test]
fn what_does_not_suit_http3_stops_the_start() {
    let fails = |server: Server, cause: &str| {
        let error = server.http3(true).start(|_| says("hi")).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    };
    let plain = || common::server(Backend::Auto);
    fails(plain(), "needs an IP address with TLS");

    let mut provider = Arc::unwrap_or_clone(keys::provider());
    fails(plain().tls(Tls::from_config(own_config(provider.clone(), &TLS12))), "TLS 1.3");
    provider.cipher_suites.retain(|it| it.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
    fails(plain().tls(Tls::from_config(own_config(provider, &TLS13))), "TLS13_AES_128_GCM_SHA256");

    let taken = UdpSocket::bind("127.0.0.1:0").unwrap();
    fails(Server::new().listen(taken.local_addr().unwrap()).tls(tls("ec")), "in use");
}

#[test]
fn own_rustls_config_is_used_but_invites_no_early_data() {
    for size in [4096, u32::MAX] {
        let mut config = own_config(Arc::unwrap_or_clone(keys::provider()), &TLS13);
        config.max_early_data_size = size;
        let site =
            Site::start(common::server(Backend::Auto).tls(Tls::from_config(config)).http3(true));
        let mut eager = Arc::unwrap_or_clone(Options::default().tls);
        eager.enable_early_data = true;
        let eager = Arc::new(eager);
        for _ in 0..2 {
            let mut client =
                site.connect_with(Options { tls: eager.clone(), ..Options::default() });
            assert!(!client.quic.has_0rtt());
            assert_eq!(client.get("/").text(), "hello");
        }
    }
}

#[test]
fn client_that_does_not_offer_h3_is_refused() {
    let site = Site::usual();
    let options = Options { tls: keys::config(&TLS13, &["h2"]), ..Options::default() };
    let error = Http3Client::connect_with(site.address, options).err().unwrap();
    assert!(error.to_string().contains("protocol"), "{error}");
    assert!(site.refusals("tls") >= 1);
}

fn shown(client: &Http3Client) -> CertificateDer<'static> {
    let chain = client.quic.crypto_session().peer_identity().unwrap();
    chain.downcast::<Vec<CertificateDer>>().unwrap().remove(0)
}

fn status_for(client: &mut Http3Client, host: &str) -> u16 {
    let fields = [(":method", "GET"), (":scheme", "https"), (":authority", host), (":path", "/")];
    let id = client.ask_with(&wire::headers(&fields));
    client.response(id).status
}

#[test]
fn sni_chooses_the_certificate_and_a_host_of_another_gets_a_421() {
    let both = tls("shop").and_pem_files(path("any-blog"), path("ec-key"));
    let site = Site::start(common::server(Backend::Auto).tls(both).http3(true));
    let config = Options::default().tls;
    for (host, certificate, foreign) in
        [("shop.test", "shop", "ann.blog.test"), ("ann.blog.test", "any-blog", "shop.test")]
    {
        // The second connection is a resumed one.
        for _ in 0..2 {
            let mut client =
                site.connect_with(Options { host, tls: config.clone(), ..Options::default() });
            assert!(shown(&client) == keys::certificate(certificate), "{host}");
            assert_eq!(client.get("/seen").json()["name"], host);
            assert_eq!([host, foreign].map(|host| status_for(&mut client, host)), [200, 421]);
        }
    }
}

#[test]
fn renewed_certificate_serves_new_connections_and_old_ones_go_on() {
    let folder = tempfile::tempdir().unwrap();
    let chain = folder.path().join("chain.pem");
    fs::copy(path("ec"), &chain).unwrap();
    let tls = Tls::from_pem_files(&chain, path("ec-key"));
    let site = Site::start(common::server(Backend::Auto).tls(tls).http3(true));
    let mut old = site.connect();
    assert_eq!(old.get("/").status, 200);
    fs::copy(path("shop"), &chain).unwrap();
    eventually("the new certificate is served", || {
        old.idle_for(super::millis(100));
        let options = Options { host: "shop.test", ..Options::default() };
        Http3Client::connect_with(site.address, options).is_ok()
    });
    assert_eq!(old.get("/").status, 200);
}

#[test]
fn named_listener_has_its_own_routes_port_and_client_authority() {
    let staff = Listener::new("staff", "127.0.0.1:0").tls(tls("ec").client_ca(path("client-ca")));
    let server = common::start(server(Backend::Auto).alt_svc_port(443).listener(staff), || {
        let staff = Router::new()
            .get("/", |req, reply| reply.display(req.connection().peer_certificates().len()));
        says("public").listener("staff", staff)
    });
    let &[public, staff] = server.local_addrs() else { panic!() };
    assert_eq!(Http3Client::connect(public).get("/").text(), "public");

    let member = keys::client(&TLS13).with_root_certificates(keys::roots());
    let mut member = member.with_client_auth_cert(keys::chain("client"), keys::key("ec")).unwrap();
    let over_tcp = keys::connect(staff, &member.clone().into()).get("/");
    assert_eq!(alt_svc(&over_tcp), [format!("h3=\":{}\"", staff.port())]);
    member.alpn_protocols = vec![b"h3".into()];
    let member = Arc::new(member);
    // The second connection is a resumed one.
    for _ in 0..2 {
        let options = Options { tls: member.clone(), ..Options::default() };
        assert_eq!(Http3Client::connect_with(staff, options).unwrap().get("/").text(), "1");
    }

    // In TLS 1.3 the client's handshake is over before the server has checked it.
    let mut stranger = Http3Client::connect(staff);
    let id = stranger.ask("/");
    assert!(stranger.try_response(id).is_err());
    assert!(matches!(stranger.closed, Some(ConnectionError::ConnectionClosed(_))));
}

on_both_backends!(
    fn wildcard_answers_from_the_address_that_was_asked(backend: Backend) {
        let mut cases = vec![("0.0.0.0:0", vec!["127.0.0.1", "127.0.0.2"])];
        match UdpSocket::bind("[::1]:0") {
            Ok(_) => cases.push(("[::]:0", vec!["127.0.0.2", "::1"])),
            Err(_) => common::cannot_run("there is no IPv6"),
        }
        for (wildcard, hosts) in cases {
            let server = Server::new().listen(wildcard).workers(2).backend(backend);
            let site = Site::start(server.limits(|_| common::limits()).tls(tls("ec")).http3(true));
            for host in hosts {
                // The client ignores a packet from any other address.
                let address = SocketAddr::new(host.parse().unwrap(), site.address.port());
                let mut client = Http3Client::connect(address);
                let seen = client.get("/seen").json();
                assert_eq!(seen["local"], address.to_string());
                assert_eq!(seen["peer"], client.local_addr().to_string());
                assert_eq!(seen["version"], "HTTP/3.0");
                assert_eq!(client.get("/bytes/200000").body, super::pattern(200_000));
            }
        }
    }
);
