//! A file's name only ever descends, and a range is bytes of the file that were asked for.
//!
//! An input is a byte that chooses the file's length, and a path or a `Range` header.

#![no_main]

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use corelane::internal::files::{Selection, decode, select};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [len, text @ ..] = input else { return };
    if let Some(name) = str::from_utf8(text).ok().and_then(decode) {
        assert!(!name.contains(&0));
        for part in Path::new(OsStr::from_bytes(&name)).components() {
            assert!(matches!(part, Component::Normal(_)), "{part:?} does not descend");
        }
        let segments = |bytes: &[u8]| bytes.split(|&byte| byte == b'/').count();
        assert_eq!(segments(&name), segments(text), "an escape has made a slash");
    }

    if let Selection::Part(part) = select(text, u64::MAX - u64::from(*len)) {
        assert!(part.start < part.end && part.end <= u64::MAX - u64::from(*len));
    }
    let len = u64::from(*len);
    let selected = match select(text, len) {
        Selection::Whole => return,
        Selection::Part(part) => vec![part],
        Selection::Parts(parts) => parts,
        Selection::Unsatisfiable => Vec::new(),
    };
    let specs = str::from_utf8(&text["bytes=".len()..]).unwrap().split(',');
    let specs: Vec<_> = specs.filter_map(|spec| spec.trim_ascii().split_once('-')).collect();
    assert!(selected.iter().all(|part| part.start < part.end && part.end <= len));
    for at in 0..len {
        // Every number that could have a say is exact in a float.
        let number = |digits: &str| digits.parse::<f64>().unwrap_or(f64::INFINITY);
        let is_wanted = specs.iter().any(|&(first, last)| match first {
            "" => (len - at) as f64 <= number(last),
            _ => (number(first)..=number(last)).contains(&(at as f64)),
        });
        let times_sent = selected.iter().filter(|part| part.contains(&at)).count();
        assert_eq!(times_sent, usize::from(is_wanted), "byte {at} of {len}");
    }
});
