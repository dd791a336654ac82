use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Instant;

use corelane::TestClient;
use corelane::http::{self, Response};
use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use serde_json::{Value, json};

use super::*;

const CAMPAIGNS: &str = include_str!("campaigns.json");
const REQUEST: &str = include_str!("request.json");

fn loaded() -> Arc<Bidder> {
    let bidder = Arc::new(Bidder::default());
    bidder.campaigns.store(Some(Arc::new(serde_json::from_str(CAMPAIGNS).unwrap())));
    bidder
}

/// Asks again if a busy host has held the test up until the deadline.
fn answer_to(request: http::Request<Vec<u8>>) -> Response<Vec<u8>> {
    let mut client = TestClient::new(loaded().router());
    let attempt = |_| {
        let (start, response) = (Instant::now(), client.send(request.clone()));
        (start.elapsed() < LONGEST_WAIT).then_some(response)
    };
    (0..100).find_map(attempt).expect("no answer came in time")
}

fn post(body: impl Into<Vec<u8>>) -> Response<Vec<u8>> {
    answer_to(http::Request::post("/bid").body(body.into()).unwrap())
}

/// The campaign that wins once the sample request has `value` at `pointer`.
fn winner(pointer: &str, value: Value) -> Option<String> {
    let mut request: Value = serde_json::from_str(REQUEST).unwrap();
    *request.pointer_mut(pointer).unwrap() = value;
    let response = post(request.to_string());
    if response.status() == 204 {
        return None;
    }
    let response: Value = serde_json::from_slice(response.body()).unwrap();
    Some(response["seatbid"][0]["bid"][0]["cid"].as_str().unwrap().into())
}

#[test]
fn a_bid_names_its_request_and_its_impression() {
    let response = post(REQUEST);
    assert_eq!(response.headers()["x-openrtb-version"], "2.5");
    let response: Value = serde_json::from_slice(response.body()).unwrap();
    let bid = &response["seatbid"][0]["bid"][0];
    assert_eq!(response["id"], "7f3c9a52-1be4-4d07-a6c1-90d25e8b43f7");
    assert_eq!(json!([bid["impid"], bid["cid"], bid["price"]]), json!(["1", "boots-spring", 2.4]));
}

#[test]
fn the_dearest_campaign_that_the_request_allows_wins() {
    for (pointer, value, expected) in [
        ("/device/geo/country", json!("DEU"), Some("trains-summer")),
        ("/device", Value::Null, Some("tea-all")),
        ("/bcat", Value::Null, Some("pills-all")),
        ("/badv", json!([]), Some("rival-all")),
        ("/imp/0/banner", json!({ "format": [{ "w": 728, "h": 90 }] }), Some("bikes-wide")),
        ("/tmax", json!(0), Some("boots-spring")),
        ("/tmax", json!(5), None),
        ("/imp/0/banner", Value::Null, None),
        ("/imp/0/bidfloor", json!(2.5), None),
        ("/imp/0/bidfloorcur", json!("EUR"), None),
        ("/cur", json!(["EUR"]), None),
    ] {
        assert_eq!(winner(pointer, value.clone()).as_deref(), expected, "{pointer}: {value}");
    }
}

#[test]
fn gzip_works_in_both_directions() {
    let (mut packed, mut unpacked) = (Vec::new(), Vec::new());
    GzEncoder::new(REQUEST.as_bytes(), Compression::fast()).read_to_end(&mut packed).unwrap();
    let request = http::Request::post("/bid").header("content-encoding", "gzip");
    let request = request.header("accept-encoding", "gzip").body(packed).unwrap();
    let response = answer_to(request);
    GzDecoder::new(&response.body()[..]).read_to_end(&mut unpacked).unwrap();
    assert_eq!(&unpacked, post(REQUEST).body());
}

