//! Makes the `HeaderMap` of a long head by cloning one that has the same names.
//!
//! A kind of client sends the same names in the same order again and again. Cloning a map and
//! putting in the values spares parsing, allocating and hashing each name.

use std::ops::Range;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::sys;

/// How many layouts a worker keeps. A new one replaces the one that has its place.
const PLACES: usize = 64;
/// The map of a head that has more headers than this is always built anew.
const MOST_HEADERS: usize = 40;

#[derive(Default)]
pub(super) struct HeaderLayouts {
    /// Empty until the first long head.
    places: Vec<Place>,
}

#[derive(Default)]
struct Place {
    /// The fingerprint of the latest head that has found no layout here.
    missed: u64,
    layout: Option<Layout>,
}

/// It holds names only, so that no request can see a value of another.
struct Layout {
    fingerprint: u64,
    /// The names as the client spells them. Each occurs once.
    names: Box<[Box<[u8]>]>,
    /// The same names, with empty values.
    map: HeaderMap,
}

/// A header's name, and where its value lies in the head.
pub(super) type Header<'a> = (&'a [u8], Range<usize>);

impl HeaderLayouts {
    /// Returns the map of `headers`, if their names have come before. Its values share `raw`.
    #[inline(never)]
    pub(super) fn build<'a>(
        &mut self,
        headers: impl Iterator<Item = Header<'a>>,
        raw: &Bytes,
    ) -> Option<HeaderMap> {
        let mut list = [const { (b"".as_slice(), 0..0) }; MOST_HEADERS];
        let mut count = 0;
        for header in headers {
            *list.get_mut(count)? = header;
            count += 1;
        }
        let headers = &list[..count];
        let mut map = self.find(headers)?.map.clone();
        for (value, (_, range)) in map.values_mut().zip(headers) {
            *value = sys::header_value(raw.slice(range.clone()))?;
        }
        Some(map)
    }

    #[inline]
    fn find(&mut self, headers: &[Header<'_>]) -> Option<&Layout> {
        self.places.resize_with(PLACES, Place::default);
        let fingerprint = fingerprint(headers);
        let place = &mut self.places[(fingerprint >> 32) as usize % PLACES];
        let is_known = place.layout.as_ref().is_some_and(|it| it.fingerprint == fingerprint);
        // Names that come only once are not worth a layout.
        if !is_known && std::mem::replace(&mut place.missed, fingerprint) == fingerprint {
            place.layout = Some(Layout::new(fingerprint, headers));
        }
        let names = headers.iter().map(|(name, _)| *name);
        place.layout.as_ref().filter(|layout| layout.names.iter().map(Box::as_ref).eq(names))
    }
}

impl Layout {
    /// Headers in which a name is repeated get a layout without names, which matches none of them.
    #[cold]
    fn new(fingerprint: u64, headers: &[Header<'_>]) -> Self {
        let map: HeaderMap = (headers.iter())
            .filter_map(|(name, _)| HeaderName::from_bytes(name).ok())
            .map(|name| (name, HeaderValue::from_static("")))
            .collect();
        // The `http` crate does not promise the order in which a map gives its names.
        let is_usable = map.keys_len() == headers.len()
            && (map.keys().zip(headers))
                .all(|(key, (name, _))| name.eq_ignore_ascii_case(key.as_ref()));
        if !is_usable {
            return Self { fingerprint, names: Box::default(), map: HeaderMap::new() };
        }
        Self { fingerprint, names: headers.iter().map(|&(name, _)| name.into()).collect(), map }
    }
}

/// Tells most lists of names apart. Two that it confuses cost time, and no more.
#[inline]
fn fingerprint(headers: &[Header<'_>]) -> u64 {
    headers.iter().fold(0, |hash: u64, (name, _)| {
        let first = name.first().copied().unwrap_or_default();
        (hash ^ ((name.len() as u64) << 8 | u64::from(first))).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build(layouts: &mut HeaderLayouts, headers: &[(&str, &str)]) -> Option<HeaderMap> {
        let raw: String = headers.iter().map(|(_, value)| *value).collect();
        let mut end = 0;
        let ranges = headers.iter().map(|(name, value)| {
            end += value.len();
            (name.as_bytes(), end - value.len()..end)
        });
        layouts.build(ranges, &raw.into())
    }

    #[test]
    fn names_that_come_again_get_their_own_values() {
        let layouts = &mut HeaderLayouts::default();
        assert_eq!(build(layouts, &[("Cookie", "a"), ("X-Id", "1")]), None);
        for (cookie, id) in [("b", "22"), ("", "3")] {
            let map = build(layouts, &[("Cookie", cookie), ("X-Id", id)]).unwrap();
            assert_eq!(map.len(), 2);
            assert_eq!([&map["cookie"], &map["x-id"]], [cookie, id]);
        }
    }

    #[test]
    fn other_names_with_the_same_fingerprint_are_not_confused() {
        let layouts = &mut HeaderLayouts::default();
        build(layouts, &[("X-User", "a")]);
        assert!(build(layouts, &[("X-User", "a")]).is_some());
        assert_eq!(build(layouts, &[("X-Role", "admin")]), None);
    }

    #[test]
    fn repeated_names_and_long_lists_are_left_to_the_caller() {
        let layouts = &mut HeaderLayouts::default();
        let names: Vec<_> = (0..=MOST_HEADERS).map(|index| format!("x-{index}")).collect();
        let long: Vec<_> = names.iter().map(|name| (name.as_str(), "v")).collect();
        for _ in 0..3 {
            assert_eq!(build(layouts, &[("Via", "a"), ("via", "b")]), None);
            assert_eq!(build(layouts, &long), None);
        }
    }
}
