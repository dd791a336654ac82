//! `corelane tune` and the verdict on steering, on imaginary hosts.

#![cfg(feature = "cli")]

mod apply;
mod command;
mod config;
#[path = "../fixtures/mod.rs"]
mod fixtures;
mod journals;
mod layout;
mod plan;
mod steering;
mod topologies;
