//! The table.

use std::io::Write;

use crate::case::{Case, request};
use crate::site::{MAX_BODY, MAX_HEAD, MAX_HEADERS, MAX_REQUEST_LINE};

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for kind in ["inline", "async"] {
        cases.extend(replies(kind));
        cases.extend(request_bodies(kind));
    }
    for prefix in ["/wrapped", "/awaited"] {
        let mut again = vec![get("/late").fails(503, "in time").counts("timeouts handler")];
        for kind in ["inline", "async"] {
            again.extend(replies(kind));
            again.extend(request_bodies(kind));
        }
        cases.extend(again.into_iter().map(|case| case.behind_middleware(prefix)));
    }
    cases.extend(heads());
    cases.extend(async_only());
    cases
}

fn get(target: impl Into<String>) -> Case {
    request("GET", target)
}

fn post(target: impl Into<String>) -> Case {
    request("POST", target)
}

fn filler(len: usize) -> String {
    "x".repeat(len)
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

/// `kind` is the kind of handler, and the start of its routes' paths.
fn replies(kind: &str) -> Vec<Case> {
    let at = |path: &str| format!("/{kind}/{path}");
    let guarded = format!("/guarded/{kind}");
    vec![
        get(at("text"))
            .gets(200, "hello")
            .with("content-length", 5)
            .with("content-type", "text/plain; charset=utf-8")
            .with("server", "corelane"),
        request("HEAD", at("text")).gets(200, "").with("content-length", 5),
        request("HEAD", at("bytes/300000")).gets(200, "").with("content-length", 300_000),
        request("HEAD", at("error")).gets(500, ""),
        get(at("bytes/0")).gets(200, "").with("content-length", 0),
        get(at("bytes/20000")).gets(200, filler(20_000)),
        get(at("bytes/300000")).gets(200, filler(300_000)).with("content-length", 300_000),
        get(at("status/201")).gets(201, "body"),
        get(at("status/204")).gets(204, "").without("content-length").without("content-type"),
        get(at("status/205")).gets(205, "").with("content-length", 0),
        get(at("status/304")).gets(304, "").without("content-length"),
        get(at("status/101")).fails(500, ""),
        get(at("status/103")).fails(500, ""),
        get(at("headers"))
            .gets(200, "hello")
            .with("set-cookie", "a,b")
            .with("server", "mine")
            .with("content-length", 5),
        get(at("seen/a%20b?c=d"))
            .header("x-note", "e")
            .gets(200, r#"["a b","c=d","test","e",true]"#),
        get(at("seen/é?é")).fails(200, "\"é\""),
        get(at("seen/a#b")).gets(200, r#"["a",null,"test",null,true]"#),
        get(at("error")).gets(500, "Internal Server Error\n"),
        get(at("panic")).gets(500, "Internal Server Error\n").counts("panics"),
        get(at("nowhere")).fails(404, ""),
        request("DELETE", at("text")).fails(405, "").with("allow", "GET, HEAD"),
        get(&guarded).gets(401, "who?"),
        post(&guarded).body(filler(100_000)).gets(401, "who?"),
        get(&guarded).header("authorization", "a").fails(409, "taken").with("x-guard", "passed"),
    ]
}

fn request_bodies(kind: &str) -> Vec<Case> {
    let echo = || post(format!("/{kind}/echo"));
    let coded = |coding| echo().header("content-encoding", coding);
    let too_large = |case: Case| case.fails(413, "larger").counts("refusals body_too_large");
    let late = |path: String| {
        post(path).unfinished_body(10, "half").fails(408, "in time").counts("timeouts body")
    };
    vec![
        echo().gets(200, ""),
        echo().body("").gets(200, ""),
        echo().body("hello").gets(200, "hello"),
        echo().body_of_unknown_length("").gets(200, ""),
        echo().body_of_unknown_length("hello").trailer("x-sum", "5").gets(200, "hello"),
        echo().body(filler(MAX_BODY)).gets(200, filler(MAX_BODY)),
        echo().body_of_unknown_length(filler(MAX_BODY)).gets(200, filler(MAX_BODY)),
        too_large(echo().body(filler(MAX_BODY + 1))),
        too_large(echo().body_of_unknown_length(filler(MAX_BODY + 1))),
        too_large(echo().unfinished_body(1 << 40, "")),
        coded("gzip").body(gzip("hello")).gets(200, "hello"),
        coded("gzip").body_of_unknown_length(gzip(&filler(MAX_BODY))).gets(200, filler(MAX_BODY)),
        too_large(coded("gzip").body(gzip(&filler(MAX_BODY + 1)))),
        coded("gzip").body("this is not gzip").fails(400, "gzip").counts("refusals malformed"),
        coded("compress").body("hello").fails(415, "").counts("refusals unsupported"),
        coded("compress").gets(200, ""),
        late(format!("/impatient/{kind}")),
        late(format!("/hurried/{kind}")),
    ]
}

fn heads() -> Vec<Case> {
    let text = || get("/inline/text");
    // The client adds the host to these.
    let with_headers =
        |count| (1..count).fold(text(), |case, index| case.header(format!("x-{index}"), "a"));
    let head_too_large = "refusals head_too_large";
    vec![
        request("OPTIONS", "*").gets(200, ""),
        request("PURGE", "/inline/text").fails(405, ""),
        get("/inline/bad-header").fails(500, "").without("x-bad"),
        get("/inline/bytes/many").fails(400, "len"),
        text().header("x-long", filler(MAX_HEAD - 1000)).gets(200, "hello"),
        text().header("x-long", filler(MAX_HEAD)).fails(431, "head").counts(head_too_large),
        with_headers(MAX_HEADERS).gets(200, "hello"),
        with_headers(MAX_HEADERS + 1).fails(431, "too many").counts(head_too_large),
        get(format!("/{}", filler(MAX_REQUEST_LINE)))
            .fails(414, "longer")
            .counts("refusals request_line_too_long"),
        request("HEAD", "/inline/text")
            .header("x-long", filler(MAX_HEAD))
            .gets(431, "")
            .counts(head_too_large),
        text().header("expect", "more").fails(417, "100-continue").counts("refusals unsupported"),
        post("/passed").body("hello").gets(200, "hello"),
        post("/passed").body_of_unknown_length(filler(100_000)).gets(200, filler(100_000)),
    ]
}

fn async_only() -> Vec<Case> {
    vec![
        get("/async/sleep/answer").gets(200, "slept"),
        get("/async/sleep/panic").fails(500, "").counts("panics"),
        get("/late").fails(503, "in time").counts("timeouts handler"),
        post("/async/ignore").body("hello").gets(200, "ignored"),
        post("/async/ignore").body(filler(MAX_BODY)).gets(200, "ignored"),
        post("/async/relay").body("hello").gets(200, "hello").with("content-length", 5),
        post("/async/trailers")
            .body_of_unknown_length("hello")
            .trailer("x-sum", "5")
            .gets(200, "5"),
        get("/async/trailers").gets(200, "hello").with("x-sum", 5),
        get("/async/trailed/0").gets(200, "").with("x-sum", 5),
        get("/async/trailed/3").header("te", "trailers").gets(200, "xxx").with("x-sum", 5),
        get("/async/trailed/3?announced").gets(200, "xxx").with("x-sum", 5),
        get("/async/compressed/1000")
            .header("accept-encoding", "gzip")
            .fails(200, "")
            .with("content-encoding", "gzip")
            .with("x-sum", 5),
        post("/async/trailers")
            .header("content-encoding", "gzip")
            .body_of_unknown_length(gzip("hello"))
            .trailer("x-sum", "5")
            .gets(200, "5"),
        post("/async/trailers").body_of_unknown_length("").trailer("x-sum", "0").gets(200, "0"),
        get("/async/stream/a,,b").gets(200, "ab").without("content-length"),
        get("/async/stream/a,b?2").gets(200, "ab").with("content-length", 2),
        get("/async/stream/a,b?1").gets(200, "a").with("content-length", 1),
        get("/async/stream/a,fail?1").gets(200, "a"),
        request("HEAD", "/async/stream/a,b").gets(200, "").without("content-length"),
        request("HEAD", "/async/stream/a,b?2").gets(200, "").with("content-length", 2),
        get("/async/stream/a,b?3").ends_cut_off(),
        get("/async/stream/abc?2").ends_cut_off(),
        get("/async/stream/fail").ends_cut_off(),
        get("/async/stream/a,fail").ends_cut_off(),
        get("/async/stream/a,panic").ends_cut_off().counts("panics"),
        get("/inline/text").gets(200, "hello"),
    ]
}
