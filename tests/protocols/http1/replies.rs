use std::time::{Duration, SystemTime};

use super::{GET, Site};
use crate::common::{eventually, on_both_backends};

on_both_backends!(
    fn a_reply_names_the_server_and_the_present_date(backend: Backend) {
        let site = Site::new(backend);
        let mut client = site.connect();
        assert_eq!(client.get("/").header("server"), Some("corelane"));
        let mut date =
            || httpdate::parse_http_date(client.get("/").header("date").unwrap()).unwrap();
        let (before, first) = (SystemTime::now(), date());
        assert!(first + Duration::from_secs(2) > before && first <= SystemTime::now());
        eventually("the next second", || date() > first);
    }

    fn the_length_is_right_for_any_number_of_digits(backend: Backend) {
        let site = Site::new(backend);
        let mut client = site.connect();
        for size in [0, 1, 9, 10, 99, 100, 1000, 123_456] {
            assert_eq!(client.get(&format!("/bytes/{size}")).text(), "x".repeat(size));
            assert_eq!(client.post("/echo", "y".repeat(size)).text(), "y".repeat(size));
        }
    }

    fn statuses_without_a_body_send_none(backend: Backend) {
        let site = Site::new(backend);
        let mut client = site.connect();
        for (status, length) in [(204, None), (304, None), (205, Some("0"))] {
            let response = client.get(&format!("/status/{status}"));
            assert_eq!((response.status, response.header("content-length")), (status, length));
            assert_eq!(response.header("transfer-encoding"), None);
        }
        assert_eq!(client.get("/status/100").status, 500);
        assert_eq!(client.get("/status/599").text(), "body");
    }

    fn a_panic_behind_a_pipelined_request_spoils_nothing(backend: Backend) {
        let site = Site::new(backend);
        let mut client = site.connect();
        client.send(format!("{GET}GET /panic HTTP/1.1\r\nHost: a\r\n\r\n{GET}"));
        let answers =
            [(); 3].map(|()| client.response()).map(|it| (it.status, it.text().to_owned()));
        assert_eq!(
            answers,
            [(200, "hello".into()), (500, "Internal Server Error\n".into()), (200, "hello".into())]
        );
    }

    fn an_error_replaces_all_that_the_handler_wrote(backend: Backend) {
        let site = Site::new(backend);
        let mut client = site.connect();
        let response = client.get("/fail");
        assert_eq!(
            (response.status, response.text(), response.header("x-lost")),
            (409, "two lines\n", None)
        );
        assert_eq!(client.get("/secret").text(), "Internal Server Error\n");
    }

    fn a_control_character_in_a_header_is_the_handlers_error(backend: Backend) {
        let site = Site::new(backend);
        let mut client = site.connect();
        for field in
            ["X/a%0d%0aY:%20b", "X/a%0ab", "X/a%0db", "X/a%00b", "X%0d%0aY/a", "X%20Y/a", "X:/a"]
        {
            let response = client.get(&format!("/set/{field}"));
            assert_eq!(
                (response.status, response.header("x"), response.header("y")),
                (500, None, None)
            );
        }
    }

    fn the_server_owns_the_framing(backend: Backend) {
        let site = Site::new(backend);
        let mut client = site.connect();
        for name in
            ["content-length", "transfer-encoding", "connection", "date", "server", "content-type"]
        {
            let response = client.get(&format!("/set/{}/999", name.to_uppercase()));
            let values: Vec<_> =
                response.headers.iter().filter(|it| it.0 == name).map(|it| &it.1).collect();
            let is_the_handlers = matches!(name, "server" | "content-type");
            assert!(values.len() <= 1 && (values == ["999"]) == is_the_handlers, "{response:?}");
            assert_eq!(response.text(), "set");
        }
        assert_eq!(client.get("/set/Connection/close").header("connection"), Some("close"));
        client.expect_close();
    }
);
