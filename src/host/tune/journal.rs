//! The values that a host had before tuning. Each is on disk before it is changed.
//!
//! A journal of any release has to open here, and a format that changes gets a new [`VERSION`].

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;

use serde::{Deserialize, Serialize};

use super::key::Key;
use super::options::Options;
use super::plan::SavedLayout;
use crate::host::machine::Machine;
use crate::host::probe::root::Root;

const VERSION: u32 = 1;

pub(super) const FOLDER: &str = "/var/lib/corelane-tune";

/// Where the journal is. The units act only while it exists.
pub const PATH: &str = "/var/lib/corelane-tune/journal.json";

/// An image that holds this file is tuned at its first boot, with the options of the tuning file.
pub(super) const APPLY_AT_BOOT: &str = "/var/lib/corelane-tune/apply-at-boot";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Journal {
    version: u32,
    boot_id: Option<String>,
    /// What to apply again. `revert` clears it first, so that no unit undoes a partial revert.
    pub options: Option<Options>,
    /// `reapply` does nothing until `resume`, `apply` or a reboot.
    #[serde(default)]
    pub paused: bool,
    /// Where the queues were put.
    #[serde(default)]
    pub layout: SavedLayout,
    /// In the order in which they were first seen.
    pub entries: Vec<Entry>,
    /// The folders that had to be made for drop-ins, outermost first.
    pub folders: Vec<String>,
    /// Whether the journal is from an earlier boot. The entries that the reboot undid are dropped.
    #[serde(skip)]
    pub rebooted: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Entry {
    pub key: Key,
    pub original: String,
    pub state: EntryState,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum EntryState {
    /// The value was right already. Unless tuning changes it later, `revert` leaves it alone.
    Untouched,
    /// A change was begun, and failed or was cut short.
    Begun,
    /// Tuning has changed the value, or a reset of the link may have.
    Changed,
    /// The driver turned the change down, in these words.
    Refused(String),
}

/// The tuning that is in force.
#[derive(Clone, Debug)]
pub struct Saved {
    /// The options of the last `apply`.
    pub options: Options,
    /// `tune pause` keeps the timer from restoring it.
    pub paused: bool,
}

/// The tuning of the last `apply`, unless it was reverted.
///
/// # Errors
///
/// There is a journal, but it cannot be read.
pub fn saved(root: &Root) -> Result<Option<Saved>, String> {
    let Some(journal) = Journal::load(root)? else { return Ok(None) };
    Ok(journal.saved_options().map(|options| Saved { options, paused: journal.paused }))
}

fn boot_id(root: &Root) -> Option<String> {
    root.read("/proc/sys/kernel/random/boot_id")
}

impl Journal {
    pub fn new(root: &Root) -> Self {
        Self {
            version: VERSION,
            boot_id: boot_id(root),
            options: None,
            paused: false,
            layout: SavedLayout::default(),
            entries: Vec::new(),
            folders: Vec::new(),
            rebooted: false,
        }
    }

    pub fn load(root: &Root) -> Result<Option<Self>, String> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }

        let path = root.path(PATH);
        let text = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.map_err(|error| format!("cannot read {}: {error}", path.display()))?,
        };
        let damaged = |error| {
            format!(
                "the journal {} is damaged ({error}); repair it, or remove it and reboot",
                path.display()
            )
        };
        let Versioned { version } = serde_json::from_slice(&text).map_err(damaged)?;
        if version != VERSION {
            return Err(format!(
                "the journal {} has version {version}, and this corelane reads version {VERSION}; \
                 use the one that wrote it",
                path.display()
            ));
        }
        let mut journal: Self = serde_json::from_slice(&text).map_err(damaged)?;
        let now = boot_id(root);
        if journal.boot_id != now {
            // The host has set itself up afresh since. Last boot's values would overwrite that.
            journal.entries.retain(|entry| entry.key.survives_reboot());
            journal.folders.retain(|folder| !folder.starts_with("/run"));
            // The experiment that a pause protected has ended with that boot too.
            journal.paused = false;
            journal.boot_id = now;
            journal.rebooted = true;
        }
        Ok(Some(journal))
    }

    /// Returns once the journal would survive a power cut.
    pub fn save(&self, machine: &dyn Machine) -> Result<(), String> {
        let text = serde_json::to_string_pretty(self).map_err(|error| error.to_string())? + "\n";
        if fs::read(machine.root().path(PATH)).is_ok_and(|stored| stored == text.as_bytes()) {
            return Ok(());
        }
        machine.replace(PATH, Some(&text)).map_err(|why| format!("cannot write the journal: {why}"))
    }

    pub fn saved_options(&self) -> Option<Options> {
        self.options.clone().map(|options| Options { saved: true, ..options })
    }

    pub fn state(&self, key: &Key) -> Option<&EntryState> {
        self.entries.iter().find(|entry| entry.key == *key).map(|entry| &entry.state)
    }

    /// Notes a setting's value, unless an earlier one is known.
    pub fn remember(&mut self, key: &Key, original: &str) {
        if self.state(key).is_none() {
            let (key, original) = (key.clone(), original.to_owned());
            self.entries.push(Entry { key, original, state: EntryState::Untouched });
        }
    }

    pub fn mark(&mut self, key: &Key, state: EntryState) {
        if let Some(entry) = self.entries.iter_mut().find(|entry| entry.key == *key) {
            entry.state = state;
        }
    }

    pub fn refused(&self) -> BTreeMap<Key, String> {
        let refusal = |entry: &Entry| match &entry.state {
            EntryState::Refused(why) => Some((entry.key.clone(), why.clone())),
            _ => None,
        };
        self.entries.iter().filter_map(refusal).collect()
    }
}
