//! Code of the program's that runs after its handler has returned, and panics there.

use std::fmt;
use std::panic::panic_any;

use corelane::http::Response;
use corelane::{Backend, Body, Error, Router, ServerHandle, StatusCode};
use futures_util::{StreamExt, stream};

use crate::common::{self, Client, eventually, on_both_backends};
use crate::support::{head, pause};

/// An error that panics in each of the methods that its text names.
#[derive(Debug)]
struct Faulty(String);

impl Faulty {
    fn enter(&self, method: &str) {
        assert!(!self.0.contains(method), "{method} panics on purpose");
    }
}

impl fmt::Display for Faulty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.enter("display");
        f.write_str("faulty")
    }
}

impl std::error::Error for Faulty {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.enter("source");
        None
    }
}

impl Drop for Faulty {
    fn drop(&mut self) {
        self.enter("drop");
    }
}

fn fail(how: &str) -> Error {
    match how {
        "payload" => panic_any(Faulty("drop".into())),
        "gateway" => {
            Error::from_status(StatusCode::BAD_GATEWAY).with_source(Faulty("display".into()))
        }
        methods => Faulty(methods.into()).into(),
    }
}

/// Each way to fail, and the panics that it is counted as.
const FAILURES: [(&str, u64); 7] = [
    ("display", 1),
    ("source", 1),
    ("drop", 1),
    ("display,drop", 2),
    ("source,drop", 2),
    ("gateway", 1),
    ("payload", 1),
];
const HANDLERS: [&str; 3] = ["/inline", "/async", "/waiting"];
const BODY_FAILURES: [(&str, u64); 4] =
    [("display", 1), ("drop", 1), ("display,drop", 2), ("payload", 1)];

fn start(backend: Backend) -> ServerHandle {
    common::start(common::server(backend).admin("127.0.0.1:0"), || {
        Router::new()
            .get("/", |_req, reply| reply.empty())
            .get("/inline", |req, _reply| Err(fail(req.query().unwrap())))
            .get_async("/async", async |req| Err(fail(req.uri().query().unwrap())))
            .get_async("/waiting", async |req| {
                pause(1).await;
                Err(fail(req.uri().query().unwrap()))
            })
            .get_async("/body", async |req| {
                let how = req.uri().query().unwrap().to_owned();
                let error = stream::once(async move {
                    pause(20).await;
                    if how == "payload" {
                        fail(&how);
                    }
                    Err(Faulty(how))
                });
                Ok(Response::new(Body::from_stream(stream::iter([Ok("half")]).chain(error))))
            })
    })
}

/// Runs `request`, and checks that the count of panics rises by `expected`.
fn expect_panics(server: &ServerHandle, expected: u64, target: &str, request: impl FnOnce()) {
    let count = || -> u64 {
        let page = Client::connect(server.admin_addr().unwrap()).get("/metrics");
        let line = page.text().lines().find(|line| line.starts_with("corelane_panics_total"));
        line.unwrap().rsplit(' ').next().unwrap().parse().unwrap()
    };
    let before = count();
    request();
    eventually(&format!("{expected} panics for {target}"), || count() == before + expected);
}

on_both_backends!(
    fn an_error_that_panics_gives_a_500_over_http1(backend: Backend) {
        let server = start(backend);
        let mut client = Client::connect(server.local_addr());
        for handler in HANDLERS {
            for (how, panics) in FAILURES {
                let target = format!("{handler}?{how}");
                expect_panics(&server, panics, &target, || {
                    assert_eq!(client.get(&target).status, 500, "{target}");
                });
            }
        }
        assert_eq!(client.get("/").status, 200);
        server.shutdown().unwrap();
    }

    fn a_bodys_error_that_panics_ends_only_its_connection(backend: Backend) {
        let server = start(backend);
        for (how, panics) in BODY_FAILURES {
            expect_panics(&server, panics, how, || {
                let mut client = Client::connect(server.local_addr());
                client.send(head(&format!("GET /body?{how}"), &[]));
                assert!(client.try_response().is_err(), "{how}");
            });
        }
        assert_eq!(Client::connect(server.local_addr()).get("/").status, 200);
        server.shutdown().unwrap();
    }
);

#[cfg(feature = "http2")]
mod http2 {
    use corelane::Bytes;
    use corelane::http::Request;
    use h2::Reason;
    use tokio::runtime::{Builder, Runtime};

    use super::*;

    struct Peer {
        runtime: Runtime,
        sender: h2::client::SendRequest<Bytes>,
    }

    impl Peer {
        fn connect(server: &ServerHandle) -> Self {
            let runtime = Builder::new_current_thread().enable_all().build().unwrap();
            let sender = runtime.block_on(async {
                let socket = tokio::net::TcpStream::connect(server.local_addr()).await.unwrap();
                let (sender, connection) = h2::client::handshake(socket).await.unwrap();
                tokio::spawn(connection);
                sender
            });
            Self { runtime, sender }
        }

        /// The status, once the whole response has arrived.
        fn get(&self, target: &str) -> Result<u16, h2::Error> {
            let request = Request::get(format!("http://test{target}")).body(()).unwrap();
            let exchange = async {
                let (response, _) =
                    self.sender.clone().ready().await?.send_request(request, true)?;
                let mut response = response.await?;
                while response.body_mut().data().await.transpose()?.is_some() {}
                Ok(response.status().as_u16())
            };
            let in_time = async { tokio::time::timeout(common::PATIENCE, exchange).await };
            self.runtime.block_on(in_time).unwrap()
        }
    }

    on_both_backends!(
        fn an_error_that_panics_gives_a_500(backend: Backend) {
            let server = start(backend);
            let peer = Peer::connect(&server);
            for handler in HANDLERS {
                for (how, panics) in FAILURES {
                    let target = format!("{handler}?{how}");
                    expect_panics(&server, panics, &target, || {
                        assert_eq!(peer.get(&target).unwrap(), 500, "{target}");
                    });
                }
            }
            assert_eq!(peer.get("/").unwrap(), 200);
        }

        fn a_bodys_error_that_panics_resets_only_its_stream(backend: Backend) {
            let server = start(backend);
            let peer = Peer::connect(&server);
            for (how, panics) in BODY_FAILURES {
                expect_panics(&server, panics, how, || {
                    let error = peer.get(&format!("/body?{how}")).unwrap_err();
                    assert_eq!(error.reason(), Some(Reason::INTERNAL_ERROR), "{how}");
                });
            }
            assert_eq!(peer.get("/").unwrap(), 200);
        }
    );
}
