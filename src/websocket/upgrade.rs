//! The opening handshake (RFC 6455, 4.2).

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{
    CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_PROTOCOL,
    SEC_WEBSOCKET_VERSION, UPGRADE,
};
use http::{HeaderName, HeaderValue, Method, Response, StatusCode};
use http_body::Body as _;

use super::channel::{Channel, TaskEndpoint};
use super::inline::{Event, InlineEndpoint, InlineSocket};
use super::socket::WebSocket;
use crate::handler::{
    Body, Error, OpenTunnel, Origin, Reply, Request, RequestBody, Sent, attach_tunnel, response,
};
use crate::message::{Tunneling, has_token, is_token};
use crate::proto::websocket::{Endpoint, WebSocketTunnel};
use crate::state::WorkerState;

/// What the client's key is hashed with.
const KEY_SUFFIX: &[u8] = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11";

const WRONG_VERSION: &str = "the only WebSocket version that is supported is 13\n";

/// A client's valid request for a WebSocket.
///
/// Browsers let any page make one, with the user's cookies: check `Origin` before accepting it.
#[derive(Debug)]
#[must_use]
pub struct Upgrade {
    /// `None` if the client speaks another version of the protocol.
    accept: Option<HeaderValue>,
    offered_protocols: Vec<HeaderValue>,
    protocol: Option<HeaderValue>,
    max_message_size: Option<usize>,
}

impl Upgrade {
    /// Checks an async handler's request.
    ///
    /// # Errors
    ///
    /// A 400 that says what it lacks.
    pub fn new(request: &http::Request<RequestBody>) -> Result<Self, Error> {
        check_line(
            request.method(),
            Origin::of(request).tunneling,
            !request.body().is_end_stream(),
        )?;
        Self::from_headers(|name| request.headers().get_all(name).iter().map(HeaderValue::as_bytes))
    }

    /// Like [`new`](Self::new), for an inline handler's request.
    ///
    /// # Errors
    ///
    /// A 400 that says what it lacks.
    pub fn new_inline(request: &Request<'_>) -> Result<Self, Error> {
        check_line(request.method(), request.tunneling(), !request.body().is_empty())?;
        Self::from_headers(|name| {
            let headers = request.headers();
            headers.filter_map(move |(found, value)| {
                found.eq_ignore_ascii_case(name.as_str()).then_some(value)
            })
        })
    }

    fn from_headers<'a, I: Iterator<Item = &'a [u8]>>(
        values_of: impl Fn(HeaderName) -> I,
    ) -> Result<Self, Error> {
        let lists = |name, token| values_of(name).any(|value| has_token(value, token));
        if !lists(UPGRADE, b"websocket") || !lists(CONNECTION, b"upgrade") {
            return Err(Error::bad_request(
                "a WebSocket needs Upgrade: websocket and Connection: upgrade",
            ));
        }
        let key = values_of(SEC_WEBSOCKET_KEY).next();
        let key = key
            .filter(|key| is_key(key))
            .ok_or_else(|| Error::bad_request("Sec-WebSocket-Key has to be 16 bytes in base64"))?;
        let hash = sha1_smol::Sha1::from([key, KEY_SUFFIX].concat()).digest().bytes();
        let accept = BASE64_STANDARD.encode(hash).try_into()?;
        let offered_protocols = values_of(SEC_WEBSOCKET_PROTOCOL)
            .flat_map(|list| list.split(|&byte| byte == b',').map(<[u8]>::trim_ascii))
            .filter(|name| is_token(name))
            .map(HeaderValue::from_bytes)
            .collect::<Result<_, _>>()?;
        Ok(Self {
            accept: lists(SEC_WEBSOCKET_VERSION, b"13").then_some(accept),
            offered_protocols,
            protocol: None,
            max_message_size: None,
        })
    }

    /// Sets the largest message that the client may send. A larger one closes the socket with
    /// 1009. The default is the server's [body limit](crate::Limits::max_body).
    pub fn max_message_size(mut self, bytes: usize) -> Self {
        self.max_message_size = Some(bytes);
        self
    }

