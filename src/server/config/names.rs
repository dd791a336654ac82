//! What an error calls a setting: the variable that gave its value, or else the builder's method.

use std::collections::BTreeSet;

use super::env;
use crate::server::builder::Server;

/// Names the settings of one server. Each is identified by its variable.
#[derive(Clone, Default)]
pub(crate) struct SettingNames {
    /// The variables whose values the server has.
    in_force: BTreeSet<String>,
}

impl SettingNames {
    pub(crate) fn new(server: &Server) -> Self {
        // A method that was called after `with_env` may have replaced a variable's value. Applying
        // the variable again then changes the settings.
        let settings = format!("{server:?}");
        let mut in_force = BTreeSet::new();
        for (name, value) in &server.variables {
            let mut again = server.clone();
            if env::apply(&mut again, name, value).is_ok() && format!("{again:?}") == settings {
                in_force.insert(name.clone());
            }
        }
        Self { in_force }
    }

    /// `variable` itself if it has set the value, and otherwise its method, such as `Server::cpus`.
    pub(crate) fn of(&self, variable: &str) -> String {
        if self.in_force.contains(variable) {
            return variable.to_owned();
        }
        let owner = if env::is_limit(variable) { "Limits" } else { "Server" };
        format!("{owner}::{}", variable.trim_start_matches(env::PREFIX).to_ascii_lowercase())
    }

    /// Chooses the wording for an operator who has set `variable`, or that for a programmer.
    pub(crate) fn wording<'a>(
        &self,
        variable: &str,
        operator: &'a str,
        programmer: &'a str,
    ) -> &'a str {
        if self.in_force.contains(variable) { operator } else { programmer }
    }
}
