//! The `bidder` example's route, in axum, with the same code for the auction.

#[path = "../../../../examples/bidder/auction.rs"]
mod auction;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwap;
use auction::{BidRequest, Campaign};
use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use tokio::net::TcpListener;
use tower_http::compression::CompressionLayer;
use tower_http::decompression::RequestDecompressionLayer;
use tower_http::timeout::TimeoutLayer;

const DEADLINE: Duration = Duration::from_millis(50);
const VERSION: HeaderName = HeaderName::from_static("x-openrtb-version");

struct Bidder {
    campaigns: ArcSwap<Vec<Campaign>>,
    bids: AtomicU64,
    no_bids: AtomicU64,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::io::Result<()> {
    let table = match std::env::var_os("BIDDER_CAMPAIGNS") {
        Some(path) => std::fs::read_to_string(path)?,
        None => include_str!("../../../../examples/bidder/campaigns.json").into(),
    };
    let campaigns = ArcSwap::from_pointee(serde_json::from_str(&table)?);
    let bidder = Bidder { campaigns, bids: AtomicU64::new(0), no_bids: AtomicU64::new(0) };
    // As one stack, the layers share one boxed service.
    let layers = (
        CompressionLayer::new(),
        RequestDecompressionLayer::new(),
        TimeoutLayer::with_status_code(StatusCode::NO_CONTENT, DEADLINE),
    );
    let router = Router::new().route("/bid", post(answer).layer(layers));
    let service = router.with_state(&*Box::leak(Box::new(bidder))).into_make_service();
    axum::serve(TcpListener::from_std(corelane_peers::listen()?)?, service).await
}

async fn answer(State(bidder): State<&'static Bidder>, body: Bytes) -> Response {
    // As corelane does, it checks the whole body for UTF-8 at once, which is faster.
    let parse = |text| serde_json::from_str::<BidRequest<'_>>(text).ok();
    let Some(request) = str::from_utf8(&body).ok().and_then(parse) else {
        return StatusCode::BAD_REQUEST.into_response();
    };
    // hyper does not say when a request arrived, so only a hopeless `tmax` can be told.
    let is_hopeless = request.tmax.is_some_and(|tmax| (1..10).contains(&tmax));
    let campaigns = bidder.campaigns.load();
    let Some(response) = request.bid(&campaigns).filter(|_| !is_hopeless) else {
        bidder.no_bids.fetch_add(1, Relaxed);
        return StatusCode::NO_CONTENT.into_response();
    };
    bidder.bids.fetch_add(1, Relaxed);
    ([(VERSION, HeaderValue::from_static("2.5"))], Json(response)).into_response()
}
