//! Routes for a host, and routes for a listener.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};

use corelane::http::Request;
use corelane::internal::with_variables;
use corelane::{Backend, Listener, Router, Server, TestClient, Tls, redirect_to_https, response};
use rustls::version::{TLS12, TLS13};

use crate::common::keys::{self, TlsClient, path};
use crate::common::{self, Client, on_both_backends};

fn says(text: &'static str) -> Router {
    Router::new().get("/", move |_, reply| reply.text(text))
}

fn tls(name: &str) -> Tls {
    Tls::from_pem_files(path(name), path("ec-key"))
}

/// The status and the text that a request for `host` gets.
fn ask<S: std::io::Read + Write>(client: &mut Client<S>, host: &str, target: &str) -> String {
    let response = client.send(format!("GET {target} HTTP/1.1\r\nHost: {host}\r\n\r\n")).response();
    format!("{} {}", response.status, response.header("location").unwrap_or(response.text()).trim())
}

fn hosts() -> Router {
    let shop = Router::new().get_async("/", async |_| Ok(response::text("shop")));
    says("default")
        .get("/only-default", |_, reply| reply.empty())
        .host("*.blog.test", says("any blog"))
        .host("WWW.blog.test", says("blog"))
        .host("shop.test", shop)
}

#[test]
fn a_host_gets_its_own_routes_and_no_others() {
    let server = common::start(common::server(Backend::Auto), hosts);
    let mut client = Client::connect(server.local_addr());
    for (host, target, answer) in [
        ("shop.test", "/", "200 shop"),
        ("SHOP.test.:8080", "/", "200 shop"),
        ("other.test", "http://shop.test/", "200 shop"),
        ("shop.test", "/only-default", "404 no such path"),
        ("www.blog.test", "/", "200 blog"),
        ("ann.blog.test", "/", "200 any blog"),
        ("blog.test", "/", "200 default"),
        (".blog.test", "/", "200 default"),
        ("a.b.blog.test", "/", "200 default"),
        ("notshop.test", "/", "200 default"),
        ("[::1]:80", "/", "200 default"),
        ("", "/", "200 default"),
        (&("a".repeat(300) + ".blog.test"), "/", "200 default"),
    ] {
        assert_eq!(ask(&mut client, host, target), answer, "{host} {target}");
    }
    assert_eq!(client.send("GET / HTTP/1.0\r\n\r\n").response().text(), "default");
}

#[test]
fn what_covers_the_routes_so_far_covers_those_of_hosts() {
    let router = Router::new()
        .nest("/v1", Router::new().host("a.test", says("a")))
        .wrap(|req, reply, next| next.run(req, reply.header("Seen", "yes")))
        .host("b.test", says("b"));
    let mut client = TestClient::new(router);
    for (host, path, status, is_seen) in
        [("a.test", "/v1", 200, true), ("a.test", "/", 404, true), ("b.test", "/", 200, false)]
    {
        let response = client.send(Request::get(path).header("host", host).body("").unwrap());
        assert_eq!(
            (response.status().as_u16(), response.headers().contains_key("seen")),
            (status, is_seen)
        );
    }
}

fn with_sni(
    address: SocketAddr,
    name: &'static str,
    config: &std::sync::Arc<rustls::ClientConfig>,
) -> TlsClient {
    keys::to_host(name, TcpStream::connect(address).unwrap(), config)
}

fn three_certificates() -> Tls {
    tls("shop")
        .and_pem_files(path("blog"), path("ec-key"))
        .and_pem_files(path("any-blog"), path("ec-key"))
}

#[test]
fn a_host_of_another_certificate_gets_a_421_whatever_the_router() {
    let server =
        common::start(common::server(Backend::Auto).tls(three_certificates()), || says("hi"));
    for config in [&TLS12, &TLS13].map(|version| keys::config(version, &[])) {
        // A name's second connection is a resumed one.
        for (name, host, status) in [
            ("shop.test", "www.shop.test:443", "200"),
            ("shop.test", "Blog.test", "421"),
            ("shop.test", "ann.blog.test", "421"),
            ("shop.test", "unknown.test", "200"),
            ("ann.blog.test", "www.blog.test", "200"),
            ("ann.blog.test", "shop.test", "421"),
        ] {
            let mut client = with_sni(server.local_addr(), name, &config);
            assert_eq!(&ask(&mut client, host, "/")[..3], status, "{host} by {name}");
            assert_eq!(ask(&mut client, name, "/"), "200 hi");
        }
    }
}

#[test]
fn each_stream_of_http2_is_routed_by_its_own_authority() {
    let server = common::start(common::server(Backend::Auto).tls(three_certificates()), hosts);
    let client = with_sni(server.local_addr(), "ann.blog.test", &keys::config(&TLS13, &["h2"]));
    let mut stream = client.0.into_inner();
    let mut frames = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0".to_vec();
    for (id, host) in [(1, "ann.blog.test"), (3, "shop.test"), (5, "www.blog.test")] {
        // GET, https and / from the static table, and the authority as a literal.
        let block = [&[0x82, 0x87, 0x84, 0x01, host.len() as u8], host.as_bytes()].concat();
        frames.extend([0, 0, block.len() as u8, 1, 5, 0, 0, 0, id].iter().chain(&block));
    }
    stream.write_all(&frames).unwrap();
    let mut bodies = std::collections::BTreeMap::new();
    while bodies.len() < 3 {
        let mut header = [0; 9];
        std::io::Read::read_exact(&mut stream, &mut header).unwrap();
        let mut payload = vec![0; u16::from_be_bytes([header[1], header[2]]).into()];
        std::io::Read::read_exact(&mut stream, &mut payload).unwrap();
        if header[3] == 0 {
            bodies.insert(header[8], String::from_utf8(payload).unwrap());
        }
    }
    assert_eq!([&bodies[&1], &bodies[&5]], ["any blog", "blog"]);
    assert!(bodies[&3].contains("another certificate"), "{bodies:?}");
}

