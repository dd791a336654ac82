use super::{GET, POST, Site};
use crate::common::on_both_backends;

/// One line of text that repeats nothing, then the close. What lies behind is never answered.
#[track_caller]
fn expect_refusal(site: &Site, status: u16, request: impl AsRef<[u8]>) {
    let (mut client, request) = (site.connect(), request.as_ref());
    client.send([GET.as_bytes(), request, GET.as_bytes()].concat());
    assert_eq!(client.response().status, 200);
    let response = client.response();
    assert_eq!(response.status, status, "{}", request.escape_ascii());
    assert_eq!(response.header("connection"), Some("close"));
    assert_eq!(response.text().lines().count(), 1);
    assert!(!response.text().contains("zzz"));
    client.expect_close();
}

on_both_backends!(
    fn doubtful_framing_is_refused(backend: Backend) {
        let site = Site::new(backend);
        for (status, fields) in [
            (400, "Content-Length: 5\r\nTransfer-Encoding: chunked"),
            (400, "Transfer-Encoding: chunked\r\nContent-Length: 0"),
            (400, "Content-Length: 1\r\nContent-Length: 2"),
            (400, "Content-Length: 1, 2"),
            (400, "Content-Length: +5"),
            (400, "Content-Length: -0"),
            (400, "Content-Length: 0x5"),
            (400, "Content-Length:"),
            (400, "Content-Length: 5 5"),
            (400, "Content-Length: 18446744073709551621"),
            (400, "Content-Length : 5"),
            (400, "Transfer-Encoding:"),
            (400, "Transfer-Encoding: zzz"),
            (400, "Transfer-Encoding: chunked, identity"),
            (400, "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked"),
            (400, "Transfer-Encoding:\r\n chunked"),
            (400, "Transfer-Encoding: \x0bchunked"),
            (501, "Transfer-Encoding: gzip, chunked"),
            (417, "Expect: zzz"),
            (415, "Content-Length: 5\r\nContent-Encoding: zzz"),
        ] {
            expect_refusal(&site, status, format!("{POST}{fields}\r\n\r\n0\r\n\r\n"));
        }
        expect_refusal(
            &site,
            400,
            "POST /echo HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        );
    }

    fn a_bad_head_is_refused(backend: Backend) {
        let site = Site::new(backend);
        for fields in [
            "",
            "Host: a\r\nHost: a\r\n",
            "Host: a b\r\n",
            "Host: a/zzz\r\n",
            "Host: a:b\r\n",
            "Host: a\r\nzzz\r\n",
            "Host: a\r\nX: \0\r\n",
            "Host: a\r\nX: a\rb\r\n",
            " Host: a\r\n",
            "Host: a\r\n: x\r\n",
        ] {
            expect_refusal(&site, 400, format!("GET / HTTP/1.1\r\n{fields}\r\n"));
        }
        for (status, line) in [
            (400, &b"GET zzz HTTP/1.1"[..]),
            (400, b"GET * HTTP/1.1"),
            (400, b"GET /"),
            (400, b"GET  / HTTP/1.1"),
            (400, b"GET /a b HTTP/1.1"),
            (400, b"GET /\xff HTTP/1.1"),
            (400, b"GET http://u@a/ HTTP/1.1"),
            (400, b"GET http:/// HTTP/1.1"),
            (400, b"GET / http/1.1"),
            (400, b"\x16\x03\x01\x02\x00"),
            (505, b"GET / HTTP/3.0"),
            (501, b"CONNECT a:443 HTTP/1.1"),
        ] {
            expect_refusal(&site, status, [line, b"\r\nHost: a\r\n\r\n"].concat());
        }
        expect_refusal(&site, 431, format!("{POST}X: {}\r\n\r\n", "z".repeat(80_000)));
    }

    fn a_bad_chunk_is_refused(backend: Backend) {
        let site = Site::new(backend);
        let long_extension = format!("1;{}\r\na\r\n0\r\n\r\n", "z".repeat(5000));
        for (status, body) in [
            (400, "\r\n\r\n"),
            (400, "1\r\na\r\n\r\n\r\n"),
            (400, ";a\r\n\r\n"),
            (400, " 0\r\n\r\n"),
            (400, "+0\r\n\r\n"),
            (400, "0x0\r\n\r\n"),
            (400, "1 1\r\na\r\n0\r\n\r\n"),
            (400, "0\n\r\n"),
            (400, "1;a\nb\r\na\r\n0\r\n\r\n"),
            (400, "1\r\nab\r\n0\r\n\r\n"),
            (400, "1\r\na\n0\r\n\r\n"),
            (400, "0\r\n\n"),
            (400, "0\r\nzzz\r\n\r\n"),
            (400, "0\r\nA: b\r\n c: d\r\n\r\n"),
            (400, &long_extension),
            (413, "10000000000000000\r\n\r\n"),
        ] {
            expect_refusal(
                &site,
                status,
                format!("{POST}Transfer-Encoding: chunked\r\n\r\n{body}"),
            );
        }
    }

    fn a_request_that_is_cut_short_is_not_served(backend: Backend) {
        let site = Site::new(backend);
        for request in [POST.to_owned(), format!("{POST}Content-Length: 5\r\n\r\nab")] {
            let mut client = site.connect();
            client.send(request).half_close();
            assert_eq!(client.response().status, 400);
        }
    }

    fn a_refusal_of_head_has_no_body(backend: Backend) {
        let site = Site::new(backend);
        let mut client = site.connect();
        assert_eq!(client.send("HEAD / HTTP/1.1\r\n\r\n").head().status, 400);
        client.expect_close();
    }
);
