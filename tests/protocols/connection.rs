//! What handlers learn of the connection, and of the client behind proxies.

use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;

use corelane::{ConnectionInfo, RequestExt, Router, Tls, response};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::WebPkiClientVerifier;
use rustls::{ServerConfig, version};
use serde_json::{Value, json};

use crate::common::keys;
use crate::common::{self, Client, on_both_backends};

const ROUTES: [&str; 3] = ["/inline", "/async", "/awaited/inline"];

fn describe(connection: &ConnectionInfo, client: Option<IpAddr>) -> Value {
    json!({
        "client": client,
        "peer": connection.peer_addr().map(|peer| peer.ip()),
        "local": connection.local_addr(),
        "tls": connection.is_tls(),
        "name": connection.server_name(),
        "certificate": connection.peer_certificates().first().map(|it| it.to_vec()),
        "process": connection.peer_credentials().map(|it| (it.uid(), it.gid(), it.pid())),
    })
}

fn router() -> Router {
    let inline = || {
        Router::new()
            .get("/inline", |req, reply| reply.json(&describe(req.connection(), req.client_ip())))
    };
    inline()
        .get_async("/async", async |req| {
            response::json(&describe(req.connection(), req.client_ip()))
        })
        .nest("/awaited", inline().wrap_async(async |req, next| Ok(next.run(req).await)))
}

fn forwarded(path: &str) -> String {
    format!(
        "GET {path} HTTP/1.1\r\nHost: a\r\nX-Forwarded-For: 6.6.6.6, 192.0.2.1\r\nX-Real-IP: 192.0.2.2\r\n\r\n"
    )
}

on_both_backends!(
    fn tls_gives_the_server_name_and_the_clients_certificate(backend: Backend) {
        let chain = keys::chain;
        let key = |name| PrivateKeyDer::from_pem_file(keys::path(name)).unwrap();
        let verifier =
            WebPkiClientVerifier::builder_with_provider(keys::roots().into(), keys::provider())
                .allow_unauthenticated();
        let config = ServerConfig::builder_with_provider(keys::provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(verifier.build().unwrap());
        let tls = Tls::from_config(config.with_single_cert(chain("ec"), key("ec-key")).unwrap());
        let server = common::start(common::server(backend).listen_tls("127.0.0.1:0", tls), router);
        let &[plain, secure] = server.local_addrs() else { panic!("there are two listeners") };
        let known = keys::client(&version::TLS13).with_root_certificates(keys::roots());
        let known = known.with_client_auth_cert(chain("rsa"), key("rsa-key")).unwrap().into();

        for path in ROUTES {
            let mut expected = json!({
                "client": "127.0.0.1", "peer": "127.0.0.1", "local": secure, "process": null,
                "tls": true, "name": "localhost", "certificate": keys::certificate("rsa").to_vec(),
            });
            assert_eq!(keys::connect(secure, &known).get(path).json(), expected);
            expected["certificate"] = Value::Null;
            assert_eq!(keys::connect(secure, &keys::usual()).get(path).json(), expected);
            expected["tls"] = false.into();
            expected["name"] = Value::Null;
            expected["local"] = json!(plain);
            assert_eq!(Client::connect(plain).get(path).json(), expected);
        }
    }

    fn unix_socket_gives_the_peers_credentials_and_can_be_a_trusted_proxy(backend: Backend) {
        let folder = tempfile::tempdir().unwrap();
        let (socket, owner) = (folder.path().join("http"), folder.path().metadata().unwrap());
        let server = common::server(backend).listen(format!("unix:{}", socket.display()));
        let _server = common::start(server.trusted_proxies(["unix"]), router);
        let mut client = Client::over(UnixStream::connect(socket).unwrap());
        for path in ROUTES {
            let seen = client.send(forwarded(path)).response().json();
            assert_eq!(seen["process"], json!([owner.uid(), owner.gid(), std::process::id()]));
            assert_eq!(
                json!([seen["client"], seen["peer"], seen["local"]]),
                json!(["192.0.2.1", null, null])
            );
        }
    }

    fn only_a_trusted_proxy_can_name_the_client(backend: Backend) {
        let server = || common::server(backend);
        for (server, client) in [
            (server(), "127.0.0.1"),
            (server().trusted_proxies(["10.0.0.0/8"]), "127.0.0.1"),
            (server().trusted_proxies(["127.0.0.0/8"]), "192.0.2.1"),
            (server().trusted_proxies(["127.0.0.1"]).client_ip_header("X-Real-IP"), "192.0.2.2"),
        ] {
            let server = common::start(server, router);
            for path in ROUTES {
                let seen =
                    Client::connect(server.local_addr()).send(forwarded(path)).response().json();
                assert_eq!([&seen["client"], &seen["peer"]], [client, "127.0.0.1"]);
            }
        }
    }
);

#[test]
fn trusted_proxy_that_is_no_network_fails_the_start() {
    let server = common::server(corelane::Backend::Auto).trusted_proxies(["10.0.0.0/33"]);
    let error = server.start(|_| Router::new()).unwrap_err().to_string();
    assert!(error.contains("10.0.0.0/33") && error.contains("networks such as"), "{error}");
}
