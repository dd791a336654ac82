//! Async middleware, the error handler and default headers.

use std::cell::Cell;
use std::future::pending;
use std::rc::Rc;
use std::time::Duration;

use corelane::http::{Request, Response};
use corelane::{
    AsyncNext, Bytes, Error, Reply, RequestBody, RequestExt, Router, Sent, StatusCode, TestClient,
    response,
};

use crate::common::on_both_backends;
use crate::support::{Answer, echo, head, pause, serve};

const SHORT: Duration = Duration::from_millis(20);

pub async fn send(client: &mut TestClient, line: &str, body: &str) -> Response<String> {
    let (method, target) = line.split_once(' ').unwrap();
    let request = Request::builder().method(method).uri(target).body(body).unwrap();
    client.send_async(request).await.map(|body| String::from_utf8(body).unwrap())
}

/// All values of a header, with commas between.
pub fn values<B>(response: &Response<B>, name: &str) -> String {
    let all = response.headers().get_all(name).iter().map(|value| value.to_str().unwrap());
    all.collect::<Vec<_>>().join(",")
}

/// Waits after the handler, and copies the status into a header.
async fn observe(req: Request<RequestBody>, next: AsyncNext) -> Answer {
    let mut response = next.run(req).await;
    pause(1).await;
    let status = response.status().as_u16();
    response.headers_mut().append("x-seen", status.into());
    Ok(response)
}

fn shape(error: &Error, reply: Reply<'_>) -> Result<Sent, Error> {
    reply.display(format_args!("<{}>", error.message()))
}

#[tokio::test]
async fn middleware_changes_the_request_and_hands_on_a_value() {
    let router = Router::new()
        .post("/inline/{id}", |req, reply| {
            let (user, body) = (req.extensions().get::<&str>(), str::from_utf8(req.body())?);
            let peer = req.peer_addr().is_some();
            reply.json(&(user, req.param("id")?, req.query(), req.header("x-note"), body, peer))
        })
        .post_async("/async/{id}", async |mut req| {
            let body = String::from_utf8(req.body_mut().bytes().await?.into())?;
            let (user, note) = (req.extensions().get::<&str>(), req.headers()["x-note"].to_str()?);
            let peer = req.peer_addr().is_some();
            response::json(&(user, req.param("id")?, req.uri().query(), note, body, peer))
        })
        .wrap_async(async |req, next| {
            let (mut head, mut body) = req.into_parts();
            let loud = Bytes::from(body.bytes().await?.to_ascii_uppercase());
            head.extensions.insert("ada");
            head.headers.insert("x-note", "added".parse()?);
            Ok(next.run(Request::from_parts(head, loud.into())).await)
        });
    let client = &mut TestClient::new(router);
    for kind in ["inline", "async"] {
        let response = send(client, &format!("POST /{kind}/a%20b?q"), "body").await;
        assert_eq!(response.body(), r#"["ada","a b","q","added","BODY",true]"#);
    }
}

#[tokio::test]
async fn both_kinds_of_middleware_run_in_the_order_in_which_they_were_added() {
    let inline = |name: &'static str| {
        move |req: &corelane::Request<'_>, reply: Reply<'_>, next: corelane::Next<'_>| {
            let before = req.header("x-path").unwrap_or_default();
            next.run(req, reply.header("x-inline", format!("{name} after {before:?}")))
        }
    };
    let awaiting = |name: &'static str| {
        async move |mut req: Request<RequestBody>, next: AsyncNext| {
            req.headers_mut().insert("x-path", name.parse()?);
            let mut response = next.run(req).await;
            response.headers_mut().append("x-async", name.parse()?);
            Ok(response)
        }
    };
    let mut router = Router::new();
    let echoer = router.async_handler(echo);
    let router = router
        .post("/inline", |req, reply| reply.bytes(req.body()))
        .post("/passed", move |_req, reply| reply.pass(&echoer))
        .post_async("/async", echo)
        .wrap(inline("1"))
        .wrap_async(awaiting("2"))
        .wrap(inline("3"))
        .wrap_async(awaiting("4"))
        .wrap(inline("5"));
    let client = &mut TestClient::new(router);
    for path in ["inline", "passed", "async"] {
        let response = send(client, &format!("POST /{path}"), "body").await;
        assert_eq!(response.body(), "body");
        assert_eq!(values(&response, "x-inline"), r#"5 after "",3 after "4",1 after "2""#);
        assert_eq!(values(&response, "x-async"), "2,4");
    }
}

fn failing() -> Router {
    let busy = || Error::new(StatusCode::TOO_MANY_REQUESTS, "busy").with_header("Retry-After", "3");
    Router::new()
        .get("/inline/error", move |_req, _reply| Err(busy()))
        .get_async("/async/error", async move |_req| Err(busy()))
        .get("/inline/panic", |_req, _reply| panic!("as the test wants"))
        .get_async("/async/panic", async |_req| panic!("as the test wants"))
        .get("/secret", |_req, reply| reply.display("secret".parse::<u8>()?))
        .get("/bad-header", move |_req, _reply| Err(busy().with_header("X", "a\r\nb")))
        .post("/inline/echo", |req, reply| reply.bytes(req.body()))
        .post_async("/async/echo", echo)
        .max_body(4)
        .merge(
            Router::new().get_async("/late", async |_req| pending().await).handler_timeout(SHORT),
        )
        .handle_error(shape)
}

