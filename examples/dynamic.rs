//! A router that is built at run time: 1,000 prefixes, from `/route0` to `/route999`.
//!
//! Each answers for every path under it, and counts its calls over all workers. The answer is
//! JSON, or an HTML page if `Accept` prefers that. `/` lists the prefixes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use corelane::{Error, Reply, Request, Router, Sent, Server, ServerError};
use maud::{DOCTYPE, Markup, html};
use serde::Serialize;

struct Route {
    prefix: String,
    calls: AtomicU64,
}

#[derive(Serialize)]
struct Call<'a> {
    route: &'a str,
    /// What follows the prefix, percent-decoded.
    rest: &'a str,
    calls: u64,
}

fn main() -> Result<(), ServerError> {
    env_logger::Builder::new().parse_filters(&corelane::log_filter()?).init();

    let route = |n| Arc::new(Route { prefix: format!("/route{n}"), calls: AtomicU64::new(0) });
    let routes: Arc<[_]> = (0..1000).map(route).collect();
    Server::from_env()?.handle_signals().upgrade_on_signal().serve(move |_worker| {
        let listed = Arc::clone(&routes);
        let mut router = Router::new().get("/", move |req, reply| index(&listed, req, reply));
        for route in routes.iter() {
            let (bare, below) = (Arc::clone(route), Arc::clone(route));
            let group = Router::new()
                .get("/", move |req, reply| bare.answer("", req, reply))
                .get("/{*rest}", move |req, reply| below.answer(&req.param("rest")?, req, reply));
            router = router.nest(&route.prefix, group);
        }
        router.wrap(|req, reply, next| next.run(req, reply.header("Vary", "Accept")))
    })
}

impl Route {
    fn answer(&self, rest: &str, req: &Request<'_>, reply: Reply<'_>) -> Result<Sent, Error> {
        let calls = self.calls.fetch_add(1, Ordering::Relaxed) + 1;
        if !prefers_html(req) {
            return reply.json(&Call { route: &self.prefix, rest, calls });
        }
        page(reply, &self.prefix, html! { p { "Call " (calls) ", for " code { (rest) } } })
    }
}

fn index(routes: &[Arc<Route>], req: &Request<'_>, reply: Reply<'_>) -> Result<Sent, Error> {
    let prefixes = routes.iter().map(|route| &route.prefix);
    if !prefers_html(req) {
        return reply.json(&prefixes.collect::<Vec<_>>());
    }
    page(reply, "Routes", html! { ul { @for it in prefixes { li { a href=(it) { (it) } } } } })
}

/// The template escapes all that is put into it.
fn page(reply: Reply<'_>, title: &str, content: Markup) -> Result<Sent, Error> {
    let page = html! {
        (DOCTYPE)
        html lang="en" { head { title { (title) } } body { h1 { (title) } (content) } }
    };
    reply.header("Content-Type", "text/html; charset=utf-8").text(page.into_string())
}

fn prefers_html(req: &Request<'_>) -> bool {
    let accept = req.header("accept").unwrap_or("");
    weight(accept, ["text/html", "text/*"]) > weight(accept, ["application/json", "application/*"])
}

/// The `q` of the most specific range that `accept` has for a type (RFC 9110, 12.5.1).
fn weight(accept: &str, ranges: [&str; 2]) -> f32 {
    let find = |range: &str| {
        accept.split(',').find_map(|item| {
            let mut parts = item.split(';').map(str::trim);
            parts.next().filter(|name| name.eq_ignore_ascii_case(range))?;
            let q = parts.find_map(|part| part.strip_prefix(['q', 'Q'])?.strip_prefix('='));
            q.unwrap_or("1").parse().ok()
        })
    };
    ranges.into_iter().chain(["*/*"]).find_map(find).unwrap_or(0.0)
}
