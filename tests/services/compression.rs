//! Compressed responses.

#![cfg(all(feature = "brotli", feature = "gzip", feature = "tower", feature = "zstd"))]

use std::convert::Infallible;
use std::io::{Read, Write};

use corelane::http::{Request, Response};
use corelane::internal::Session;
use corelane::{Body, Bytes, Limits, Method, Router, StatusCode, TestClient, response};
use futures_util::{StreamExt, stream};

use crate::common::{Client, on_both_backends};
use crate::support::{Count, head, serve};

const CODINGS: [&str; 3] = ["gzip", "br", "zstd"];

/// `len` bytes of records like those of an API.
fn records(len: usize) -> String {
    let mut random = fastrand::Rng::with_seed(1);
    let mut text = String::new();
    while text.len() < len {
        let (id, score) = (text.len(), random.u16(..));
        let name: String = (0..8).map(|_| random.lowercase()).collect();
        text += &format!(
            r#"{{"id":{id},"name":"{name}","email":"{name}@example.com","score":{score}}},"#
        );
    }
    text.truncate(len);
    text
}

/// As much as can be decoded, and whether the data has ended in good order.
fn decode_so_far(coding: &str, data: &[u8]) -> (Vec<u8>, bool) {
    let mut plain = Vec::new();
    let has_ended = match coding {
        "gzip" => {
            let mut decoder = flate2::write::GzDecoder::new(&mut plain);
            decoder.write_all(data).unwrap();
            decoder.try_finish().is_ok()
        }
        "br" => brotli::Decompressor::new(data, 4096).read_to_end(&mut plain).is_ok(),
        _ => {
            plain.reserve(4 << 20);
            let mut output = zstd_safe::OutBuffer::around(&mut plain);
            let mut input = zstd_safe::InBuffer::around(data);
            zstd_safe::DCtx::create().decompress_stream(&mut output, &mut input).unwrap() == 0
        }
    };
    (plain, has_ended)
}

#[track_caller]
fn decode(coding: &str, data: &[u8]) -> String {
    let (plain, has_ended) = decode_so_far(coding, data);
    assert!(has_ended, "the {coding} data is cut short");
    String::from_utf8(plain).unwrap()
}

fn text_stream(pieces: impl stream::Stream<Item = Bytes> + 'static) -> Response<Body> {
    response::text(Body::from_stream(pieces.map(Ok::<_, Infallible>)))
}

/// Each kind of route answers `/KIND/LEN` with that many bytes of records.
fn every_kind() -> Router {
    use axum::extract::Path;
    use corelane::RequestExt;

    let app = axum::Router::new()
        .route("/tower/{len}", axum::routing::get(async |Path(len): Path<usize>| records(len)));
    Router::new()
        .get("/inline/{len}", |req, reply| reply.text(records(req.param_as("len")?)))
        .get("/shared/{len}", |req, reply| {
            reply.header("Content-Type", "text/csv").shared(records(req.param_as("len")?).into())
        })
        .get_async("/async/{len}", async |req| Ok(response::text(records(req.param_as("len")?))))
        .get_async("/stream/{len}", async |req| {
            let text = records(req.param_as("len")?);
            let pieces: Vec<_> = text.as_bytes().chunks(999).map(Bytes::copy_from_slice).collect();
            Ok(text_stream(stream::iter(pieces)))
        })
        .fallback_service(app.with_state(()))
        .compress()
        .get("/unasked", |_req, reply| reply.text(records(1000)))
}

const KINDS: [&str; 5] = ["inline", "shared", "async", "stream", "tower"];

fn request(method: Method, target: &str, headers: &[(&str, &str)]) -> Request<&'static str> {
    let builder = Request::builder().method(method).uri(target);
    let builder = headers.iter().fold(builder, |it, (name, value)| it.header(*name, *value));
    builder.body("").unwrap()
}

fn accepting(coding: &str, target: &str) -> Request<&'static str> {
    request(Method::GET, target, &[("accept-encoding", coding)])
}

fn header<'a, B>(response: &'a Response<B>, name: &str) -> Option<&'a str> {
    response.headers().get(name).map(|value| value.to_str().unwrap())
}

