//! Echoes WebSocket messages at `/ws`, with an inline callback: no runtime, and no allocation.

use corelane::websocket::{Event, Upgrade};
use corelane::{Router, Server, ServerError};

fn main() -> Result<(), ServerError> {
    env_logger::Builder::new().parse_filters(&corelane::log_filter()?).init();

    Server::from_env()?.handle_signals().upgrade_on_signal().serve(|_worker| {
        Router::new().get("/ws", |req, reply| {
            let upgrade = Upgrade::new_inline(req)?.max_message_size(16 << 20);
            upgrade.accept_inline(reply, |socket, event| match event {
                Event::Text(text) => socket.send_text(text),
                Event::Binary(bytes) => socket.send_binary(bytes),
                _ => {}
            })
        })
    })
}
