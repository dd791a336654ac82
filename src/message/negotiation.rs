//! What a client accepts, and the coding that is chosen for its response.

/// A `Content-Encoding` that the server can apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(all(feature = "brotli", feature = "gzip", feature = "zstd")), allow(dead_code))]
pub(crate) enum ResponseCoding {
    Zstd,
    Brotli,
    Gzip,
}

impl ResponseCoding {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Zstd => "zstd",
            Self::Brotli => "br",
            Self::Gzip => "gzip",
        }
    }
}

/// What a request to a route that compresses has asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Negotiation {
    /// `None` if the client accepts no coding that the server has.
    pub(crate) coding: Option<ResponseCoding>,
    /// The request asks whether a response with that coding is still current.
    pub(crate) revalidates: bool,
}

/// The offer whose coding an `Accept-Encoding` wants most, unless it prefers none. Among equals,
/// the first wins.
pub(crate) fn preferred<T>(
    accepted: &[u8],
    offers: impl DoubleEndedIterator<Item = (&'static str, T)>,
) -> Option<T> {
    let weighed = offers.rev().map(|(coding, offer)| (weight(accepted, coding), offer));
    let (best, offer) = weighed.max_by_key(|(weight, _)| *weight)?;
    (best > 0 && best >= weight(accepted, "identity")).then_some(offer)
}

/// The items of `Accept` or `Accept-Encoding`, each with its `q` in thousandths.
pub(crate) fn weighted(list: &[u8]) -> impl Iterator<Item = (&str, u16)> {
    list.split(|&byte| byte == b',').filter_map(|item| {
        let mut parts = str::from_utf8(item).ok()?.split(';').map(str::trim);
        let name = parts.next()?;
        let quality = parts.find_map(|it| it.strip_prefix(['q', 'Q'])?.strip_prefix('='));
        let quality = quality.map_or(1.0, |number| number.parse::<f32>().unwrap_or(0.0));
        Some((name, (quality.clamp(0.0, 1.0) * 1000.0).round() as u16))
    })
}

/// How much `Accept-Encoding` wants `coding`, in thousandths.
fn weight(accepted: &[u8], coding: &str) -> u16 {
    let mut otherwise = 0;
    for (name, weight) in weighted(accepted) {
        match name {
            "*" => otherwise = weight,
            name if name.eq_ignore_ascii_case(coding) => return weight,
            name if name.eq_ignore_ascii_case("x-gzip") && coding == "gzip" => return weight,
            _ => {}
        }
    }
    otherwise
}
