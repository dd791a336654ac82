//! Every workload, in the order of a run.

use std::io::Read;

use flate2::Compression;
use flate2::read::GzEncoder;

use super::Method::{
    Cpu, Ladder, Latency, Memory, OneConnection, Overload, RoundTrip, Storm, Sweep, Uneven,
};
use super::Protocol::{Grpc, Http1, Http1Close, Http2, Http3, WebSocket};
use super::{JSON, LARGE, RECORDS, Site, TEXT, Workload, index_html};
use crate::client::{Coding, Expect};

type Headers = &'static [(&'static str, &'static str)];

/// What TechEmpower's wrk sends.
const ACCEPTS_JSON: Headers = &[(
    "Accept",
    "application/json,text/html;q=0.9,application/xhtml+xml;q=0.9,application/xml;q=0.8,*/*;q=0.7",
)];

/// With `Host` and `Connection`, the 15 fields of a script's request in a desktop browser.
const BROWSER: Headers = &[
    ("sec-ch-ua-platform", "\"Linux\""),
    (
        "User-Agent",
        "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) \
         Chrome/140.0.0.0 Safari/537.36",
    ),
    ("sec-ch-ua", r#""Chromium";v="140", "Not=A?Brand";v="24""#),
    ("sec-ch-ua-mobile", "?0"),
    ("Accept", "*/*"),
    ("Sec-Fetch-Site", "same-origin"),
    ("Sec-Fetch-Mode", "cors"),
    ("Sec-Fetch-Dest", "empty"),
    ("Referer", "https://bench.test/orders/2041?tab=history"),
    ("Accept-Encoding", "gzip, deflate, br, zstd"),
    ("Accept-Language", "en-GB,en;q=0.9,de;q=0.8"),
    ("Cookie", "session=6f1c0a9be27d4c35a8e1f04b7d92c6e3; theme=dark; consent=necessary"),
    ("Priority", "u=1, i"),
];

/// Not compressed, 15 bytes long, and a `Note` whose field 1 has 13 bytes of text.
const GRPC_NOTE: &[u8] = b"\0\0\0\0\x0f\x0a\x0dHello, World!";

const BID_REQUEST: &[u8] = include_bytes!("../../../../examples/bidder/request.json");
const BID: &str = concat!(
    r#"{"id":"7f3c9a52-1be4-4d07-a6c1-90d25e8b43f7","cur":"USD","seatbid":[{"bid":[{"id":"1","#,
    r#""impid":"1","price":2.4,"adm":"<a href='https://boots.example/'>"#,
    r#"<img src='https://boots.example/300x250.png?paid=${AUCTION_PRICE}'></a>","#,
    r#""adomain":["boots.example"],"cid":"boots-spring","crid":"boots-spring","cat":["IAB18-5"],"#,
    r#""w":300,"h":250}]}]}"#,
);

pub fn all() -> Vec<Workload> {
    [
        http1(),
        bidder(),
        large_replies(),
        sites(),
        uploads(),
        tls_and_http2(),
        http3(),
        websocket(),
        memory(),
        latency(),
        costly_work(),
    ]
    .concat()
}

#[rustfmt::skip]
fn json() -> Workload {
    Workload {
        name: "json", about: "JSON", method: Cpu, protocol: Http1, tls: false,
        path: "/json".into(), site: None, upload: Vec::new(), headers: ACCEPTS_JSON, coding: None,
        expect: Expect::Exactly(JSON.into()), connections: 64, depth: 1,
        servers: "floor-epoll floor-uring json_server:epoll json_server:io_uring async_service \
                  axum_app hyper axum actix-web may_minihttp nginx libh2o bun",
        against: "floor-epoll floor-uring hyper axum", in_overview: true,
    }
}

#[rustfmt::skip]
fn http1() -> Vec<Workload> {
    let scaled = |name, about, connections, servers| Workload {
        name, about, connections, servers, in_overview: false, ..json()
    };
    let pipelined = |name, about, depth, in_overview| Workload {
        name, about, depth, in_overview, path: "/plaintext".into(),
        expect: Expect::Exactly(TEXT.into()), ..json()
    };
    let page = |name, about, depth, in_overview| Workload {
        name, about, depth, in_overview, path: "/index.html".into(),
        expect: Expect::Exactly(index_html().into()),
        servers: "floor-epoll serve nginx", against: "nginx floor-epoll", ..json()
    };
    let routed = |name, about, headers, text, in_overview| Workload {
        name, about, headers, in_overview, path: "/route500/a/b".into(),
        expect: Expect::Containing(text),
        servers: "dynamic axum-dynamic", against: "axum-dynamic", ..json()
    };
    let accepts_html: Headers = &[("Accept", "text/html,*/*;q=0.8")];
    vec![
        json(),
        scaled("json-1", "JSON, 1 connection", 1, "floor-epoll floor-uring json_server hyper may_minihttp"),
        scaled("json-640", "JSON, 640 connections", 640, "floor-epoll floor-uring json_server hyper may_minihttp"),
        scaled("json-6400", "JSON, 6,400 connections", 6400, "floor-epoll floor-uring json_server"),
        pipelined("pipelined-8", "text, 8 requests at a time", 8, false),
        pipelined("pipelined-16", "text, 16 requests at a time", 16, true),
        Workload {
            name: "browser", about: "JSON, a browser's head", headers: BROWSER,
            servers: "floor-uring json_server async_service hyper actix-web may_minihttp nginx libh2o bun",
            against: "floor-uring json_server hyper", ..json()
        },
        Workload {
            name: "connect", about: "JSON, new connections", protocol: Http1Close,
            servers: "floor-epoll floor-uring json_server json_server:epoll hyper axum actix-web may_minihttp nginx",
            against: "nginx hyper floor-epoll", ..json()
        },
        routed("dynamic", "1,000 routes, JSON", ACCEPTS_JSON, r#"{"route":"/route500","rest":"a/b","calls":"#, true),
        routed("dynamic-html", "1,000 routes, HTML", accepts_html, "<code>a/b</code></p></body></html>", false),
        page("static", "a 600-byte file", 1, true),
        page("static-8", "a 600-byte file, 8 at a time", 8, false),
    ]
}

#[rustfmt::skip]
fn bidder() -> Vec<Workload> {
    let plain = Workload {
        name: "bidder", about: "an OpenRTB bid", path: "/bid".into(),
        headers: &[("Content-Type", "application/json")],
        upload: BID_REQUEST.into(), expect: Expect::Exactly(BID.into()),
        servers: "bidder axum-bidder", against: "axum-bidder", ..json()
    };
    let mut packed = Vec::new();
    let mut encoder = GzEncoder::new(BID_REQUEST, Compression::default());
    encoder.read_to_end(&mut packed).expect("reading from memory cannot fail");
    vec![
        plain.clone(),
        Workload {
            name: "bidder-gzip", about: "an OpenRTB bid, asked in gzip", upload: packed,
            headers: &[("Content-Type", "application/json"), ("Content-Encoding", "gzip")], ..plain
        },
    ]
}

#[rustfmt::skip]
fn large_replies() -> Vec<Workload> {
    let records = Workload {
        name: "json-10k", about: "10 KB of JSON", path: "/records".into(),
        expect: Expect::Exactly(RECORDS.replace('\n', "").into()),
        servers: "records hyper axum bun", against: "hyper axum", ..json()
    };
    let compressed = |name, about, coding| Workload {
        name, about, coding: Some(coding), path: "/compressed/records".into(), connections: 16,
        servers: "records axum", against: "axum", ..records.clone()
    };
    let zeros = |name, about, len, connections| Workload {
        name, about, connections, path: format!("/bytes/{len}"),
        expect: Expect::Exactly(vec![0; len]),
        servers: "echo echo:epoll serve serve-sendfile hyper nginx nginx-copy",
        against: "nginx hyper nginx-copy", ..json()
    };
    vec![
        records.clone(),
        compressed("gzip", "10 KB of JSON, gzip", Coding::Gzip),
        compressed("brotli", "10 KB of JSON, brotli", Coding::Brotli),
        compressed("zstd", "10 KB of JSON, zstd", Coding::Zstd),
        zeros("body-64k", "a 64 KiB body", LARGE[0], 64),
        zeros("body-1m", "a 1 MiB body", LARGE[1], 8),
    ]
}

#[rustfmt::skip]
fn sites() -> Vec<Workload> {
    let site = |name, about, site, connections| Workload {
        name, about, connections, site: Some(site), headers: &[("Accept-Encoding", "gzip, br")],
        servers: "serve serve-sendfile nginx nginx-copy h2o", against: "nginx h2o", ..json()
    };
    vec![
        site("catalogue", "10,000 files of 2 to 40 KB", Site::CATALOGUE, 32),
        site("photos", "200 files of 300 to 900 KB", Site::PHOTOS, 4),
        Workload {
            tls: true, servers: "serve nginx-copy h2o", against: "nginx-copy h2o",
            ..site("photos-tls", "200 photos, TLS", Site::PHOTOS, 4)
        },
    ]
}

#[rustfmt::skip]
fn uploads() -> Vec<Workload> {
    let upload = |name, about, len, connections| Workload {
        name, about, connections, upload: vec![b'x'; len],
        path: "/bytes/2".into(), expect: Expect::Exactly(vec![0; 2]),
        servers: "echo echo:epoll hyper", against: "hyper", ..json()
    };
    vec![
        upload("upload-16k", "an upload of 16 KiB", 16 << 10, 64),
        upload("upload-256k", "an upload of 256 KiB", 256 << 10, 8),
    ]
}

fn tls() -> Workload {
    let servers = "json_server async_service hyper nginx libh2o";
    Workload { name: "tls", about: "TLS", tls: true, servers, against: "hyper libh2o", ..json() }
}

#[rustfmt::skip]
fn tls_and_http2() -> Vec<Workload> {
    let http2 = |name, about, depth, connections| Workload {
        name, about, depth, connections, protocol: Http2, tls: false, ..tls()
    };
    vec![
        tls(),
        Workload {
            name: "handshake", about: "TLS, new connections", protocol: Http1Close, connections: 8,
            servers: "json_server hyper nginx libh2o", ..tls()
        },
        http2("h2c-1", "HTTP/2, 1 stream", 1, 64),
        http2("h2c", "HTTP/2, 10 streams", 10, 32),
        http2("h2c-100", "HTTP/2, 100 streams", 100, 8),
        Workload { tls: true, in_overview: false, ..http2("http2-1", "HTTP/2 and TLS, 1 stream", 1, 64) },
        Workload { tls: true, ..http2("http2", "HTTP/2 and TLS, 10 streams", 10, 32) },
        Workload {
            protocol: Grpc, path: "/echo.Echo/Say".into(), expect: Expect::Exactly(GRPC_NOTE.into()),
            headers: &[("content-type", "application/grpc"), ("te", "trailers")],
            servers: "grpc tonic", against: "tonic", ..http2("grpc", "gRPC, 10 streams", 10, 32)
        },
    ]
}

#[rustfmt::skip]
fn http3() -> Vec<Workload> {
    let http3 = |name, about, depth, connections, in_overview| Workload {
        name, about, depth, connections, in_overview, protocol: Http3,
        servers: "json_server json_server:epoll async_service quinn", against: "quinn", ..tls()
    };
    vec![
        http3("http3-1", "HTTP/3, 1 stream", 1, 64, false),
        http3("http3", "HTTP/3, 10 streams", 10, 32, true),
    ]
}

#[rustfmt::skip]
fn echo(name: &'static str, about: &'static str, len: usize, depth: usize) -> Workload {
    Workload {
        name, about, depth, protocol: WebSocket, path: "/ws".into(),
        expect: Expect::Exactly((b'a'..=b'z').cycle().take(len).collect()),
        servers: "websocket_echo websocket_echo:epoll async_service async_service:epoll \
                  fastwebsockets bun",
        against: "fastwebsockets bun", ..json()
    }
}

fn websocket() -> Vec<Workload> {
    vec![
        echo("ws", "WebSocket, 20 bytes", 20, 1),
        echo("ws-16", "WebSocket, 16 at a time", 20, 16),
        echo("ws-16k", "WebSocket, 16 KiB", 16 << 10, 1),
    ]
}

/// Bun is left out, since its garbage collector can free more than the connections take.
#[rustfmt::skip]
fn memory() -> Vec<Workload> {
    let idle = |name, about, workload| Workload {
        name, about, method: Memory, connections: 5000, ..workload
    };
    vec![
        Workload {
            servers: "json_server:epoll json_server:io_uring async_service hyper axum actix-web \
                      may_minihttp nginx libh2o",
            ..idle("memory", "idle HTTP/1.1", json())
        },
        idle("memory-tls", "idle HTTP/1.1 and TLS", tls()),
        idle("memory-h2c", "idle HTTP/2", Workload { protocol: Http2, tls: false, ..tls() }),
        Workload {
            servers: "websocket_echo async_service fastwebsockets",
            ..idle("memory-ws", "idle WebSocket, after 16 KiB", echo("", "", 16 << 10, 1))
        },
    ]
}

#[rustfmt::skip]
fn latency() -> Vec<Workload> {
    let timed = |name, about, method, connections| Workload {
        name, about, method, connections,
        servers: "floor-epoll json_server hyper axum actix-web may_minihttp nginx", ..json()
    };
    vec![
        Workload {
            servers: "floor-epoll json_server:epoll json_server:io_uring async_service:epoll \
                      async_service:io_uring hyper nginx",
            ..timed("round-trip", "one client, one request after another", RoundTrip, 1)
        },
        timed("sweep", "throughput and latency from 16 to 10,000 connections", Sweep, 10_000),
        timed("latency", "a fixed rate, on one worker", Latency, 64),
        Workload {
            path: "/bytes/64".into(), expect: Expect::Exactly(vec![0; 64]), servers: "echo axum-threads",
            ..timed("uneven", "two workers, and handlers that block", Uneven { slow_path: "/block/2", slow_body: "" }, 8)
        },
        Workload {
            servers: "async_service axum-threads",
            ..timed("uneven-await", "two workers, and handlers that await", Uneven { slow_path: "/sleep/2", slow_body: "slept 2 ms" }, 8)
        },
        Workload {
            servers: "json_server",
            ..timed("ladder", "one setting at a time, over a veth pair", Ladder, 256)
        },
    ]
}

#[rustfmt::skip]
fn costly_work() -> Vec<Workload> {
    let costly = |name, about, method, path: &str| Workload {
        name, about, method, path: path.into(), headers: &[], expect: Expect::Exactly(TEXT.into()),
        servers: "native drop-in axum-costly nginx", ..json()
    };
    vec![
        Workload {
            protocol: Http1Close, connections: 10_000,
            servers: "native native-shed drop-in drop-in-shed axum-costly nginx",
            ..costly("overload", "useful answers against offered load", Overload, "/work/2")
        },
        Workload {
            tls: true, connections: 3000,
            ..costly("storm", "an established client, while 3,000 others connect with TLS", Storm, "/plaintext")
        },
        Workload {
            protocol: Http2, connections: 1, depth: 16,
            ..costly("one-connection", "one HTTP/2 connection with 16 costly streams", OneConnection, "/work/1")
        },
    ]
}
