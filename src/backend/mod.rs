//! The kernel's side of a worker, behind one trait that is shaped like completions.

mod epoll;
mod interface;
mod listeners;
mod table;
mod uring;
mod write;

pub(crate) use epoll::EpollBackend;
pub(crate) use interface::{
    BusyPoll, BusyWait, IoBackend, IoEvent, KernelBackend, LARGE_SEND, Setup,
};
pub(crate) use listeners::{Accepted, ListenSocket, NewSocket, is_listener_dead};
#[cfg(all(test, feature = "tokio"))]
pub(crate) use table::Table;
pub(crate) use table::{ConnId, FIRST_CAPACITY};
pub(crate) use uring::UringBackend;
pub use uring::probe_io_uring;
