//! The threads of a running server, and the supervisor that watches and ends them.

pub(super) mod admin;
pub(super) mod busy_poll;
pub(super) mod event;
mod gate;
pub(super) mod health;
mod hook;
pub(super) mod latch;
pub(super) mod resources;
pub(super) mod shutdown_handle;
pub(super) mod signals;
mod stall_watch;
pub(super) mod supervisor;
pub(super) mod systemd;
pub(super) mod threads;
pub(super) mod worker_main;
