//! Who wins each workload.

use crate::results::{Cost, Figures, Results, Section, Spread};
use crate::servers::Side;

/// One of corelane's servers beside another server, in one workload.
pub struct Standing<'a> {
    pub section: &'a Section,
    pub ours: &'a str,
    pub theirs: &'a str,
    pub ratio: Spread,
}

impl Standing<'_> {
    /// It is a win or a loss only if every round agrees.
    pub fn verdict(&self) -> &'static str {
        match self.ratio {
            Spread { high: ..1.0, .. } => "wins",
            Spread { low: 1.0.., .. } => "loses",
            _ => "too close",
        }
    }
}

/// Each of corelane's servers beside the cheapest peer. A floor is not a server, and is left out.
pub fn all(results: &Results) -> Vec<Standing<'_>> {
    let mut standings = Vec::new();
    for section in &results.sections {
        let Figures::Cpu { costs, .. } = &section.figures else { continue };
        let Some(best) = ranked(costs).into_iter().find(|it| it.side == Side::Peer) else {
            continue;
        };
        standings.extend(costs.iter().filter(|it| it.side == Side::Corelane).filter_map(|it| {
            let ratio = *it.over.get(&best.server)?;
            Some(Standing { section, ours: &it.server, theirs: &best.server, ratio })
        }));
    }
    standings
}

/// The cheapest first. Ratios decide, because they are steadier than times.
pub fn ranked(costs: &[Cost]) -> Vec<&Cost> {
    let key = |cost: &Cost| cost.over.values().map(|ratio| ratio.median.ln()).sum::<f64>();
    let mut costs: Vec<_> = costs.iter().collect();
    costs.sort_by(|a, b| key(a).total_cmp(&key(b)));
    costs
}
