//! The values of settings.

mod address;
mod choices;

pub(crate) use address::Address;
pub use choices::{Backend, Steering};
