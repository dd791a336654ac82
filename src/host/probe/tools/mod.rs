//! What other programs say about a host, as data.

pub mod ethtool;
pub mod irqbalance_unit;
pub mod netfilter;
pub mod qdisc;
pub mod routing;

use serde::de::DeserializeOwned;

use crate::host::machine::{HostError, Machine};

/// Runs a command of iproute2's that prints a JSON array.
fn json<T: DeserializeOwned>(machine: &dyn Machine, command: &[&str]) -> Result<Vec<T>, HostError> {
    let output = machine.run(command)?;
    if output.trim().is_empty() {
        return Ok(Vec::new());
    }
    serde_json::from_str(&output).map_err(|error| {
        HostError::Failed(format!("cannot read the output of `{}`: {error}", command.join(" ")))
    })
}
