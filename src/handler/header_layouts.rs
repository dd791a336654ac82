//! Makes the `HeaderMap` of a head by cloning one that has the same names.
//!
//! A kind of client sends the same names in the same order again and again. Cloning a map and
//! putting in the values that differ spares parsing, allocating and hashing each name.

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::message::Headers;

/// How many layouts a worker keeps. A new one replaces the one that has its place.
const PLACES: usize = 64;
/// The map of a head that has more headers than this is always built anew.
const MOST_HEADERS: usize = 40;

/// The headers that describe a kind of client or of request, and so mostly have the same value.
///
/// A layout keeps no other value. Comparing a request's with it would take a time that tells of
/// another request's secret.
const IMPERSONAL: [&str; 17] = [
    "accept",
    "accept-encoding",
    "accept-language",
    "cache-control",
    "connection",
    "host",
    "priority",
    "sec-ch-ua",
    "sec-ch-ua-mobile",
    "sec-ch-ua-platform",
    "sec-fetch-dest",
    "sec-fetch-mode",
    "sec-fetch-site",
    "sec-fetch-user",
    "upgrade-insecure-requests",
    "user-agent",
    "x-forwarded-proto",
];

#[derive(Default)]
pub(super) struct HeaderLayouts {
    /// Empty until the first head.
    places: Vec<Place>,
    /// The place of the head before, which is tried first.
    latest: usize,
}

#[derive(Default)]
struct Place {
    /// The fingerprint of the latest head that has found no layout here.
    missed: u64,
    layout: Option<Layout>,
}

struct Layout {
    fingerprint: u64,
    /// Each name occurs once.
    headers: Box<[Known]>,
    /// The same names, with empty values but for the [`IMPERSONAL`] ones.
    map: HeaderMap,
}

struct Known {
    /// As the client spells it.
    name: Box<[u8]>,
    /// The name and the map's value, as a line of HTTP/1.1.
    line: Box<[u8]>,
}

impl HeaderLayouts {
    /// Returns the map of `headers`, if their names have come before. `copy` makes its values.
    #[inline(never)]
    pub(super) fn build(
        &mut self,
        headers: Headers<'_>,
        copy: impl Fn(&[u8]) -> Option<HeaderValue>,
    ) -> Option<HeaderMap> {
        let latest = self.places.get(self.latest).and_then(|place| place.layout.as_ref());
        (latest.and_then(|layout| layout.fill(headers.clone(), &copy)))
            .or_else(|| self.find(headers.clone())?.fill(headers, &copy))
    }

    fn find(&mut self, headers: Headers<'_>) -> Option<&Layout> {
        self.places.resize_with(PLACES, Place::default);
        let fingerprint = fingerprint(headers.clone());
        self.latest = (fingerprint >> 32) as usize % PLACES;
        let place = &mut self.places[self.latest];
        let is_known = |layout: &Layout| layout.fingerprint == fingerprint;
        // Names that come only once are not worth a layout.
        if !place.layout.as_ref().is_some_and(is_known)
            && std::mem::replace(&mut place.missed, fingerprint) == fingerprint
        {
            place.layout = Some(Layout::new(fingerprint, headers));
        }
        place.layout.as_ref().filter(|layout| is_known(layout))
    }
}

impl Layout {
    /// Too many headers, or a repeated name, give a layout without names, which matches none of them.
    #[cold]
    fn new(fingerprint: u64, headers: Headers<'_>) -> Self {
        let names: Vec<_> = headers.clone().map(|(name, _)| name).collect();
        let map: HeaderMap = headers.take(MOST_HEADERS).filter_map(entry_to_keep).collect();
        // The `http` crate does not promise the order in which a map gives its names.
        let is_usable = map.keys_len() == names.len()
            && map.keys().zip(&names).all(|(key, name)| name.eq_ignore_ascii_case(key.as_ref()));
        if !is_usable {
            return Self { fingerprint, headers: Box::default(), map: HeaderMap::new() };
        }
        let headers = names.into_iter().zip(map.values()).map(|(name, value)| Known {
            name: name.into(),
            line: [name, b": ", value.as_bytes(), b"\r\n"].concat().into(),
        });
        Self { fingerprint, headers: headers.collect(), map }
    }

