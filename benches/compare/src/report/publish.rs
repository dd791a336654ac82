//! Putting a run's figures into the README and the manual.
//!
//! A page has a block for each: a line `<!-- compare: REQUEST -->`, and later one `<!-- end -->`.
//! What lies between them is replaced.
//!
//! | request | gives |
//! |---|---|
//! | `machine` | where and how the run was made |
//! | `machine WORKLOAD` | the same, for a workload that can be published by itself |
//! | `losses` | every place where a peer does better |
//! | `ratios WORKLOAD/SERVER/OTHER ...` | those ratios of CPU per request |
//! | `table WORKLOAD` | that workload's table |
//! | `plot NAME CAPTION` | that plot, which is saved in docs/plots |

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::{losses, plots, save, standing, tables};
use crate::binaries::WORKSPACE;
use crate::results::{Figures, Results};

/// Each page, with the path from it to the plots.
const PAGES: [(&str, &str); 3] = [
    ("README.md", "docs/plots"),
    ("docs/benchmark.md", "plots"),
    ("docs/benchmark-figures.md", "plots"),
];
const ALL_TABLES: &str = "benchmark-tables.md";

/// These have blocks of their own, and are part of no summary.
const SEPARATE: [&str; 3] = ["overload", "storm", "one-connection"];

/// It writes nothing unless every block can be filled. A run of [`SEPARATE`] workloads alone fills
/// only the blocks that name them.
pub fn publish(results: &Results) -> Result<()> {
    let failed = results.failures();
    ensure!(failed.is_empty(), "a run with failures is not published: {}", failed.join(", "));
    let root = Path::new(WORKSPACE);
    let plots = plots::all(results)?;
    let is_partial = results.sections.iter().all(|it| SEPARATE.contains(&&*it.workload));
    let is_wanted = |request: &str| {
        !is_partial || request.split(' ').nth(1).is_some_and(|it| results.section(it).is_ok())
    };
    let mut files = Vec::new();
    if !is_partial {
        files.push((format!("docs/{ALL_TABLES}"), tables::document(results, &[])));
    }
    for (page, plots_path) in PAGES {
        let filled = fill_blocks(&fs::read_to_string(root.join(page))?, is_wanted, |request| {
            let Some(plot) = request.strip_prefix("plot ") else { return text(results, request) };
            let (name, caption) = plot.split_once(' ').context("a plot needs a caption")?;
            let plot = plots.iter().find(|(file, _)| file.strip_suffix(".svg") == Some(name));
            let (file, svg) = plot.context("the run does not have that plot")?;
            files.push((format!("docs/plots/{file}"), svg.clone()));
            Ok(format!("![{caption}]({plots_path}/{file})"))
        });
        files.push((page.into(), filled.context(page)?));
    }
    files.iter().try_for_each(|(name, text)| save(root, name, text))?;
    eprintln!("README.md and docs/ now have these figures.");
    Ok(())
}

fn text(results: &Results, request: &str) -> Result<String> {
    Ok(match request.split_whitespace().collect::<Vec<_>>()[..] {
        ["machine"] => {
            format!("{} [All tables]({ALL_TABLES}) are on one page.", tables::machine(results))
        }
        ["machine", workload] => results.section(workload).map(|_| tables::machine(results))?,
        ["losses"] => losses::all(results),
        ["table", workload] => tables::body(results.section(workload)?, &[]),
        ["ratios", ref wanted @ ..] => {
            let rows = wanted.iter().map(|it| ratio(results, it)).collect::<Result<Vec<_>>>()?;
            tables::ratios(&rows)
        }
        _ => bail!("there is no such block"),
    })
}

/// From `WORKLOAD/SERVER/OTHER`.
fn ratio<'a>(results: &'a Results, wanted: &'a str) -> Result<standing::Standing<'a>> {
    let [workload, ours, theirs] = wanted.split('/').collect::<Vec<_>>()[..] else {
        bail!("{wanted} is not WORKLOAD/SERVER/OTHER");
    };
    let section = results.section(workload)?;
    let Figures::Cpu { costs, .. } = &section.figures else {
        bail!("{workload} does not measure CPU per request");
    };
    let ratio = costs.iter().find(|it| it.server == ours).and_then(|it| it.over.get(theirs));
    let ratio = *ratio.with_context(|| format!("the run does not have {wanted}"))?;
    Ok(standing::Standing { section, ours, theirs, ratio })
}

fn fill_blocks(
    page: &str,
    is_wanted: impl Fn(&str) -> bool,
    mut content: impl FnMut(&str) -> Result<String>,
) -> Result<String> {
    const START: &str = "<!-- compare:";
    const END: &str = "<!-- end -->";
    let (mut filled, mut rest) = (String::new(), page);
    while let Some((before, block)) = rest.split_once(START) {
        let (request, block) = block.split_once("-->").context("a comment does not end")?;
        let name = || format!("the block `{}`", request.trim());
        let (old, after) = block
            .split_once(END)
            .filter(|(old, _)| !old.contains(START))
            .with_context(|| format!("{} lacks {END}", name()))?;
        let text = match request.trim() {
            request if is_wanted(request) => content(request).with_context(name)?,
            _ => old.to_owned(),
        };
        filled += &format!("{before}{START}{request}-->\n\n{}\n\n{END}", text.trim());
        rest = after;
    }
    Ok(filled + rest)
}

#[cfg(test)]
mod tests {
    use super::fill_blocks;

    #[test]
    fn only_the_inside_of_a_block_changes() {
        let fill =
            |page: &str| fill_blocks(page, |it| it != "kept", |request| Ok(request.to_uppercase()));
        let filled = fill("a\n<!-- compare: b -->\nold\n<!-- end -->\nc\n").unwrap();
        assert_eq!(filled, "a\n<!-- compare: b -->\n\nB\n\n<!-- end -->\nc\n");
        assert_eq!(fill(&filled).unwrap(), filled);
        let kept = "<!-- compare: kept -->\n\nold\n\n<!-- end -->";
        assert_eq!(fill(kept).unwrap(), kept);
        assert!(fill("<!-- compare: a -->\nprose\n<!-- compare: b -->\n<!-- end -->").is_err());
    }
}
