//! Every setting: its variable, type, default, check and help, and how a value is read from text.
//!
//! To add a setting, add a row to [`table`] and a method to `Server`. The row of a limit makes its
//! method too. The variable, the command's flag and the check at the start come from the row, and a
//! test asks for a line in docs/configuration.md.

mod address;
mod choices;
mod generate;
mod kinds;
mod setting;
mod table;
mod text;
mod variables;

pub(crate) use address::Address;
pub use choices::{Backend, Steering};
pub(crate) use generate::set;
pub(crate) use kinds::{MAX_WORKERS, parse_header_name, parse_proxy};
pub use setting::Setting;
pub(crate) use setting::{Origin, Source};
pub(crate) use table::{Config, Sources};
pub use table::{Limits, settings};
pub use text::{clean, is_off};
pub(crate) use text::{refusal, split_comment};
pub(crate) use variables::{HANDOVER_VARIABLE, apply_variables};
