//! `reply.json` and `response::json` beside serde_json, on values of many shapes.

#![allow(missing_docs)]

use std::collections::BTreeMap;
use std::hint::black_box;
use std::iter::repeat_with;

use corelane::internal::write_reply;
use corelane::response;
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use serde::Serialize;

#[derive(Serialize)]
struct Message {
    message: &'static str,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Role {
    Admin,
    Member,
}

#[derive(Serialize)]
struct User {
    id: u64,
    name: String,
    email: String,
    role: Role,
    active: bool,
    score: f64,
    created_at: String,
    manager_id: Option<u64>,
    tags: Vec<&'static str>,
    bio: String,
}

/// About 10 KB.
fn users() -> Vec<User> {
    const NAMES: [&str; 5] = ["Ada", "Zoë", "Mohammed", "Li", "Alexandra"];
    const TAGS: [&str; 4] = ["rust", "networking", "ops", "databases"];
    let mut random = fastrand::Rng::with_seed(1);
    let user = |n: usize| User {
        id: random.u64(1..1_000_000),
        name: format!("{} Example", NAMES[n % NAMES.len()]),
        email: format!("user{}@example.com", random.u32(..100_000)),
        role: if n.is_multiple_of(7) { Role::Admin } else { Role::Member },
        active: random.bool(),
        score: f64::from(random.u32(..10_000)) / 100.0,
        created_at: format!("2026-03-{:02}T09:{:02}:00Z", n % 28 + 1, n % 60),
        manager_id: random.bool().then(|| random.u64(1..1_000_000)),
        tags: TAGS[..random.usize(..=TAGS.len())].to_vec(),
        bio: "Writes servers, and reads their logs. ".repeat(random.usize(..3)),
    };
    (0..42).map(user).collect()
}

#[derive(Serialize)]
struct Node {
    next: Option<Box<Node>>,
}

/// `reply.json` also writes the head, and `response::json` also allocates its body and headers.
/// `to_writer` writes to a buffer that is large enough already.
fn compare(criterion: &mut Criterion, shape: &str, value: &impl Serialize) {
    let mut group = criterion.benchmark_group(shape);
    let mut buffer = serde_json::to_vec(value).unwrap();
    group.throughput(Throughput::Bytes(buffer.len() as u64));
    group.bench_function("to_writer", |it| {
        it.iter(|| {
            buffer.clear();
            serde_json::to_writer(black_box(&mut buffer), black_box(value)).unwrap();
        })
    });
    let mut reply = write_reply(|reply| reply.json(black_box(value)));
    assert!(reply() > buffer.len());
    group.bench_function("reply", |it| it.iter(&mut reply));
    group.bench_function("response", |it| it.iter(|| response::json(black_box(value)).unwrap()));
}

fn shapes(criterion: &mut Criterion) {
    let mut random = fastrand::Rng::with_seed(2);
    let floats: Vec<_> = repeat_with(|| random.f64() * 1000.0).take(500).collect();
    let integers: Vec<_> = repeat_with(|| random.i32(..)).take(1000).collect();
    let map: BTreeMap<_, _> = (0..500).map(|n| (format!("key{}", n * 7919), n)).collect();
    let nested = (0..100).fold(Node { next: None }, |node, _| Node { next: Some(node.into()) });

    compare(criterion, "records", &users());
    compare(criterion, "value", &serde_json::to_value(users()).unwrap());
    compare(criterion, "long_string", &"A long text, without an escape. ".repeat(300));
    compare(criterion, "escapes", &"She said \"hello\", and went on for a while.\n".repeat(200));
    compare(criterion, "floats", &floats);
    compare(criterion, "integers", &integers);
    compare(criterion, "map", &map);
    compare(criterion, "nested", &nested);
    compare(criterion, "tiny", &Message { message: "Hello, World!" });
}

criterion_group!(benches, shapes);
criterion_main!(benches);
