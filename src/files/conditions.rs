//! The request headers that decide what is sent of a file.

use std::borrow::Cow;
use std::time::SystemTime;

use http::StatusCode;

use super::range::{self, Selection};
use super::resource::{Resource, Variant};
use crate::message::{preferred, weighted};

type HeaderText<'a> = Option<Cow<'a, [u8]>>;

#[derive(Default)]
pub(super) struct Conditions<'a> {
    accept: HeaderText<'a>,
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
                6 if is("accept") => &mut conditions.accept,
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

    pub(super) fn accepts_coding(&self) -> bool {
        self.accept_encoding.is_some()
    }

    /// Whether `Accept` names `text/html`, as it does when a browser opens a page. Scripts, images
    /// and `fetch` accept it only through `*/*`.
    pub(super) fn is_for_page(&self) -> bool {
        let mut accepted = weighted(self.accept.as_deref().unwrap_or_default());
        accepted.any(|(name, weight)| name.eq_ignore_ascii_case("text/html") && weight > 0)
    }

    /// The variant that the client's `Accept-Encoding` prefers.
    pub(super) fn choose<'r>(&self, resource: &'r Resource) -> &'r Variant {
        let accepted = self.accept_encoding.as_deref().unwrap_or_default();
        let offers = resource.siblings.iter().filter_map(|it| Some((it.coding?, it)));
        preferred(accepted, offers).unwrap_or(&resource.plain)
    }

    /// The status of a precondition that does not hold, in the order of RFC 9110, 13.2.2.
    pub(super) fn unmet(&self, variant: &Variant) -> Option<StatusCode> {
        let etag = variant.etag.as_deref().map(str::as_bytes);
        let is_another = match &self.if_match {
            Some(tags) => !items(tags).any(|tag| tag == b"*" || Some(tag) == etag),
            None => match (&variant.modified, date(&self.if_unmodified_since)) {
                (Some(modified), Some(date)) => modified.time > date,
                _ => false,
            },
        };
        let is_known = match &self.if_none_match {
            Some(tags) => {
                items(tags).any(|tag| tag == b"*" || tag.strip_prefix(b"W/").or(Some(tag)) == etag)
            }
            // A later date proves nothing: a rollback puts an older file in the place of a newer.
            None => is_date_of(&self.if_modified_since, variant),
        };
        if is_another {
            Some(StatusCode::PRECONDITION_FAILED)
        } else if is_known {
            Some(StatusCode::NOT_MODIFIED)
        } else {
            None
        }
    }

    /// The part of the variant that `Range` and `If-Range` ask for.
    pub(super) fn selection(&self, variant: &Variant) -> Selection {
        let is_same = |validator: &[u8]| {
            variant.etag.as_ref().is_some_and(|etag| validator == etag.as_bytes())
                || is_date_of(&self.if_range, variant)
        };
        match &self.range {
            Some(header) if self.if_range.as_deref().is_none_or(is_same) => {
                range::select(header, variant.len())
            }
            _ => Selection::Whole,
        }
    }
}

/// The items of a list. A comma within an entity tag splits that too, which is harmless: the
/// server's own tags have none.
fn items(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|&byte| byte == b',').map(<[u8]>::trim_ascii)
}

fn date(header: &HeaderText<'_>) -> Option<SystemTime> {
    httpdate::parse_http_date(str::from_utf8(header.as_deref()?).ok()?).ok()
}

/// Whether `header` is exactly the variant's `Last-Modified`.
fn is_date_of(header: &HeaderText<'_>, variant: &Variant) -> bool {
    variant.modified.as_ref().is_some_and(|modified| date(header) == Some(modified.time))
}
