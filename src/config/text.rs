//! The rules that hold for the text of every value: quotes, comments, and what an error may repeat.

use std::fmt::Display;

const ON: [&str; 5] = ["on", "true", "1", "yes", "enabled"];
const OFF: [&str; 6] = ["off", "false", "0", "no", "none", "disabled"];

/// Drops the white space around a value, and one pair of quotes.
///
/// A file with Windows line ends leaves a CR, and `docker --env-file` passes quotes on.
pub fn clean(value: &str) -> &str {
    let value = value.trim();
    unquote(value).unwrap_or(value).trim()
}

fn unquote(value: &str) -> Option<&str> {
    ['"', '\''].into_iter().find_map(|quote| value.strip_prefix(quote)?.strip_suffix(quote))
}

/// Splits a value from the comment behind it, which systemd and `docker --env-file` pass on.
///
/// A comment starts at a `#` or `;` that begins or ends a word. systemd turns `"a" # b` into
/// `a# b`. A value that is all in quotes has no comment.
pub(crate) fn split_comment(value: &str) -> (&str, Option<&str>) {
    let value = value.trim();
    if unquote(value).is_some_and(|inner| !inner.contains(&value[..1])) {
        return (value, None);
    }
    let is_word_edge = |neighbour: Option<char>| {
        neighbour.is_none_or(|it| it.is_whitespace() || it == '"' || it == '\'')
    };
    let start = value.match_indices(['#', ';']).map(|(at, _)| at).find(|&at| {
        is_word_edge(value[..at].chars().next_back())
            || is_word_edge(value[at + 1..].chars().next())
    });
    start.map_or((value, None), |at| (&value[..at], Some(&value[at..])))
}

pub(super) fn is_any_of(value: &str, words: &[&str]) -> bool {
    words.iter().any(|word| word.eq_ignore_ascii_case(value))
}

pub(super) fn is_on(value: &str) -> bool {
    is_any_of(value, &ON)
}

/// Whether a value is a word for "off".
pub fn is_off(value: &str) -> bool {
    is_any_of(value, &OFF)
}

/// The error for a value that a setting cannot read.
///
/// Such a value may be a secret that was meant for another variable. So it is repeated only if it
/// looks like a number, a size, a time or an IP address.
pub(crate) fn refusal(setting: impl Display, value: &str, accepted: &str) -> String {
    let letters = value.bytes().filter(u8::is_ascii_alphabetic).count();
    let is_harmless = value.len() <= 24
        && letters <= 3
        && value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b" .,:/-".contains(&byte))
        && value.split(|it: char| !it.is_ascii_alphanumeric()).all(|word| word.len() <= 5);
    if is_harmless {
        format!("{setting} is {value:?}, but it accepts {accepted}")
    } else {
        format!("{setting} is not valid: it accepts {accepted}")
    }
}
