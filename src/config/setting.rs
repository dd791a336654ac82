//! What is known about a setting besides its value: its description, and who set it.

use std::fmt;

/// One row of the table, as the command's flags and the manual need it.
#[derive(Clone, Debug)]
pub struct Setting {
    /// Such as `CORELANE_MAX_BODY`.
    pub variable: &'static str,
    /// Such as `Limits::max_body`.
    pub method: &'static str,
    /// What the setting does, in one paragraph.
    pub help: &'static str,
    /// The kind of value in one word, such as `SIZE`.
    pub kind: &'static str,
    /// The values that it takes, as a phrase.
    pub accepted: String,
    /// The default, spelt as the variable would be. Some settings have no value by default.
    pub default: Option<&'static str>,
    /// Whether an empty variable is an error, where otherwise it counts as unset.
    pub(super) is_never_empty: bool,
    /// The feature that the setting needs, if this build lacks it.
    pub missing_feature: Option<&'static str>,
}

impl Setting {
    /// The command's flag, without its dashes: `max-body` for `CORELANE_MAX_BODY`.
    pub fn flag(&self) -> String {
        flag(self.variable)
    }

    /// Marks a setting that must not be turned off by a template that has lost its value.
    pub(super) fn never_empty(self) -> Self {
        Self { is_never_empty: true, ..self }
    }

    pub(super) fn needs(self, feature: &'static str, is_built: bool) -> Self {
        Self { missing_feature: (!is_built).then_some(feature), ..self }
    }

    /// Marks a setting whose method does not have the name of its field.
    pub(super) fn set_by(self, method: &'static str) -> Self {
        Self { method, ..self }
    }
}

fn flag(variable: &str) -> String {
    variable.trim_start_matches("CORELANE_").to_ascii_lowercase().replace('_', "-")
}

/// Who gave a setting its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Default,
    Method,
    Variable,
    Flag,
}

/// Where one setting's value comes from. `Display` gives the name by which the user has set it:
/// `CORELANE_CPUS`, `--cpus` or `Server::cpus`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Source {
    pub(crate) variable: &'static str,
    pub(crate) method: &'static str,
    pub(crate) origin: Origin,
}

impl Source {
    pub(crate) fn is_default(self) -> bool {
        self.origin == Origin::Default
    }

    /// This setting, named in the same way as `other`, for a message that advises on both.
    pub(crate) fn named_like(self, other: Self) -> Self {
        Self { origin: other.origin, ..self }
    }

    /// Chooses between a value's spelling in a variable or flag, and its spelling in Rust.
    pub(crate) fn spell<'a>(self, as_text: &'a str, as_code: &'a str) -> &'a str {
        match self.origin {
            Origin::Variable | Origin::Flag => as_text,
            Origin::Default | Origin::Method => as_code,
        }
    }

    /// How the user would give this setting a value: `CORELANE_PIN=off` or `Server::pin(false)`.
    pub(crate) fn set_to(self, as_text: &str, as_code: &str) -> String {
        self.spell(&format!("{self}={as_text}"), &format!("{self}({as_code})")).to_owned()
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.origin {
            Origin::Default | Origin::Method => f.write_str(self.method),
            Origin::Variable => f.write_str(self.variable),
            Origin::Flag => write!(f, "--{}", flag(self.variable)),
        }
    }
}
