//! A close waits for the handler's answers to the messages before it.

use std::time::{Duration, Instant};

use corelane::websocket::{self, Upgrade};
use corelane::{Limits, Router};
use futures_util::{SinkExt, StreamExt};
use tungstenite::Message;
use tungstenite::protocol::CloseFrame;

use super::{close_code, open};
use crate::common::{self, PATIENCE, on_both_backends};

const WORK: Duration = Duration::from_millis(100);

fn router() -> Router {
    Router::new()
        .get_async("/twice", async |req| {
            Ok(Upgrade::new(&req)?.max_message_size(16 << 20).accept(async |mut socket| {
                while let Ok(Some(message)) = socket.recv().await {
                    for _ in 0..2 {
                        tokio::time::sleep(WORK).await;
                        socket.send(message.clone()).await.unwrap();
                    }
                }
            }))
        })
        .get_async("/split", async |req| {
            Ok(Upgrade::new(&req)?.accept(async |socket| {
                let (mut sink, mut stream) = socket.split();
                let (queue, mut queued) = tokio::sync::mpsc::unbounded_channel();
                tokio::spawn(async move {
                    while let Some(message) = queued.recv().await {
                        tokio::time::sleep(WORK).await;
                        sink.send(websocket::Message::clone(&message)).await.unwrap();
                        sink.send(message).await.unwrap();
                    }
                });
                while let Some(Ok(message)) = stream.next().await {
                    queue.send(message).unwrap();
                }
            }))
        })
        .get_async("/feed", async |req| {
            Ok(Upgrade::new(&req)?.accept(async |mut socket| {
                let Ok(Some(message)) = socket.recv().await else { return };
                while socket.send(message.clone()).await.is_ok() {}
            }))
        })
        .get_async("/stuck", async |req| {
            Ok(Upgrade::new(&req)?.accept(async |mut socket| {
                let _ = socket.recv().await;
                std::future::pending().await
            }))
        })
}

fn patient() -> Limits {
    Limits::new().linger_timeout(PATIENCE).drain_grace(PATIENCE)
}

fn normal_close() -> Option<CloseFrame> {
    Some(CloseFrame { code: 1000.into(), reason: "".into() })
}

on_both_backends!(
    fn a_close_right_behind_a_message_waits_for_its_answers(backend: Backend) {
        let server = common::start(common::server(backend).limits(|_| patient()), router);
        for (path, len) in [("/twice", 5), ("/twice", 12 << 20), ("/split", 5)] {
            let mut socket = open(&server, path);
            let message = Message::binary(vec![7; len]);
            socket.write(message.clone()).unwrap();
            socket.close(normal_close()).unwrap();
            (0..2).for_each(|_| assert!(socket.read().unwrap() == message, "{path} {len}"));
            assert_eq!(close_code(&mut socket), 1000);
        }
    }

    fn a_drain_waits_for_the_answers_that_are_under_way(backend: Backend) {
        let server = common::start(common::server(backend).limits(|_| patient()), router);
        let mut socket = open(&server, "/twice");
        socket.send(Message::text("last")).unwrap();
        assert_eq!(socket.read().unwrap(), Message::text("last"));
        server.shutdown_handle().shutdown();
        assert_eq!(socket.read().unwrap(), Message::text("last"));
        assert_eq!(close_code(&mut socket), 1001);
    }

    fn answers_that_never_end_do_not_hold_the_close_for_ever(backend: Backend) {
        let limits = |it: Limits| it.linger_timeout(PATIENCE).linger_total_timeout(WORK);
        let server = common::start(common::server(backend).limits(limits), router);
        let mut socket = open(&server, "/feed");
        socket.write(Message::binary(vec![7; 100_000])).unwrap();
        socket.close(normal_close()).unwrap();
        let began = Instant::now();
        while !socket.read().unwrap().is_close() {
            assert!(began.elapsed() < PATIENCE, "the close has not come");
        }
    }

    fn an_answer_that_never_comes_is_no_normal_close(backend: Backend) {
        let server = common::server(backend).limits(|it| it.linger_total_timeout(WORK));
        let server = common::start(server, router);
        let mut socket = open(&server, "/stuck");
        socket.write(Message::text("anyone?")).unwrap();
        socket.close(normal_close()).unwrap();
        assert_eq!(close_code(&mut socket), 1011);
    }
);