#[tokio::test]
async fn every_error_is_shaped_and_middleware_sees_it() {
    const INTERNAL: &str = "<Internal Server Error>";
    const TOO_LARGE: &str = "<the request body is larger than the limit>";
    for is_observed in [false, true] {
        let router = if is_observed { failing().wrap_async(observe) } else { failing() };
        let client = &mut TestClient::new(router).limits(|limits| limits);
        for (line, body, status, text) in [
            ("GET /inline/error", "", 429, "<busy>"),
            ("GET /async/error", "", 429, "<busy>"),
            ("GET /inline/panic", "", 500, INTERNAL),
            ("GET /async/panic", "", 500, INTERNAL),
            ("GET /secret", "", 500, INTERNAL),
            ("GET /bad-header", "", 500, INTERNAL),
            ("GET /late", "", 503, "<the handler did not answer in time>"),
            ("GET /nowhere", "", 404, "<no such path>"),
            ("PUT /secret", "", 405, "<this path does not take that method>"),
            ("POST /inline/echo", "12345", 413, TOO_LARGE),
            ("POST /async/echo", "12345", 413, TOO_LARGE),
        ] {
            let response = send(client, line, body).await;
            assert_eq!((response.status().as_u16(), &**response.body()), (status, text), "{line}");
            let expected =
                |is_there: bool, value: &str| if is_there { value } else { "" }.to_owned();
            assert_eq!(values(&response, "retry-after"), expected(status == 429, "3"), "{line}");
            assert_eq!(values(&response, "allow"), expected(status == 405, "GET, HEAD"), "{line}");
            assert_eq!(values(&response, "x-seen"), expected(is_observed, &status.to_string()));
        }
    }
}

#[tokio::test]
async fn nested_error_handler_wins_and_one_that_fails_leaves_plain_text() {
    let conflict =
        || Router::new().get("/", |_req, _reply| Err(Error::new(StatusCode::CONFLICT, "no")));
    let router = Router::new()
        .nest("/own", conflict().handle_error(|_, reply| reply.status(StatusCode::OK).text("own")))
        .nest("/fails", conflict().handle_error(|_, reply| reply.header("a b", "").empty()))
        .nest("/panics", conflict().handle_error(|_, _| panic!("as the test wants")))
        .nest("/outer", conflict())
        .handle_error(shape);
    let client = &mut TestClient::new(router);
    for (path, status, text) in [
        ("own", 200, "own"),
        ("fails", 409, "no\n"),
        ("panics", 409, "no\n"),
        ("outer", 409, "<no>"),
    ] {
        let response = send(client, &format!("GET /{path}"), "").await;
        assert_eq!((response.status().as_u16(), &**response.body()), (status, text));
    }
}

#[tokio::test]
async fn refused_body_reaches_no_handler_and_inline_middleware_cannot_accept_it() {
    let calls = Rc::new(Cell::new(0));
    let routes = || {
        let (inline, awaiting) = (Rc::clone(&calls), Rc::clone(&calls));
        Router::new()
            .post("/inline", move |_req, reply| reply.display(inline.replace(1)))
            .post_async("/async", async move |_req| response::json(&awaiting.replace(1)))
            .max_body(4)
    };
    let router = Router::new()
        .nest("/runs", routes().wrap(|req, reply, next| next.run(req, reply)))
        .nest("/answers", routes().wrap(|_req, reply, _next| reply.text("saved")))
        .nest(
            "/awaits",
            routes().wrap_async(async |req, next| {
                Ok(next.run(req.map(|_| RequestBody::default())).await)
            }),
        )
        .wrap(|req, reply, next| next.run(req, reply.header("X-Cors", "yes")));
    let client = &mut TestClient::new(router);
    for group in ["runs", "answers", "awaits"] {
        for kind in ["inline", "async"] {
            let response = send(client, &format!("POST /{group}/{kind}"), "12345").await;
            assert_eq!(response.status(), 413, "{group} {kind}");
            assert_eq!(values(&response, "x-cors"), "yes", "{group} {kind}");
        }
    }
    assert_eq!(calls.get(), 0);
}

#[tokio::test]
async fn timeout_ends_middleware_that_is_stuck_before_or_after_the_handler() {
    let stuck = || Router::new().get_async("/", async |_req| pending().await);
    let router = Router::new()
        .nest("/before", stuck().wrap_async(async |_req, _next| pending().await))
        .nest(
            "/after",
            stuck().wrap_async(async |req, next| {
                next.run(req).await;
                pending().await
            }),
        )
        .wrap_async(async |req, next| {
            let mut response = next.run(req).await;
            response.headers_mut().insert("x-seen", 1.into());
            Ok(response)
        })
        .handler_timeout(SHORT)
        .handle_error(shape);
    let client = &mut TestClient::new(router).limits(|limits| limits);
    for (line, seen) in [("GET /before", "1"), ("GET /after", "")] {
        let response = send(client, line, "").await;
        assert_eq!(response.body(), "<the handler did not answer in time>");
        assert_eq!(values(&response, "x-seen"), seen);
    }
}

