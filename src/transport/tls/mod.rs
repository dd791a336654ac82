//! TLS, on rustls. A build without the feature has `no_tls.rs` in its place.

mod authority;
mod certificate;
mod config;
mod credentials;
mod pem;
#[cfg(feature = "http3")]
mod quic;
mod records;
mod renewal;
mod resumption;
mod session;
mod settings;
mod ticket_keys;

pub(crate) use config::TlsConfig;
#[cfg(feature = "http3")]
pub(crate) use quic::{QuicHandshake, QuicTls};
pub(crate) use renewal::{check_certificates_for_upgrade, reload_certificates};
pub(super) use session::TlsSession;
pub use settings::Tls;
pub(crate) use ticket_keys::{export_ticket_keys, import_ticket_key};
