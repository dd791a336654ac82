//! Nesting, wrappers, and passing from an inline handler to an async one.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use corelane::{Error, RequestExt, Router, StatusCode, response};

use crate::common::{Client, on_both_backends};
use crate::support::{chunked, echo, head, pause, request, serve};

const KEY: &str = "Authorization: yes";

fn guarded() -> Router {
    let admin = Router::new()
        .get("/inline", |_req, reply| reply.text("inline"))
        .get("/fails", |_req, reply| {
            let _ = reply.header("X-Handler", "set");
            Err(Error::from_status(StatusCode::CONFLICT))
        })
        .get("/panics", |_req, _reply| panic!("as the test wants"))
        .get_async("/async", async |_req| {
            pause(1).await;
            Ok(response::text("async"))
        })
        .get_async("/async/fails", async |_req| Err(Error::from_status(StatusCode::CONFLICT)))
        .post_async("/echo", echo)
        .fallback(|_req, reply| reply.status(StatusCode::NOT_FOUND).text("no such page"))
        .wrap(|req, reply, next| match req.header("authorization") {
            Some("yes") => next.run(req, reply.header("X-Order", "inner")),
            _ => reply.status(StatusCode::UNAUTHORIZED).header("WWW-Authenticate", "Key").empty(),
        })
        .wrap(|req, reply, next| next.run(req, reply.header("X-Order", "outer")));
    Router::new().nest("/admin", admin).get("/open", |_req, reply| reply.text("open"))
}

fn cached() -> Router {
    let cache = Rc::new(RefCell::new(HashMap::new()));
    let (mut router, filled) = (Router::new(), Rc::clone(&cache));
    let miss = router.async_handler(async move |req| {
        pause(10).await;
        let key = req.param("key")?.into_owned();
        filled.borrow_mut().insert(key.clone(), format!("hit {key}"));
        Ok(response::text(format!("miss {key}")))
    });
    let echo = router.async_handler(echo);
    router.post("/echo", move |_req, reply| reply.pass(&echo)).get(
        "/keys/{key}",
        move |req, reply| match cache.borrow().get(&*req.param("key")?) {
            Some(value) => reply.text(value),
            None => reply.header("X-Cache", "miss").pass(&miss),
        },
    )
}

on_both_backends!(
    fn nested_routes_answer_under_their_prefix_alone(backend: Backend) {
        let (_server, mut client) = serve(backend, || {
            let posts = Router::new()
                .get("/", |req, reply| reply.display(format_args!("all of {}", req.param("user")?)))
                .get_async("/{id}", async |req| {
                    Ok(response::text(format!("{} of {}", req.param("id")?, req.param("user")?)))
                });
            let users = Router::new()
                .nest("/{user}/posts", posts)
                .fallback_async(async |req| Ok(response::text(format!("fallback {}", req.uri()))));
            Router::new().nest("/users/", users)
        });
        for (target, expected) in [
            ("/users/ada/posts", "all of ada"),
            ("/users/ada/posts/", "all of ada"),
            ("/users/ada/posts/7", "7 of ada"),
            ("/users/ada/likes", "fallback /users/ada/likes"),
            ("/users", "fallback /users"),
            ("/usersada", "no such path\n"),
            ("/ada/posts", "no such path\n"),
        ] {
            assert_eq!(client.get(target).text(), expected);
        }
    }

    fn wrapper_guards_its_whole_group_and_nothing_else(backend: Backend) {
        let (_server, mut client) = serve(backend, guarded);
        for (line, status) in [
            ("GET /admin/inline", 200),
            ("GET /admin/async", 200),
            ("GET /admin/unknown", 404),
            ("DELETE /admin/inline", 405),
        ] {
            let refused = client.send(head(line, &[])).response();
            assert_eq!(
                (refused.status, refused.header("www-authenticate")),
                (401, Some("Key")),
                "{line}"
            );
            assert_eq!(client.send(head(line, &[KEY])).response().status, status, "{line}");
        }
        let open = client.get("/open");
        assert_eq!((open.status, open.header("x-order")), (200, None));
    }

    fn headers_of_wrappers_go_out_in_order_even_after_a_failure(backend: Backend) {
        let (_server, mut client) = serve(backend, guarded);
        for (path, status) in
            [("inline", 200), ("async", 200), ("fails", 409), ("async/fails", 409), ("panics", 500)]
        {
            let response = client.send(head(&format!("GET /admin/{path}"), &[KEY])).response();
            let order = response.headers.iter().filter(|(name, _)| name.starts_with("x-"));
            let order: Vec<_> = order.map(|(_, value)| value.as_str()).collect();
            assert_eq!((response.status, order), (status, vec!["outer", "inner"]), "{path}");
        }
    }

    fn wrapper_refuses_an_upload_before_it_is_sent(backend: Backend) {
        let (server, mut client) = serve(backend, guarded);
        let fields = ["Expect: 100-continue", "Content-Length: 2", KEY];
        assert_eq!(client.send(head("POST /admin/echo", &fields[..2])).response().status, 401);
        client.expect_close();

        let mut client = Client::connect(server.local_addr());
        assert_eq!(client.send(head("POST /admin/echo", &fields)).response().status, 100);
        let response = client.send("hi").response();
        assert_eq!((response.text(), response.header("connection")), ("hi", None));
    }

    fn only_a_miss_is_passed_on(backend: Backend) {
        let (_server, mut client) = serve(backend, cached);
        client
            .send(["a", "a", "b", "a"].map(|key| head(&format!("GET /keys/{key}"), &[])).concat());
        for expected in ["miss a", "hit a", "miss b", "hit a"] {
            let response = client.response();
            assert_eq!(response.text(), expected);
            assert_eq!(response.header("x-cache").is_some(), expected.starts_with("miss"));
        }
    }

    fn passed_request_keeps_its_body(backend: Backend) {
        let (_server, mut client) = serve(backend, cached);
        assert_eq!(client.send(request("POST /echo", &[], "sized")).response().text(), "sized");
        client
            .send(head("POST /echo", &["Transfer-Encoding: chunked"]))
            .send(chunked(b"in chunks", 2));
        assert_eq!(client.response().text(), "in chunks");
    }
);
