//! How far a request has got with its response.

use http::StatusCode;

use super::call::Call;
use super::collector::Collector;
use super::request_log::Summary;
use super::send_body::SendBody;
use crate::handler::OpenTunnel;
use crate::message::Refusal;

pub(super) enum Stage {
    /// The body is being collected for an inline handler.
    Collecting,
    /// The body is whole, unless it has been refused.
    Collected(Box<Collector>, Option<Refusal>),
    /// An async handler has yet to return.
    Calling(Call),
    /// The head is out, and the body is on its way.
    Sending(SendBody),
    /// The head that opens a tunnel is out.
    Upgrading(StatusCode, OpenTunnel),
    Sent(Summary),
    Aborted(Summary),
}

impl Stage {
    /// What the log is to say if the request ends here.
    #[inline]
    pub(super) fn summary(&self) -> Summary {
        match self {
            Self::Collecting | Self::Collected(..) | Self::Calling(_) => Summary::ABANDONED,
            Self::Sending(body) => body.summary(),
            Self::Upgrading(status, _) => Summary { status: *status, body_bytes: 0 },
            Self::Sent(summary) | Self::Aborted(summary) => *summary,
        }
    }

    /// Whether the response is over, as far as HTTP goes.
    #[inline]
    pub(super) fn is_last(&self) -> bool {
        matches!(self, Self::Upgrading(..) | Self::Sent(_) | Self::Aborted(_))
    }
}
