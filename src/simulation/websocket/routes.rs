//! An echo in each form of the API. The text `bye` has it close, and `panic` has it panic.

use std::panic::resume_unwind;
use std::rc::Rc;
use std::time::Duration;

use crate::simulation::routes::Runtime;
use crate::websocket::{Broadcast, Event, Message, Upgrade, WebSocket};
use crate::{Bytes, Error, Reply, Request, RequestExt, Router, Sent};

/// The code with which an echo answers `bye`.
pub(super) const BYE: u16 = 4000;

/// Each is a route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    Callback,
    /// A callback that echoes through a broadcast of its own, whose backlog is the path's size.
    Subscriber,
    /// A task that takes the path's nap before each message.
    Task,
}

pub(in crate::simulation) fn router(runtime: &Rc<Runtime>) -> Router {
    let [callbacks, subscribers, tasks] = [(); 3].map(|()| Rc::clone(runtime));
    Router::new()
        .get("/Callback/{tag}/{size}/{nap}", move |req, reply| {
            accept_inline(req, reply, None, Rc::clone(&callbacks))
        })
        .get("/Subscriber/{tag}/{size}/{nap}", move |req, reply| {
            let group = Broadcast::with_max_backlog(req.param_as("size")?);
            accept_inline(req, reply, Some(group), Rc::clone(&subscribers))
        })
        .get_async("/Task/{tag}/{size}/{nap}", async move |req| {
            let (nap, runtime) = (Duration::from_millis(req.param_as("nap")?), Rc::clone(&tasks));
            Ok(Upgrade::new(&req)?.accept(async move |socket| echo(socket, nap, &runtime).await))
        })
}

fn accept_inline(
    req: &Request<'_>,
    reply: Reply<'_>,
    group: Option<Broadcast>,
    runtime: Rc<Runtime>,
) -> Result<Sent, Error> {
    let tag = req.param_as("tag")?;
    Upgrade::new_inline(req)?.accept_inline(reply, move |socket, event| match (event, &group) {
        (Event::Open, Some(group)) => socket.subscribe(group),
        (Event::Open, None) => {}
        (Event::Text("bye"), _) => socket.close(BYE, ""),
        (Event::Text("panic"), _) => resume_unwind(Box::new(())),
        (Event::Text(text), Some(group)) => group.send(Message::Text(text.into())),
        (Event::Text(text), None) => socket.send_text(text),
        (Event::Binary(bytes), Some(group)) => {
            group.send(Message::Binary(Bytes::copy_from_slice(bytes)));
        }
        (Event::Binary(bytes), None) => socket.send_binary(bytes),
        (Event::Closed(closed), _) => runtime.closes.borrow_mut().push((tag, closed.code())),
    })
}

async fn echo(mut socket: WebSocket, nap: Duration, runtime: &Runtime) {
    loop {
        runtime.sleep(nap).await;
        let Ok(Some(message)) = socket.recv().await else { return };
        match &message {
            Message::Text(text) if text == "bye" => return socket.close(BYE, ""),
            Message::Text(text) if text == "panic" => resume_unwind(Box::new(())),
            _ => _ = socket.send(message).await,
        }
    }
}
