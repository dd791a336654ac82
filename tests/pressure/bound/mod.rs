//! The one bound on memory, in each protocol.

#![cfg(all(feature = "tls", feature = "http2", feature = "websocket"))]

mod allocator;
mod clients;
mod giving_way;
mod quic;
pub mod server;
mod streams;
mod waiting;

use std::thread;
use std::time::Instant;

use corelane::Backend;

use self::clients::{Download, Upload, unfinished_handshake};
use self::server::{BOUND, Bounded, CROWD, GIVEN_BACK_WITHIN, HEADROOM, PER_CONNECTION, SHARED};
use crate::common::any_client::{Length, Scheme};
use crate::common::{eventually, on_both_backends};
use crate::subject::{has_descriptors, resident};
use crate::{KIB, MIB};

fn ask_for_the_shared_body(backend: Backend, downloads: Vec<Download>) {
    let server = Bounded::start(backend);
    for download in downloads {
        let what = format!("{download:?}");
        let mut clients: Vec<_> =
            (0..20).map(|_| download.ask(&server, "/shared").unwrap()).collect();
        server.assert_within_bound(&what, clients.len(), 0);
        let held = server.held();
        assert!((SHARED..SHARED + BOUND).contains(&held), "{what}: {held} bytes are held");
        assert_eq!(download.read(&mut clients[0]).unwrap(), SHARED, "{what}");
        assert_eq!(server.shed(), 0, "{what}");
        server.dismiss(clients);
    }
    server.finish();
}

fn crowd_with(backend: Backend, uploads: Vec<Upload>) {
    let server = Bounded::start(backend);
    for upload in uploads {
        let clients = (0..CROWD).flat_map(|_| upload.begin(&server)).collect();
        server.assert_input_is_capped(&format!("{upload:?}"));
        server.dismiss(clients);
    }
    server.finish();
}

on_both_backends!(
    fn clients_that_do_not_read_are_shed_and_that_is_counted_and_logged(backend: Backend) {
        let server = Bounded::start(backend);
        assert_eq!(server.metric("memory_limit_bytes"), BOUND);
        let mut cases = Vec::new();
        for download in Download::all() {
            cases.push((download, "/repeat/x/700000"));
        }
        cases.extend(Scheme::ALL.map(|scheme| (Download::Http(scheme), "/endless")));
        for (download, path) in cases {
            let (what, shed) = (format!("{download:?} of {path}"), server.shed());
            let clients: Vec<_> =
                (0..80).filter_map(|_| download.ask(&server, path).ok()).collect();
            eventually(&format!("{what} is shed"), || server.shed() > shed);
            server.assert_within_bound(&what, clients.len(), 0);
            let held = server.held();
            assert!((BOUND / 2..=BOUND * 5 / 4).contains(&held), "{what}: {held} bytes are held");
            server.dismiss(clients);
        }
        eventually("the warning", || server.process.log().contains("CORELANE_MAX_MEMORY"));
        server.finish();
    }

    fn shared_body_counts_once(backend: Backend) {
        ask_for_the_shared_body(backend, Download::over_http());
    }

    fn shared_websocket_message_counts_once(backend: Backend) {
        ask_for_the_shared_body(backend, Download::over_websocket());
    }

    fn reader_gets_a_reply_above_the_bound_while_others_are_shed(backend: Backend) {
        let (server, len) = (Bounded::start(backend), 2 * BOUND);
        for download in Download::all() {
            let (what, shed) = (format!("{download:?}"), server.shed());
            let crowd = |count| (0..count).flat_map(|_| download.ask(&server, "/repeat/x/700000"));
            let mut stuck: Vec<_> = crowd(20).collect();
            eventually("the memory is full", || server.shed() > shed);
            let mut reader = download.ask(&server, &format!("/repeat/x/{len}")).unwrap();
            thread::scope(|scope| {
                scope.spawn(|| assert_eq!(download.read(&mut reader).expect(&what), len));
                stuck.extend(crowd(20));
            });
            server.assert_within_bound(&what, stuck.len(), len);
            server.dismiss(stuck);
        }
        server.finish();
    }

    fn input_of_every_kind_counts_as_it_arrives(backend: Backend) {
        let server = Bounded::start(backend);
        let assert_counted = |what: &str| {
            eventually(&format!("{what} counts"), || server.held() >= Upload::LEN * 9 / 10);
            server.settle();
            assert!(server.held() < 3 * Upload::LEN, "{what} counts as the length it announced");
        };
        for upload in [Upload::over_http(), Upload::over_websocket()].concat() {
            let client = upload.begin(&server).unwrap();
            assert_counted(&format!("{upload:?}"));
            server.dismiss(vec![client]);
        }
        let _socket = unfinished_handshake(server.addresses[1]).unwrap();
        assert_counted("a handshake");
        server.finish();
    }

    fn memory_is_given_back_while_another_client_keeps_downloading(backend: Backend) {
        let server = Bounded::start_with(backend, 100 * MIB, &[]);
        let download = Download::Http(Scheme::Http1);
        // A much smaller reply would fit into the socket's buffer, and not be held.
        let ask = |_| download.ask(&server, "/repeat/x/200000").unwrap();
        let mut reader = server.process.connect();
        let mut read = || assert_eq!(reader.get("/repeat/x/4500000").body.len(), 4_500_000);
        // Once the allocator has seen large blocks, it keeps what is freed below one in use.
        read();
        let clients: Vec<_> = (0..400).map(ask).collect();
        let _last = ask(0);
        eventually("the clients' replies are held", || server.kept() > 2 * HEADROOM);
        server.settle();
        drop(clients);
        let give_up = Instant::now() + GIVEN_BACK_WITHIN;
        while server.kept() > HEADROOM {
            assert!(Instant::now() < give_up, "{} KiB are not given back", server.kept() / KIB);
            read();
        }
        server.witness.finish();
    }

    fn heads_and_bodies_stop_at_the_cap_on_input(backend: Backend) {
        crowd_with(backend, Upload::over_http());
    }

    fn websocket_messages_stop_at_the_cap_on_input(backend: Backend) {
        crowd_with(backend, Upload::over_websocket());
    }

    fn handshakes_stop_at_the_cap_on_input(backend: Backend) {
        let server = Bounded::start(backend);
        let sockets: Vec<_> =
            (0..CROWD).flat_map(|_| unfinished_handshake(server.addresses[1])).collect();
        server.assert_input_is_capped("handshakes");
        drop(sockets);
        server.finish();
    }

    fn idle_connection_keeps_little_of_what_it_has_carried(backend: Backend) {
        const CLIENTS: usize = 300;
        if !has_descriptors(3 * CLIENTS) {
            return;
        }
        for scheme in Scheme::ALL {
            let server = Bounded::start(backend);
            let visit = |_| {
                let mut client = server.connect(scheme).unwrap();
                client.send_head("POST", "/echo", &[], Length::Stated(40 * KIB)).unwrap();
                client.send_data(&[b'x'; 40 * KIB]).unwrap();
                client.end_body(&[]).unwrap();
                assert_eq!(client.response().unwrap().body.len(), 40 * KIB);
                client
            };
            // The first clients fill the worker's pools.
            let mut clients: Vec<_> = (0..CLIENTS / 4).map(visit).collect();
            let before = resident(server.process.id());
            clients.extend((0..CLIENTS).map(visit));
            let each = resident(server.process.id()).saturating_sub(before) / CLIENTS;
            println!("{scheme:?}: {each} bytes for each idle connection");
            assert!(each <= PER_CONNECTION, "{scheme:?}");
            server.dismiss(clients);
            server.finish();
        }
    }
);
