//! OpenRTB 2.5, as far as banners need it, and the choice of a bid. It knows nothing of HTTP.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

/// The currency of all prices here, and OpenRTB's default.
const CURRENCY: &str = "USD";

/// Exchanges send `null` as often as they leave a field out, so all but the ids are options.
#[derive(Deserialize)]
pub struct BidRequest<'a> {
    #[serde(borrow)]
    id: Cow<'a, str>,
    #[serde(borrow)]
    imp: Vec<Impression<'a>>,
    device: Option<Device>,
    /// The currencies that a bid may be in.
    cur: Option<Vec<String>>,
    /// The categories and the advertisers that the publisher blocks.
    bcat: Option<Vec<String>>,
    badv: Option<Vec<String>>,
    /// How many milliseconds the exchange waits.
    pub tmax: Option<u64>,
}

#[derive(Deserialize)]
struct Impression<'a> {
    #[serde(borrow)]
    id: Cow<'a, str>,
    banner: Option<Banner>,
    bidfloor: Option<f64>,
    bidfloorcur: Option<String>,
    pmp: Option<Marketplace>,
}

#[derive(Deserialize)]
struct Banner {
    w: Option<u32>,
    h: Option<u32>,
    format: Option<Vec<Format>>,
}

#[derive(Deserialize, PartialEq)]
struct Format {
    w: Option<u32>,
    h: Option<u32>,
}

#[derive(Deserialize)]
struct Marketplace {
    private_auction: Option<u8>,
}

#[derive(Deserialize)]
struct Device {
    geo: Option<Geo>,
}

#[derive(Deserialize)]
struct Geo {
    country: Option<String>,
}

/// One row of the table.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Campaign {
    id: String,
    /// For a thousand impressions.
    price: f64,
    width: u32,
    height: u32,
    /// In three letters. None stands for all.
    #[serde(default)]
    countries: Vec<String>,
    advertiser: String,
    category: String,
    markup: String,
}

#[derive(Serialize)]
pub struct BidResponse<'a> {
    id: &'a str,
    cur: &'static str,
    seatbid: [SeatBid<'a>; 1],
}

#[derive(Serialize)]
struct SeatBid<'a> {
    bid: Vec<Bid<'a>>,
}

#[derive(Serialize)]
struct Bid<'a> {
    id: &'a str,
    impid: &'a str,
    price: f64,
    adm: &'a str,
    adomain: [&'a str; 1],
    cid: &'a str,
    crid: &'a str,
    cat: [&'a str; 1],
    w: u32,
    h: u32,
}

impl BidRequest<'_> {
    /// Bids on each impression with the campaign that pays most among those that fit it.
    pub fn bid<'a>(&'a self, campaigns: &'a [Campaign]) -> Option<BidResponse<'a>> {
        let currencies = self.cur.as_deref().unwrap_or_default();
        if !currencies.is_empty() && !currencies.iter().any(|currency| currency == CURRENCY) {
            return None;
        }
        let bid_on = |impression: &'a Impression<'_>| {
            let fitting = campaigns.iter().filter(|it| impression.takes(it) && self.allows(it));
            let best = fitting.max_by(|one, other| one.price.total_cmp(&other.price))?;
            Some(best.bid_on(&impression.id))
        };
        let bid: Vec<_> = self.imp.iter().filter(|it| it.is_open()).filter_map(bid_on).collect();
        (!bid.is_empty()).then(|| BidResponse {
            id: &self.id,
            cur: CURRENCY,
            seatbid: [SeatBid { bid }],
        })
    }

    fn allows(&self, campaign: &Campaign) -> bool {
        let country = self.device.as_ref().and_then(|device| device.geo.as_ref()?.country.as_ref());
        let is_wanted = campaign.countries.is_empty()
            || country.is_some_and(|country| campaign.countries.contains(country));
        // A block on IAB7 covers IAB7-39.
        let parent = campaign.category.split('-').next().unwrap_or_default();
        is_wanted
            && !self.bcat.iter().flatten().any(|it| *it == campaign.category || it == parent)
            && !self.badv.iter().flatten().any(|it| it.eq_ignore_ascii_case(&campaign.advertiser))
    }
}

impl Impression<'_> {
    /// Whether anyone may bid, and the floor can be compared with our prices.
    fn is_open(&self) -> bool {
        self.pmp.as_ref().is_none_or(|pmp| pmp.private_auction != Some(1))
            && (self.floor() == 0.0 || self.bidfloorcur.as_ref().is_none_or(|it| it == CURRENCY))
    }

    fn floor(&self) -> f64 {
        self.bidfloor.unwrap_or(0.0)
    }

    fn takes(&self, campaign: &Campaign) -> bool {
        let Some(Banner { w, h, format }) = &self.banner else { return false };
        let size = Format { w: Some(campaign.width), h: Some(campaign.height) };
        let has_size =
            Format { w: *w, h: *h } == size || format.iter().flatten().any(|it| *it == size);
        has_size && campaign.price >= self.floor()
    }
}

impl Campaign {
    fn bid_on<'a>(&'a self, impression: &'a str) -> Bid<'a> {
        Bid {
            id: impression,
            impid: impression,
            price: self.price,
            adm: &self.markup,
            adomain: [&self.advertiser],
            cid: &self.id,
            crid: &self.id,
            cat: [&self.category],
            w: self.width,
            h: self.height,
        }
    }
}
