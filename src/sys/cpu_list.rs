//! Reads the kernel's spelling of a list of CPUs.

use std::collections::BTreeSet;

/// Linux cannot be built for more CPUs than this.
const MAX_CPUS: usize = 8192;

/// Parses a list such as `0-3,8` or `1,0`, and keeps its order.
///
/// # Errors
///
/// The list is empty, names a CPU twice, or has a part that is not a CPU or a rising range.
pub fn parse_cpu_list(text: &str) -> Result<Vec<usize>, String> {
    if text.trim().is_empty() {
        return Err("the CPU list is empty; write one such as 0-3,8".to_owned());
    }
    let mut cpus = Vec::new();
    let mut seen = BTreeSet::new();
    for part in text.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let (first, last) = (parse_cpu(first, part)?, parse_cpu(last, part)?);
        if first > last {
            return Err(format!("the range {first}-{last} is reversed; write {last}-{first}"));
        }
        for cpu in first..=last {
            if !seen.insert(cpu) {
                return Err(format!("CPU {cpu} is listed twice"));
            }
            cpus.push(cpu);
        }
    }
    Ok(cpus)
}

fn parse_cpu(number: &str, part: &str) -> Result<usize, String> {
    let number = number.trim();
    if number.is_empty() || !number.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(format!("{part:?} is neither a CPU number nor a range such as 0-3"));
    }
    number
        .parse()
        .ok()
        .filter(|&cpu| cpu < MAX_CPUS)
        .ok_or_else(|| format!("there is no CPU {number}: Linux numbers them below {MAX_CPUS}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bad_list_is_refused_with_its_cause() {
        for (text, cause) in [
            (" ", "empty"),
            ("0,", "neither"),
            ("-1", "neither"),
            ("+1", "neither"),
            ("1-2-3", "neither"),
            ("3-1", "reversed"),
            ("0-3,2", "CPU 2 is listed twice"),
            ("0-8192", "no CPU 8192"),
            ("99999999999999999999999", "no CPU"),
        ] {
            let error = parse_cpu_list(text).unwrap_err();
            assert!(error.contains(cause), "{text:?}: {error}");
        }
    }
}
