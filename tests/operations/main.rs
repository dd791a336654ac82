//! A server as an operator meets it: health, metrics, logs, signals, upgrades and systemd.

#[path = "../common/mod.rs"]
mod common;

mod access_log;
mod admin;
mod load;
mod proxy;
mod service;
mod settings;
mod shutdown;
mod stderr;
mod systemd;
mod unix;
mod upgrade;
