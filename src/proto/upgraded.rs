//! An HTTP/1.1 connection after a 101, which carries a tunnel and nothing else.

use std::task::{Poll, Waker};

use crate::handler::{Tunnel, TunnelContext};
use crate::service::ConnContext;
use crate::state::Wakeup;

pub(super) struct Upgraded {
    pub(super) tunnel: Box<dyn Tunnel>,
    /// Made when the tunnel first needs a waker.
    wakeup: Option<Box<Wakeup>>,
}

impl Upgraded {
    pub(super) fn new(tunnel: Box<dyn Tunnel>) -> Self {
        Self { tunnel, wakeup: None }
    }

    /// Ready when the tunnel has ended.
    #[inline(always)]
    pub(super) fn advance(
        &mut self,
        input: &mut &mut [u8],
        ended: bool,
        context: &mut ConnContext<'_>,
    ) -> Poll<()> {
        let Self { tunnel, wakeup } = self;
        let (worker, token) = (context.worker, context.token);
        let context = &mut TunnelContext { worker, out: context.out, room: context.room };
        if wakeup.is_none() && !tunnel.needs_waker() {
            let poll = tunnel.advance(input, ended, Waker::noop(), context);
            if poll.is_ready() || !tunnel.needs_waker() {
                return poll;
            }
        }
        let new = || Box::new(Wakeup::new(&worker.wakes, token));
        let end = wakeup.get_or_insert_with(new).run(&worker.budget, |waker| {
            tunnel.advance(input, ended, waker, context).is_ready().then_some(())
        });
        end.map_or(Poll::Pending, Poll::Ready)
    }
}
