//! ethtool's reports, from both its netlink and its older ioctl code.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::host::machine::{HostError, Machine};

/// A family of settings, with one option to show it and one to change it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Group {
    /// How many queues there are.
    Channels,
    /// How many packets a queue holds.
    Rings,
    /// How long an interrupt is held back.
    Coalesce,
    /// Offloads.
    Features,
}

impl Group {
    /// The options that show and change it.
    pub fn options(self) -> (&'static str, &'static str) {
        match self {
            Self::Channels => ("-l", "-L"),
            Self::Rings => ("-g", "-G"),
            Self::Coalesce => ("-c", "-C"),
            Self::Features => ("-k", "-K"),
        }
    }
}

/// One group's settings, under the names that change them. What a driver lacks is left out.
#[derive(Clone, Debug, Default)]
pub struct GroupValues {
    /// The present values.
    pub current: BTreeMap<String, String>,
    maximum: BTreeMap<String, String>,
}

impl GroupValues {
    pub(in crate::host) fn read(
        machine: &dyn Machine,
        nic: &str,
        group: Group,
    ) -> Result<Self, HostError> {
        machine.run(&["ethtool", group.options().0, nic]).map(|text| Self::parse(&text))
    }

    fn parse(text: &str) -> Self {
        let mut report = Self::default();
        let mut maximums = false;
        for (label, value) in text.lines().filter_map(|line| line.split_once(':')) {
            let name = match label.trim() {
                "Pre-set maximums" | "Current hardware settings" => {
                    maximums = label.starts_with("Pre-set");
                    continue;
                }
                "generic-receive-offload" => "gro".to_owned(),
                label => label.to_ascii_lowercase().replace(' ', "-"),
            };
            let word = value.split_whitespace().next();
            if let Some(word) = word.filter(|&word| word != "n/a" && !value.contains("[fixed]")) {
                let values = if maximums { &mut report.maximum } else { &mut report.current };
                values.insert(name, word.to_owned());
            }
        }
        report
    }

    /// The present value of a count and its maximum. The ioctl code prints 0 for "none".
    pub fn range(&self, name: &str) -> Option<(usize, usize)> {
        let number = |values: &BTreeMap<_, String>| {
            values.get(name)?.parse().ok().filter(|&count| count > 0)
        };
        number(&self.current).zip(number(&self.maximum))
    }
}

/// The driver's counters, from `ethtool -S`.
pub fn statistics(machine: &dyn Machine, nic: &str) -> Result<BTreeMap<String, u64>, HostError> {
    let text = machine.run(&["ethtool", "-S", nic])?;
    let counter = |line: &str| {
        let (name, value) = line.rsplit_once(':')?;
        Some((name.trim().to_owned(), value.trim().parse().ok()?))
    };
    Ok(text.lines().filter_map(counter).collect())
}
