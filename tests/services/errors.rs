//! The status of a program's own errors, and the error behind a response.

use std::{fmt, io};

use corelane::{Error, ResponseExt, Router, StatusCode, TestClient, response};

#[derive(Debug)]
struct Missing;

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("row 7 is missing")
    }
}

impl std::error::Error for Missing {}

#[derive(Debug)]
struct Wrapper(Missing);

impl fmt::Display for Wrapper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the look-up failed")
    }
}

impl std::error::Error for Wrapper {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&self.0)
    }
}

fn gone(_: &Missing) -> Error {
    Error::new(StatusCode::GONE, "no such item")
}

#[test]
fn a_mapped_error_has_its_status_wherever_it_is_returned() {
    let fine = |path| Router::new().get(path, |_req, reply| reply.empty());
    let mut router = Router::new();
    let miss = router.async_handler(async |_req| Err(Missing)?);
    let router = router
        .get("/inline", |_req, _reply| Err(Missing)?)
        .get("/wrapped", |_req, _reply| Err(Wrapper(Missing))?)
        .get("/passed", move |_req, reply| reply.pass(&miss))
        .get_async("/async", async |_req| Err(Missing)?)
        .merge(fine("/wrap").wrap(|_req, _reply, _next| Err(Missing)?))
        .merge(fine("/wrap_async").wrap_async(async |_req, _next| Err(Missing)?))
        .map_error(gone);
    let mut client = TestClient::new(router);
    for path in ["/inline", "/wrapped", "/passed", "/async", "/wrap", "/wrap_async"] {
        let response = client.get(path);
        assert_eq!(response.status(), 410, "{path}");
        assert_eq!(response.body(), b"no such item\n");
    }
}

#[test]
fn a_map_leaves_other_errors_alone_and_the_first_one_wins() {
    let own = Router::new().get("/own", |_req, _reply| Err(Missing)?);
    let router = Router::new()
        .get("/other", |_req, _reply| Err(io::Error::other("a secret"))?)
        .get("/chosen", |_req, _reply| {
            Err(Error::from_status(StatusCode::BAD_GATEWAY).with_source(Missing))
        })
        .merge(own.map_error(|_: &Missing| Error::internal(Missing)))
        .map_error(gone)
        .get("/later", |_req, _reply| Err(Missing)?);
    let mut client = TestClient::new(router);
    let statuses = ["/other", "/chosen", "/own", "/later"].map(|path| client.get(path).status());
    assert_eq!(statuses, [500, 502, 500, 500]);
}

#[test]
fn async_middleware_sees_the_error_behind_a_response() {
    let router = Router::new()
        .get("/inline", |_req, _reply| Err(Missing)?)
        .get_async("/async", async |_req| Err(Missing)?)
        .get_async("/answer", async |_req| Ok(response::empty(StatusCode::GONE)))
        .wrap_async(async |req, next| {
            let response = next.run(req).await;
            let cause = response.error().and_then(Error::source).map(ToString::to_string);
            response::json(&(response.status().as_u16(), cause))
        })
        .map_error(gone);
    let mut client = TestClient::new(router);
    assert_eq!(client.get("/inline").body(), br#"[410,"row 7 is missing"]"#);
    assert_eq!(client.get("/async").body(), br#"[410,"row 7 is missing"]"#);
    assert_eq!(client.get("/answer").body(), b"[410,null]");
}
