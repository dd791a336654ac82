use corelane::http::Request;
use corelane::{Method, Router, ServerErrorKind, TestClient};

use crate::common;

fn named(router: Router, path: &'static str) -> Router {
    router.get(path, move |req, reply| {
        let params = ["a", "b"].map(|name| req.param(name).unwrap_or_default());
        reply.display(format_args!("{path} {}", params.join("|")))
    })
}

fn text(client: &mut TestClient, method: Method, target: &str) -> String {
    let response = client.send(Request::builder().method(method).uri(target).body("").unwrap());
    format!("{} {}", response.status().as_u16(), String::from_utf8_lossy(response.body()).trim())
}

#[test]
fn literals_win_over_parameters_and_those_over_the_fallback() {
    let paths = ["/users/new", "/users/{a}", "/users/{a}/posts/{b}", "/files/{*a}"];
    let router =
        paths.into_iter().fold(Router::new(), named).fallback(|req, reply| reply.text(req.path()));
    let mut client = TestClient::new(router);
    for (target, expected) in [
        ("/users/new?x", "200 /users/new |"),
        ("/users/a%20%2F%C3%A9+", "200 /users/{a} a /é+|"),
        ("/users/new/posts/7", "200 /users/{a}/posts/{b} new|7"),
        ("/files/x/y.txt", "200 /files/{*a} x/y.txt|"),
        ("/users/", "200 /users/"),
        ("/else%20where", "200 /else%20where"),
    ] {
        assert_eq!(text(&mut client, Method::GET, target), expected);
    }
}

#[test]
fn a_method_finds_its_own_handler_before_any_other() {
    let router = Router::new()
        .any("/", |req, reply| reply.display(format_args!("any {}", req.method())))
        .put("/", |_req, reply| reply.text("put"))
        .get("/", |_req, reply| reply.text("get"))
        .route(Method::HEAD, "/", |_req, reply| {
            reply.status(corelane::StatusCode::ACCEPTED).empty()
        });
    let mut client = TestClient::new(router);
    let answers = [Method::PUT, Method::GET, Method::HEAD, Method::TRACE]
        .map(|it| text(&mut client, it, "/"));
    assert_eq!(answers, ["200 put", "200 get", "202 ", "200 any TRACE"]);
}

#[test]
fn a_parameter_or_query_that_does_not_parse_is_the_clients_error() {
    #[derive(serde::Deserialize)]
    struct Page {
        size: u8,
    }
    let router = Router::new()
        .get("/{id}", |req, reply| {
            reply.display(req.param_as::<u8>("id")? + req.query_as::<Page>()?.size)
        })
        .get("/map", |req, reply| {
            reply.json(&req.query_as::<std::collections::BTreeMap<String, u8>>()?)
        })
        .get("/typo/{id}", |req, reply| reply.text(req.param("di")?));
    let mut client = TestClient::new(router);
    for (target, expected) in [
        ("/1?size=2", "200 3"),
        ("/x?size=2", "400 the path parameter `id` is not valid"),
        ("/%ff?size=2", "400 the path parameter `id` is not UTF-8"),
        ("/1", "400 the query has the wrong shape: missing field `size`"),
        (
            "/1?a=b&size=x",
            "400 the query has the wrong shape in `size`: invalid digit found in string",
        ),
        (
            "/map?key=secret",
            "400 the query has the wrong shape in `key`: invalid digit found in string",
        ),
        ("/1?size=%ff", "400 the query is not UTF-8"),
        ("/typo/1", "500 Internal Server Error"),
    ] {
        assert_eq!(text(&mut client, Method::GET, target), expected);
    }
}

#[test]
fn a_token_from_another_reply_is_no_answer() {
    let kept = std::cell::Cell::new(None);
    let mut client = TestClient::new(Router::new().get("/", move |_req, reply| {
        kept.take().ok_or_else(|| {
            kept.set(reply.text("first").ok());
            corelane::Error::internal("not yet")
        })
    }));
    assert_eq!([client.get("/").status(), client.get("/").status()], [500, 500]);
}

#[test]
fn routes_that_cannot_work_fail_the_start() {
    for (paths, cause) in [
        (["/a", "/a"], "GET /a has two handlers"),
        (["/{a}", "/{b}"], "/{b} is not valid"),
        (["/", "/{*a}/b"], "is not valid"),
        (["/", "a"], "does not start with a slash"),
    ] {
        let server = common::server(corelane::Backend::Epoll);
        let error =
            server.start(move |_| paths.into_iter().fold(Router::new(), named)).unwrap_err();
        assert!(
            error.kind() == ServerErrorKind::Router && error.to_string().contains(cause),
            "{error}"
        );
    }
}

#[test]
#[should_panic = "`wrap` covers the routes added before it"]
fn wrapper_before_any_route_is_refused() {
    let _ = Router::new().wrap(|req, reply, next| next.run(req, reply));
}
