//! What has to hold while the workers run, and when they have finished.

use std::time::Duration;

use super::machine::{Machine, Thread};
use super::scenario::Scenario;
use super::timeline::SLACK;
use crate::simulation::backend::{Network, Wire};
use crate::sys::Time;
use crate::sys::counting_allocator::live_bytes;
use crate::worker::ACCEPT_RETRY;

/// More than any head, with the framing of a chunked body.
const OVERHEAD: usize = 400;

/// What the account may leave out.
const FOR_EACH_WORKER: usize = 16 * 1024;
const FOR_EACH_CONNECTION: usize = 16 * 1024;

/// Holds the account to the allocator. `handlers_before` were alive when the step began.
pub(super) fn check_account(machine: &Machine, handlers_before: usize) {
    // A chunk of output counts by its length, and may have been made in a buffer that had doubled.
    let mut allowed = 2 * machine.threads[0].worker.state().memory.bound().held();
    for Thread { worker, .. } in &machine.threads {
        allowed -= worker.state().memory.own_input();
        allowed += FOR_EACH_WORKER + worker.open_connections() * FOR_EACH_CONNECTION;
        allowed += worker.spare_bytes();
    }
    // An async handler, or the body that it has made, may keep a request's body and its answer.
    // What one has sent as it ended is counted in the next step, when its connection takes it.
    allowed += machine.handlers().max(handlers_before) * 3 * machine.scenario.largest;
    let live = live_bytes().wrapping_sub(machine.live_at_start).cast_signed();
    assert!(live <= allowed.cast_signed(), "{live} bytes are live, and {allowed} accounted for");
}

/// What has to hold between any two turns.
pub(super) fn check_bounds(machine: &Machine) {
    let Scenario { limits, kernel, largest, .. } = &machine.scenario;
    let network = machine.network.borrow();
    let extra = machine.clients.iter().map(|client| client.conversation.extra_output()).max();
    let most_unsent = limits.max_unsent + largest + OVERHEAD + extra.unwrap_or(0);
    for (index, thread) in machine.threads.iter().enumerate() {
        let worker = &thread.worker;
        let open = worker.open_connections();
        assert_eq!(open, worker.backend().open_connections(), "a slot has leaked");
        assert!(open <= limits.max_connections, "there are too many connections");
        for (unsent, keeps_buffer) in worker.unsent() {
            assert!(unsent <= most_unsent, "{unsent} bytes are unsent");
            assert!(!keeps_buffer, "it keeps a buffer");
        }
        // The request in hand, the read-ahead of 16 KiB and the reads that were on their way. A
        // growing buffer may be twice its contents, and half of those may be used up.
        let ahead = 16 * 1024 + 4 * kernel.buffer_size;
        let mut allowed = 0;
        for (number, client) in machine.clients.iter().enumerate() {
            if let Some(wire) = client.wire.map(|it| &network.wires[it])
                && wire.worker == Some(index)
                && (wire.is_open() || machine.runtime.is_serving(number))
            {
                allowed += 3 * client.conversation.largest_request() + 4 * ahead;
                // Output that has to wait counts too: in two buffers, each of which may have doubled.
                allowed += 4 * most_unsent;
            }
        }
        let held = worker.held_bytes();
        assert!(held <= allowed, "{held} bytes are held for {open} connections");
    }
}

/// Finds a new connection that waits although there is room for it, or room could be made.
#[derive(Default)]
pub(super) struct Admission {
    /// Since when one has waited only for a worker to try `accept` again.
    waiting_since: Option<Time>,
}

impl Admission {
    /// Every worker is about to sleep `until` this time.
    pub(super) fn check(&mut self, machine: &Machine, until: Time) {
        let network = machine.network.borrow();
        let running = || machine.threads.iter().enumerate().filter(|it| it.1.is_running());
        let can_give_way = |worker| wires_of(&network, worker).any(gives_way);
        let mut is_waiting = false;
        for (index, thread) in running() {
            let load = wires_of(&network, index).filter(|wire| !gives_way(wire)).count();
            if load >= machine.scenario.limits.max_connections {
                continue;
            }
            assert!(!thread.worker.has_mail(), "a connection is left in a mailbox");
            let has_descriptor = network.free_descriptors > 0
                || can_give_way(index)
                || machine.scenario.balances && running().any(|other| can_give_way(other.0));
            is_waiting |= has_descriptor && thread.worker.backend().has_queue();
        }
        if !is_waiting {
            self.waiting_since = None;
            return;
        }
        if machine.scenario.balances && running().count() == machine.threads.len() {
            assert_eq!(network.free_descriptors, 0, "a worker sleeps through another's close");
        }
        let accepted = network.acceptances.last().map_or(Time::ZERO, |it| it.at);
        let since = accepted.max(*self.waiting_since.get_or_insert(network.now));
        // One try makes room, and the next one takes it.
        let patience: Duration = 2 * ACCEPT_RETRY + SLACK;
        assert!(until <= since + patience, "a new connection waits although there is room");
    }
}

fn wires_of(network: &Network, worker: usize) -> impl Iterator<Item = &Wire> {
    network.wires.iter().filter(move |wire| wire.is_open() && wire.worker == Some(worker))
}

/// Whether it is half-closed, and neither sending nor ending. So it waits for a handler.
fn gives_way(wire: &Wire) -> bool {
    let is_sending = wire.transfers.last().is_some_and(|transfer| transfer.done == Time::NEVER);
    wire.ended != Time::NEVER && wire.shut == Time::NEVER && !is_sending
}

/// Checks that each new connection went to a worker that had the fewest.
pub(super) fn check_balance(machine: &Machine) {
    let network = machine.network.borrow();
    let is_draining =
        |worker: usize, at| machine.threads[worker].worker.backend().stopped_listening <= at;
    let mut are_loads_known = true;
    for (rank, acceptance) in network.acceptances.iter().enumerate() {
        let (at, wire) = (acceptance.at, &network.wires[acceptance.wire]);
        // A stop has found it in a mailbox, and the record does not say in whose.
        let Some(chosen) = wire.worker else { return };
        if !machine.scenario.balances || is_draining(acceptance.worker, at) {
            assert_eq!(chosen, acceptance.worker, "a connection has moved");
            continue;
        }
        // Nor does it say from whose mailbox a worker that began to drain has taken one.
        let drain = machine.threads[chosen].worker.backend().stopped_listening;
        are_loads_known &= !(at..=wire.adopted).contains(&drain);
        if !are_loads_known {
            continue;
        }
        let earlier = |worker| {
            let wires = network.acceptances[..rank].iter().map(|it| &network.wires[it.wire]);
            wires.filter(move |wire| wire.worker == Some(worker))
        };
        // One that is half-closed, or that closes at this moment, may or may not have counted.
        let least = earlier(chosen).filter(|wire| wire.ended.min(wire.closed()) > at).count();
        for other in (0..machine.threads.len()).filter(|&other| !is_draining(other, at)) {
            let most = earlier(other).filter(|wire| wire.closed() >= at).count();
            let is_full = most >= machine.scenario.limits.max_connections;
            assert!(least <= most || is_full, "worker {chosen} got more, and {other} had fewer");
        }
    }
}

pub(super) fn check_nothing_is_left(machine: &mut Machine) {
    for thread in &mut machine.threads {
        assert!(thread.run_tasks(), "a task has outlived its socket");
        let worker = &mut thread.worker;
        assert!(worker.unsent().next().is_none(), "a slot has leaked");
        assert!(!worker.has_timer(), "a timer has leaked");
        let counters = &worker.state().counters;
        assert_eq!(counters.accepted.get(), counters.closed.get());
    }
}
