//! How a response takes a tunnel along.

use std::cell::Cell;
use std::sync::Arc;

use http::{Response, StatusCode};
use send_wrapper::SendWrapper;

pub(crate) use crate::service::OpenTunnel;

/// The extension of a response that opens a tunnel. Middleware may replace the body, and keeps this.
#[derive(Clone)]
struct Attachment {
    /// A 101, or the 2xx for a CONNECT. Middleware that changes the status declines the tunnel.
    status: StatusCode,
    open: Arc<SendWrapper<Cell<Option<OpenTunnel>>>>,
}

pub(crate) fn attach_tunnel<B>(response: &mut Response<B>, open: OpenTunnel) {
    let open = Arc::new(SendWrapper::new(Cell::new(Some(open))));
    let status = response.status();
    response.extensions_mut().insert(Attachment { status, open });
}

#[inline]
pub(crate) fn take_tunnel<B>(response: &Response<B>) -> Option<OpenTunnel> {
    let attachment: &Attachment = response.extensions().get()?;
    Cell::take(&attachment.open).filter(|_| attachment.status == response.status())
}
