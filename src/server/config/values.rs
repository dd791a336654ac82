//! Reads the values of settings as people write them.
//!
//! Words and units ignore case. Each parser's error says what the setting accepts.

use std::time::Duration;

const ON: [&str; 5] = ["on", "true", "1", "yes", "enabled"];
const OFF: [&str; 6] = ["off", "false", "0", "no", "none", "disabled"];

/// Words that are meant as a switch, or as a kind, format or level of log, and not as a file's name.
const NOT_FILES: &[&str] = &[
    "y", "n", "enable", "disable", "default", "null", "console", "file", "syslog", "journal",
    "journald", "text", "json", "common", "combined", "info", "debug",
];

/// Drops the white space around a value, and one pair of quotes.
///
/// A file with Windows line ends leaves a CR, and `docker --env-file` passes quotes on.
pub fn clean(value: &str) -> &str {
    let value = value.trim();
    for quote in ['"', '\''] {
        if let Some(inner) = value.strip_prefix(quote).and_then(|rest| rest.strip_suffix(quote)) {
            return inner.trim();
        }
    }
    value
}

pub(super) fn is_any_of(value: &str, words: &[&str]) -> bool {
    words.iter().any(|word| word.eq_ignore_ascii_case(value))
}

pub(super) fn is_on(value: &str) -> bool {
    is_any_of(value, &ON)
}

/// Whether a value is empty, or a word for "off".
pub fn is_off(value: &str) -> bool {
    value.is_empty() || is_any_of(value, &OFF)
}

pub(super) fn one_of<T: Copy, const N: usize>(
    value: &str,
    choices: [(&str, T); N],
) -> Result<T, String> {
    match choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(value)) {
        Some(&(_, choice)) => Ok(choice),
        None => Err(format!("one of {}", choices.map(|(word, _)| word).join(", "))),
    }
}

pub(super) fn switch(value: &str) -> Result<bool, String> {
    if is_on(value) || is_any_of(value, &OFF) { Ok(is_on(value)) } else { Err("on or off".into()) }
}

pub(super) fn count(value: &str) -> Result<usize, String> {
    value.parse().ok().filter(|&count| count > 0).ok_or_else(|| "a whole number from 1 up".into())
}

pub(super) fn time(value: &str) -> Result<Duration, String> {
    let lowercase = value.to_ascii_lowercase();
    let time = humantime::parse_duration(&lowercase)
        .map_err(|_| "a time with its unit, such as 500ms or 10s")?;
    // People write `M` for minutes, and systemd and humantime read it as months.
    if value.split(|it: char| !it.is_alphabetic()).any(|unit| unit == "M") {
        return Err(format!("no unit M, which may mean months: write {lowercase} for minutes"));
    }
    Ok(time)
}

/// A time, or `off` for no limit. Words such as `none` are refused, since they may also mean zero.
pub(super) fn time_limit(value: &str) -> Result<Duration, String> {
    if value.eq_ignore_ascii_case("off") { Ok(Duration::MAX) } else { time(value) }
}

/// A time, which is zero if the setting is off.
pub(super) fn time_or_zero(value: &str) -> Result<Duration, String> {
    if is_off(value) { Ok(Duration::ZERO) } else { time(value) }
}

pub(super) fn size(value: &str) -> Result<usize, String> {
    let accepted = || "a size such as 4096, 64KiB or 8MiB".to_owned();
    let unit = value.trim_start_matches(|it: char| it.is_ascii_digit());
    let number: usize = value[..value.len() - unit.len()].parse().map_err(|_| accepted())?;
    let factor = match &*unit.trim_start().to_ascii_lowercase() {
        "" | "b" => 1,
        "kb" => 1_000,
        "mb" => 1_000_000,
        "gb" => 1_000_000_000,
        "k" | "ki" | "kib" => 1 << 10,
        "m" | "mi" | "mib" => 1 << 20,
        "g" | "gi" | "gib" => 1 << 30,
        _ => return Err(accepted()),
    };
    number.checked_mul(factor).ok_or_else(accepted)
}

pub(super) fn permissions(value: &str) -> Result<u32, String> {
    let digits = value.strip_prefix("0o").unwrap_or(value);
    let mode = u32::from_str_radix(digits, 8).ok().filter(|&mode| mode <= 0o777);
    mode.ok_or_else(|| "octal permissions such as 660".into())
}

/// Where the access log goes, or `None` if it is off.
pub(super) fn log_target(value: &str) -> Result<Option<String>, String> {
    if is_off(value) {
        Ok(None)
    } else if is_any_of(value, &["stdout", "stderr"]) {
        Ok(Some(value.to_ascii_lowercase()))
    } else if is_on(value) || is_any_of(value, NOT_FILES) {
        Err(format!("stdout, stderr, the path of a file (such as ./{value}), or off"))
    } else if value.contains(" #") {
        Err("no comment after its value: put that on a line of its own".into())
    } else if value.starts_with(['"', '\'']) || value.ends_with(['"', '\'']) {
        Err("no quote without its pair".into())
    } else {
        Ok(Some(value.to_owned()))
    }
}
