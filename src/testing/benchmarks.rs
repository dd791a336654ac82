//! Routing and reply writing by themselves, for the benchmarks.

use std::fmt;
use std::time::SystemTime;

use http::Method;

use crate::buffer::Output;
use crate::handler::{Draft, Error, PlainOutput, Reply, Sent};
use crate::proto::h1;
use crate::router::{Router, Routes};

/// A router, ready for look-ups.
pub struct RouteTable(Routes);

impl RouteTable {
    /// # Panics
    ///
    /// If the routes are not valid.
    pub fn new(router: Router) -> Self {
        Self(router.into_routes().unwrap_or_else(|error| panic!("{error}")))
    }

    /// Whether a `GET` for `path` finds a handler of the user's.
    #[inline]
    pub fn has(&self, path: &str) -> bool {
        self.0.find_path(&Method::GET, path.as_bytes()).kind.decodes()
    }
}

impl fmt::Debug for RouteTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RouteTable").finish_non_exhaustive()
    }
}

/// A function that lets `finish` write a reply, and returns its length on the wire.
pub fn write_reply(finish: impl Fn(Reply<'_>) -> Result<Sent, Error>) -> impl FnMut() -> usize {
    let (mut draft, mut out) = (Draft::default(), Output::default());
    draft.set_date(SystemTime::now());
    let heads = h1::plain_heads(draft.head.date, &mut out);
    move || {
        out.clear();
        draft.begin();
        let plain = PlainOutput { heads: &heads, buffer: &mut out.buffer };
        Reply::lend(&mut draft, Some(plain), &finish).map_or(0, |_| out.len())
    }
}
