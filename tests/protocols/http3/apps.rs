//! What a program mounts: tower and axum apps, gRPC services, files and compression.

#![cfg(all(feature = "files", feature = "grpc", feature = "gzip"))]

use std::convert::Infallible;
use std::io::Read;

use axum::routing::{get, post};
use corelane::http::{HeaderMap, Request, Response};
use corelane::{Backend, Bytes, Files, Router};
use http_body_util::{BodyExt, Full};

use super::{MIB, pattern, server};
use crate::common::http3::{Http3Client, wire};
use crate::common::{self, on_both_backends};

#[test]
fn axum_app_sees_the_request_and_streams_its_body() {
    let server = common::start(server(Backend::Auto), || {
        let seen =
            async |req: axum::extract::Request| format!("{:?} {}", req.version(), req.uri().path());
        let app = axum::Router::new()
            .route("/seen", get(seen))
            .route("/echo", post(async |body: Bytes| body))
            .route("/relay", post(async |body: axum::body::Body| body));
        Router::new().fallback_service(app)
    });
    let mut client = Http3Client::connect(server.local_addr());
    assert_eq!(client.get("/seen").text(), "HTTP/3.0 /seen");
    for target in ["/echo", "/relay"] {
        assert!(client.post(target, &pattern(MIB / 2)).body == pattern(MIB / 2), "{target}");
    }
}

#[test]
fn grpc_call_ends_with_its_trailers() {
    let server = common::start(server(Backend::Auto), || {
        let echo = tower::service_fn(async |req: Request<corelane::RequestBody>| {
            let message = req.into_body().collect().await.unwrap().to_bytes();
            let status = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
            let body = Full::new(message).with_trailers(async { Some(Ok(status)) });
            Ok::<_, Infallible>(Response::new(body))
        });
        Router::new().grpc_service("test.Echo", echo)
    });
    let mut client = Http3Client::connect(server.local_addr());
    let fields = [("content-type", "application/grpc"), ("te", "trailers")];
    let message = b"\0\0\0\0\x02hi";
    let id = client
        .ask_with(&[wire::head("POST", "/test.Echo/Say", &fields), wire::data(message)].concat());
    let answer = client.answer_when(id, |answer| answer.has_ended).unwrap();
    assert_eq!(answer.body, message);
    assert_eq!(answer.trailers, [("grpc-status".into(), "0".into())]);
}

on_both_backends!(
    fn files_come_whole_in_ranges_and_compressed(backend: Backend) {
        let folder = tempfile::tempdir().unwrap();
        let (large, text) = (pattern(3 * MIB), "a line of text\n".repeat(2000));
        std::fs::write(folder.path().join("large.bin"), &large).unwrap();
        std::fs::write(folder.path().join("text.txt"), &text).unwrap();
        let files = Files::new(folder.path()).unwrap();
        let server = common::start(server(backend), move || files.clone().router().compress());
        let mut client = Http3Client::connect(server.local_addr());
        let mut get = |target, field| {
            let id = client.ask_with(&wire::head("GET", target, &[field]));
            client.response(id)
        };
        assert!(get("/large.bin", ("accept", "*/*")).body == large);
        let part = get("/large.bin", ("range", "bytes=1000000-1099999"));
        assert!(part.status == 206 && part.body == large[1_000_000..1_100_000]);

        let (packed, mut unpacked) = (get("/text.txt", ("accept-encoding", "gzip")), String::new());
        flate2::read::GzDecoder::new(&packed.body[..]).read_to_string(&mut unpacked).unwrap();
        assert!(unpacked == text);
    }
);
