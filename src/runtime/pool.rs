//! The pool: the multi-threaded runtime that a server's tower services share.

use std::io;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use tokio::runtime::{Builder, Handle, Runtime, RuntimeFlavor};

use crate::sys;

/// A server's pool. Unless it is the program's, it starts when the first worker joins it.
#[derive(Clone, Default)]
pub(crate) struct Pool {
    of_program: Option<Handle>,
    own: Arc<Mutex<Weak<Runtime>>>,
}

/// A worker's share of the pool.
pub(super) enum PoolShare {
    OfProgram(Handle),
    Own(Arc<Runtime>),
}

impl Pool {
    /// The runtime that the caller runs on, if it is a multi-threaded one.
    #[cfg_attr(not(feature = "axum"), expect(dead_code))]
    pub(crate) fn of_caller() -> Self {
        let is_pool = |handle: &Handle| handle.runtime_flavor() == RuntimeFlavor::MultiThread;
        Self { of_program: Handle::try_current().ok().filter(is_pool), ..Self::default() }
    }

    /// A pinned worker does not use the program's runtime. The threads that `spawn_blocking` starts
    /// for that runtime would inherit the worker's one CPU, and keep it.
    pub(super) fn join(
        &self,
        threads: usize,
        is_pinned: bool,
        cpus: &[usize],
    ) -> io::Result<PoolShare> {
        if let Some(handle) = self.of_program.clone().filter(|_| !is_pinned) {
            return Ok(PoolShare::OfProgram(handle));
        }
        let mut own = self.own.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(runtime) = own.upgrade() {
            return Ok(PoolShare::Own(runtime));
        }
        let (mut builder, cpus) = (Builder::new_multi_thread(), cpus.to_vec());
        builder.enable_all().worker_threads(threads).thread_name("corelane-pool");
        let runtime =
            Arc::new(builder.on_thread_start(move || sys::tokio::allow_cpus(&cpus)).build()?);
        *own = Arc::downgrade(&runtime);
        Ok(PoolShare::Own(runtime))
    }
}

impl PoolShare {
    pub(super) fn handle(&self) -> &Handle {
        match self {
            Self::OfProgram(handle) => handle,
            Self::Own(runtime) => runtime.handle(),
        }
    }

    /// The last worker to leave ends the server's own pool, and gives its tasks `time` to return.
    pub(super) fn leave(self, time: Duration) {
        if let Self::Own(runtime) = self
            && let Some(runtime) = Arc::into_inner(runtime)
        {
            runtime.shutdown_timeout(time);
        }
    }
}
