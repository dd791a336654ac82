//! [`Listener`]: an address with routes of its own.

use std::sync::Arc;

use super::tls::OwnTls;
use crate::config::{self, Address, Origin, Source};
use crate::server::error::ServerError;
use crate::transport::Layers;

/// An address that has a name, and serves only the routes that
/// [`Router::listener`](crate::Router::listener) gives that name.
///
/// It has the server's TLS and PROXY settings unless it is given its own. `CORELANE_LISTEN` does not
/// move it. A socket unit stands in for it only with a socket on the same address.
///
/// ```no_run
/// use corelane::{Listener, Router, Server};
///
/// Server::new().listen(":80").listener(Listener::new("staff", "10.0.0.5:8080")).serve(|_worker| {
///     let staff = Router::new().post("/purge", |_req, reply| reply.text("purged"));
///     Router::new().get("/", |_req, reply| reply.text("hello")).listener("staff", staff)
/// })?;
/// # Ok::<(), corelane::ServerError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Listener {
    name: Arc<str>,
    /// An error is kept for the start.
    address: Result<Address, String>,
    tls: OwnTls,
    proxy_protocol: Option<bool>,
}

impl Listener {
    /// `address` is written as for [`Server::listen`](crate::Server::listen).
    pub fn new(name: &str, address: impl ToString) -> Self {
        let text = address.to_string();
        let source = Source { variable: "", method: "Listener::new", origin: Origin::Method };
        let address =
            Address::parse(&text).map_err(|accepted| config::refusal(source, &text, &accepted));
        Self { name: name.into(), address, tls: OwnTls::default(), proxy_protocol: None }
    }

    /// Speaks this TLS, whatever the server's is.
    #[cfg(feature = "tls")]
    pub fn tls(self, tls: crate::Tls) -> Self {
        Self { tls: OwnTls::Given(tls), ..self }
    }

    /// Speaks plain HTTP, even if the server has TLS for every address.
    pub fn without_tls(self) -> Self {
        Self { tls: OwnTls::Off, ..self }
    }

    /// Overrides [`Server::proxy_protocol`](crate::Server::proxy_protocol).
    pub fn proxy_protocol(self, required: bool) -> Self {
        Self { proxy_protocol: Some(required), ..self }
    }

    pub(crate) fn own_tls(&mut self) -> &mut OwnTls {
        &mut self.tls
    }

    /// Returns its address and its layers. `common` are the server's.
    pub(super) fn load(&self, common: &Layers) -> Result<(Address, Layers), ServerError> {
        let of_listener = |why| ServerError::config(format!("the listener {:?}: {why}", self.name));
        let address = self.address.clone().map_err(of_listener)?;
        let proxy = self.proxy_protocol.unwrap_or(common.proxy);
        let layers = Layers { name: Some(Arc::clone(&self.name)), proxy, ..common.clone() };
        Ok((address, self.tls.load(layers)?))
    }
}

/// A name that is repeated would put one listener's routes on another, which may demand less of
/// its clients.
pub(super) fn check_names(listeners: &[Listener]) -> Result<(), ServerError> {
    for (index, Listener { name, .. }) in listeners.iter().enumerate() {
        if listeners[..index].iter().any(|earlier| earlier.name == *name) {
            return Err(ServerError::config(format!("two listeners have the name {name:?}")));
        }
    }
    Ok(())
}
