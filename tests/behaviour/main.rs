//! One table of what a request comes to, run over HTTP/1.1 and HTTP/2, plain and TLS, and over
//! HTTP/3, on both backends. Each case checks the answer, the counters and the access log.

#![cfg(all(feature = "gzip", feature = "http3", feature = "tokio"))]

#[path = "../common/mod.rs"]
mod common;

mod case;
mod client;
mod dialogues;
mod site;
mod table;

use std::thread;

use corelane::Backend;

use crate::client::Column;
use crate::common::on_both_backends;
use crate::site::Site;

/// Runs `test` for all `columns` at once, each with a server of its own.
fn run_over(columns: Vec<Column>, backend: Backend, test: impl Fn(&Site) + Sync) {
    thread::scope(|scope| {
        for column in columns {
            let test = &test;
            let thread = thread::Builder::new().name(format!("{column:?}"));
            thread.spawn_scoped(scope, move || test(&Site::start(backend, column))).unwrap();
        }
    });
}

on_both_backends!(
    fn every_case_comes_to_the_same_in_every_protocol(backend: Backend) {
        run_over(Column::all(), backend, |site| case::run_all(table::cases(), site));
    }

    fn continue_is_sent_only_when_the_body_is_wanted(backend: Backend) {
        run_over(Column::all(), backend, dialogues::continue_is_sent_only_when_the_body_is_wanted);
    }

    fn bodies_stream_both_ways_at_once(backend: Backend) {
        run_over(Column::all(), backend, dialogues::bodies_stream_both_ways_at_once);
    }

    fn cancelled_request_drops_its_handler_and_is_logged(backend: Backend) {
        run_over(
            Column::all(),
            backend,
            dialogues::cancelled_request_drops_its_handler_and_is_logged,
        );
    }

    fn half_closed_client_gets_its_answer_unless_the_route_cancels(backend: Backend) {
        run_over(Column::over_tcp(), backend, dialogues::half_closed_client_gets_its_answer);
    }

    fn drain_finishes_the_request_under_way(backend: Backend) {
        run_over(Column::all(), backend, dialogues::drain_finishes_the_request_under_way);
    }
);
