//! `RUST_LOG`, read as people write it.

use log::LevelFilter;

use super::error::ServerError;
use crate::config::{clean, refusal, split_comment};

const ACCEPTED: &str = "a level (off, error, warn, info, debug or trace) and MODULE=LEVEL, with \
                        commas between";

/// The names that other loggers have for each level.
const OTHER_NAMES: [(LevelFilter, &[&str]); 6] = [
    (LevelFilter::Off, &["none", "quiet", "silent"]),
    (LevelFilter::Error, &["err", "errors", "crit", "critical", "fatal"]),
    (LevelFilter::Warn, &["warning", "warnings"]),
    (LevelFilter::Info, &["notice", "information"]),
    (LevelFilter::Debug, &["verbose"]),
    (LevelFilter::Trace, &["all"]),
];

/// The filter in `RUST_LOG`, in the spelling of env_logger and of tracing's `EnvFilter`. It is
/// `info` if the variable is unset or empty.
///
/// Those loggers take a word that they do not know for the name of a module, and then log nothing.
/// This drops quotes and a comment, and translates levels such as `warning`.
///
/// ```
/// env_logger::Builder::new().parse_filters(&corelane::log_filter()?).init();
/// # Ok::<(), corelane::ServerError>(())
/// ```
///
/// # Errors
///
/// A level is unknown, or the value is one plain word that is no level.
pub fn log_filter() -> Result<String, ServerError> {
    let value = std::env::var_os("RUST_LOG").unwrap_or_default();
    let value = value.to_string_lossy();
    normalize(&value).ok_or_else(|| ServerError::config(refusal("RUST_LOG", &value, ACCEPTED)))
}

fn normalize(value: &str) -> Option<String> {
    let value = clean(split_comment(value).0);
    // tracing's filters on spans have a grammar of their own.
    if value.contains('[') {
        return Some(value.to_owned());
    }
    // env_logger keeps only the lines that match what follows a slash.
    let (directives, pattern) = value.split_at(value.find('/').unwrap_or(value.len()));
    let directives: Vec<&str> =
        directives.split(',').map(str::trim).filter(|directive| !directive.is_empty()).collect();
    match directives[..] {
        [] => return Some(format!("info{pattern}")),
        [word] if is_misspelt_level(word) => return None,
        _ => {}
    }
    let directives: Option<Vec<String>> = directives.into_iter().map(normalize_directive).collect();
    Some(directives?.join(",") + pattern)
}

/// Whether a word that stands alone is more likely meant as a level than as a module.
fn is_misspelt_level(word: &str) -> bool {
    level(word).is_none() && word != "corelane" && !word.contains(['=', ':', '_'])
}

/// Spells `LEVEL`, `MODULE` or `MODULE=LEVEL` as loggers know it.
fn normalize_directive(directive: &str) -> Option<String> {
    match directive.split_once('=') {
        Some((name, word)) => Some(format!("{}={}", module(name.trim())?, level(clean(word))?)),
        None => level(directive).or_else(|| module(directive).map(str::to_owned)),
    }
}

fn level(word: &str) -> Option<String> {
    let word = word.to_ascii_lowercase();
    let translated = OTHER_NAMES.iter().find(|(_, names)| names.contains(&&*word));
    let level: LevelFilter = translated.map(|&(level, _)| level).or_else(|| word.parse().ok())?;
    Some(level.as_str().to_ascii_lowercase())
}

fn module(name: &str) -> Option<&str> {
    let is_allowed = |it: char| it.is_alphanumeric() || "_:-.".contains(it);
    (!name.is_empty() && name.chars().all(is_allowed)).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::normalize;

    #[test]
    fn filter_is_read_as_it_was_meant() {
        for (written, meant) in [
            ("", "info"),
            ("\"\"", "info"),
            ("'Debug'\r", "debug"),
            ("WARNING", "warn"),
            ("\"info\" # or debug", "info"),
            ("info# or debug", "info"),
            ("\"warning, corelane::server = verbose\"", "warn,corelane::server=debug"),
            ("corelane", "corelane"),
            ("my_app", "my_app"),
            ("hyper,info/listening", "hyper,info/listening"),
            ("app[request{id=1}]=debug", "app[request{id=1}]=debug"),
        ] {
            assert_eq!(normalize(written).as_deref(), Some(meant), "{written:?}");
        }
    }

    #[test]
    fn filter_that_would_silence_the_log_by_mistake_is_refused() {
        for written in ["inof", "1", "\"info", "corelane=loud", "info debug", "=info", "a=b=info"] {
            assert_eq!(normalize(written), None, "{written:?}");
        }
    }
}
