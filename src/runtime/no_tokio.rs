//! Stands in for the room in a build without tokio, where the loop has its thread to itself.

#[path = "park.rs"]
mod park;

use std::io;
use std::time::Duration;

use crate::backend::{BusyWait, KernelBackend};
use crate::router::ShutdownWork;
use crate::worker::EventLoop;

#[derive(Clone, Default)]
pub(crate) struct Pool(());

pub(crate) struct Runtime;

impl Runtime {
    pub(crate) fn new(_cpus: Vec<usize>, _workers: usize) -> Self {
        Self
    }

    pub(crate) fn start_on_worker(&self) -> io::Result<()> {
        unreachable!("nothing is async without tokio");
    }

    pub(crate) fn join_pool(&self, _: &Pool, _: usize, _: bool) -> io::Result<()> {
        unreachable!("nothing is async without tokio");
    }

    pub(crate) fn has_tasks_of_its_own(&self) -> bool {
        true
    }

    pub(crate) fn start_companion(&self) -> io::Result<()> {
        Ok(())
    }

    pub(crate) fn is_on_worker(&self) -> bool {
        false
    }

    pub(crate) fn block_on<F: Future>(&self, future: F) -> F::Output {
        park::park_on(future)
    }

    pub(crate) fn spawn_in_order(&self, _: impl Future, _: Vec<ShutdownWork>, _: impl FnOnce()) {
        unreachable!("nothing is async without tokio");
    }

    pub(crate) fn attach(&self, _: &impl KernelBackend) -> io::Result<()> {
        Ok(())
    }

    pub(crate) fn serve(
        &self,
        mut event_loop: EventLoop<impl KernelBackend>,
        _: BusyWait,
    ) -> io::Result<()> {
        event_loop.run(|| {})
    }

    pub(crate) fn shut_down(self, _: Duration) {}
}