#[test]
fn every_kind_of_route_is_compressed_in_every_coding_and_size() {
    let mut client = TestClient::new(every_kind());
    for len in [256, 10_000, 65_536, 65_537, 300_000] {
        let plain = records(len);
        for (kind, coding) in KINDS.iter().flat_map(|kind| CODINGS.map(|coding| (kind, coding))) {
            let response = client.send(accepting(coding, &format!("/{kind}/{len}")));
            assert_eq!(header(&response, "content-encoding"), Some(coding), "{kind} {len}");
            assert_eq!(header(&response, "vary"), Some("Accept-Encoding"));
            assert!(response.body().len() < len * 2 / 3, "{kind} {len} {coding}");
            assert!(decode(coding, response.body()) == plain, "{kind} {len} {coding}");
        }
    }
}

#[test]
fn head_has_the_headers_of_get_and_no_false_length() {
    let mut client = TestClient::new(every_kind());
    for target in KINDS.iter().flat_map(|kind| [1000, 100_000].map(|len| format!("/{kind}/{len}")))
    {
        let get = client.send(accepting("gzip", &target));
        let head = client.send(request(Method::HEAD, &target, &[("accept-encoding", "gzip")]));
        assert_eq!(header(&head, "content-encoding"), Some("gzip"), "{target}");
        let length = header(&head, "content-length");
        assert!(length.is_none_or(|it| it == get.body().len().to_string()), "{target}");
    }
}

#[test]
fn coding_follows_accept_encoding() {
    let mut client = TestClient::new(every_kind());
    for (accepted, coding) in [
        ("gzip, deflate, br, zstd", Some("zstd")),
        ("gzip, deflate, br", Some("br")),
        ("GZIP;Q=0.9 , br;q=0.5", Some("gzip")),
        ("*, zstd;q=0", Some("br")),
        ("gzip;q=0", None),
        ("gzip;q=0.5, identity", None),
        ("deflate", None),
        ("", None),
    ] {
        let response = client.send(accepting(accepted, "/inline/1000"));
        assert_eq!(header(&response, "content-encoding"), coding, "{accepted}");
        assert_eq!(header(&response, "vary"), Some("Accept-Encoding"));
    }
    let two_lines = [("accept-encoding", "deflate"), ("accept-encoding", "gzip")];
    let response = client.send(request(Method::GET, "/inline/1000", &two_lines));
    assert_eq!(header(&response, "content-encoding"), Some("gzip"));
    assert_eq!(client.get("/async/1000").body(), records(1000).as_bytes());
    assert_eq!(client.send(accepting("gzip", "/inline/255")).body(), records(255).as_bytes());

    let unasked = client.send(accepting("gzip", "/unasked"));
    assert_eq!((header(&unasked, "content-encoding"), header(&unasked, "vary")), (None, None));
}

#[test]
fn what_has_to_stay_as_it_is_stays() {
    for (status, name, value) in [
        (206, "X-Part", "yes"),
        (200, "Cache-Control", "private, No-Transform"),
        (200, "Content-Encoding", "deflate"),
        (200, "Content-Digest", "sha-256=:AA==:"),
        (200, "Content-Type", "image/png"),
        (200, "Content-Type", "application/grpc"),
        (200, "Content-Type", "text/event-stream; charset=utf-8"),
    ] {
        let status = StatusCode::from_u16(status).unwrap();
        let router = Router::new()
            .get("/", move |_req, reply| {
                reply.status(status).header(name, value).text(records(999))
            })
            .get_async("/async", async move |_req| {
                let mut response = response::text(records(999));
                *response.status_mut() = status;
                response.headers_mut().insert(name, value.parse()?);
                Ok(response)
            });
        let mut client = TestClient::new(router.compress());
        for target in ["/", "/async"] {
            let response = client.send(accepting("gzip", target));
            assert!(response.body() == records(999).as_bytes(), "{target} {name}: {value}");
        }
    }
}

