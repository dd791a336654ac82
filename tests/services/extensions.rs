//! What inline code hands on to a handler, and what it learns of the answer.

use std::cell::RefCell;
use std::rc::Rc;

use corelane::{Error, RequestExt, Router, StatusCode, TestClient, response};

#[test]
fn every_kind_of_handler_gets_the_innermost_value_of_each_type() {
    let routes = || {
        let mut router = Router::new();
        let shown = async |req: corelane::http::Request<_>| {
            response::json(&(req.extension::<u8>(), req.extension::<&str>()))
        };
        let miss = router.async_handler(shown);
        router
            .get("/inline", |req, reply| {
                reply.json(&(req.extension::<u8>(), req.extension::<&str>()))
            })
            .get("/map", |req, reply| {
                reply.json(&(req.extensions().get::<u8>(), req.extensions().get::<&str>()))
            })
            .get_async("/async", shown)
            .get("/passed", move |_req, reply| reply.pass(&miss))
            .wrap(|req, reply, next| next.run_with(req, reply, 2u8))
    };
    for inner in [routes(), routes().wrap_async(async |req, next| Ok(next.run(req).await))] {
        let router = inner
            .wrap(|req, reply, next| next.run_with(req, reply, "ada"))
            .wrap(|req, reply, next| next.run_with(req, reply, 1u8));
        let mut client = TestClient::new(router);
        for path in ["/inline", "/map", "/async", "/passed"] {
            assert_eq!(client.get(path).body(), br#"[2,"ada"]"#, "{path}");
        }
    }
}

#[test]
fn a_passed_request_carries_a_value() {
    let mut router = Router::new();
    let miss = router.async_handler(async |req| response::json(&req.extension::<u32>()));
    let router =
        router.get("/{n}", move |req, reply| reply.pass_with(&miss, req.param_as::<u32>("n")?));
    assert_eq!(TestClient::new(router).get("/7").body(), b"7");
}

#[test]
fn inline_middleware_learns_the_status() {
    let statuses = Rc::new(RefCell::new(Vec::new()));
    let seen = Rc::clone(&statuses);
    let router = Router::new()
        .get("/plain", |_req, reply| reply.text("a"))
        .get("/staged", |_req, reply| reply.status(StatusCode::CREATED).json(&1))
        .get("/fails", |_req, _reply| Err(Error::from_status(StatusCode::GONE)))
        .get("/panics", |_req, _reply| panic!("as the test wants"))
        .get_async("/async", async |_req| Ok(response::text("a")))
        .wrap(move |req, reply, next| {
            let result = next.run(req, reply);
            let status =
                result.as_ref().map_or_else(|error| Some(error.status()), |it| it.status());
            seen.borrow_mut().push(status.map_or(0, |status| status.as_u16()));
            result
        });
    let mut client = TestClient::new(router);
    let paths = ["/plain", "/staged", "/fails", "/panics", "/missing", "/async"];
    assert_eq!(
        paths.map(|path| client.get(path).status().as_u16()),
        [200, 201, 410, 500, 404, 200]
    );
    assert_eq!(*statuses.borrow(), [200, 201, 410, 500, 404, 0]);
}
