//! Listening sockets: making or inheriting them, and steering their connections.

mod bind;
pub(super) mod given;
pub(super) mod group;
pub(super) mod label;
pub(super) mod named;
pub(super) mod plan;
pub(super) mod steering;
#[cfg_attr(not(feature = "tls"), path = "no_tls.rs")]
pub(super) mod tls;
pub(super) mod udp;
