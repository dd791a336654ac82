//! `corelane tune`.
//!
//! `inspect` reads a host into a `Host`, and `plan` turns that into a `Plan` without
//! touching anything. `apply` and `revert` act, and keep the journal.

mod access;
mod apply;
mod inspect;
mod journal;
mod key;
mod lock;
mod options;
mod plan;
mod render;
mod revert;
mod shell;
mod step;

pub use apply::{Event, Totals, apply, reapply};
pub use inspect::{Host, inspect};
pub use journal::{PATH as JOURNAL, saved_options};
pub use key::Key;
pub use options::{Options, Profile};
pub use plan::{Plan, Setting, Skipped, Slice, plan};
pub use revert::revert;
pub use step::{Step, Tier};
