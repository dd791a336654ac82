//! QPACK and whole conversations against the h3 crate, and frames under any split.

use std::sync::Arc;

use bytes::Buf;
use corelane::http::{HeaderMap, HeaderName, HeaderValue, Request};
use corelane::internal::http3::{FrameReader, decode_fields, encode_fields};
use corelane::{Backend, Bytes};
use futures_util::future::{join, join_all};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, TestRunner};

use crate::common::any_client::test_certificate;
use crate::common::http3::{Options, qpack, socket_for, wire};
use crate::common::{self, PATIENCE};
use crate::echo::{router, sent_back};

const STATIC_ENTRIES: u8 = 99;

type Fields = Vec<(Vec<u8>, Vec<u8>)>;

fn list(headers: &HeaderMap) -> Fields {
    headers.iter().map(|(name, value)| (name.as_str().into(), value.as_bytes().into())).collect()
}

fn encode(fields: &Fields) -> Vec<u8> {
    encode_fields(fields.iter().map(|(name, value)| (&name[..], &value[..])))
}

/// A block with nothing but the static table's entry at `index`.
fn indexed(index: u8) -> Vec<u8> {
    if index < 63 { vec![0, 0, 0xc0 | index] } else { vec![0, 0, 0xff, index - 63] }
}

#[test]
fn static_table_is_that_of_the_h3_crate() {
    for index in 0..STATIC_ENTRIES {
        let fields = decode_fields(&indexed(index)).unwrap();
        let [(name, value)] = &fields[..] else { panic!("{index} is {fields:?}") };
        // The entry by its index, and by its name with a literal value.
        for block in [indexed(index), encode(&fields)] {
            match &name[..] {
                b":status" => {
                    let status = qpack::decode_response(&block).unwrap().status();
                    assert_eq!(status.as_str().as_bytes(), value, "{index}");
                }
                [b':', ..] => assert_eq!(decode_fields(&block).unwrap(), fields),
                _ => assert_eq!(list(&qpack::decode_trailers(&block).unwrap()), fields, "{index}"),
            }
        }
    }
    assert_eq!(decode_fields(&indexed(STATIC_ENTRIES)), None);
}

/// The h3 crate decodes no request here, but it encodes each of these entries by its index.
#[test]
fn pseudo_headers_of_requests_come_from_the_static_table() {
    for method in ["CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "POST", "PUT"] {
        for scheme in ["http", "https"] {
            let request = Request::builder().method(method).uri(format!("{scheme}://a/"));
            let fields = decode_fields(&qpack::encode_request(request.body(()).unwrap())).unwrap();
            let all =
                [(":method", method), (":scheme", scheme), (":authority", "a"), (":path", "/")];
            let all = all.map(|(name, value)| (name.into(), value.into()));
            assert!(fields.contains(&all[0]) && fields.contains(&all[2]), "{method}");
            assert!(fields == all || method == "CONNECT", "{method} {scheme}");
        }
    }
}

fn value(longest: usize) -> impl Strategy<Value = HeaderValue> {
    let bytes = |pattern| proptest::string::bytes_regex(pattern).unwrap();
    let value = prop_oneof![
        6 => bytes("[a-z]{0,30}"),
        3 => bytes("(?-u)[!-~\\x80-\\xff][\\t -~\\x80-\\xff]{0,60}[!-~]"),
        1 => (bytes("(?-u)[!-~\\x80-\\xff]"), 0..longest).prop_map(|(byte, len)| byte.repeat(len)),
    ];
    value.prop_map(|value| HeaderValue::from_bytes(&value).unwrap())
}

/// Headers that a handler can send back.
fn own_headers(longest: usize) -> impl Strategy<Value = HeaderMap> {
    let name = prop_oneof!["x[a-z0-9_.!-]{0,20}", "x-frame-options"];
    let name = name.prop_map(|name| name.parse::<HeaderName>().unwrap());
    vec((name, value(longest)), 0..6).prop_map(HeaderMap::from_iter)
}

/// Also whole entries of the static table, and their names with other values.
fn any_headers() -> impl Strategy<Value = HeaderMap> {
    let entry = (0..STATIC_ENTRIES, prop::option::of(value(300)));
    (own_headers(20_000), vec(entry, 0..6)).prop_map(|(mut headers, entries)| {
        for (index, other) in entries {
            let (name, value) = decode_fields(&indexed(index)).unwrap().remove(0);
            if let Ok(name) = HeaderName::from_bytes(&name) {
                headers.append(name, other.unwrap_or(value.try_into().unwrap()));
            }
        }
        headers
    })
}

/// An integer in one of the lengths that can hold it.
fn padded_integer(value: u64, padding: u32) -> Vec<u8> {
    let len = (wire::integer(value).len() << padding).min(8);
    (value | u64::from(len.ilog2()) << (8 * len - 2)).to_be_bytes()[8 - len..].to_vec()
}

