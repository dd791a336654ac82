//! Request ids, and the fields of the access log.

use std::collections::HashSet;

use corelane::{Backend, Error, LogFormat, RequestExt, Router, StatusCode, TestClient, response};
use serde_json::{Value, json};

use crate::common::{self, Client};
use crate::support::pause;

/// Each route answers with the request's id.
fn router() -> Router {
    let both = || {
        Router::new()
            .any("/inline", |req, reply| reply.json(&req.request_id()))
            .any("/fails", |_req, _reply| Err(Error::from_status(StatusCode::GONE)))
            .any_async("/async", async |req| response::json(&req.request_id()))
            .any_async("/waits/{ms}", async |req| {
                pause(req.param_as("ms")?).await;
                response::json(&req.header("x-request-id"))
            })
            .any_async("/fails-late", async |_req| {
                pause(1).await;
                Err(Error::from_status(StatusCode::GONE))
            })
    };
    both()
        .nest("/wrapped", both().wrap_async(async |req, next| Ok(next.run(req).await)))
        .handle_error(|error, reply| reply.json(&error.request_id()))
}

#[test]
fn the_reply_has_the_id_that_the_handler_saw_and_not_the_clients() {
    let server = common::start(common::server(Backend::Epoll).request_id(true), router);
    let mut ids = HashSet::new();
    let mut check = |request: String| {
        let response = Client::connect(server.local_addr()).send(&request).response();
        let id = response.header("x-request-id").unwrap().to_owned();
        assert_eq!(response.json(), id, "{request}");
        assert!(id.len() == 32 && ids.insert(id), "{request}");
    };
    for prefix in ["", "/wrapped"] {
        for path in ["/inline", "/fails", "/async", "/waits/1", "/fails-late", "/missing"] {
            let head = format!("POST {prefix}{path} HTTP/1.1\r\nHost: a\r\nX-Request-Id: mine\r\n");
            check(format!("{head}\r\n"));
            check(format!("{head}Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n"));
        }
    }
    check("GET /inline HTTP/1.1\r\n\r\n".into());
    check("GET /\x01 HTTP/1.1\r\n\r\n".into());
}

#[test]
fn a_request_that_waits_keeps_its_id_while_others_are_answered() {
    let server = common::start(common::server(Backend::Epoll).request_id(true), router);
    let [mut slow, mut quick] = [(); 2].map(|()| Client::connect(server.local_addr()));
    slow.send(
        "POST /inline HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\nExpect: 100-continue\r\n\r\n",
    );
    assert_eq!(slow.head().status, 100);
    let other = quick.get("/inline").json();
    let response = slow.send("a").response();
    assert_eq!(response.json(), response.header("x-request-id").unwrap());
    assert_ne!(response.json(), other);
}

#[test]
fn only_a_trusted_proxy_chooses_an_id_and_only_a_plain_one() {
    let long = "a".repeat(201);
    for (trusted, sent, is_taken) in [
        ("127.0.0.1", "Root=1-67891233-abcdef", true),
        ("192.0.2.1", "Root=1-67891233-abcdef", false),
        ("127.0.0.1", "a\" 200", false),
        ("127.0.0.1", "", false),
        ("127.0.0.1", &long, false),
    ] {
        let server = common::server(Backend::Epoll).request_id(true).trusted_proxies([trusted]);
        let server = common::start(server.request_id_header("X-Amzn-Trace-Id"), router);
        let request = format!("GET /inline HTTP/1.1\r\nHost: a\r\nX-Amzn-Trace-Id: {sent}\r\n\r\n");
        let id = Client::connect(server.local_addr()).send(request).response().json();
        let id = id.as_str().unwrap();
        assert!(if is_taken { id == sent } else { id.len() == 32 }, "{sent} gives {id}");
    }
}

#[test]
fn there_is_no_id_unless_it_is_asked_for() {
    let mut client = TestClient::new(router());
    for path in ["/inline", "/async", "/wrapped/inline", "/fails"] {
        let request = corelane::http::Request::get(path).header("x-request-id", "mine");
        let response = client.send(request.body("").unwrap());
        assert_eq!(response.body(), b"null");
        assert!(!response.headers().contains_key("x-request-id"));
    }
    assert_eq!(client.with_request_ids().get("/inline").body().len(), 34);
}

#[cfg(feature = "http2")]
#[test]
fn http2_has_ids_too() {
    use crate::common::any_client::{AnyClient, Scheme};

    let server = common::start(common::server(Backend::Epoll).request_id(true), router);
    let mut client = AnyClient::connect(Scheme::Http2, &[server.local_addr()]);
    for path in ["/inline", "/waits/1"] {
        let response = client.get(path).unwrap();
        assert_eq!(response.json(), response.header("x-request-id").unwrap());
    }
}

/// The line that `format` has for a request for `path`, and that request's id.
fn logged(format: LogFormat, path: &str) -> (String, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let server = common::server(Backend::Epoll).request_id(true).access_log(file.path());
    let server = common::start(server.access_log_format(format), router);
    let headers = "Host: shop\r\nReferer: /from\r\nUser-Agent: a \"b\"\r\nConnection: close\r\n";
    let request = format!("GET {path} HTTP/1.1\r\n{headers}\r\n");
    let id = Client::connect(server.local_addr()).send(request).response().json();
    server.shutdown().unwrap();
    (std::fs::read_to_string(file.path()).unwrap(), id.as_str().unwrap().into())
}

#[test]
fn the_access_log_has_the_id_and_the_headers() {
    for (path, route) in [("/inline", "/inline"), ("/waits/1", "/waits/{ms}")] {
        let (line, id) = logged(LogFormat::Json, path);
        let line: Value = serde_json::from_str(&line).unwrap();
        let fields = ["host", "route", "referrer", "user_agent", "id"].map(|name| &line[name]);
        assert_eq!(json!(fields), json!(["shop", route, "/from", "a \"b\"", id]));

        let (line, id) = logged(LogFormat::Combined, path);
        let end = format!(r#"+0000] "GET {path} HTTP/1.1" 200 34 "/from" "a \x22b\x22" "{id}""#);
        assert!(line.starts_with("127.0.0.1 - - [") && line.trim_end().ends_with(&end), "{line}");

        let (line, id) = logged(LogFormat::Text, path);
        assert!(line.ends_with(&format!(" {id}\n")), "{line}");
    }
}
