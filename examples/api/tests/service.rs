//! The service as its clients see it. All but the test of TLS run in memory.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::time::Duration;

use api::{App, Users};
use corelane::http::{Request, Response, request};
use corelane::{Server, ShutdownHandle, TestClient};
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::{Value, json};

const ORIGIN: &str = "https://app.example";

fn app() -> App {
    App::new(Users::parse("ada:secret").unwrap(), ORIGIN.parse().unwrap())
}

fn client() -> TestClient {
    TestClient::new(app().router(ShutdownHandle::detached()))
}

fn anonymous(method: &str, target: &str) -> request::Builder {
    Request::builder().method(method).uri(target).header("origin", ORIGIN)
}

fn as_ada(method: &str, target: &str) -> request::Builder {
    anonymous(method, target).header("authorization", "Bearer secret")
}

async fn send(client: &mut TestClient, head: request::Builder, body: &str) -> Response<Vec<u8>> {
    client.send_async(head.body(body).unwrap()).await
}

fn json_of(response: &Response<Vec<u8>>) -> Value {
    assert_eq!(response.headers()["content-type"], "application/json");
    serde_json::from_slice(response.body()).unwrap()
}

#[tokio::test]
async fn token_names_the_user_in_inline_and_async_routes() {
    let client = &mut client();
    assert_eq!(json_of(&send(client, as_ada("GET", "/v1/me"), "").await), json!({"name": "ada"}));

    let created = send(client, as_ada("POST", "/v1/notes"), r#"{"text":"hi"}"#).await;
    assert_eq!(created.status(), 201);
    assert_eq!(created.headers()["cache-control"], "no-store");
    let note =
        send(client, as_ada("GET", created.headers()["location"].to_str().unwrap()), "").await;
    assert_eq!(json_of(&note), json!({"id": 0, "author": {"name": "ada"}, "text": "hi"}));
    let cache_control: Vec<_> = note.headers().get_all("cache-control").iter().collect();
    assert_eq!(cache_control, ["private, max-age=3600"]);
}

#[tokio::test]
async fn every_error_is_json_with_cors_and_a_request_id() {
    let client = &mut client();
    let long = "x".repeat(5000);
    for (head, body, status) in [
        (anonymous("GET", "/v1/me"), "", 401),
        (anonymous("GET", "/v1/notes").header("authorization", "Bearer guess"), "", 401),
        (anonymous("GET", "/device"), "", 403),
        (anonymous("GET", "/nowhere"), "", 404),
        (as_ada("GET", "/v1/notes/7"), "", 404),
        (as_ada("GET", "/v1/notes/seven"), "", 400),
        (as_ada("POST", "/v1/notes"), "{}", 400),
        (as_ada("DELETE", "/v1/notes"), "", 405),
        (as_ada("POST", "/v1/notes"), &long, 413),
        (as_ada("POST", "/v1/notes").header("content-encoding", "compress"), "x", 415),
        (as_ada("POST", "/v1/uploads"), "x", 415),
    ] {
        let response = send(client, head, body).await;
        let headers = response.headers();
        assert_eq!(response.status(), status);
        assert_eq!(json_of(&response)["status"], status);
        assert_eq!(headers["access-control-allow-origin"], ORIGIN, "{status}");
        assert_eq!(headers["x-request-id"].len(), 36, "{status}");
        assert_eq!(headers.contains_key("www-authenticate"), status == 401);
    }
}

#[test]
fn route_outside_the_middleware_has_json_errors_too() {
    let response = client().send(anonymous("POST", "/health").body("").unwrap());
    assert_eq!(json_of(&response)["status"], 405);
}

#[test]
fn two_users_cannot_share_a_token() {
    let error = Users::parse("ada:secret, bob:secret").unwrap_err();
    assert_eq!(error.to_string(), "pair 2 of API_TOKENS repeats a token");
}

#[tokio::test]
async fn preflight_needs_no_token() {
    let head = anonymous("OPTIONS", "/v1/notes").header("access-control-request-method", "POST");
    let response = send(&mut client(), head, "").await;
    assert_eq!(response.status(), 200);
    assert_eq!(response.headers()["access-control-allow-headers"], "authorization,content-type");
}

#[tokio::test]
async fn upload_is_read_part_by_part() {
    let client = &mut client();
    let head =
        || as_ada("POST", "/v1/uploads").header("content-type", "multipart/form-data; boundary=B");
    let start = "--B\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a.txt\"\r\n\r\n";
    // The body is read in pieces of 4 KiB, so a boundary falls on each side of their ends.
    let around_4_kib = || 4000..4100;
    let sizes = [0, 1, 2_000_000].into_iter().chain(around_4_kib()).map(|len| (0, len));
    for (preamble, len) in sizes.chain(around_4_kib().map(|preamble| (preamble, 1))) {
        let body = format!("{}{start}{}\r\n--B--\r\n", "\n".repeat(preamble), "x".repeat(len));
        let response = send(client, head(), &body).await;
        assert_eq!(json_of(&response), json!([{"file_name": "a.txt", "bytes": len}]));
    }
    assert_eq!(send(client, head(), start).await.status(), 400);
}

#[tokio::test]
async fn long_head_of_a_part_is_refused_before_the_rest_has_come() {
    let client = &mut client().limits(|limits| limits.body_timeout(Duration::from_secs(5)));
    for start in ["no boundary", "--B\r\nX-Filler: "] {
        let head = as_ada("POST", "/v1/uploads")
            .header("content-type", "multipart/form-data; boundary=B")
            .header("content-length", 2_000_000);
        let response = send(client, head, &format!("{start}{}", "x".repeat(20_000))).await;
        assert_eq!(json_of(&response)["error"], "a part's head is too large");
    }
}

#[tokio::test]
async fn list_is_compressed() {
    let client = &mut client();
    let text = "again and ".repeat(100);
    send(client, as_ada("POST", "/v1/notes"), &json!({"text": text}).to_string()).await;
    let list = send(client, as_ada("GET", "/v1/notes").header("accept-encoding", "gzip"), "").await;
    assert_eq!(list.headers()["content-encoding"], "gzip");
    let notes: Value =
        serde_json::from_reader(flate2::read::GzDecoder::new(&list.body()[..])).unwrap();
    assert_eq!(notes[0]["text"], text);
}

#[tokio::test]
async fn events_arrive_at_once_and_end_cleanly_at_a_drain() {
    let server = ShutdownHandle::detached();
    let client = &mut TestClient::new(app().router(server.clone()));
    let mut events = client.open(as_ada("GET", "/v1/events").body("").unwrap()).await.into_body();
    send(client, as_ada("POST", "/v1/notes"), r#"{"text":"hi"}"#).await;
    let expected = "id: 0\ndata: {\"id\":0,\"author\":{\"name\":\"ada\"},\"text\":\"hi\"}\n\n";
    assert_eq!(events.chunk().await.unwrap(), expected);
    server.shutdown();
    assert_eq!(events.chunk().await, None);
}

#[test]
fn client_certificate_names_the_device() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/tls");
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("api-tls");
    std::fs::create_dir_all(&folder).unwrap();
    for (from, to) in
        [("ec.pem", "chain.pem"), ("ec-key.pem", "key.pem"), ("root.pem", "clients.pem")]
    {
        std::fs::copy(fixtures.join(from), folder.join(to)).unwrap();
    }
    let app = app();
    let server = Server::new().listen_tls("127.0.0.1:0", api::tls(&folder).unwrap()).workers(1);
    let server = server.start(move |worker| app.router(worker.shutdown_handle())).unwrap();

    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(fixtures.join("root.pem")).unwrap()).unwrap();
    let chain =
        CertificateDer::pem_file_iter(fixtures.join("rsa.pem")).unwrap().flatten().collect();
    let key = PrivateKeyDer::from_pem_file(fixtures.join("rsa-key.pem")).unwrap();
    let config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots);
    for (config, expected) in [
        (config.clone().with_client_auth_cert(chain, key).unwrap(), r#"{"device":"localhost"}"#),
        (config.with_no_client_auth(), "a client certificate is needed"),
    ] {
        let connection = ClientConnection::new(config.into(), "localhost".try_into().unwrap());
        let socket = TcpStream::connect(server.local_addr()).unwrap();
        let mut stream = StreamOwned::new(connection.unwrap(), socket);
        stream.write_all(b"GET /device HTTP/1.0\r\n\r\n").unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        assert!(response.contains(expected), "{response}");
    }
}
