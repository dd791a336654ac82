//! A chat room across all workers. Open `/` in two browser windows.
//!
//! `/ws?name=NAME` takes each line as a text message, and sends everyone `{"name": …, "text": …}`.
//! A notice of who comes and goes has no name.

use corelane::websocket::{Broadcast, Event, Message, Upgrade};
use corelane::{Error, Reply, Request, Router, Sent, Server, ServerError, StatusCode};
use serde::{Deserialize, Serialize};

const LONGEST_NAME: usize = 40;
const LONGEST_LINE: usize = 4096;

#[derive(Deserialize)]
struct Visitor {
    name: Option<String>,
}

#[derive(Serialize)]
struct Line<'a> {
    name: Option<&'a str>,
    text: &'a str,
}

fn main() -> Result<(), ServerError> {
    env_logger::Builder::new().parse_filters(&corelane::log_filter()?).init();

    let room = Broadcast::new();
    Server::from_env()?.handle_signals().upgrade_on_signal().serve(move |_worker| {
        let room = room.clone();
        Router::new()
            .get("/", |_req, reply| {
                let page = include_str!("chat.html");
                reply.header("Content-Type", "text/html; charset=utf-8").text(page)
            })
            .get("/ws", move |req, reply| join(req, reply, room.clone()))
    })
}

fn join(req: &Request<'_>, reply: Reply<'_>, room: Broadcast) -> Result<Sent, Error> {
    if !is_from_own_page(req) {
        return Err(Error::new(StatusCode::FORBIDDEN, "a page of another site may not join"));
    }
    let name = req.query_as::<Visitor>()?.name.filter(|name| !name.trim().is_empty());
    let name: String = name.as_deref().unwrap_or("anonymous").chars().take(LONGEST_NAME).collect();
    let upgrade = Upgrade::new_inline(req)?.max_message_size(LONGEST_LINE);
    upgrade.accept_inline(reply, move |socket, event| match event {
        Event::Open => {
            socket.subscribe(&room);
            say(&room, None, &format!("{name} has joined"));
        }
        Event::Text(text) => say(&room, Some(&name), text),
        Event::Closed(_) => say(&room, None, &format!("{name} has left")),
        _ => socket.close(1003, "this room takes only text"),
    })
}

/// A browser names the page's site. Other clients send no `Origin`.
fn is_from_own_page(req: &Request<'_>) -> bool {
    let Some(origin) = req.header("origin") else { return true };
    origin.split_once("://").is_some_and(|(_, host)| Some(host) == req.header("host"))
}

fn say(room: &Broadcast, name: Option<&str>, text: &str) {
    let json = serde_json::to_string(&Line { name, text }).expect("strings always serialise");
    room.send(Message::Text(json));
}
