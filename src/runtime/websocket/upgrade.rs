//! The opening handshake.

use http::header::{
    CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE,
};
use http::{HeaderValue, Method, Request, Response, StatusCode, Version};
use http_body::Body as _;

use super::WebSocket;
use super::session::Session;
use crate::handler::{Body, Error, RequestBody};
use crate::message::has_token;
use crate::service::OpenTunnel;

/// A client's valid request for a WebSocket.
///
/// Browsers let any page make one, with the user's cookies: check `Origin` before accepting it.
#[derive(Debug)]
#[must_use]
pub struct Upgrade {
    /// `None` if the client speaks another version of the protocol.
    accept: Option<HeaderValue>,
    max_message_size: Option<usize>,
}

impl Upgrade {
    /// Checks the request.
    ///
    /// # Errors
    ///
    /// A 400 that says what it lacks.
    pub fn new(request: &Request<RequestBody>) -> Result<Self, Error> {
        let headers = request.headers();
        let lists =
            |name, token| headers.get_all(name).iter().any(|it| has_token(it.as_bytes(), token));
        let is_get = request.method() == Method::GET && request.body().is_end_stream();
        if !is_get || request.version() == Version::HTTP_10 {
            return Err(Error::bad_request(
                "a WebSocket needs a GET without a body, over HTTP/1.1 or HTTP/2",
            ));
        }
        if !lists(UPGRADE, b"websocket") || !lists(CONNECTION, b"upgrade") {
            return Err(Error::bad_request(
                "a WebSocket needs Upgrade: websocket and Connection: upgrade",
            ));
        }
        let key = headers.get(SEC_WEBSOCKET_KEY).map(HeaderValue::as_bytes);
        let key = key.filter(|key| key.len() == 24 && key.ends_with(b"=="));
        let key = key
            .ok_or_else(|| Error::bad_request("Sec-WebSocket-Key has to be 16 bytes in base64"))?;
        let accept = tungstenite::handshake::derive_accept_key(key).try_into()?;
        Ok(Self {
            accept: lists(SEC_WEBSOCKET_VERSION, b"13").then_some(accept),
            max_message_size: None,
        })
    }

    /// Sets the largest message that the client may send. A larger one closes the socket with
    /// 1009. The default is the server's [body limit](crate::Limits::max_body).
    pub fn max_message_size(mut self, bytes: usize) -> Self {
        self.max_message_size = Some(bytes);
        self
    }

    /// The response for the handler to return. Once it is out, `talk` runs as a task of its own.
    ///
    /// Add `Sec-WebSocket-Protocol` to it to choose a subprotocol. A client with another version
    /// than 13 gets a 426 instead.
    pub fn accept(self, talk: impl AsyncFnOnce(WebSocket) + 'static) -> Response<Body> {
        let Some(accept) = self.accept else {
            let mut response = crate::handler::response::text(
                "the only WebSocket version that is supported is 13\n",
            );
            *response.status_mut() = StatusCode::UPGRADE_REQUIRED;
            response.headers_mut().insert(SEC_WEBSOCKET_VERSION, 13.into());
            return response;
        };
        let open: OpenTunnel = Box::new(move |service| {
            let limit = self.max_message_size.unwrap_or(service.limits.max_body);
            let (session, socket) = Session::new(limit, service);
            tokio::task::spawn_local(async move { talk(socket).await });
            Box::new(session)
        });
        let mut response = Response::new(Body::switching(Box::new(open)));
        *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
        response.headers_mut().insert(UPGRADE, HeaderValue::from_static("websocket"));
        response.headers_mut().insert(SEC_WEBSOCKET_ACCEPT, accept);
        response
    }
}
