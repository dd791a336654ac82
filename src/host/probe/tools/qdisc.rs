//! A NIC's queueing disciplines, in a form that can be put back.

use std::fmt;

use serde::Deserialize;

use crate::host::machine::{HostError, Machine};

/// The sysctl that decides what the kernel attaches by itself.
pub const DEFAULT: &str = "/proc/sys/net/core/default_qdisc";

/// The handle of whatever the kernel attached by itself.
const AUTOMATIC: &str = "0:";

/// The handle of the root that tuning attaches.
const OURS: &str = "c01e:";

/// A root and, under `mq`, the one kind that all its queues have: `mq 0: over fq_codel`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Qdiscs {
    root: String,
    handle: String,
    leaf: Option<String>,
}

#[derive(Deserialize)]
struct Listed {
    kind: String,
    handle: String,
    #[serde(default)]
    root: bool,
}

impl Qdiscs {
    /// `noqueue` on every queue. Linux refuses to attach it under `mq` by name, so that takes the
    /// default qdisc, which only the first network namespace can set. At the root it does the same.
    pub fn noqueue(under_mq: bool) -> Self {
        let (root, leaf) = if under_mq { ("mq", Some("noqueue")) } else { ("noqueue", None) };
        Self { root: root.to_owned(), handle: OURS.to_owned(), leaf: leaf.map(str::to_owned) }
    }

    /// The kind that packets pass through.
    pub fn kind(&self) -> &str {
        self.leaf.as_deref().unwrap_or(&self.root)
    }

    /// Reads a NIC's qdiscs, unless they carry parameters that somebody chose.
    pub fn read(machine: &dyn Machine, nic: &str) -> Result<Self, HostError> {
        let mut listed: Vec<Listed> =
            super::json(machine, &["tc", "-j", "qdisc", "show", "dev", nic])?;
        listed.retain(|qdisc| !matches!(qdisc.kind.as_str(), "ingress" | "clsact"));
        let (roots, leaves): (Vec<_>, Vec<_>) = listed.into_iter().partition(|qdisc| qdisc.root);
        let Some(root) = roots.into_iter().next() else {
            return Err(HostError::Unsupported("it has no qdisc while it is down".to_owned()));
        };
        let plain = (root.handle == AUTOMATIC || matches!(root.kind.as_str(), "mq" | "noqueue"))
            && leaves.iter().all(|leaf| leaf.handle == AUTOMATIC && leaf.kind == leaves[0].kind);
        if !plain {
            return Err(HostError::Unsupported("its qdiscs were set up by hand".to_owned()));
        }
        // Some kernels do not list a `noqueue` leaf.
        let leaf = leaves.first().map_or("noqueue", |leaf| &leaf.kind).to_owned();
        Ok(Self { leaf: (root.kind == "mq").then_some(leaf), root: root.kind, handle: root.handle })
    }

    /// The inverse of `to_string`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut words = text.split(' ').map(str::to_owned);
        Some(Self { root: words.next()?, handle: words.next()?, leaf: words.nth(1) })
    }

    /// The default qdisc that must be in force while [`Self::commands`] run.
    pub fn needs_default(&self) -> Option<&str> {
        (self.leaf.is_some() || self.handle == AUTOMATIC).then(|| self.kind())
    }

    /// The commands that attach these qdiscs, whatever the NIC has now.
    pub fn commands<'a>(&'a self, nic: &'a str) -> [Vec<&'a str>; 2] {
        let tc =
            |verb, rest: &[&'a str]| [&["tc", "qdisc", verb, "dev", nic, "root"], rest].concat();
        // `replace` keeps a root of the same kind with its leaves, and `del` refuses an automatic
        // one. After a root of another kind, both make the kernel build the leaves afresh.
        let between = tc("replace", &["handle", "c01f:", "noqueue"]);
        if self.handle == AUTOMATIC {
            [between, tc("del", &[])]
        } else {
            [between, tc("replace", &["handle", &self.handle, &self.root])]
        }
    }

    /// Attaches these qdiscs to the NIC.
    pub fn write(&self, machine: &dyn Machine, nic: &str) -> Result<(), HostError> {
        let run = || self.commands(nic).iter().try_for_each(|tc| machine.run(tc).map(drop));
        match self.needs_default().zip(machine.root().read(DEFAULT)) {
            Some((needed, usual)) if needed != usual => {
                machine.write(DEFAULT, needed)?;
                let result = run();
                machine.write(DEFAULT, &usual).and(result)
            }
            _ => run(),
        }
    }
}

impl fmt::Display for Qdiscs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.root, self.handle)?;
        if let Some(leaf) = &self.leaf {
            write!(f, " over {leaf}")?;
        }
        Ok(())
    }
}