#[test]
fn a_broken_request_is_told_why() {
    let response = post(r#"{"id":"1"}"#);
    assert_eq!(response.status(), 400);
    assert!(String::from_utf8_lossy(response.body()).contains("missing field `imp`"));
}

fn send(address: SocketAddr, line: &str, body: &str) -> BufReader<TcpStream> {
    let mut stream = TcpStream::connect(address).unwrap();
    let head = format!("{line} HTTP/1.0\r\nContent-Length: {}\r\n\r\n", body.len());
    stream.write_all((head + body).as_bytes()).unwrap();
    BufReader::new(stream)
}

/// Asks until the reply, with its head, holds `expected`.
fn eventually(address: SocketAddr, line: &str, body: &str, expected: &str) {
    let deadline = Instant::now() + Duration::from_secs(20);
    loop {
        let reply = std::io::read_to_string(send(address, line, body)).unwrap();
        if reply.contains(expected) {
            return;
        }
        assert!(Instant::now() < deadline, "{line} never has {expected}: {reply}");
        thread::sleep(Duration::from_millis(50));
    }
}

#[test]
fn it_is_ready_once_the_table_is_there_and_follows_its_file() {
    let folder = tempfile::tempdir().unwrap();
    let (path, bidder) = (folder.path().join("campaigns.json"), Arc::new(Bidder::default()));
    bidder.follow(path.clone());
    let server = bidder.report_to(Server::new().listen("127.0.0.1:0").admin("127.0.0.1:0"));
    let server = server.workers(2).start(move |_worker| bidder.router()).unwrap();
    let (public, admin) = (server.local_addr(), server.admin_addr().unwrap());
    eventually(admin, "GET /ready", "", " 503 ");
    eventually(public, "POST /bid", REQUEST, " 204 ");

    fs::write(&path, CAMPAIGNS).unwrap();
    eventually(admin, "GET /ready", "", " 200 ");
    eventually(public, "POST /bid", REQUEST, "boots-spring");
    eventually(admin, "GET /metrics", "", "bidder_requests_total{outcome=\"bid\"} 1\n");

    fs::write(&path, "[{").unwrap();
    thread::sleep(RELOAD_INTERVAL * 2);
    eventually(public, "POST /bid", REQUEST, "boots-spring");
    fs::write(&path, CAMPAIGNS.replace("spring", "fall")).unwrap();
    eventually(public, "POST /bid", REQUEST, "boots-fall");

    let (next, modified) = (folder.path().join("next"), fs::metadata(&path).unwrap().modified());
    fs::write(&next, CAMPAIGNS.replace("spring", "snow")).unwrap();
    fs::File::open(&next).unwrap().set_modified(modified.unwrap()).unwrap();
    fs::rename(&next, &path).unwrap();
    eventually(public, "POST /bid", REQUEST, "boots-snow");
}

#[test]
fn a_request_that_has_waited_past_the_deadline_is_shed_as_a_204() {
    let bidder = loaded();
    let (shared, (entered, has_entered)) = (Arc::clone(&bidder), std::sync::mpsc::channel());
    let server = Server::new().listen("127.0.0.1:0").workers(1).start(move |_worker| {
        let entered = entered.clone();
        shared.router().get("/block", move |_req, reply| {
            entered.send(()).unwrap();
            thread::sleep(DEADLINE * 20);
            reply.empty()
        })
    });
    let server = server.unwrap();
    let _blocking = send(server.local_addr(), "GET /block", "");
    has_entered.recv().unwrap();
    let status = send(server.local_addr(), "POST /bid", REQUEST).lines().next().unwrap().unwrap();
    assert!(status.contains(" 204 "), "{status}");
    assert!(bidder.metrics().contains("bidder_requests_total{outcome=\"shed\"} 1\n"));
}

#[test]
fn a_request_whose_body_comes_after_the_deadline_gets_no_bid() {
    let bidder = loaded();
    let server = Server::new().listen("127.0.0.1:0").workers(1).start(move |_| bidder.router());
    let server = server.unwrap();
    let mut stream = BufReader::new(TcpStream::connect(server.local_addr()).unwrap());
    let fields = format!("Host: a\r\nExpect: 100-continue\r\nContent-Length: {}", REQUEST.len());
    stream
        .get_mut()
        .write_all(format!("POST /bid HTTP/1.1\r\n{fields}\r\n\r\n").as_bytes())
        .unwrap();
    // The server has dated the request once it asks for the body.
    stream.fill_buf().unwrap();
    thread::sleep(DEADLINE * 2);
    // On a busy host it has shed the request already, and may have closed.
    let _ = stream.get_mut().write_all(REQUEST.as_bytes());
    let mut lines = stream.lines().map(Result::unwrap);
    let status = lines.find(|line| line.starts_with("HTTP/1.1 2")).unwrap();
    assert!(status.contains(" 204 "), "{status}");
}
