//! What doctor is asked about.

use crate::host::tune::{Options, Saved};

/// What to examine.
#[derive(Clone, Debug, Default)]
pub struct Target {
    /// NICs by name or bus address. None means those that were tuned, or all that are up.
    pub nics: Vec<String>,
    /// The workers' CPUs. None means those of the process.
    pub cpus: Vec<usize>,
    /// The server whose limits and sandbox count. `None` means this process.
    pub pid: Option<u32>,
}

impl Target {
    /// The options to judge by: the saved ones or else the defaults, with these NICs and CPUs.
    pub(super) fn options(&self, saved: Option<&Saved>) -> Options {
        let mut options = saved.map(|saved| saved.options.clone()).unwrap_or_default();
        if !self.nics.is_empty() {
            options.nics = self.nics.clone();
            options.saved = false;
        }
        if !self.cpus.is_empty() {
            options.cpus = self.cpus.clone();
            options.saved = false;
        }
        options
    }
}