/// Routes with the tag `"v1"`, which compare tags as naively as a handler may.
fn versioned() -> Router {
    fn status(if_none_match: Option<&str>, if_match: Option<&str>) -> StatusCode {
        match (if_none_match, if_match) {
            (Some(r#""v1""#), _) => StatusCode::NOT_MODIFIED,
            (_, Some(tag)) if tag != r#""v1""# => StatusCode::PRECONDITION_FAILED,
            _ => StatusCode::OK,
        }
    }
    Router::new()
        .any("/inline/{name}", |req, reply| {
            assert_eq!((&*req.param("name")?, req.query()), ("a", Some("b")));
            assert!(req.header("host").is_some());
            let status = status(req.header("if-none-match"), req.header("if-match"));
            let reply = reply.status(status).header("ETag", r#""v1""#);
            reply.header("Accept-Ranges", "bytes").text(records(999))
        })
        .any_async("/async/{name}", async |req| {
            let header = |name| req.headers().get(name).map(|it| it.to_str().unwrap());
            let mut response = response::text(records(999));
            *response.status_mut() = status(header("if-none-match"), header("if-match"));
            response.headers_mut().insert("etag", r#""v1""#.parse()?);
            Ok(response)
        })
        .compress()
}

#[test]
fn each_coding_has_a_tag_of_its_own_that_revalidates() {
    let mut client = TestClient::new(versioned());
    for target in ["/inline/a?b", "/async/a?b"] {
        let mut ask = |method, coding, headers: &[(&str, &str)]| {
            let headers = [&[("accept-encoding", coding)], headers].concat();
            let response = client.send(request(method, target, &headers));
            assert_eq!(header(&response, "vary"), Some("Accept-Encoding"));
            let is_coded = response.headers().contains_key("content-encoding");
            assert!(!is_coded || !response.headers().contains_key("accept-ranges"));
            format!("{} {}", response.status().as_u16(), header(&response, "etag").unwrap())
        };
        let (plain, gzip) = (r#""v1""#, r#""v1~gzip""#);
        assert_eq!(ask(Method::GET, "identity", &[]), r#"200 "v1""#);
        assert_eq!(ask(Method::GET, "gzip", &[]), r#"200 "v1~gzip""#);
        assert_eq!(ask(Method::GET, "gzip", &[("if-none-match", gzip)]), r#"304 "v1~gzip""#);
        assert_eq!(ask(Method::GET, "gzip", &[("if-none-match", plain)]), r#"304 "v1""#);
        assert_eq!(ask(Method::GET, "br", &[("if-none-match", gzip)]), r#"200 "v1~br""#);
        assert_eq!(ask(Method::GET, "identity", &[("if-none-match", gzip)]), r#"200 "v1""#);
        let of_a_cache = [("if-none-match", r#""v1~br", "a,b", "v1~gzip""#)];
        assert_eq!(ask(Method::GET, "gzip", &of_a_cache), r#"304 "v1~gzip""#);
        assert_eq!(ask(Method::PUT, "identity", &[("if-match", gzip)]), r#"200 "v1""#);
        let resumed = [("if-match", gzip), ("range", "bytes=9-")];
        assert_eq!(ask(Method::GET, "identity", &resumed), r#"412 "v1""#);
    }
}

#[tokio::test]
async fn each_piece_of_a_stream_can_be_decoded_before_the_next_is_made() {
    for coding in CODINGS {
        let topic = tokio::sync::broadcast::Sender::<Bytes>::new(4);
        let publisher = topic.clone();
        let router = Router::new().get_async("/", async move |_req| {
            Ok(text_stream(stream::unfold(topic.subscribe(), async |mut receiver| {
                Some((receiver.recv().await.ok()?, receiver))
            })))
        });
        let mut client = TestClient::new(router.compress());
        let mut body = client.open(accepting(coding, "/")).await.into_body();
        let (mut sent, mut received) = (Vec::new(), Vec::new());
        for line in ["one\n", "two\n", "three\n"] {
            publisher.send(line.into()).unwrap();
            sent.extend(line.bytes());
            received.extend(body.chunk().await.unwrap());
            assert_eq!(decode_so_far(coding, &received), (sent.clone(), false), "{coding}");
        }
    }
}

#[test]
fn stream_that_is_not_as_long_as_it_said_breaks_off() {
    for declared in [999, 1001] {
        let router = Router::new().get_async("/", async move |_req| {
            let mut response = text_stream(stream::iter([records(1000).into()]));
            response.headers_mut().insert("content-length", declared.into());
            Ok(response)
        });
        let mut session = Session::new(router.compress(), Limits::new());
        let wire = session.feed(head("GET /", &["Accept-Encoding: gzip"]).as_bytes());
        assert!(!wire.parts(0).concat().ends_with(b"0\r\n\r\n"));
        assert!(session.is_over());
    }
}

#[tokio::test]
async fn encoders_count_as_memory_and_a_stream_that_finds_none_goes_out_plain() {
    let router = Router::new().get_async("/", async |_req| Ok(text_stream(stream::pending())));
    let mut client = TestClient::new(router.compress()).limits(|limits| limits.max_memory(4 << 20));
    let mut open = Vec::new();
    for _ in 0..5 {
        open.push(client.open(accepting("gzip", "/")).await);
    }
    let codings: Vec<_> = open.iter().map(|it| header(it, "content-encoding")).collect();
    assert_eq!(codings, [Some("gzip"), Some("gzip"), Some("gzip"), None, None]);
    drop(open);
    let later = client.open(accepting("gzip", "/")).await;
    assert_eq!(header(&later, "content-encoding"), Some("gzip"));
}

on_both_backends!(
    fn large_inline_reply_is_compressed_without_a_runtime(backend: Backend) {
        let router = || Router::new().get("/", |_req, reply| reply.text(records(900_000)));
        let (_server, mut client) = serve(backend, move || router().compress());
        client.send(head("GET /", &["Accept-Encoding: zstd"]).repeat(2));
        for _ in 0..2 {
            assert!(decode("zstd", &client.response().body) == records(900_000));
        }
    }

    fn endless_body_that_shrinks_to_nothing_leaves_others_their_turn(backend: Backend) {
        let made = Count::default();
        let counted = made.clone();
        let (server, mut hog) = serve(backend, move || {
            let made = counted.clone();
            let zeros = async move |_req| {
                let (made, zeros) = (made.clone(), Bytes::from(vec![b'0'; 1 << 20]));
                Ok(text_stream(stream::repeat(zeros).inspect(move |_| made.add(1))))
            };
            Router::new()
                .get_async("/", zeros)
                .compress()
                .get("/ping", |_, reply| reply.text("pong"))
        });
        hog.send(head("GET /", &["Accept-Encoding: br"])).head();
        crate::common::eventually("the body is being compressed", || made.get() > 0);
        assert_eq!(Client::connect(server.local_addr()).get("/ping").text(), "pong");
        hog.reset();
    }
);

#[cfg(feature = "http2")]
#[tokio::test]
async fn http2_gets_the_same_bodies_tags_and_trailers() {
    use http_body_util::BodyExt;

    let with_trailers = async |_req| {
        let trailers = [("checked".parse()?, "yes".parse()?)].into_iter().collect();
        let body = text_stream(stream::iter([records(999).into()])).into_body();
        Ok(response::text(Body::new(body.with_trailers(std::future::ready(Some(Ok(trailers)))))))
    };
    let (server, _) = serve(corelane::Backend::Epoll, move || {
        let trailing = Router::new().get_async("/trailers", with_trailers).compress();
        every_kind().merge(trailing).nest("/versioned", versioned())
    });
    let socket = tokio::net::TcpStream::connect(server.local_addr()).await.unwrap();
    let (mut sender, connection) = h2::client::handshake(socket).await.unwrap();
    tokio::spawn(connection);
    let mut get = async |path: &str, tag| {
        let headers = [("accept-encoding", "gzip"), ("if-none-match", tag)];
        let request = request(Method::GET, &format!("http://test{path}"), &headers).map(|_| ());
        let response = sender.send_request(request, true).unwrap().0.await.unwrap();
        let (head, mut body) = response.into_parts();
        let mut bytes = Vec::new();
        while let Some(data) = body.data().await.transpose().unwrap() {
            body.flow_control().release_capacity(data.len()).unwrap();
            bytes.extend(data);
        }
        (head.status, bytes, body.trailers().await.unwrap())
    };
    for (kind, len) in KINDS.iter().flat_map(|kind| [(kind, 1000), (kind, 400_000)]) {
        let (_, body, _) = get(&format!("/{kind}/{len}"), "\"none\"").await;
        assert!(decode("gzip", &body) == records(len), "{kind} {len}");
    }
    for path in ["/versioned/inline/a?b", "/versioned/async/a?b"] {
        assert_eq!(get(path, r#""v1~gzip""#).await.0, 304);
    }
    let (_, body, trailers) = get("/trailers", "\"none\"").await;
    assert_eq!(decode("gzip", &body), records(999));
    assert_eq!(trailers.unwrap()["checked"], "yes");
}