proptest! {
    #![proptest_config(crate::config())]

    #[test]
    fn block_of_the_h3_crate_decodes_to_its_fields(headers in any_headers(), path in "/[a-z/%?=]{0,40}") {
        let mut request = Request::get(format!("https://site{path}")).body(()).unwrap();
        *request.headers_mut() = headers.clone();
        let fields = decode_fields(&qpack::encode_request(request)).unwrap();
        prop_assert_eq!(&fields[3].1, path.as_bytes());
        prop_assert_eq!(&fields[4..], list(&headers));
    }

    #[test]
    fn h3_crate_decodes_our_block_to_its_fields(status in 100..600_u16, headers in any_headers()) {
        let mut fields = list(&headers);
        fields.iter_mut().step_by(2).for_each(|(name, _)| name.make_ascii_uppercase());
        fields.insert(0, (b":status".into(), status.to_string().into()));
        let response = qpack::decode_response(&encode(&fields)).unwrap();
        prop_assert_eq!((response.status().as_u16(), response.headers()), (status, &headers));
    }

    #[test]
    fn frames_are_the_same_under_any_split(
        frames in vec((prop_oneof![0..16_u64, 0..1_u64 << 62], vec(any::<u8>(), 0..100), 0..4_u32), 0..8),
        cuts in vec(any::<Index>(), 0..40),
    ) {
        let (mut stream, mut boundaries) = (Vec::new(), vec![0]);
        for (kind, payload, padding) in &frames {
            stream.extend([*kind, payload.len() as u64].map(|it| padded_integer(it, *padding)).concat());
            stream.extend(payload);
            boundaries.push(stream.len());
        }
        let mut ends: Vec<_> = cuts.iter().map(|cut| cut.index(stream.len() + 1)).collect();
        ends.push(stream.len());
        ends.sort_unstable();

        let (mut reader, mut start) = (FrameReader::default(), 0);
        let mut seen: Vec<(u64, Vec<u8>)> = Vec::new();
        for end in ends {
            let mut input = &stream[std::mem::replace(&mut start, end)..end];
            while let Some(piece) = reader.next(&mut input) {
                seen.extend(piece.is_first.then(|| (piece.kind, Vec::new())));
                let whole_len = frames[seen.len() - 1].1.len();
                let (kind, payload) = seen.last_mut().unwrap();
                payload.extend(piece.bytes);
                prop_assert_eq!((piece.kind, piece.left as usize), (*kind, whole_len - payload.len()));
            }
            prop_assert!(input.is_empty());
            prop_assert_eq!(reader.is_between_frames(), boundaries.contains(&end));
        }
        prop_assert!(seen.into_iter().eq(frames.into_iter().map(|(kind, payload, _)| (kind, payload))));
    }
}

#[derive(Clone, Debug)]
struct Call {
    path: &'static str,
    headers: HeaderMap,
    /// The lengths of the body's pieces.
    pieces: Vec<usize>,
    trailers: HeaderMap,
}

/// Checks that all of the call comes back.
async fn make(call: &Call, mut sender: h3::client::SendRequest<h3_quinn::OpenStreams, Bytes>) {
    let mut request = Request::post(format!("https://site{}", call.path)).body(()).unwrap();
    *request.headers_mut() = call.headers.clone();
    let (mut sending, mut receiving) = sender.send_request(request).await.unwrap().split();
    let body: Bytes = (0..call.pieces.iter().sum()).map(|at: usize| (at % 251) as u8).collect();
    let send = async {
        let mut rest = body.clone();
        for &len in &call.pieces {
            sending.send_data(rest.split_to(len)).await.unwrap();
        }
        if !call.trailers.is_empty() {
            sending.send_trailers(call.trailers.clone()).await.unwrap();
        }
        sending.finish().await.unwrap();
    };
    let receive = async {
        let (head, mut received) = (receiving.recv_response().await.unwrap(), Vec::new());
        assert_eq!((head.status().as_u16(), &sent_back(head.headers())), (200, &call.headers));
        while let Some(data) = receiving.recv_data().await.unwrap() {
            received.extend_from_slice(data.chunk());
        }
        assert!(received == body, "{} bytes have come back for {}", received.len(), body.len());
        let trailers = receiving.recv_trailers().await.unwrap().unwrap_or_default();
        assert!(call.path == "/inline" || trailers == call.trailers, "{trailers:?}");
    };
    join(send, receive).await;
}

#[test]
fn calls_of_the_h3_crate_that_run_side_by_side_come_back_whole() {
    let server = common::server(Backend::Auto).tls(test_certificate()).http3(true);
    let server = common::start(server, router);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let converse = async |calls: Vec<Call>, window: u32| {
        let (address, tokio) = (server.local_addr(), Arc::new(quinn::TokioRuntime));
        let endpoint = quinn::Endpoint::new(Default::default(), None, socket_for(address), tokio);
        let config = Options::with_stream_window(window).into_config();
        let quic =
            endpoint.unwrap().connect_with(config, address, "localhost").unwrap().await.unwrap();
        let (mut driver, sender) = h3::client::new(h3_quinn::Connection::new(quic)).await.unwrap();
        tokio::select! {
            _ = join_all(calls.iter().map(|call| make(call, sender.clone()))) => {}
            end = driver.wait_idle() => panic!("the connection has ended: {end}"),
            () = tokio::time::sleep(PATIENCE) => panic!("the conversation is stuck"),
        }
    };

    let pieces = vec(prop_oneof![4 => 0..100_usize, 1 => 0..70_000_usize], 0..4);
    let call = (select(&["/inline", "/relay"][..]), own_headers(5000), pieces, own_headers(100));
    let call =
        call.prop_map(|(path, headers, pieces, trailers)| Call { path, headers, pieces, trailers });
    // Each case has a handshake.
    let config =
        Config { cases: crate::config().cases / 8, max_shrink_iters: 20, ..crate::config() };
    let cases = (vec(call, 1..8), select(&[1000, 20_000, 1 << 20][..]));
    let outcome = TestRunner::new(config).run(&cases, |(calls, window)| {
        runtime.block_on(converse(calls, window));
        Ok(())
    });
    outcome.unwrap();
}