#[tokio::test]
async fn default_header_is_sent_unless_the_handler_has_its_own() {
    let routes = || {
        Router::new()
            .get("/inline", |_req, reply| reply.text(""))
            .get("/inline/own", |_req, reply| reply.header("x-KEEP", "own").text(""))
            .get("/inline/error", |_req, reply| {
                let _ = reply.header("X-Keep", "own").default_header("X-Keep", "own");
                Err(Error::from_status(StatusCode::GONE))
            })
            .get_async("/async", async |_req| Ok(response::text("")))
            .get_async("/async/own", async |_req| {
                Ok(Response::builder().header("x-keep", "own").body("".into())?)
            })
            .get_async("/async/error", async |_req| Err(Error::from_status(StatusCode::GONE)))
            .get_async("/error/own", async |_req| {
                Err(Error::from_status(StatusCode::GONE).with_header("X-Keep", "own"))
            })
    };
    let default = |router: Router, value: &'static str| {
        router.wrap(move |req, reply, next| next.run(req, reply.default_header("X-Keep", value)))
    };
    for router in [
        default(default(routes(), "default"), "outer"),
        default(default(routes(), "default").wrap_async(observe), "outer"),
        default(routes().wrap_async(observe), "default"),
    ] {
        let client = &mut TestClient::new(router);
        for path in ["inline", "inline/error", "async", "async/error"] {
            let response = send(client, &format!("GET /{path}"), "").await;
            assert_eq!(values(&response, "x-keep"), "default", "{path}");
        }
        for path in ["inline/own", "async/own", "error/own"] {
            let response = send(client, &format!("GET /{path}"), "").await;
            assert_eq!(values(&response, "x-keep"), "own", "{path}");
        }
    }
}

#[tokio::test]
async fn matched_path_is_the_route_as_it_was_written() {
    let routes = || {
        let posts = Router::new()
            .get("/{id}", |req, reply| reply.json(&req.matched_path()))
            .get_async("/café", async |req| response::json(&req.matched_path()))
            .fallback(|req, reply| reply.json(&req.matched_path()));
        Router::new()
            .nest("/{user}/posts", posts)
            .fallback(|req, reply| reply.json(&req.matched_path()))
    };
    for router in [routes(), routes().wrap_async(observe)] {
        let client = &mut TestClient::new(router);
        for (line, expected) in [
            ("GET /ada/posts/7", r#""/{user}/posts/{id}""#),
            ("GET /ada/posts/café", r#""/{user}/posts/café""#),
            ("GET /ada/posts/7/more", r#""/{user}/posts/{*_}""#),
            ("GET /ada", "null"),
        ] {
            assert_eq!(send(client, line, "").await.body(), expected);
        }
    }
}

#[tokio::test]
async fn peer_and_parameters_outlive_the_body() {
    let router = Router::new().post_async("/{a}/{*b}", async |mut req| {
        *req.body_mut() = RequestBody::default();
        let req = req.map(drop);
        response::json(&(req.param("a")?, req.param("b")?, req.peer_addr()))
    });
    let client = &mut TestClient::new(router).peer_addr("192.0.2.1:7".parse().unwrap());
    assert_eq!(send(client, "POST /b/a%0A/c", "x").await.body(), r#"["b","a\n/c","192.0.2.1:7"]"#);
}

on_both_backends!(
    fn request_without_a_route_gets_the_outermost_error_handler(backend: Backend) {
        let (_server, mut client) = serve(backend, failing);
        let response = client.send("GET / HTTP/1.1\r\nBad Name: x\r\n\r\n").response();
        assert_eq!(
            (response.status, response.text()),
            (400, "<a header field's name is not valid>")
        );
    }

    fn async_middleware_refuses_an_upload_before_it_is_sent(backend: Backend) {
        let (_server, mut client) = serve(backend, || {
            Router::new().post_async("/", echo).wrap_async(async |_req, _next| {
                pause(1).await;
                Err(Error::from_status(StatusCode::FORBIDDEN))
            })
        });
        let request = head("POST /", &["Expect: 100-continue", "Content-Length: 2"]);
        assert_eq!(client.send(request).response().status, 403);
        client.expect_close();
    }

    fn refused_body_is_not_taken_for_a_request_while_middleware_waits(backend: Backend) {
        let (_server, mut client) =
            serve(backend, || Router::new().post_async("/", echo).max_body(4).wrap_async(observe));
        let inner = head("GET /", &[]);
        let outer = head("POST /", &[&format!("Content-Length: {}", inner.len())]);
        let response = client.send(outer + &inner).response();
        assert_eq!((response.status, response.header("x-seen")), (413, Some("413")));
        client.expect_close();
    }
);
