//! An HTTP/1.0 stream, whose end only the close marks, ends with a reset unless it is whole.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::sync::Arc;
use std::time::Duration;

use corelane::http::Response;
use corelane::{Backend, Body, Bytes, RequestExt, Router, ServerHandle, response};
use futures_util::{StreamExt, stream};
use socket2::{Domain, SockAddr, Socket, Type};
use tempfile::TempDir;

use crate::common::{self, Client, PATIENCE, eventually, on_both_backends};

struct Site {
    handle: ServerHandle,
    folder: TempDir,
    /// Each call of `/wait` holds a clone.
    waiting: Arc<()>,
}

impl Site {
    fn start(backend: Backend) -> Self {
        let (folder, waiting) = (TempDir::new().unwrap(), Arc::new(()));
        let unix = format!("unix:{}", folder.path().join("socket").display());
        let shared = Arc::downgrade(&waiting);
        let handle = common::start(common::server(backend).listen(unix), move || {
            let shared = shared.clone();
            let waits = Router::new().get_async("/wait", async move |_| {
                let _held = shared.upgrade();
                std::future::pending().await
            });
            router().merge(waits.cancel_on_close(true))
        });
        Self { handle, folder, waiting }
    }

    /// A client over TCP, and one on the Unix socket.
    fn clients(&self) -> [Client<Socket>; 2] {
        let unix = SockAddr::unix(self.folder.path().join("socket")).unwrap();
        [(Domain::IPV4, self.handle.local_addr().into()), (Domain::UNIX, unix)].map(
            |(domain, address)| {
                let socket = Socket::new(domain, Type::STREAM, None).unwrap();
                socket.set_read_timeout(Some(PATIENCE)).unwrap();
                socket.connect(&address).unwrap();
                Client::over(socket)
            },
        )
    }
}

fn router() -> Router {
    Router::new()
        .get("/short", |_, reply| reply.text("short"))
        .any_async("/stream/{len}/{end}", async |mut req| {
            while req.body_mut().chunk().await?.is_some() {}
            let first = Ok(Bytes::from(vec![b'x'; req.param_as("len")?]));
            let end: String = req.param_as("end")?;
            let last = stream::once(async move {
                tokio::time::sleep(Duration::from_millis(20)).await;
                match &*end {
                    "whole" => Ok(Bytes::from_static(b".")),
                    "broken" => Err(io::Error::other("as asked")),
                    _ => std::future::pending().await,
                }
            });
            Ok(Response::new(Body::from_stream(stream::iter([first]).chain(last))))
        })
        .post_async("/count", async |mut req| {
            let mut total = 0;
            while let Some(chunk) = req.body_mut().chunk().await? {
                total += chunk.len();
            }
            Ok(response::text(total.to_string()))
        })
}

/// The length of the body that has come, and how it has ended.
fn rest(client: &mut Client<Socket>) -> (usize, Result<(), ErrorKind>) {
    let mut body = Vec::new();
    let ending = client.0.read_to_end(&mut body).map(drop).map_err(|error| error.kind());
    (body.len(), ending)
}

const RESET: Result<(), ErrorKind> = Err(ErrorKind::ConnectionReset);

on_both_backends!(
    fn a_whole_stream_ends_in_good_order_and_a_broken_one_with_a_reset(backend: Backend) {
        let site = Site::start(backend);
        for (len, half_closes) in [(10, false), (10, true), (4 << 20, false)] {
            for (end, expected) in [("whole", (len + 1, Ok(()))), ("broken", (len, RESET))] {
                for mut client in site.clients() {
                    client.send(format!("GET /stream/{len}/{end} HTTP/1.0\r\n\r\n"));
                    if half_closes {
                        client.0.get_ref().shutdown(Shutdown::Write).unwrap();
                    }
                    assert_eq!(client.head().status, 200);
                    assert_eq!(rest(&mut client), expected, "{:?}", client.0.get_ref());
                }
            }
        }
    }

    fn a_stream_is_guarded_behind_a_body_and_behind_other_requests(backend: Backend) {
        let site = Site::start(backend);
        let short = "GET /short HTTP/1.0\r\nConnection: keep-alive\r\n\r\n";
        for mut client in site.clients() {
            assert_eq!(client.get("/stream/10/whole").body.len(), 11);
            assert_eq!(client.send(short).response().text(), "short");
            client.send(format!("{short}POST /stream/10/broken HTTP/1.0\r\nContent-Le"));
            assert_eq!(client.response().text(), "short");
            client.send("ngth: 300000\r\n\r\n").send(vec![0; 300_000]);
            assert_eq!(client.head().status, 200);
            assert_eq!(rest(&mut client), (10, RESET));
        }
    }

    fn a_stream_that_a_stop_cuts_ends_with_a_reset(backend: Backend) {
        let site = Site::start(backend);
        let mut clients = site.clients();
        for client in &mut clients {
            client.send("GET /stream/10/endless HTTP/1.0\r\n\r\n").head();
            client.0.read_exact(&mut [0; 10]).unwrap();
        }
        site.handle.shutdown().unwrap();
        assert_eq!(clients.each_mut().map(rest), [(0, RESET); 2]);
    }

    fn a_reply_with_a_length_ends_in_good_order(backend: Backend) {
        let site = Site::start(backend);
        for request in ["HTTP/1.0", "HTTP/1.1\r\nHost: a\r\nConnection: close"] {
            for mut client in site.clients() {
                client.send(format!("GET /short {request}\r\n\r\n"));
                assert_eq!(client.response().text(), "short");
                client.expect_close();
            }
        }
    }

    fn an_upload_through_a_small_send_buffer_goes_on(backend: Backend) {
        let site = Site::start(backend);
        let [_, mut client] = site.clients();
        client.0.get_ref().set_send_buffer_size(4096).unwrap();
        client.0.get_ref().set_write_timeout(Some(PATIENCE)).unwrap();
        client.send("POST /count HTTP/1.0\r\nContent-Length: 500000\r\n\r\n");
        client.0.get_mut().write_all(&[0; 500_000]).unwrap();
        assert_eq!(client.response().text(), "500000");
    }

    fn a_client_that_closes_is_noticed_although_its_request_is_unread(backend: Backend) {
        let site = Site::start(backend);
        let mut clients = site.clients();
        for client in &mut clients {
            client.send("GET /wait HTTP/1.0\r\n\r\n");
        }
        eventually("the handlers run", || Arc::strong_count(&site.waiting) == 3);
        drop(clients);
        eventually("they are dropped", || Arc::strong_count(&site.waiting) == 1);
    }
);
