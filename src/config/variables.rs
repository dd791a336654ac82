//! Applies the `CORELANE_` variables, or the command's flags, to a [`Config`].

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use super::setting::{Origin, Setting, Source};
use super::table::{self, Config};
use super::text;
use crate::logging;

/// Not a setting: a process that upgrades passes it to its successor.
pub(crate) const HANDOVER_VARIABLE: &str = "CORELANE_HANDOVER";

/// Applies each value to the setting of its variable, and returns the variables that have taken
/// effect. If a name occurs twice, only the later value is read.
pub(crate) fn apply_variables(
    config: &mut Config,
    given: impl IntoIterator<Item = (OsString, OsString, Origin)>,
) -> Result<Vec<&'static str>, String> {
    let given: BTreeMap<OsString, (OsString, Origin)> =
        given.into_iter().map(|(name, value, origin)| (name, (value, origin))).collect();
    let settings = table::settings();
    let mut applied = Vec::new();
    for (name, (value, origin)) in &given {
        let Some(setting) = settings.iter().find(|setting| setting.variable == name) else {
            report_unknown(&name.to_string_lossy(), &value.to_string_lossy())?;
            continue;
        };
        if let Some(value) = value_to_apply(setting, value, *origin)? {
            config.parse(setting.variable, value, *origin)?;
            applied.push(setting.variable);
        }
    }
    Ok(applied)
}

/// A value without its quotes and white space, or `None` if it counts as unset.
fn value_to_apply<'a>(
    setting: &Setting,
    raw: &'a OsStr,
    origin: Origin,
) -> Result<Option<&'a OsStr>, String> {
    let name = Source { variable: setting.variable, method: setting.method, origin };
    let lossy = raw.to_string_lossy();
    let cleaned = text::clean(&lossy);
    if text::split_comment(&lossy).1.is_some() {
        return Err(format!(
            "{name} accepts no comment after its value: put that on a line of its own"
        ));
    }
    if cleaned.starts_with(['"', '\'']) || cleaned.ends_with(['"', '\'']) {
        return Err(format!("{name} accepts no quote without its pair"));
    }
    if cleaned.is_empty() && setting.is_never_empty {
        return Err(format!("{name} is empty: give it a value, or unset it"));
    }
    if cleaned.is_empty() {
        return Ok(None);
    }
    if let Some(feature) = setting.missing_feature {
        return Err(format!(
            "{name} is set, but this build of corelane lacks the feature `{feature}`"
        ));
    }
    Ok(Some(raw.to_str().map_or(raw, |value| text::clean(value).as_ref())))
}

/// Warns of a `CORELANE_` variable that is no setting. One that is about TLS is an error, since the
/// server would speak plain HTTP, or check less than was meant.
fn report_unknown(name: &str, value: &str) -> Result<(), String> {
    let Some(suffix) = name.strip_prefix("CORELANE_") else { return Ok(()) };
    if name == HANDOVER_VARIABLE || is_from_kubernetes(name, value) {
        return Ok(());
    }
    // A line such as `CORELANE_TLS_KEY:c2VjcmV0=` puts its value into the name.
    let name = match name.split_once(|it: char| !it.is_ascii_alphanumeric() && it != '_') {
        Some((start, _)) => format!("{start} with other characters behind it"),
        None => name.to_owned(),
    };
    if ["TLS", "SSL"].iter().any(|topic| suffix.to_ascii_uppercase().starts_with(topic)) {
        return Err(format!(
            "{name} is not a setting of corelane, so TLS would not be as you meant: unset it. The \
             variables for TLS are CORELANE_TLS_CERT, CORELANE_TLS_KEY and CORELANE_TLS_CLIENT_CA"
        ));
    }
    logging::warn!("{name} is not a setting of corelane, and is ignored");
    Ok(())
}

/// Whether Kubernetes injects this variable for a Service named `corelane` or `corelane-*`.
fn is_from_kubernetes(name: &str, value: &str) -> bool {
    let words: Vec<&str> = name.split('_').collect();
    let is_service = words.windows(2).any(|pair| matches!(pair, ["SERVICE", "HOST" | "PORT"]));
    let is_link = words.windows(3).any(|run| matches!(run, ["PORT", _, "TCP" | "UDP" | "SCTP"]));
    // `CORELANE_PORT=8080` is somebody's attempt at a setting.
    let is_first_port = name.ends_with("_PORT") && value.contains("://");
    is_service || is_link || is_first_port
}
