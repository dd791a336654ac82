//! One axum application gives the same answers under `axum::serve` and under corelane.

#![cfg(feature = "tower")]

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use axum::extract::{ConnectInfo, Form, Path, Query, Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri, header};
use axum::middleware::{Next, from_fn};
use axum::response::sse::{Event, Sse};
use axum::response::{AppendHeaders, IntoResponse, Redirect};
use axum::routing::{any, get, post};
use axum::{Extension, Json};
use corelane::{Bytes, Router};
use futures_util::{StreamExt, stream};
use tower_http::cors::CorsLayer;
use tower_http::set_header::SetResponseHeaderLayer;
use tower_http::timeout::TimeoutLayer;

use crate::common::{Client, Response, on_both_backends};
use crate::support::{chunked, head, pattern, pause, request, serve};

type Pairs = BTreeMap<String, String>;

async fn inspect(req: Request) -> String {
    let headers: Vec<_> = req.headers().iter().collect();
    format!("{} {} {:?} {headers:?}", req.method(), req.uri(), req.version())
}

async fn authenticate(headers: HeaderMap, mut req: Request, next: Next) -> impl IntoResponse {
    let user = headers.get("x-user").ok_or(StatusCode::UNAUTHORIZED)?;
    req.extensions_mut().insert(user.to_str().unwrap().to_owned());
    Ok::<_, StatusCode>(next.run(req).await)
}

