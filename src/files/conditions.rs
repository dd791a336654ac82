//! The request headers that decide what is sent of a file.

use std::borrow::Cow;
use std::time::SystemTime;

use http::StatusCode;

use super::range::{self, Selection};
use super::resource::{Resource, Variant};

type HeaderText<'a> = Option<Cow<'a, [u8]>>;

#[derive(Default)]
pub(super) struct Conditions<'a> {
    accept_encoding: HeaderText<'a>,
    if_match: HeaderText<'a>,
    if_modified_since: HeaderText<'a>,
    if_none_match: HeaderText<'a>,
    if_range: HeaderText<'a>,
    if_unmodified_since: HeaderText<'a>,
    range: HeaderText<'a>,
}

impl<'a> Conditions<'a> {
    pub(super) fn new(is_get: bool, headers: impl Iterator<Item = (&'a str, &'a [u8])>) -> Self {
        let mut conditions = Self::default();
        for (name, value) in headers {
            let is = |wanted| name.eq_ignore_ascii_case(wanted);
            let header = match name.len() {
                // RFC 9110, 14.2: only GET has ranges.
                5 if is_get && is("range") => &mut conditions.range,
                8 if is("if-match") => &mut conditions.if_match,
                8 if is("if-range") => &mut conditions.if_range,
                13 if is("if-none-match") => &mut conditions.if_none_match,
                15 if is("accept-encoding") => &mut conditions.accept_encoding,
                17 if is("if-modified-since") => &mut conditions.if_modified_since,
                19 if is("if-unmodified-since") => &mut conditions.if_unmodified_since,
                _ => continue,
            };
            // Lines of one name are one list. That makes any other header invalid, as it should.
            match header {
                Some(list) => list.to_mut().extend(b",".iter().chain(value)),
                None => *header = Some(value.into()),
            }
        }
        conditions
    }

    /// The variant that the client likes best, with its coding.
    pub(super) fn choose<'r>(&self, resource: &'r Resource) -> (Option<&'static str>, &'r Variant) {
        let accepted = self.accept_encoding.as_deref().unwrap_or_default();
        let siblings = resource.siblings.iter().rev();
        let weighed = siblings.map(|(coding, variant)| (weight(accepted, coding), coding, variant));
        match weighed.max_by_key(|(weight, ..)| *weight) {
            Some((best @ 1.., coding, variant)) if best >= weight(accepted, "identity") => {
                (Some(coding), variant)
            }
            _ => (None, &resource.plain),
        }
    }

    /// The status of a precondition that does not hold, in the order of RFC 9110, 13.2.2.
    pub(super) fn unmet(&self, variant: &Variant) -> Option<StatusCode> {
        let etag = variant.etag.as_bytes();
        let is_another = match &self.if_match {
            Some(tags) => !items(tags).any(|tag| tag == b"*" || tag == etag),
            None => date(&self.if_unmodified_since).is_some_and(|date| variant.modified > date),
        };
        let is_known = match &self.if_none_match {
            Some(tags) => {
                items(tags).any(|tag| tag == b"*" || tag.strip_prefix(b"W/").unwrap_or(tag) == etag)
            }
            None => date(&self.if_modified_since).is_some_and(|date| variant.modified <= date),
        };
        let failed = is_another.then_some(StatusCode::PRECONDITION_FAILED);
        failed.or(is_known.then_some(StatusCode::NOT_MODIFIED))
    }

    pub(super) fn selection(&self, variant: &Variant) -> Selection {
        let is_same = |validator: &[u8]| {
            validator == variant.etag.as_bytes() || date(&self.if_range) == Some(variant.modified)
        };
        match &self.range {
            Some(header) if self.if_range.as_deref().is_none_or(is_same) => {
                range::select(header, variant.len)
            }
            _ => Selection::Whole,
        }
    }
}

/// A comma within an entity tag splits it too, which is harmless: ours have none.
fn items(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|&byte| byte == b',').map(<[u8]>::trim_ascii)
}

fn date(header: &HeaderText<'_>) -> Option<SystemTime> {
    httpdate::parse_http_date(str::from_utf8(header.as_deref()?).ok()?).ok()
}

/// How much `Accept-Encoding` wants `coding`, in thousandths.
fn weight(accepted: &[u8], coding: &str) -> u16 {
    let mut otherwise = 0;
    for item in items(accepted).filter_map(|item| str::from_utf8(item).ok()) {
        let (name, parameter) = item.split_once(';').unwrap_or((item, "q=1"));
        let number = parameter.trim().strip_prefix(['q', 'Q']).and_then(|it| it.strip_prefix('='));
        let weight = number.and_then(|it| it.parse::<f32>().ok()).unwrap_or(0.0);
        let weight = (weight.clamp(0.0, 1.0) * 1000.0).round() as u16;
        match name.trim_end() {
            "*" => otherwise = weight,
            name if name.eq_ignore_ascii_case(coding) => return weight,
            name if name.eq_ignore_ascii_case("x-gzip") && coding == "gzip" => return weight,
            _ => {}
        }
    }
    otherwise
}
