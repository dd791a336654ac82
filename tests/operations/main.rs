//! A server as an operator meets it: health, metrics, logs, signals, upgrades and systemd.

#[path = "../common/mod.rs"]
mod common;

mod access_log;
mod admin;
mod balance;
#[cfg(feature = "tokio")]
mod departures;
mod examples;
mod handover;
mod hooks;
#[cfg(feature = "http3")]
mod http3;
mod load;
mod pinning;
mod proxy;
mod seccomp;
mod service;
mod settings;
mod shortage;
mod shutdown;
mod signals;
mod start;
mod stderr;
mod systemd;
mod timeouts;
mod unix;
mod upgrade;
