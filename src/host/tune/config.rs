//! Options as they are written, in flags or in the tuning file.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use toml::Value;

use super::options::{Options, Profile};
use super::step::Step;
use crate::host::probe::cpulist::parse_cpu_list;
use crate::host::probe::root::Root;

/// The tuning file that is read unless another is named.
pub const PATH: &str = "/etc/corelane/tune.toml";

/// Options under their flags' names. An empty list is an option that was not given.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// NICs by name or bus address.
    #[serde(deserialize_with = "words")]
    pub nic: Vec<String>,
    /// The CPUs that take queues.
    #[serde(deserialize_with = "cpus")]
    pub cpus: Vec<usize>,
    /// The steps to start from.
    #[serde(deserialize_with = "profile")]
    pub profile: Option<Profile>,
    /// Steps to start from instead of the profile's.
    #[serde(deserialize_with = "steps")]
    pub only: Vec<Step>,
    /// Steps to add.
    #[serde(deserialize_with = "steps")]
    pub with: Vec<Step>,
    /// Steps to leave out.
    #[serde(deserialize_with = "steps")]
    pub skip: Vec<Step>,
}

impl Config {
    /// Reads the file at `path`, or else the host's own tuning file, which need not exist.
    ///
    /// # Errors
    ///
    /// The file cannot be read, or holds an unknown key or a bad value.
    pub fn load(root: &Root, path: Option<&Path>) -> Result<Self, String> {
        let file = path.map_or(root.path(PATH), Path::to_owned);
        let bytes = match fs::read(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound && path.is_none() => Vec::new(),
            read => read.map_err(|error| format!("cannot read {}: {error}", file.display()))?,
        };
        // This follows a byte order mark, as Windows tools write one.
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        toml::from_str(&text)
            .map_err(|error| format!("{}: {}", file.display(), error.to_string().trim_end()))
    }

    /// Whether no option is given.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The options of these flags, and of `file` wherever the flags say nothing else.
    pub fn over(self, mut file: Self) -> Self {
        // A file's `only` would overrule the flags' profile, and its `skip` the steps they name.
        if self.profile.is_some() {
            file.only.clear();
        }
        file.skip.retain(|step| !self.only.contains(step) && !self.with.contains(step));
        Self {
            nic: given_or(self.nic, file.nic),
            cpus: given_or(self.cpus, file.cpus),
            profile: self.profile.or(file.profile),
            only: given_or(self.only, file.only),
            with: given_or(self.with, file.with),
            skip: given_or(self.skip, file.skip),
        }
    }

    /// What these options come to.
    pub fn options(self) -> Options {
        let profile = self.profile.unwrap_or_default();
        let steps = Options::new(profile, &self.only, &self.with, &self.skip);
        Options { nics: self.nic, cpus: self.cpus, ..steps }
    }
}

fn given_or<T>(flag: Vec<T>, file: Vec<T>) -> Vec<T> {
    if flag.is_empty() { file } else { flag }
}

/// A list, written as an array or, as in a flag, as one text with commas.
fn words<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    let values = match Value::deserialize(input)? {
        Value::Array(values) => values,
        value => vec![value],
    };
    let mut words = Vec::new();
    for value in values {
        match value {
            Value::String(text) => words.extend(text.split(',').map(|word| word.trim().to_owned())),
            Value::Integer(number) => words.push(number.to_string()),
            other => {
                let found = other.type_str();
                return Err(D::Error::custom(format!(
                    "expected a string or an array of strings, not a {found}"
                )));
            }
        }
    }
    words.retain(|word| !word.is_empty());
    Ok(words)
}

/// An empty text, as a template leaves for a missing value, is no profile.
fn profile<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Profile>, D::Error> {
    match String::deserialize(input)?.trim().to_ascii_lowercase().as_str() {
        "" => Ok(None),
        "safe" => Ok(Some(Profile::Safe)),
        "benchmark" => Ok(Some(Profile::Benchmark)),
        other => Err(D::Error::unknown_variant(other, &["safe", "benchmark"])),
    }
}

fn steps<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Step>, D::Error> {
    let parse = |name: &String| name.to_ascii_lowercase().parse().map_err(D::Error::custom);
    words(input)?.iter().map(parse).collect()
}

fn cpus<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<usize>, D::Error> {
    let parts = words(input)?;
    if parts.is_empty() {
        return Ok(Vec::new());
    }
    parse_cpu_list(&parts.join(",")).map_err(D::Error::custom)
}
