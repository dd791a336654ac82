//! `handle_error` can tell errors apart by their kind.

use corelane::{Error, Limits, Router, StatusCode, TestClient, http};

#[test]
fn each_cause_has_its_kind() {
    let router = Router::new()
        .get("/number/{n}", |req, reply| reply.display(req.param_as::<u8>("n")?))
        .get("/question", |_req, reply| reply.display("x".parse::<u8>()?))
        .get("/panic", |_req, _reply| std::panic::resume_unwind(Box::new(())))
        .get("/own", |_req, _reply| Err(Error::from_status(StatusCode::SERVICE_UNAVAILABLE)))
        .post("/body", |_req, reply| reply.empty())
        .handle_error(|error, reply| reply.text(format!("{:?}", error.kind())));
    let mut client = TestClient::new(router).limits(|limits: Limits| limits.max_body(1));
    for (path, kind) in [
        ("/nowhere", "NotFound"),
        ("/body", "MethodNotAllowed"),
        ("/number/x", "BadRequest"),
        ("/question", "Internal"),
        ("/panic", "Panic"),
        ("/own", "Other"),
    ] {
        assert_eq!(client.get(path).body(), kind.as_bytes(), "{path}");
    }
    assert_eq!(client.send(http::Request::post("/body").body("long").unwrap()).body(), b"Refused");
}

#[test]
fn test_clients_request_has_just_arrived() {
    let before = std::time::Instant::now() - std::time::Duration::from_millis(1);
    let router = Router::new().get("/", move |req, reply| {
        reply.display((before..=std::time::Instant::now()).contains(&req.received_at()))
    });
    assert_eq!(TestClient::new(router).get("/").body(), b"true");
}
