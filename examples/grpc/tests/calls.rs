//! tonic's client against the example's router, on both backends.

use std::time::Duration;

use corelane::{Backend, Limits, Router, Server};
use corelane_grpc_example::proto::Note;
use corelane_grpc_example::proto::echo_client::EchoClient;
use tokio::sync::mpsc;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Code;
use tonic::transport::{Channel, Endpoint};
use tonic_health::ServingStatus::{NotServing, Serving};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tonic_health::pb::{HealthCheckRequest, health_server};

const BODY_TIMEOUT: Duration = Duration::from_millis(100);

/// Runs `test` against a server whose body limit and body timeouts are tight.
async fn on_both_backends(
    router: impl Fn() -> Router + Clone + Send + Sync + 'static,
    test: impl AsyncFn(Channel),
) {
    for backend in [Backend::Epoll, Backend::IoUring] {
        let limits = Limits::new()
            .max_body(1000)
            .body_timeout(BODY_TIMEOUT)
            .body_total_timeout(BODY_TIMEOUT);
        let server = Server::new().listen("127.0.0.1:0").workers(1).backend(backend);
        let router = router.clone();
        let server = server.limits(|_| limits).start(move |_| router()).unwrap();
        let endpoint = Endpoint::from_shared(format!("http://{}", server.local_addr())).unwrap();
        let channel = endpoint.connect().await.unwrap();
        tokio::time::timeout(Duration::from_secs(60), test(channel)).await.unwrap();
        tokio::task::spawn_blocking(|| server.shutdown()).await.unwrap().unwrap();
    }
}

async fn with_client(test: impl AsyncFn(EchoClient<Channel>)) {
    let router = corelane_grpc_example::router;
    on_both_backends(router, async |channel| test(EchoClient::new(channel)).await).await;
}

fn note(text: &str) -> Note {
    Note { text: text.to_owned() }
}

#[tokio::test]
async fn unary_call_gets_its_answer_or_its_status() {
    with_client(async |mut client| {
        assert_eq!(client.say(note("hello")).await.unwrap().get_ref().text, "hello");
        let large = note(&"x".repeat(3 << 20));
        assert!(client.say(large.clone()).await.unwrap().into_inner() == large);
        let status = client.say(note("")).await.unwrap_err();
        assert_eq!((status.code(), status.message()), (Code::InvalidArgument, "the note is empty"));
    })
    .await;
}

#[tokio::test]
async fn service_still_bounds_each_message() {
    with_client(async |mut client| {
        let status = client.say(note(&"x".repeat(5 << 20))).await.unwrap_err();
        assert_eq!(status.code(), Code::OutOfRange, "{status}");
        assert_eq!(client.say(note("next")).await.unwrap().get_ref().text, "next");
    })
    .await;
}

#[tokio::test]
async fn server_stream_arrives_whole_and_in_order() {
    with_client(async |mut client| {
        let words: Vec<_> = (0..20_000).map(|number| number.to_string()).collect();
        let notes = client.split(note(&words.join(" "))).await.unwrap().into_inner();
        assert!(notes.map(|note| note.unwrap().text).collect::<Vec<_>>().await == words);
    })
    .await;
}

#[tokio::test]
async fn client_stream_has_no_body_limit() {
    with_client(async |mut client| {
        let notes = tokio_stream::iter(vec![note(&"x".repeat(10_000)); 1000]);
        assert_eq!(client.count(notes).await.unwrap().get_ref().bytes, 10_000_000);
    })
    .await;
}

#[tokio::test]
async fn two_way_stream_outlasts_the_body_timeouts() {
    with_client(async |mut client| {
        let (sender, notes) = mpsc::channel(1);
        let mut echoes = client.chat(ReceiverStream::new(notes)).await.unwrap().into_inner();
        for text in ["one", "two", "three"] {
            sender.send(note(text)).await.unwrap();
            assert_eq!(echoes.message().await.unwrap(), Some(note(text)));
            tokio::time::sleep(BODY_TIMEOUT * 3).await;
        }
        drop(sender);
        assert_eq!(echoes.message().await.unwrap(), None);
    })
    .await;
}

#[tokio::test]
async fn service_sees_the_address_of_its_client() {
    with_client(async |mut client| {
        let address = client.locate(note("")).await.unwrap().into_inner().text;
        assert!(address.starts_with("127.0.0.1:"), "{address}");
    })
    .await;
}

#[tokio::test]
async fn content_type_lifts_no_limit_and_unknown_service_is_unimplemented() {
    let router = || {
        Router::new()
            .grpc_service(health_server::SERVICE_NAME, tonic_health::server::health_reporter().1)
            .post("/echo.Echo/Say", |_req, reply| reply.empty())
    };
    on_both_backends(router, async |channel| {
        let mut client = EchoClient::new(channel);
        let status = client.say(note(&"x".repeat(2000))).await.unwrap_err();
        assert!(status.message().contains("413"), "{status}");
        assert_eq!(client.locate(note("")).await.unwrap_err().code(), Code::Unimplemented);
    })
    .await;
}

#[tokio::test]
async fn two_way_call_to_an_unknown_service_is_unimplemented_before_it_ends() {
    let router = || Router::new().get_async("/", async |_req| Ok(corelane::response::text("")));
    on_both_backends(router, async |channel| {
        let response = EchoClient::new(channel).chat(tokio_stream::pending()).await.unwrap();
        let status = response.into_inner().message().await.unwrap_err();
        assert_eq!(status.code(), Code::Unimplemented, "{status}");
    })
    .await;
}

#[tokio::test]
async fn call_is_served_beside_120_watches() {
    let (reporter, health) = tonic_health::server::health_reporter();
    let router = move || {
        corelane_grpc_example::router().grpc_service(health_server::SERVICE_NAME, health.clone())
    };
    on_both_backends(router, async |channel| {
        reporter.set_service_status("db", Serving).await;
        let mut client = HealthClient::new(channel.clone());
        let mut watches = Vec::new();
        for _ in 0..120 {
            let request = HealthCheckRequest { service: "db".into() };
            let mut watch = client.watch(request).await.unwrap().into_inner();
            assert_eq!(watch.message().await.unwrap().unwrap().status(), ServingStatus::Serving);
            watches.push(watch);
        }
        assert_eq!(EchoClient::new(channel).say(note("hi")).await.unwrap().get_ref().text, "hi");
        reporter.set_service_status("db", NotServing).await;
        for mut watch in watches {
            assert_eq!(watch.message().await.unwrap().unwrap().status(), ServingStatus::NotServing);
        }
    })
    .await;
}