on_both_backends!(
    fn each_listener_has_its_own_routes_tls_and_proxy_setting(backend: Backend) {
        let staff =
            Listener::new("staff", "127.0.0.1:0").tls(tls("ec").client_ca(path("client-ca")));
        let server = common::server(backend)
            .workers(2)
            .listener(staff.proxy_protocol(false))
            .listener(Listener::new("plain", "127.0.0.1:0").without_tls().proxy_protocol(false))
            .listener(Listener::new("alike", "127.0.0.1:0"));
        // What an operator sets concerns the main address, and what the listeners leave open.
        let variables = [
            ("CORELANE_LISTEN", "127.0.0.1:0"),
            ("CORELANE_PROXY_PROTOCOL", "on"),
            ("CORELANE_TLS_CERT", &path("ec")),
            ("CORELANE_TLS_KEY", &path("ec-key")),
        ];
        let server =
            with_variables(server, variables.map(|(name, value)| (name.into(), value.into())));
        let server = server.unwrap().start(|worker| {
            let staff = Router::new().get("/secret", |_, reply| reply.text("secret"));
            let plain = Router::new().fallback(redirect_to_https(worker.https_port().unwrap()));
            says("public")
                .listener("staff", staff.host("staff.test", says("staff host")))
                .listener("plain", plain.handle_error(|_, reply| reply.text("shaped")))
                .listener("alike", says("alike"))
        });
        let server = server.unwrap();
        let &[public, staff, plain, alike] = server.local_addrs() else { panic!() };

        for (address, answer) in [(public, "200 public"), (alike, "200 alike")] {
            let mut stream = TcpStream::connect(address).unwrap();
            // The header names the staff's port as the one that the client has reached.
            write!(stream, "PROXY TCP4 192.0.2.7 127.0.0.1 5555 {}\r\n", staff.port()).unwrap();
            let mut client = keys::over(stream, &keys::usual());
            assert_eq!(ask(&mut client, "staff.test", "/"), answer);
            assert_eq!(ask(&mut client, &staff.to_string(), "/secret"), "404 no such path");
        }

        let member = keys::client(&TLS13).with_root_certificates(keys::roots());
        let member = member.with_client_auth_cert(keys::chain("client"), keys::key("ec"));
        let mut client = keys::connect(staff, &member.unwrap().into());
        assert_eq!(ask(&mut client, "localhost", "/secret"), "200 secret");
        assert_eq!(ask(&mut client, "localhost", "/"), "404 no such path");
        assert_eq!(ask(&mut client, "staff.test", "/"), "200 staff host");
        assert!(keys::connect(staff, &keys::usual()).try_response().is_err());

        let mut client = Client::connect(plain);
        let location = format!("308 https://[::1]:{}/secret?a=%20", public.port());
        assert_eq!(ask(&mut client, "[::1]:80", "/secret?a=%20"), location);
        assert_eq!(ask(&mut client, "", "/"), "400 shaped");
        assert_eq!(client.send("nonsense\r\n\r\n").response().text(), "shaped");
    }
);

#[test]
fn a_slip_in_the_names_stops_the_start() {
    let fails = |listeners: &[(&str, &str)], router: fn() -> Router, cause: &str| {
        let listeners = listeners.iter().map(|(name, address)| Listener::new(name, address));
        let server = listeners.fold(common::server(Backend::Epoll), Server::listener);
        let error = server.start(move |_| router()).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    };
    let staff = ("staff", "127.0.0.1:0");
    fn for_staff() -> Router {
        Router::new().listener("staff", says("staff"))
    }
    fails(&[], for_staff, "no listener of that name");
    fails(&[staff], || says("all"), r#"the listener "staff" has no routes"#);
    fails(&[staff, staff], for_staff, "two listeners have the name");
    fails(&[("staff", "nowhere")], for_staff, "Listener::new");
    fails(&[staff], || for_staff().merge(for_staff()), "has two routers");
    fails(&[staff], || Router::new().host("a.test", for_staff()), "out of place");
    fails(&[staff], || Router::new().listener("staff", for_staff()), "out of place");
    fails(&[], || hosts().host("Shop.test.", says("again")), "has two routers");
    fails(
        &[],
        || Router::new().host("a.test", says("a").merge(says("b"))),
        "for the host a.test, GET /",
    );
    for host in ["", "*", "a.*.test", "a.test:443", "https://a.test", "bücher.test"] {
        let server = common::server(Backend::Epoll);
        let error = server.start(move |_| Router::new().host(host, says("a"))).unwrap_err();
        assert!(error.to_string().contains("is not valid"), "{error}");
    }
}
