//! The kernel's two spellings of a set of CPUs: lists (`0-3,8`) and hexadecimal masks.

pub use crate::sys::parse_cpu_list;

/// Writes CPUs in their given order, with each rising run as a range: `0-3,8`.
pub fn format_cpu_list(cpus: &[usize]) -> String {
    let runs = cpus.chunk_by(|a, b| a.checked_add(1) == Some(*b)).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}

/// Parses a mask such as `00000001,000000fe`.
pub(in crate::host) fn parse_mask(text: &str) -> Option<Vec<usize>> {
    let mut cpus = Vec::new();
    for (index, group) in text.trim().rsplit(',').enumerate() {
        let bits = u32::from_str_radix(group, 16).ok()?;
        cpus.extend((0..32).filter(|bit| bits >> bit & 1 == 1).map(|bit| index * 32 + bit));
    }
    Some(cpus)
}

/// Writes a mask in groups of 32 CPUs, with room for at least `width` CPUs.
#[cfg(feature = "cli")]
pub(in crate::host) fn format_mask(cpus: &[usize], width: usize) -> String {
    let width = cpus.iter().map(|cpu| cpu + 1).fold(width.max(1), usize::max);
    let mut groups = vec![0u32; width.div_ceil(32)];
    for cpu in cpus {
        groups[cpu / 32] |= 1 << (cpu % 32);
    }
    groups.iter().rev().map(|group| format!("{group:08x}")).collect::<Vec<_>>().join(",")
}

/// CPUs in a sentence: `CPU 3`, `CPUs 0-3` or `no CPU`.
pub(in crate::host) fn name_cpus(cpus: &[usize]) -> String {
    match cpus {
        [] => "no CPU".to_owned(),
        [cpu] => format!("CPU {cpu}"),
        _ => format!("CPUs {}", format_cpu_list(cpus)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn list_keeps_its_order() {
        assert_eq!(parse_cpu_list("8, 0-3\n").unwrap(), [8, 0, 1, 2, 3]);
        assert_eq!(format_cpu_list(&[8, 0, 1, 2, 3, 5, 4]), "8,0-3,5,4");
    }

    #[test]
    #[cfg(feature = "cli")]
    fn mask_has_a_group_for_each_32_cpus() {
        assert_eq!(format_mask(&[1, 32, 64], 96), "00000001,00000001,00000002");
        assert_eq!(format_mask(&[], 33), "00000000,00000000");
        assert_eq!(parse_mask("1,00000001,00000002\n").unwrap(), [1, 32, 64]);
    }
}
