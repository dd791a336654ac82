//! A worker's loop: its connections, their timers, and what the workers of a server share.
//!
//! Start with `event_loop`, which takes a backend's events, and `slot`, which acts on those of one
//! connection.

mod balancer;
mod control;
mod cut_guard;
mod delivery;
mod endpoint;
mod event_loop;
mod half_closed;
mod orphans;
mod release;
mod rescuer;
mod reserve;
mod resources;
mod slot;
mod timers;
mod warnings;

pub(crate) use balancer::{Balancer, Membership};
pub(crate) use control::{Control, Order};
pub(crate) use endpoint::{Endpoint, Steered};
#[cfg(all(test, feature = "tokio"))]
pub(crate) use event_loop::ACCEPT_RETRY;
pub(crate) use event_loop::{Options, Worker};
pub(crate) use rescuer::{Rescue, Rescuer, Watched};
pub(crate) use reserve::{Reserve, ReserveUse};
pub(crate) use resources::Resources;
