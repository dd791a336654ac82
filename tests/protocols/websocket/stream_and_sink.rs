//! The async socket under futures' combinators.

use corelane::Router;
use corelane::websocket::{self, Upgrade};
use futures_util::{SinkExt, StreamExt};
use tungstenite::Message;

use super::{close_code, open};
use crate::common::{self, on_both_backends};

fn router() -> Router {
    Router::new()
        .get_async("/forward", async |req| {
            Ok(Upgrade::new(&req)?.accept(async |socket| {
                let (sink, stream) = socket.split();
                let _ = stream.take(2000).forward(sink).await;
            }))
        })
        .get_async("/thread", async |req| {
            Ok(Upgrade::new(&req)?.accept(async |socket| {
                let (mut sink, mut stream) = socket.split();
                std::thread::spawn(move || {
                    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
                    let large = || websocket::Message::Binary(vec![0; 100_000].into());
                    runtime.block_on(async { while sink.send(large()).await.is_ok() {} });
                });
                while let Some(Ok(_)) = stream.next().await {}
            }))
        })
}

on_both_backends!(
    fn a_stream_that_is_forwarded_to_its_sink_echoes_and_then_closes(backend: Backend) {
        let server = common::start(common::server(backend), router);
        let mut socket = open(&server, "/forward");
        (0..2000).for_each(|n| socket.write(Message::text(n.to_string())).unwrap());
        socket.flush().unwrap();
        (0..2000).for_each(|n| assert_eq!(socket.read().unwrap(), Message::text(n.to_string())));
        assert_eq!(close_code(&mut socket), 1000);
    }

    fn a_sink_on_another_thread_sends_while_the_stream_waits(backend: Backend) {
        let server = common::start(common::server(backend), router);
        let mut socket = open(&server, "/thread");
        (0..300).for_each(|_| assert_eq!(socket.read().unwrap().len(), 100_000));
        socket.close(None).unwrap();
        while !socket.read().unwrap().is_close() {}
    }
);