    /// Returns the map of `headers`, if they have this layout's names.
    fn fill(
        &self,
        mut headers: Headers<'_>,
        copy: impl Fn(&[u8]) -> Option<HeaderValue>,
    ) -> Option<HeaderMap> {
        let mut values = [None; MOST_HEADERS];
        for (known, value) in self.headers.iter().zip(&mut values) {
            if !headers.skip_line(&known.line) {
                *value = Some(headers.next().filter(|(name, _)| **name == *known.name)?.1);
            }
        }
        if headers.next().is_some() {
            return None;
        }
        let mut map = self.map.clone();
        for (kept, value) in map.values_mut().zip(&values) {
            if let Some(value) = value.filter(|value| *value != kept.as_bytes()) {
                *kept = copy(value)?;
            }
        }
        Some(map)
    }
}

fn entry_to_keep((name, value): (&[u8], &[u8])) -> Option<(HeaderName, HeaderValue)> {
    match IMPERSONAL.iter().find(|known| known.as_bytes().eq_ignore_ascii_case(name)) {
        // The clones of a static name need no counting.
        Some(known) => Some((HeaderName::from_static(known), HeaderValue::from_bytes(value).ok()?)),
        None => Some((HeaderName::from_bytes(name).ok()?, HeaderValue::from_static(""))),
    }
}

/// Tells most lists of names apart. Two that it confuses cost time, and no more.
#[inline]
fn fingerprint(headers: Headers<'_>) -> u64 {
    headers.fold(0, |hash: u64, (name, _)| {
        let first = name.first().copied().unwrap_or_default();
        (hash ^ ((name.len() as u64) << 8 | u64::from(first))).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build(layouts: &mut HeaderLayouts, headers: &[(&str, &str)]) -> Option<HeaderMap> {
        let lines = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n"));
        let lines = lines.collect::<String>() + "\r\n";
        layouts.build(Headers::in_lines(lines.as_bytes()), |it| HeaderValue::from_bytes(it).ok())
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
    fn a_value_that_is_kept_gives_way_to_any_other_and_is_never_a_secret() {
        let layouts = &mut HeaderLayouts::default();
        build(layouts, &[("User-Agent", "first"), ("Cookie", "a")]);
        for agent in ["second", "Second", "second one", "", "second"] {
            let map = build(layouts, &[("User-Agent", agent), ("Cookie", "b")]).unwrap();
            assert_eq!([&map["user-agent"], &map["cookie"]], [agent, "b"]);
        }
        let layout = layouts.places.iter().find_map(|place| place.layout.as_ref()).unwrap();
        assert_eq!([&layout.map["user-agent"], &layout.map["cookie"]], ["second", ""]);
    }

    #[test]
    fn a_head_with_more_or_fewer_headers_does_not_get_the_latest_layout() {
        let layouts = &mut HeaderLayouts::default();
        let headers = [("Host", "a"), ("Accept", "b"), ("Cookie", "c")];
        for other in [&headers[..1], &headers[..]] {
            build(layouts, &headers[..2]);
            assert!(build(layouts, &headers[..2]).is_some());
            assert_eq!(build(layouts, other), None);
        }
    }

    #[test]
    fn the_host_of_an_absolute_target_replaces_one_that_is_kept() {
        let layouts = &mut HeaderLayouts::default();
        build(layouts, &[("Host", "a")]);
        build(layouts, &[("Host", "a")]);
        let headers = Headers::Lines { lines: b"Host: a\r\n\r\n", at: 0, authority: Some(b"b") };
        let map = layouts.build(headers, |it| HeaderValue::from_bytes(it).ok()).unwrap();
        assert_eq!(map["host"], "b");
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
