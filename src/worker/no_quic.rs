//! Stands in for `quic/` in a build without HTTP/3, where a worker has no UDP socket.

use super::holding::Rank;
use super::resources::Resources;
use super::served_address::QuicAddress;
use crate::backend::{ConnId, IoBackend};
use crate::buffer::StallJudge;
use crate::state::WorkerState;
use crate::sys::Time;

#[derive(Default)]
pub(crate) struct QuicPorts {}

impl QuicPorts {
    pub(crate) fn new(_: Vec<QuicAddress>, _: u16, _: &WorkerState) -> Result<Self, String> {
        Ok(Self {})
    }

    pub(super) fn is_on(&self) -> bool {
        false
    }

    pub(super) fn open(&self) -> usize {
        0
    }

    pub(super) fn has_work(&self) -> bool {
        false
    }

    pub(super) fn deadline(&self) -> Time {
        Time::NEVER
    }

    pub(super) fn is_drained(&self) -> bool {
        true
    }

    pub(super) fn on_readable(&mut self, _: usize) {}

    pub(super) fn on_due(&mut self, _: ConnId) {}

    pub(super) fn on_timer(&mut self, _: ConnId, _: &WorkerState) {}

    pub(super) fn on_drain(&mut self, _: Time) {}

    pub(super) fn receive(&mut self, _: &mut impl IoBackend, _: &WorkerState) {}

    pub(super) fn begin_steps(&mut self) -> usize {
        0
    }

    pub(super) fn step(&mut self, _: &mut impl IoBackend, _: &mut Resources) -> bool {
        false
    }

    pub(super) fn flush(&mut self, _: &mut impl IoBackend, _: &WorkerState) {}

    pub(super) fn stop(&mut self, _: &mut impl IoBackend, _: &mut Resources) {}

    pub(super) fn ids(&mut self) -> Vec<ConnId> {
        Vec::new()
    }

    pub(super) fn refuse_stalled(
        &mut self,
        _: ConnId,
        _: &mut StallJudge,
        _: &mut impl IoBackend,
        _: &mut Resources,
    ) {
    }

    pub(super) fn ranks(&mut self, _: &WorkerState) -> impl Iterator<Item = (Rank, ConnId)> {
        std::iter::empty()
    }

    pub(super) fn shed(&mut self, _: ConnId, _: &mut impl IoBackend, _: &mut Resources) {}
}
