//! A real-time bidder: OpenRTB 2.5 at `POST /bid`, as JSON with or without gzip.
//!
//! ```sh
//! CORELANE_ADMIN=9090 cargo run --release --features gzip --example bidder
//! curl --json @examples/bidder/request.json localhost:8080/bid
//! ```
//!
//! A bid is a 200. All else that an exchange can expect is a 204: no campaign fits, the table has
//! not been loaded, or the answer would be late. `BIDDER_CAMPAIGNS` names the table's file, which is
//! loaded again when it changes.

mod auction;
#[cfg(test)]
mod tests;

use std::error::Error as StdError;
use std::fmt::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, fs, thread};

use arc_swap::ArcSwapOption;
use auction::{BidRequest, Campaign};
use corelane::{Error, ErrorKind, Reply, Request, Router, Sent, Server, StatusCode};

/// The time for an answer, from the request's arrival. An exchange may ask for less.
const DEADLINE: Duration = Duration::from_millis(50);
/// Under overload most requests wait nearly this long, and a wait can seem 10 ms shorter than it was.
const LONGEST_WAIT: Duration = Duration::from_millis(25);
/// The time that is kept for the auction and for sending its result.
const RESERVE: Duration = Duration::from_millis(10);
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// What all workers share.
#[derive(Default)]
struct Bidder {
    /// A reload swaps the whole table, so no worker waits for it or sees half of it.
    campaigns: ArcSwapOption<Vec<Campaign>>,
    counts: Mutex<Vec<Arc<Counts>>>,
}

/// One worker's outcomes. The alignment keeps them off the cache lines of other workers.
#[derive(Default)]
#[repr(align(128))]
struct Counts {
    bid: AtomicU64,
    no_bid: AtomicU64,
    shed: AtomicU64,
}

fn main() -> Result<(), Box<dyn StdError>> {
    env_logger::Builder::new().parse_filters(&corelane::log_filter()?).init();

    let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/bidder/campaigns.json");
    let bidder = Arc::new(Bidder::default());
    bidder.follow(env::var_os("BIDDER_CAMPAIGNS").unwrap_or(sample.into()).into());
    let server = bidder.report_to(Server::from_env()?).handle_signals().upgrade_on_signal();
    Ok(server.serve(move |_worker| bidder.router())?)
}

impl Bidder {
    fn router(self: &Arc<Self>) -> Router {
        let (bidder, counts) = (Arc::clone(self), Arc::<Counts>::default());
        self.counts.lock().unwrap().push(Arc::clone(&counts));
        let error_counts = Arc::clone(&counts);
        Router::new()
            .post("/bid", move |req, reply| bidder.answer(req, reply, &counts))
            .max_body(256 << 10)
            // The server sheds a request that has waited longer, before its body is parsed.
            .max_queue_delay(LONGEST_WAIT)
            .compress()
            .handle_error(move |error, reply| match error.kind() {
                ErrorKind::Overloaded => decline(reply, &error_counts.shed),
                _ => reply.text(error.message()),
            })
    }

    fn answer(&self, req: &Request, reply: Reply, counts: &Counts) -> Result<Sent, Error> {
        let request: BidRequest = req.json()?;
        // Some exchanges send a `tmax` of 0 for none.
        let tmax = request.tmax.filter(|&tmax| tmax > 0).map(Duration::from_millis);
        // The server sheds by the wait for the worker, and a body can be slow too.
        if req.received_at().elapsed() + RESERVE > tmax.unwrap_or(DEADLINE).min(DEADLINE) {
            return decline(reply, &counts.shed);
        }
        let campaigns = self.campaigns.load();
        let Some(response) = campaigns.as_deref().and_then(|table| request.bid(table)) else {
            return decline(reply, &counts.no_bid);
        };
        counts.bid.fetch_add(1, Relaxed);
        reply.header("X-OpenRTB-Version", "2.5").json(&response)
    }

    /// Adds the bidder to the server's `/ready` and `/metrics`.
    fn report_to(self: &Arc<Self>, server: Server) -> Server {
        let (for_ready, for_metrics) = (Arc::clone(self), Arc::clone(self));
        server
            .ready_when(move || for_ready.campaigns.load().is_some())
            .extra_metrics(move || for_metrics.metrics())
    }

    fn metrics(&self) -> String {
        let campaigns = self.campaigns.load().as_deref().map_or(0, Vec::len);
        let mut text = format!("# TYPE bidder_campaigns gauge\nbidder_campaigns {campaigns}\n");
        text += "# TYPE bidder_requests_total counter\n";
        let workers = self.counts.lock().unwrap();
        let mut add = |outcome: &str, of: fn(&Counts) -> &AtomicU64| {
            let total: u64 = workers.iter().map(|counts| of(counts).load(Relaxed)).sum();
            let _ = writeln!(text, "bidder_requests_total{{outcome=\"{outcome}\"}} {total}");
        };
        add("bid", |counts| &counts.bid);
        add("no_bid", |counts| &counts.no_bid);
        add("shed", |counts| &counts.shed);
        text
    }

    /// Loads the table now, and whenever its file has changed. A file that is missing or broken
    /// leaves the old table in service.
    fn follow(self: &Arc<Self>, path: PathBuf) {
        let (bidder, mut seen) = (Arc::clone(self), None);
        let mut check = move || {
            // Unlike the time of modification, the time of change is not kept by `cp -p` or a build.
            let version =
                fs::metadata(&path).map(|it| (it.ino(), it.ctime(), it.ctime_nsec())).ok();
            if seen.replace(version) != Some(version) {
                match read_campaigns(&path) {
                    Ok(campaigns) => bidder.campaigns.store(Some(Arc::new(campaigns))),
                    Err(error) => log::error!("cannot load the campaigns in {path:?}: {error}"),
                }
            }
        };
        check();
        thread::spawn(move || {
            loop {
                thread::sleep(RELOAD_INTERVAL);
                check();
            }
        });
    }
}

fn read_campaigns(path: &Path) -> Result<Vec<Campaign>, Box<dyn StdError>> {
    // Windows tools put a byte order mark in front.
    Ok(serde_json::from_str(fs::read_to_string(path)?.trim_start_matches('\u{feff}'))?)
}

fn decline(reply: Reply, count: &AtomicU64) -> Result<Sent, Error> {
    count.fetch_add(1, Relaxed);
    reply.status(StatusCode::NO_CONTENT).empty()
}
