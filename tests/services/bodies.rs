//! Forms, JSON and content codings, which inline and async handlers get alike.

use std::io::Write;

use corelane::{Router, response};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};

use crate::common::{Client, Response, on_both_backends};
use crate::support::{echo, request, serve};

const LIMIT: usize = 100_000;
const KINDS: [&str; 2] = ["inline", "async"];

#[derive(Deserialize, Serialize)]
struct Person {
    name: String,
    age: u8,
}

fn router() -> Router {
    Router::new()
        .post("/inline/echo", |req, reply| reply.bytes(req.body()))
        .post("/inline/form", |req, reply| reply.json(&req.form::<Person>()?))
        .post("/inline/json", |req, reply| reply.json(&req.json::<Person>()?))
        .post_async("/async/echo", echo)
        .post_async("/async/form", async |mut req| {
            response::json(&req.body_mut().form::<Person>().await?)
        })
        .post_async("/async/json", async |mut req| {
            response::json(&req.body_mut().json::<Person>().await?)
        })
        .max_body(LIMIT)
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// The answers of the inline and the async echo to `body`, each on a new connection.
fn echoed(server: &corelane::ServerHandle, coding: &str, body: &[u8]) -> [Response; 2] {
    KINDS.map(|kind| {
        let field = format!("Content-Encoding: {coding}");
        let bytes = request(&format!("POST /{kind}/echo"), &[&field], body);
        Client::connect(server.local_addr()).send(bytes).response()
    })
}

on_both_backends!(
    fn form_and_json_are_decoded(backend: Backend) {
        let (_server, mut client) = serve(backend, router);
        let person = r#"{"name":"Zoë & co","age":7}"#;
        for kind in KINDS {
            assert_eq!(
                client.post(&format!("/{kind}/form"), "age=7&name=Zo%C3%AB+%26+co").text(),
                person
            );
            assert_eq!(
                client.post(&format!("/{kind}/json"), format!("\u{feff}{person}\r\n")).text(),
                person
            );
        }
    }

    fn bad_form_gives_a_400_that_names_the_cause(backend: Backend) {
        let (_server, mut client) = serve(backend, router);
        for kind in KINDS {
            for (body, cause) in [
                ("name=a", "missing field `age`"),
                ("name=a&age=300", "number too large"),
                ("name=%FF&age=1", "not UTF-8"),
            ] {
                let response = client.post(&format!("/{kind}/form"), body);
                assert!(response.status == 400 && response.text().contains(cause), "{response:?}");
            }
        }
    }

    fn unknown_coding_gives_a_415(backend: Backend) {
        let (server, _) = serve(backend, router);
        let accepted = if cfg!(feature = "gzip") { "gzip" } else { "identity" };
        let refused = ["br", "deflate", "zstd", "gzip, gzip", "gzip, br"];
        for coding in refused.into_iter().chain((accepted != "gzip").then_some("gzip")) {
            for response in echoed(&server, coding, &gzip(b"hi")) {
                assert_eq!(
                    (response.status, response.header("accept-encoding")),
                    (415, Some(accepted)),
                    "{coding}"
                );
            }
        }
        echoed(&server, "identity", b"hi")
            .iter()
            .for_each(|response| assert_eq!(response.text(), "hi"));
    }
);

#[cfg(feature = "gzip")]
mod gzip {
    use super::{KINDS, LIMIT, echoed, gzip, router};
    use crate::common::on_both_backends;
    use crate::support::{chunked, head, pattern, serve};

    on_both_backends!(
        fn body_is_decoded(backend: Backend) {
            let (server, mut client) = serve(backend, router);
            let body = pattern(LIMIT / 2);
            for coding in ["gzip", "GZIP", "x-gzip"] {
                assert!(
                    echoed(&server, coding, &gzip(&body)).iter().all(|it| it.body == body),
                    "{coding}"
                );
            }
            let members = [gzip(b"one "), gzip(b""), gzip(b"two")].concat();
            for kind in KINDS {
                let fields = ["Content-Encoding: gzip", "Transfer-Encoding: chunked"];
                client
                    .send(head(&format!("POST /{kind}/echo"), &fields))
                    .send(chunked(&members, 3));
                assert_eq!(client.response().text(), "one two");
            }
        }

        fn limit_applies_to_the_decoded_size(backend: Backend) {
            let (server, _) = serve(backend, router);
            for (len, status) in
                [(LIMIT - 1, 200), (LIMIT, 200), (LIMIT + 1, 413), (LIMIT * 50, 413)]
            {
                let statuses = echoed(&server, "gzip", &gzip(&vec![0; len])).map(|it| it.status);
                assert_eq!(statuses, [status; 2], "{len}");
            }
        }

        fn damaged_body_gives_a_400(backend: Backend) {
            let (server, _) = serve(backend, router);
            let good = gzip(b"a body that is worth having whole");
            let mut wrong_sum = good.clone();
            wrong_sum[good.len() - 6] ^= 1;
            let with_junk = [&good[..], b"junk"].concat();
            let cuts = (1..good.len()).map(|len| &good[..len]);
            for body in cuts.chain([&b"this is not gzip at all"[..], &wrong_sum, &with_junk]) {
                assert_eq!(echoed(&server, "gzip", body).map(|it| it.status), [400; 2], "{body:?}");
            }
        }
    );
}
