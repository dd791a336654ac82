//! TLS, on rustls. A build without the feature has `no_tls.rs` in its place.

mod certificate;
mod config;
mod pem;
mod records;
mod renewal;
mod session;

pub use config::Tls;
pub(crate) use config::TlsConfig;
pub(crate) use renewal::{check_certificates_for_upgrade, reload_certificates};
pub(super) use session::TlsSession;
