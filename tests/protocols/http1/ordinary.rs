use std::io::Write;
use std::time::Duration;

use super::{GET, POST, Site};
use crate::common::on_both_backends;

const CHUNKED: &str = "POST /echo HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n";

on_both_backends!(
    fn a_request_that_arrives_byte_by_byte_gets_the_same_answer(backend: Backend) {
        let site = Site::new(backend);
        let mut client = site.connect();
        let sized = format!("\r\n{POST}Content-Length: 5\r\n\r\nhello");
        for request in
            [GET, &sized, &format!("{CHUNKED}2;a=b\r\nhe\r\n3\r\nllo\r\n0\r\nT: 1\r\n\r\n")]
        {
            for byte in request.bytes() {
                client.send([byte]);
                std::thread::sleep(Duration::from_micros(300));
            }
            assert_eq!(client.response().text(), "hello");
        }
    }

    fn many_fields_and_a_large_cookie_arrive_whole(backend: Backend) {
        let fields: String = (0..40).map(|n| format!("X-{n}: {n}\r\n")).collect();
        let cookie = "c".repeat(5000);
        let request =
            format!("GET /header/cookie HTTP/1.1\r\nHost: a\r\n{fields}Cookie: {cookie}\r\n\r\n");
        assert_eq!(Site::new(backend).ask(request).text(), cookie);
    }

    fn every_spelling_of_a_head_is_understood(backend: Backend) {
        let site = Site::new(backend);
        for (request, expected) in [
            ("GET /header/x HTTP/1.1\nhOsT:a\nX:\t v \t\n\n", "v"),
            ("\r\n\nGET /header/x HTTP/1.1\r\nHost:\r\nX:\r\n\r\n", ""),
            ("GET /header/X_y.z HTTP/1.1\r\nHost: [::1]:80\r\nx_Y.z: é\r\n\r\n", "é"),
            ("GET /header/host HTTP/1.0\r\n\r\n", "none"),
            ("GET HTTP://b:81/header/host HTTP/1.1\r\nHost: a\r\n\r\n", "b:81"),
            ("GET http://b HTTP/1.1\r\nHost: b\r\n\r\n", "hello"),
            ("GET https://b?x HTTP/1.1\r\nHost: b\r\n\r\n", "hello"),
            ("GET /query?a#b HTTP/1.1\r\nHost: a\r\n\r\n", "a"),
            ("GET /query? HTTP/1.1\r\nHost: a\r\n\r\n", ""),
            ("GET /query?q=é{}|\"<>^`[]?%zz HTTP/1.1\r\nHost: a\r\n\r\n", "q=é{}|\"<>^`[]?%zz"),
            ("OPTIONS * HTTP/1.1\r\nHost: a\r\n\r\n", ""),
            (
                "M-SEARCH /echo HTTP/1.1\r\nHost: a\r\nContent-Length: 002, 2\r\ncontent-length:2\r\n\r\nok",
                "ok",
            ),
            (
                "GET /echo HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\nContent-Encoding: identity\r\n\r\nok",
                "ok",
            ),
        ] {
            let response = site.ask(request);
            assert_eq!((response.status, response.text()), (200, expected), "{request:?}");
        }
    }

    fn a_held_back_body_is_invited_or_refused_without_a_100(backend: Backend) {
        let site = Site::new(backend);
        let mut client = site.connect();
        for (framing, body) in
            [("Content-Length: 2", "ok"), ("Transfer-Encoding: chunked", "2\r\nok\r\n0\r\n\r\n")]
        {
            client.send(format!("{POST}Expect: 100-Continue\r\n{framing}\r\n\r\n"));
            assert_eq!(client.response().status, 100);
            assert_eq!(client.send(body).response().text(), "ok");
        }
        assert_eq!(
            site.ask(format!("{POST}Expect: 100-continue\r\nContent-Length: 9999999\r\n\r\n"))
                .status,
            413
        );
        // RFC 9110, 10.1.1: an HTTP/1.0 client would not understand a 100.
        client.send("POST /echo HTTP/1.0\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n");
        std::thread::sleep(Duration::from_millis(20));
        assert_eq!(client.send("ok").response().status, 200);
    }

    fn head_gets_the_head_of_a_get_and_leaves_the_connection_usable(backend: Backend) {
        let site = Site::new(backend);
        let mut client = site.connect();
        for path in
            ["/", "/bytes/5", "/bytes/50", "/bytes/50000", "/missing", "/json", "/fail", "/panic"]
        {
            let mut get = client.get(path);
            let mut head = client.send(format!("HEAD {path} HTTP/1.1\r\nHost: a\r\n\r\n")).head();
            for response in [&mut get, &mut head] {
                response.headers.retain(|(name, _)| name != "date");
            }
            assert_eq!((head.status, head.headers), (get.status, get.headers));
        }
        assert_eq!(client.get("/").text(), "hello");
    }

    fn http_1_0_stays_open_only_if_it_asks(backend: Backend) {
        let site = Site::new(backend);
        let mut client = site.connect();
        for _ in 0..2 {
            let response =
                client.send("GET / HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n").response();
            assert_eq!(response.header("connection"), Some("keep-alive"));
        }
        assert_eq!(
            client.send("GET / HTTP/1.0\r\n\r\n").response().header("connection"),
            Some("close")
        );
        client.expect_close();
    }

    fn nothing_behind_connection_close_is_answered(backend: Backend) {
        let site = Site::new(backend);
        for field in ["close", "TE, Close", "keep-alive\r\nConnection: close"] {
            let mut client = site.connect();
            client.send(format!("GET / HTTP/1.1\r\nHost: a\r\nConnection: {field}\r\n\r\n{GET}"));
            assert_eq!(client.response().header("connection"), Some("close"));
            client.expect_close();
        }
    }

    fn half_closed_client_gets_every_answer(backend: Backend) {
        let site = Site::new(backend);
        for size in [5, 3_000_000] {
            let mut client = site.connect();
            client
                .send(format!("GET /bytes/{size} HTTP/1.1\r\nHost: a\r\n\r\n").repeat(3))
                .half_close();
            for _ in 0..3 {
                assert_eq!(client.response().body.len(), size);
            }
            client.expect_close();
        }
    }

    fn a_chunked_body_is_decoded(backend: Backend) {
        let site = Site::new(backend);
        let mut client = site.connect();
        for body in [
            "A\r\n0123456789\r\n0\r\n\r\n",
            "0004 ; a=\"b\"\r\n0123\r\n6\r\n456789\r\n000;z\r\nA: b\r\nC:\r\n\r\n",
        ] {
            assert_eq!(client.send(format!("{CHUNKED}{body}")).response().text(), "0123456789");
        }
        assert_eq!(
            client
                .send(format!("{POST}transfer-encoding: , Chunked\r\n\r\n0\r\n\r\n"))
                .response()
                .text(),
            ""
        );
    }

    fn an_offer_to_upgrade_is_ignored_and_its_body_delivered(backend: Backend) {
        let offer =
            "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAEAAEAA\r\n";
        let site = Site::new(backend);
        let mut client = site.connect();
        assert_eq!(
            client.send(format!("{POST}{offer}Content-Length: 2\r\n\r\nok")).response().text(),
            "ok"
        );
        assert_eq!(client.get("/").status, 200);
    }

    fn a_client_that_sends_too_much_without_waiting_can_read_its_413(backend: Backend) {
        let site = Site::new(backend);
        let size = 9_000_000;
        for head in
            [format!("{POST}Content-Length: {size}\r\n\r\n"), format!("{CHUNKED}{size:x}\r\n")]
        {
            let mut client = site.connect();
            client.send(head).0.get_mut().write_all(&vec![b'x'; size]).unwrap();
            assert_eq!(client.response().status, 413);
            client.expect_close();
        }
    }

    fn json_from_editors_has_the_same_value(backend: Backend) {
        let site = Site::new(backend);
        let mut client = site.connect();
        for body in ["{\"a\":\"é\"}", "\u{feff}{\r\n\t\"a\": \"\\u00e9\"\r\n}\r\n"] {
            assert_eq!(client.post("/json", body).text(), "{\"a\":\"é\"}");
        }
        let utf16: Vec<u8> = "\u{feff}{}".encode_utf16().flat_map(u16::to_le_bytes).collect();
        let cases: [(&[u8], _); 5] = [
            (&utf16, "UTF-16"),
            (&utf16[2..], "UTF-16"),
            (b"\"\xe9\"", "not UTF-8"),
            (b"", "empty"),
            (b"[1,]", "trailing comma"),
        ];
        for (body, cause) in cases {
            let response = client.post("/json", body);
            assert!(
                response.status == 400 && response.text().contains(cause),
                "{}",
                response.text()
            );
        }
        let wrong = client.post("/number", "\"<script>\"");
        assert_eq!(
            wrong.text(),
            "the JSON body has the wrong shape: invalid type, expected u8 at line 1 column 10\n"
        );
    }

    fn a_known_path_with_another_method_gets_405(backend: Backend) {
        let site = Site::new(backend);
        let mut client = site.connect();
        let response = client.post("/", GET);
        assert_eq!((response.status, response.header("allow")), (405, Some("GET, HEAD")));
        assert_eq!(client.get("/json").header("allow"), Some("POST"));
        assert_eq!(client.get("/missing").status, 404);
    }
);
