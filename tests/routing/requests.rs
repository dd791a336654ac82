//! Paths, queries, forms and JSON bodies, as browsers and other programs send them.

use std::collections::BTreeMap;

use corelane::http::Request;
use corelane::{Error, Router, StatusCode, TestClient};
use serde::Deserialize;
use serde::de::DeserializeOwned;

/// The status, with the `Location` if there is one, and otherwise the body.
fn answer(client: &mut TestClient, request: Request<&str>) -> String {
    let response = client.send(request);
    let location = response.headers().get("location").map(|it| it.as_bytes());
    let text = String::from_utf8_lossy(location.unwrap_or(response.body()));
    format!("{} {}", response.status().as_u16(), text.trim())
}

fn get(client: &mut TestClient, target: &str) -> String {
    answer(client, Request::get(target).body("").unwrap())
}

fn routes(paths: &[&'static str]) -> Router {
    paths.iter().fold(Router::new(), |router, &path| {
        router.get(path, move |req, reply| {
            reply.display(format_args!("{path} {}", req.param("a").unwrap_or_default()))
        })
    })
}

fn fallback(name: &'static str) -> Router {
    Router::new().fallback(move |_req, reply| reply.text(name))
}

/// Also checks that every redirect leads straight to an answer.
#[track_caller]
fn assert_answers(router: Router, cases: &[(&str, &str)]) {
    let mut client = TestClient::new(router);
    for (target, expected) in cases {
        assert_eq!(get(&mut client, target), *expected, "{target}");
        if let Some(location) = expected.strip_prefix("308 ") {
            assert!(get(&mut client, location).starts_with("200 "), "{location}");
        }
    }
}

#[test]
fn text_that_a_url_must_encode_reaches_its_route() {
    let router = routes(&["/café", "/städte/{a}", "/two words", "/100%", "/{{x}}"]);
    let cases = [
        ("/caf%C3%A9", "200 /café"),
        ("/caf%c3%a9", "200 /café"),
        ("/st%C3%A4dte/K%C3%B6ln%2F%2541", "200 /städte/{a} Köln/%41"),
        ("/two%20words", "200 /two words"),
        ("/100%25", "200 /100%"),
        ("/%7Bx%7D", "200 /{{x}}"),
        ("/caf%E9", "404 no such path"),
    ];
    assert_answers(router, &cases);
}

#[test]
fn another_spelling_is_redirected_to_the_routes_ahead_of_the_fallback() {
    let paths = ["/json", "/café", "/users/{a}/posts", "/a%2fb", "/%7Eme", "/x/y", "/a@b", "//b"];
    let cases = [
        ("/js%6Fn", "308 /json"),
        ("/js%6fn?a=%6F&b", "308 /json?a=%6F&b"),
        ("/c%61f%c3%a9", "308 /caf%C3%A9"),
        ("/%75sers/a%2Fb%%36%46/posts", "308 /users/a%2Fb%256F/posts"),
        ("/a%2Fb", "308 /a%2fb"),
        ("/~me", "308 /%7Eme"),
        ("/x%2Fy", "200 fallback"),
        ("/a/b", "200 fallback"),
        ("/a%40b", "200 fallback"),
        ("/js%256Fn", "200 fallback"),
        ("/json%", "200 fallback"),
        ("//%62", "200 fallback"),
    ];
    assert_answers(routes(&paths).merge(fallback("fallback")), &cases);
    assert_answers(routes(&["/json"]), &[("/js%6Fn", "308 /json")]);
}

#[test]
fn the_path_as_it_was_sent_is_matched_first() {
    let router = routes(&["/café", "/caf%C3%A9", "/users/new", "/users/{a}"]);
    let cases = [("/caf%C3%A9", "200 /caf%C3%A9"), ("/users/n%65w", "200 /users/{a} new")];
    assert_answers(router, &cases);
}

#[test]
fn literal_text_wins_over_a_parameter_although_clients_encode_it() {
    let router = routes(&["/café", "/{a}", "/städte/{a}", "/{a}/{b}"]);
    let cases = [
        ("/caf%C3%A9", "200 /café"),
        ("/caf%c3%a9", "200 /café"),
        ("/st%C3%A4dte/ulm", "200 /städte/{a} ulm"),
        ("/th%C3%A9", "200 /{a} thé"),
    ];
    assert_answers(router, &cases);
}

#[test]
fn a_nested_fallback_is_found_in_every_spelling_of_its_prefix() {
    let router = routes(&["/docs/index"])
        .nest("/docs", fallback("docs"))
        .nest("/docs/old", fallback("old"))
        .nest("/docs/français", fallback("French"));
    let cases = [
        ("/docs/%61", "200 docs"),
        ("/docs/fran%C3%A7ais/%61", "200 French"),
        ("/docs/fran%c3%a7ais", "200 French"),
        ("/d%6Fcs/a", "308 /docs/a"),
        ("/docs/%6Fld/a/b", "308 /docs/old/a/b"),
        ("/docs/%69ndex", "308 /docs/index"),
    ];
    assert_answers(router, &cases);
}

#[test]
fn no_spelling_gets_past_middleware_that_tests_the_path() {
    let router = routes(&["/admin/keys"]).wrap(|req, reply, next| {
        if req.path().starts_with("/admin") {
            return Err(Error::from_status(StatusCode::FORBIDDEN));
        }
        next.run(req, reply)
    });
    let mut client = TestClient::new(router);
    assert_eq!(get(&mut client, "/%61dmin/keys"), "308 /admin/keys");
    assert_eq!(get(&mut client, "/admin/keys"), "403 Forbidden");
}

/// What a query parses to. A form with the same text must parse alike.
#[track_caller]
fn form<T: DeserializeOwned + std::fmt::Debug>(text: &str) -> String {
    let router = Router::new()
        .get("/", |req, reply| reply.text(format!("{:?}", req.query_as::<T>()?)))
        .post("/", |req, reply| reply.text(format!("{:?}", req.form::<T>()?)));
    let mut client = TestClient::new(router);
    let posted = answer(&mut client, Request::post("/").body(text).unwrap());
    assert_eq!(get(&mut client, &format!("/?{text}")).replace("query", "form"), posted);
    posted
}

#[derive(Debug, Deserialize)]
#[allow(dead_code)]
struct Search {
    #[serde(default)]
    id: Vec<u8>,
    page: Option<u32>,
    text: Option<String>,
}

#[test]
fn repeated_keys_fill_a_vec_and_an_empty_optional_number_is_none() {
    for (text, expected) in [
        ("id=1&page=2&id=3", "200 Search { id: [1, 3], page: Some(2), text: None }"),
        ("id=1", "200 Search { id: [1], page: None, text: None }"),
        ("page=&text=", r#"200 Search { id: [], page: None, text: Some("") }"#),
        ("id=1&id=x", "400 the form has the wrong shape in `id[1]`: invalid digit found in string"),
        ("id=1&page=1&page=2", "400 the form has the wrong shape: duplicate field `page`"),
    ] {
        assert_eq!(form::<Search>(text), expected);
    }
}

#[test]
fn a_map_keeps_the_last_value_of_a_key_and_pairs_keep_all() {
    assert_eq!(form::<BTreeMap<String, String>>("a=1&b=&a=2"), r#"200 {"a": "2", "b": ""}"#);
    assert_eq!(form::<Vec<(char, u8)>>("a=1&b=2&a=3"), "200 [('a', 1), ('b', 2), ('a', 3)]");
    assert_eq!(form::<BTreeMap<String, Vec<u8>>>("a=1&a=2"), r#"200 {"a": [1, 2]}"#);
}

#[test]
fn a_json_error_names_the_path_of_the_field_and_no_input() {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    #[allow(dead_code)]
    struct Item {
        price: u8,
    }
    #[derive(Deserialize)]
    #[allow(dead_code)]
    enum Payment {
        Card { number: u64 },
    }
    #[derive(Deserialize)]
    #[allow(dead_code)]
    struct Order {
        items: Option<Vec<Item>>,
        by_name: Option<BTreeMap<String, Item>>,
        by_id: Option<BTreeMap<u32, Item>>,
        pair: Option<(u8, u8)>,
        payment: Option<Payment>,
        #[serde(flatten)]
        rest: BTreeMap<String, u8>,
    }
    let router = Router::new().post("/", |req, reply| req.json::<Order>().and(reply.empty()));
    let mut client = TestClient::new(router);
    for (body, expected) in [
        (r#"{"items":[{"price":1},{"price":"secret"}]}"#, " in `items[1].price`: invalid type"),
        (r#"{"items":[{}]}"#, " in `items[0]`: missing field `price`"),
        (r#"{"items":[{"colour":1}]}"#, " in `items[0].colour`: unknown field"),
        (
            r#"{"by_name":{"a\n\u001b":{"price":-1}}}"#,
            r" in `by_name.a\n\u{1b}.price`: invalid value",
        ),
        (r#"{"by_id":{"7":{"price":null}}}"#, " in `by_id.7.price`: invalid type"),
        (r#"{"pair":[1,true]}"#, " in `pair[1]`: invalid type"),
        (r#"{"payment":{"Card":{"number":""}}}"#, " in `payment.Card.number`: invalid type"),
        (r#"{"payment":{"secret":1}}"#, " in `payment`: unknown variant"),
        (r#"{"other":"secret"}"#, ": invalid type"),
    ] {
        let found = answer(&mut client, Request::post("/").body(body).unwrap());
        let start = format!("400 the JSON body has the wrong shape{expected}");
        assert!(found.starts_with(&start) && !found.contains("secret"), "{body}: {found}");
    }
    let long_key = format!(r#"{{"by_name":{{"{}":null}}}}"#, "k".repeat(10_000));
    assert!(answer(&mut client, Request::post("/").body(&*long_key).unwrap()).len() < 250);
}

#[test]
fn a_charset_in_content_encoding_is_no_coding() {
    let mut client = TestClient::new(Router::new().post("/", |req, reply| reply.bytes(req.body())));
    let mut post = |coding| {
        let request = Request::post("/").header("content-encoding", coding);
        answer(&mut client, request.body("Zürich").unwrap())
    };
    for charset in ["UTF-8", "utf8", "ISO-8859-1", "us-ascii", "windows-1252", "charset=utf-8"] {
        assert_eq!(post(charset), "200 Zürich", "{charset}");
    }
    for coding in ["compress", "utf-8, compress", "aes128gcm"] {
        assert!(post(coding).starts_with("415 "), "{coding}");
    }
}
