//! A connection that has left HTTP/1.1 for another protocol.

use std::task::Waker;

use super::wake::Wakeup;
use super::{Ending, Link, Shared};
use crate::router::Routes;
use crate::sys::Time;

/// How an HTTP/2 client begins, as far as it takes to tell it from an HTTP/1.1 one.
pub(super) const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n";

/// All that a protocol works with, for the length of one call.
#[cfg_attr(not(feature = "http2"), allow(dead_code))]
pub(crate) struct Turn<'a, 'input, 'link> {
    /// It consumes from the front. The rest comes again, and in time stops the reading.
    pub(crate) input: &'a mut &'input [u8],
    /// No more input will come.
    pub(crate) ended: bool,
    /// Deadlines up to this have passed. A later one has not, whatever the clock says: the input
    /// that meets it may be waiting in the socket.
    pub(crate) expired: Time,
    pub(crate) waker: &'a Waker,
    pub(crate) routes: &'a Routes,
    pub(crate) shared: &'a mut Shared,
    pub(crate) link: &'a mut Link<'link>,
}

pub(crate) trait Protocol {
    /// Does all that can be done now, and says how the connection ends if it does.
    ///
    /// It is called when there is input, when a full link has room again, when the waker is woken,
    /// when the deadline has passed and when draining begins.
    fn advance(&mut self, turn: &mut Turn<'_, '_, '_>) -> Option<Ending>;

    fn deadline(&self) -> Time;

    /// The peer is taking output that was made earlier, so it cannot yet answer what came later.
    fn note_peer_is_reading(&mut self, now: Time);
}

/// Makes the protocol of a connection that switches now.
pub(crate) type Opener = Box<dyn FnOnce(&Shared) -> Box<dyn Protocol>>;

pub(super) struct Switched {
    pub(super) protocol: Box<dyn Protocol>,
    pub(super) wakeup: Wakeup,
    pub(super) expired: Time,
}
