//! Results as files: JSON, Markdown tables and SVG plots.

mod bars;
mod canvas;
mod lines;
mod losses;
mod plots;
mod publish;
mod standing;
mod tables;

use std::fs;
use std::os::unix::fs::lchown;
use std::path::Path;

use anyhow::{Context, Result};

use crate::results::Results;

pub use publish::publish;
pub use tables::{document, standings, table};

pub fn write(results: &Results, against: &[String], folder: &Path) -> Result<()> {
    save(folder, "results.json", &serde_json::to_string_pretty(results)?)?;
    save(folder, "results.md", &document(results, against))?;
    plots::all(results)?.iter().try_for_each(|(name, svg)| save(folder, name, svg))
}

/// Under sudo, what this creates belongs to the user who called it.
pub fn save(folder: &Path, name: &str, text: &str) -> Result<()> {
    let path = folder.join(name);
    let is_new = |it: &&Path| !it.as_os_str().is_empty() && !it.exists();
    let created: Vec<&Path> = path.ancestors().take_while(is_new).collect();
    let id = |name| std::env::var(name).ok()?.parse().ok();
    fs::create_dir_all(folder)
        .and_then(|()| fs::write(&path, text))
        .and_then(|()| created.iter().try_for_each(|it| lchown(it, id("SUDO_UID"), id("SUDO_GID"))))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Three significant digits, or all before the point, with commas between thousands.
fn figure(value: f64) -> String {
    match value {
        ..9.995 => format!("{value:.2}"),
        ..99.95 => format!("{value:.1}"),
        _ => whole(value),
    }
}

fn whole(value: f64) -> String {
    indicatif::HumanCount(value.round() as u64).to_string()
}

#[cfg(test)]
mod tests {
    #[test]
    fn figures_keep_three_digits() {
        let shown = [0.456, 9.996, 12.34, 123.4, 12345.6].map(super::figure);
        assert_eq!(shown, ["0.46", "10.0", "12.3", "123", "12,346"]);
    }
}
