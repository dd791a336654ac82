//! Uploads that do not all fit in memory are slowed down, and none that keeps up is refused.

use std::net::SocketAddr;
use std::sync::Barrier;
use std::thread;

use corelane::Bytes;
use futures_util::future::join_all;

use super::clients::Upload;
use super::server::{BOUND, Bounded, CROWD};
use crate::common::any_client::{AnyClient, Length, Scheme};
use crate::common::websocket::{self, BINARY, FINAL, NO_MASK};
use crate::common::{PATIENCE, on_both_backends};
use crate::{KIB, scaled};

const WORKERS: [(&str, &str); 1] = [("CORELANE_WORKERS", "3")];
const LEN: usize = 400 * KIB;

/// The routes that collect a body inline, collect it in a task, and read it slowly as a stream.
const PATHS: [&str; 3] = ["/length", "/collect", "/slowly"];

/// Sends a whole body or message once `start` is passed, and checks the answer.
fn complete(upload: Upload, addresses: &[SocketAddr], start: &Barrier) {
    let (Upload::Head(scheme) | Upload::Body(scheme, _) | Upload::Message(scheme)) = upload;
    start.wait();
    let mut client = AnyClient::connect(scheme, addresses);
    if let Upload::Body(_, path) = upload {
        client.send_head("POST", path, &[], Length::Stated(LEN)).unwrap();
        client.send_data(&[b'x'; LEN]).unwrap();
        client.end_body(&[]).unwrap();
        let response = client.response().unwrap();
        assert_eq!((response.status, response.text()), (200, &*LEN.to_string()), "{upload:?}");
    } else {
        client.write(websocket::upgrade("/socket").as_bytes()).unwrap();
        assert_eq!(client.head().unwrap().status, 101);
        client.write(&websocket::header(FINAL | BINARY, LEN, NO_MASK)).unwrap();
        client.write(&[b'x'; LEN]).unwrap();
        assert_eq!(websocket::read_message(&mut client.raw.0).unwrap().len(), LEN, "{upload:?}");
    }
}

fn every_kind() -> Vec<Upload> {
    let bodies = Scheme::ALL.map(|scheme| PATHS.map(|path| Upload::Body(scheme, path)));
    [bodies.concat(), Upload::over_websocket()].concat()
}

/// Completes all the `uploads` at once, while `meanwhile` runs.
fn complete_all<T>(server: &Bounded, uploads: &[Upload], meanwhile: impl FnOnce() -> T) -> T {
    let (start, addresses) = (&Barrier::new(uploads.len() + 1), &server.addresses);
    thread::scope(|scope| {
        for &upload in uploads {
            scope.spawn(move || complete(upload, addresses, start));
        }
        start.wait();
        meanwhile()
    })
}

on_both_backends!(
    fn uploads_of_every_kind_that_pass_the_bound_together_are_all_taken(backend: Backend) {
        let server = Bounded::start_with(backend, BOUND, &WORKERS);
        let uploads = every_kind().repeat(scaled(8, 24));
        complete_all(&server, &uploads, || {});
        assert_eq!(server.metric("refusals_total"), 0);
        server.assert_within_bound("uploads", uploads.len(), 0);
        server.witness.finish();
    }

    fn newcomers_of_every_kind_are_served_while_stalled_uploads_arrive(backend: Backend) {
        let server = Bounded::start_with(backend, BOUND, &WORKERS);
        let kinds = [
            Upload::Body(Scheme::Http1, "/length"),
            Upload::Body(Scheme::Http2, "/collect"),
            Upload::Message(Scheme::Http1),
        ];
        let begin = |index: usize| kinds[index % kinds.len()].begin(&server);
        let early: Vec<_> = (0..CROWD / 2).flat_map(begin).collect();
        let late: Vec<_> =
            complete_all(&server, &every_kind(), || (0..CROWD / 2).flat_map(begin).collect());
        assert!(server.metric("refusals_total") > 0, "no stalled upload has had to give way");
        server.dismiss(early.into_iter().chain(late).collect());
        server.witness.finish();
    }

    fn bodies_on_one_http2_connection_become_whole_one_after_another(backend: Backend) {
        let server = Bounded::start(backend);
        let uploads = async {
            let socket = tokio::net::TcpStream::connect(server.addresses[0]).await.unwrap();
            socket.set_nodelay(true).unwrap();
            let (sender, connection) = h2::client::handshake(socket).await.unwrap();
            tokio::spawn(connection);
            let body = Bytes::from(vec![b'x'; LEN]);
            let upload = async |index: usize| {
                let request = http::Request::post(format!("http://test{}", PATHS[index % 3]));
                let mut sender = sender.clone().ready().await.unwrap();
                let (response, mut sending) =
                    sender.send_request(request.body(()).unwrap(), false).unwrap();
                sending.send_data(body.clone(), true).unwrap();
                response.await.unwrap().status().as_u16()
            };
            tokio::time::timeout(PATIENCE, join_all((0..45).map(upload))).await.unwrap()
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        assert_eq!(runtime.block_on(uploads), [200; 45]);
        server.witness.finish();
    }
);

#[cfg(feature = "tower")]
on_both_backends!(
    fn uploads_keep_their_places_while_their_readers_lag(backend: Backend) {
        let server = Bounded::start_with(backend, BOUND, &[("SUBJECT_TOWER", "1")]);
        let uploads = [Upload::Body(Scheme::Http1, "/axum/length"); 64];
        complete_all(&server, &uploads, || {});
        assert_eq!(server.metric("refusals_total"), 0);
        server.witness.finish();
    }
);
