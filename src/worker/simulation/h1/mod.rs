//! Clients that speak HTTP/1.1.

mod replies;
pub(super) mod script;
pub(super) mod verdict;
