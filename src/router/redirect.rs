//! The handler of a port that only sends its clients to https.

use http::StatusCode;

use crate::handler::{Error, Reply, Request, Sent};
use crate::message::without_port;

/// Makes an inline handler that answers with a 308 to the same host, path and query, over https
/// on `port`. A request that names no host gets a 400.
///
/// ```
/// use corelane::{Router, redirect_to_https};
///
/// let plain = Router::new().fallback(redirect_to_https(443));
/// ```
pub fn redirect_to_https(port: u16) -> impl Fn(&Request<'_>, Reply<'_>) -> Result<Sent, Error> {
    let port = if port == 443 { String::new() } else { format!(":{port}") };
    move |req, reply| {
        let authority = req.header("host").unwrap_or_default();
        let host = &authority[..without_port(authority.as_bytes()).len()];
        if host.is_empty() {
            return Err(Error::new(StatusCode::BAD_REQUEST, "the request names no host"));
        }
        let mut location = format!("https://{host}{port}{}", req.path());
        if let Some(query) = req.query() {
            location.extend(["?", query]);
        }
        reply.status(StatusCode::PERMANENT_REDIRECT).header("Location", location).empty()
    }
}
