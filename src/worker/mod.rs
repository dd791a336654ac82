//! A worker's loop: its connections, their timers, and what the workers of a server share.
//!
//! Start with `event_loop`, which takes a backend's events, and `slot`, which acts on those of one
//! connection.

mod balancer;
mod control;
mod cut_guard;
mod delivery;
mod event_loop;
mod grace;
mod half_closed;
mod held_back;
mod holding;
mod idle;
mod in_line;
mod lag;
mod newcomers;
mod orphans;
mod pressure;
#[cfg_attr(not(feature = "http3"), path = "no_quic.rs")]
mod quic;
mod quic_quota;
mod release;
mod rescuer;
mod reserve;
mod resources;
mod served_address;
mod slot;
mod timers;
mod warnings;

pub(crate) use balancer::{Balancer, BalancerHandle};
pub(crate) use control::{Control, Order};
#[cfg(all(test, feature = "tokio"))]
pub(crate) use event_loop::ACCEPT_RETRY;
pub(crate) use event_loop::{EventLoop, Intake};
pub(crate) use quic::QuicPorts;
pub(crate) use quic_quota::ConnectionQuota;
pub(crate) use rescuer::{Rescue, Rescuer, Watched};
pub(crate) use reserve::{Reserve, ReserveUse};
pub(crate) use resources::Resources;
pub(crate) use served_address::{QuicAddress, ServedAddress, Steered};