fn app() -> axum::Router {
    let whoami = async |Extension(user): Extension<String>, uri: Uri| format!("{user} {uri}");
    let events = async || {
        Sse::new(stream::iter(["one", "two"]).then(async |data| {
            pause(2).await;
            Ok::<_, Infallible>(Event::default().data(data))
        }))
    };
    let cookies = [(header::SET_COOKIE, "a=1"), (header::SET_COOKIE, "b=2")];
    let timeout =
        TimeoutLayer::with_status_code(StatusCode::GATEWAY_TIMEOUT, Duration::from_millis(20));
    let frames = HeaderValue::from_static("DENY");
    axum::Router::new()
        .route("/", get(async |State(greeting): State<&'static str>| greeting))
        .route("/users/{id}", get(async |Path(id): Path<u32>| Json(id)))
        .route("/rest/{*rest}", get(async |Path(rest): Path<String>| rest))
        .route("/query", get(async |Query(pairs): Query<Pairs>| Json(pairs)))
        .route("/json", post(async |Json(pairs): Json<Pairs>| (StatusCode::CREATED, Json(pairs))))
        .route("/form", post(async |Form(pairs): Form<Pairs>| Json(pairs)))
        .route("/bytes", post(async |body: Bytes| body))
        .route("/pipe", post(async |body: axum::body::Body| body))
        .route("/inspect", any(inspect))
        .route("/peer", get(async |peer: ConnectInfo<SocketAddr>| peer.to_string()))
        .route("/cookies", get(async move || (AppendHeaders(cookies), "set")))
        .route("/moved", get(async || Redirect::to("/")))
        .route("/nothing", get(async || StatusCode::NO_CONTENT))
        .route("/events", get(events))
        .route("/slow", get(std::future::pending::<()>).layer(timeout))
        .nest("/my", axum::Router::new().route("/{page}", get(whoami)).layer(from_fn(authenticate)))
        .layer(CorsLayer::permissive())
        .layer(SetResponseHeaderLayer::overriding(header::X_FRAME_OPTIONS, frames))
        .with_state("hello")
}

fn whole_app() -> Router {
    Router::new().fallback_make_service(app().into_make_service_with_connect_info::<SocketAddr>())
}

/// Runs `axum::serve` until the sender is dropped.
fn reference() -> (SocketAddr, tokio::sync::oneshot::Sender<()>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let (address, (stop, stopped)) =
        (listener.local_addr().unwrap(), tokio::sync::oneshot::channel());
    std::thread::spawn(move || {
        let app = app().into_make_service_with_connect_info::<SocketAddr>();
        runtime.spawn(async { axum::serve(listener, app).await });
        runtime.block_on(stopped)
    });
    (address, stop)
}

/// Each request, with the status that shows that it tests what it is meant to.
fn requests() -> Vec<(Vec<u8>, u16)> {
    let bare = |line, fields: &[&str], status| (head(line, fields).into_bytes(), status);
    let json = ["Content-Type: application/json"];
    let form = ["Content-Type: application/x-www-form-urlencoded"];
    let in_chunks = |line| {
        let head = head(line, &["Transfer-Encoding: chunked"]);
        [head.into_bytes(), chunked(&pattern(20_000), 777)].concat()
    };
    vec![
        bare("GET /", &[], 200),
        bare("HEAD /", &[], 200),
        bare("DELETE /", &[], 405),
        bare("GET /unknown", &[], 404),
        bare("HEAD /unknown", &[], 404),
        bare("GET /users/7", &[], 200),
        bare("GET /users/seven", &[], 400),
        bare("GET /rest/a%20b/%C3%A9/", &[], 200),
        bare("GET /query?a=1+2&b=%26&c={|}", &[], 200),
        bare("PURGE /inspect?", &["X-Twice: 1", "x-twice: 2", "X-Empty:", "X-Text: é"], 200),
        bare("GET /cookies", &["Origin: https://example.com"], 200),
        bare(
            "OPTIONS /json",
            &["Origin: https://example.com", "Access-Control-Request-Method: POST"],
            200,
        ),
        bare("GET /moved", &[], 303),
        bare("GET /nothing", &[], 204),
        bare("GET /events", &[], 200),
        bare("HEAD /events", &[], 200),
        bare("GET /slow", &[], 504),
        bare("GET /my/page?x", &[], 401),
        bare("GET /my/page?x", &["X-User: ada"], 200),
        (request("POST /json", &json, r#"{"a":"b"}"#), 201),
        (request("POST /json", &json, r#"{"a":"#), 400),
        (request("POST /json", &json, r#"{"a":1}"#), 422),
        (request("POST /json", &[], "{}"), 415),
        (request("POST /form", &form, "a=b+c&d=%C3%A9"), 200),
        (request("POST /bytes", &[], ""), 200),
        (request("POST /bytes", &[], pattern(1 << 20)), 200),
        (request("POST /bytes", &["Content-Encoding: br"], "left as it is"), 200),
        (request("POST /inspect", &["Content-Encoding: gzip"], "left as it is"), 200),
        (request("POST /pipe", &[], pattern(20_000)), 200),
        (in_chunks("POST /bytes"), 200),
        (in_chunks("POST /pipe"), 200),
    ]
}

/// The answer, without what may differ: `Date`, `Server`, and the order of unlike fields.
fn ask(client: &mut Client, bytes: &[u8]) -> Response {
    client.send(bytes);
    let mut response = if bytes.starts_with(b"HEAD") { client.head() } else { client.response() };
    response.headers.retain(|(name, _)| name != "date" && name != "server");
    response.headers.sort_by(|a, b| a.0.cmp(&b.0));
    response
}

on_both_backends!(
    fn body_that_an_extractor_collects_has_a_time_limit_in_all(backend: Backend) {
        let router = || {
            let app =
                axum::Router::new().route("/", axum::routing::post(async |body: String| body));
            corelane::Router::new().fallback_service(app)
        };
        let limits =
            |it: corelane::Limits| it.body_total_timeout(std::time::Duration::from_millis(100));
        let server = crate::common::start(crate::common::server(backend).limits(limits), router);
        let mut client = crate::common::Client::connect(server.local_addr());
        let response =
            client.send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nsome").response();
        assert!(response.text().contains("did not arrive in time"), "{}", response.text());
    }

    fn answers_equal_those_of_axum_serve(backend: Backend) {
        let (address, _stop) = reference();
        let (_server, mut ours) = serve(backend, whole_app);
        for (bytes, status) in requests() {
            let line = String::from_utf8_lossy(bytes.split(|&byte| byte == b'\r').next().unwrap());
            let expected = ask(&mut Client::connect(address), &bytes);
            assert_eq!(expected.status, status, "{line}");
            assert_eq!(ask(&mut ours, &bytes), expected, "{line}");
        }
    }

    fn connect_info_is_the_clients_address(backend: Backend) {
        let (server, first) = serve(backend, whole_app);
        for mut client in [first, Client::connect(server.local_addr())] {
            let address = client.stream().local_addr().unwrap();
            assert_eq!(client.get("/peer").text(), address.to_string());
        }
    }

    fn app_is_the_fallback_behind_inline_routes(backend: Backend) {
        let (_server, mut client) = serve(backend, || {
            Router::new()
                .get("/users/1", |_req, reply| reply.text("inline"))
                .fallback_service(app())
        });
        client.send(
            ["/users/2", "/users/1", "/"].map(|path| head(&format!("GET {path}"), &[])).concat(),
        );
        assert_eq!([(); 3].map(|()| client.response().text().to_owned()), ["2", "inline", "hello"]);
    }

    fn app_keeps_the_other_methods_of_a_moved_route(backend: Backend) {
        let (_server, mut client) = serve(backend, || {
            Router::new().get("/bytes", |_req, reply| reply.text("moved")).fallback_service(app())
        });
        assert_eq!(
            [client.get("/bytes").text(), client.post("/bytes", "kept").text()],
            ["moved", "kept"]
        );
    }

    fn limit_of_its_route_holds_for_the_app(backend: Backend) {
        let body = pattern((1 << 20) + 1);
        let (_server, mut client) = serve(backend, || whole_app().max_body(1 << 20));
        assert_eq!(client.post("/bytes", &body).status, 413);
        let (_server, mut client) = serve(backend, whole_app);
        assert!(client.post("/bytes", &body).body == body);
    }

    fn panic_in_the_app_gives_a_500(backend: Backend) {
        async fn panics() {
            panic!("as the test wants");
        }
        let (_server, mut client) =
            serve(backend, || Router::new().fallback_service(app().route("/panic", get(panics))));
        assert_eq!([client.get("/panic").status, client.get("/").status], [500, 200]);
    }
);
