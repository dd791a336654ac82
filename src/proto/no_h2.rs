//! Stands in for `h2` in a build without HTTP/2, where `Service::http2` is never set.

use super::ending::Ending;
use crate::buffer::StallJudge;
use crate::service::ConnContext;
use crate::state::WorkerState;
use crate::sys::Time;

pub(super) const PREFACE_START: &[u8] = b"PRI * HTTP/2.0\r\n";

pub(super) enum Http2 {}

impl Http2 {
    pub(super) fn new(_: &WorkerState) -> Box<Self> {
        unreachable!("this build has no HTTP/2")
    }

    pub(super) fn deadline(&self) -> Time {
        match *self {}
    }

    pub(super) fn is_idle(&self) -> bool {
        match *self {}
    }

    pub(super) fn is_within_frame(&self) -> bool {
        match *self {}
    }

    pub(super) fn has_handler_to_finish(&self) -> bool {
        match *self {}
    }

    pub(super) fn held_bytes(&self) -> usize {
        match *self {}
    }

    pub(super) fn arriving_bytes(&self) -> usize {
        match *self {}
    }

    pub(super) fn withholds_credit(&self) -> bool {
        match *self {}
    }

    pub(super) fn take_has_written_reply(&mut self) -> bool {
        match *self {}
    }

    pub(super) fn expire(&mut self) {
        match *self {}
    }

    pub(super) fn note_input_is_waiting(&mut self, _: &WorkerState) {
        match *self {}
    }

    pub(super) fn note_peer_is_reading(&mut self, _: &WorkerState) {
        match *self {}
    }

    pub(super) fn advance(
        &mut self,
        _: &mut &[u8],
        _: bool,
        _: &mut ConnContext<'_>,
    ) -> Option<Ending> {
        match *self {}
    }

    pub(super) fn can_wait_for_memory(&self) -> bool {
        match *self {}
    }

    pub(super) fn is_waiting_for_credit(&mut self) -> bool {
        match *self {}
    }

    pub(super) fn refuse_stalled(&mut self, _: &mut StallJudge, _: &WorkerState) -> bool {
        match *self {}
    }

    pub(super) fn idle_deadline(&self) -> Option<(Time, bool)> {
        match *self {}
    }

    pub(super) fn say_goodbye(&mut self, _: &mut Vec<u8>) {
        match *self {}
    }
}
