//! Why the transport ends a connection.

use crate::metrics::Refused;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "tls"), allow(dead_code))]
pub(crate) enum TransportError {
    /// The PROXY header is missing or malformed.
    ProxyHeader,
    /// The first byte on a TLS port starts no handshake.
    NotTls,
    Tls,
}

impl TransportError {
    /// What the port wants instead, for a client that speaks plain HTTP.
    pub(super) fn advice(self) -> Option<&'static str> {
        match self {
            Self::ProxyHeader => {
                Some("this port needs a PROXY protocol header before anything else\n")
            }
            Self::NotTls => Some("this port speaks TLS: use https\n"),
            Self::Tls => None,
        }
    }
}

impl From<TransportError> for Refused {
    fn from(error: TransportError) -> Self {
        match error {
            TransportError::ProxyHeader => Self::ProxyHeader,
            TransportError::NotTls | TransportError::Tls => Self::Tls,
        }
    }
}