    /// Chooses the first of these subprotocols that the client has offered. If there is none, the
    /// socket is accepted without one.
    pub fn protocols(mut self, supported: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let find = |name: &str| self.offered_protocols.iter().find(|&offered| offered == name);
        self.protocol = supported.into_iter().find_map(|name| find(name.as_ref())).cloned();
        self
    }

    /// The subprotocol that [`protocols`](Self::protocols) has chosen.
    pub fn selected_protocol(&self) -> Option<&str> {
        self.protocol.as_ref()?.to_str().ok()
    }

    /// The response for an async handler to return. Once it is out, `talk` runs as a task of its
    /// own.
    ///
    /// A client with another version than 13 gets a 426 instead.
    pub fn accept(self, talk: impl AsyncFnOnce(WebSocket) + 'static) -> Response<Body> {
        let (status, headers) = self.head();
        let mut response = match status {
            StatusCode::SWITCHING_PROTOCOLS => Response::default(),
            _ => response::text(WRONG_VERSION),
        };
        *response.status_mut() = status;
        response.headers_mut().extend(headers);
        if status == StatusCode::SWITCHING_PROTOCOLS {
            let open = self.opener(|worker| {
                let channel = Arc::<Channel>::default();
                let socket = WebSocket::new(Arc::clone(&channel));
                tokio::task::spawn_local(async move { talk(socket).await });
                TaskEndpoint::new(channel, worker)
            });
            attach_tunnel(&mut response, open);
        }
        response
    }

    /// Finishes an inline handler's reply, like [`accept`](Self::accept). The worker then calls
    /// `callback` for each [`Event`] of the socket. That needs no runtime, and a message that
    /// arrives in one piece is neither copied nor allocated.
    ///
    /// Like any inline handler, the callback must not block. If it panics, the socket closes with
    /// 1011.
    ///
    /// # Errors
    ///
    /// A 500 after a bad header, like every way to finish a reply.
    pub fn accept_inline(
        self,
        mut reply: Reply<'_>,
        callback: impl FnMut(&mut InlineSocket<'_>, Event<'_>) + 'static,
    ) -> Result<Sent, Error> {
        let (status, headers) = self.head();
        for (name, value) in headers {
            reply = reply.header(name, value);
        }
        match status {
            StatusCode::SWITCHING_PROTOCOLS => {
                reply.switch_protocols(self.opener(|_| InlineEndpoint::new(callback)))
            }
            _ => reply.status(status).text(WRONG_VERSION),
        }
    }

    /// The answer's status and headers (RFC 6455, 4.2.2).
    fn head(&self) -> (StatusCode, Vec<(HeaderName, HeaderValue)>) {
        let Some(accept) = self.accept.clone() else {
            return (StatusCode::UPGRADE_REQUIRED, vec![(SEC_WEBSOCKET_VERSION, 13.into())]);
        };
        let mut headers =
            vec![(UPGRADE, HeaderValue::from_static("websocket")), (SEC_WEBSOCKET_ACCEPT, accept)];
        headers.extend(self.protocol.clone().map(|protocol| (SEC_WEBSOCKET_PROTOCOL, protocol)));
        (StatusCode::SWITCHING_PROTOCOLS, headers)
    }

    fn opener<E: Endpoint + 'static>(
        self,
        make_endpoint: impl FnOnce(&WorkerState) -> E + 'static,
    ) -> OpenTunnel {
        Box::new(move |worker| {
            let max_message_size = self.max_message_size.unwrap_or(worker.limits.max_body);
            Box::new(WebSocketTunnel::new(make_endpoint(worker), max_message_size, worker))
        })
    }
}

/// Whether `key` is 16 bytes in base64.
fn is_key(key: &[u8]) -> bool {
    let is_digit = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/".contains(byte);
    key.strip_suffix(b"==").is_some_and(|digits| digits.len() == 22 && digits.iter().all(is_digit))
}

fn check_line(method: &Method, tunneling: Tunneling, has_body: bool) -> Result<(), Error> {
    if method != Method::GET || has_body || tunneling == Tunneling::Never {
        return Err(Error::bad_request(
            "a WebSocket needs a GET without a body, over HTTP/1.1 or HTTP/2",
        ));
    }
    Ok(())
}
