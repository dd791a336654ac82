//! `corelane tune`.
//!
//! `inspect` reads a host into a `Host`, and `plan` turns that into a `Plan` without
//! touching anything. `apply` and `revert` act, and keep the journal.

mod access;
mod apply;
mod config;
mod events;
mod host;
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

pub use apply::{apply, reapply, set_paused};
pub use config::{Config, PATH as CONFIG};
pub use events::{Event, Totals};
pub use host::Host;
pub use inspect::inspect;
pub use journal::{PATH as JOURNAL, Saved, saved};
pub use key::Key;
pub use options::{Options, Profile};
pub(super) use plan::{ENA_QUEUE_CURE, lacks_ena_queues};
pub use plan::{Plan, Setting, Skipped, Slice, plan};
pub use render::{plan_to_json, plan_to_text, setting_to_json};
pub use revert::revert;
pub use shell::plan_to_shell;
pub(super) use step::GAINS_NOTE;
pub use step::{Step, Tier};
