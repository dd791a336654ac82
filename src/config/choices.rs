//! The values of the settings that choose between alternatives.

use std::fmt;

/// How workers talk to the kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// io_uring where it works. Otherwise epoll, and the log says why.
    #[default]
    Auto,
    /// epoll, which works everywhere.
    Epoll,
    /// io_uring, which needs Linux 6.1. Where it does not work, the start fails.
    IoUring,
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Auto => "auto",
            Self::Epoll => "epoll",
            Self::IoUring => "io_uring",
        })
    }
}

/// How a new connection finds its worker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Steering {
    /// [`Cpu`](Self::Cpu) if every worker's CPU receives packets for the address, else
    /// [`Off`](Self::Off). The server looks at the host again every five seconds, and the log
    /// gives each decision with its reason.
    #[default]
    Auto,
    /// A connection goes to the worker that is pinned to the CPU that received it.
    Cpu,
    /// A connection goes to a worker that has the fewest connections. Without
    /// [`balance`](crate::Server::balance), the kernel chooses by a hash of the addresses.
    Off,
}
