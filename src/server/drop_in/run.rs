//! A server's life inside the program's own runtime.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};

use socket2::Socket;
use tokio::sync::oneshot;

use crate::router::Router;
use crate::runtime::Pool;
use crate::server::builder::{Server, with_variables};
use crate::server::error::{ServerError, ServerErrorKind};
use crate::server::handle::{ServerHandle, either};
use crate::server::start::Embedding;
use crate::server::supervise::shutdown_handle::ShutdownHandle;
use crate::server::supervise::threads::WorkerThreads;
use crate::server::supervise::worker_main::RouterFactory;
use crate::server::supervise::worker_main::Worker;

pub(super) type BoxFuture<T> = Pin<Box<dyn Future<Output = T> + Send>>;

/// Builds a worker's router.
pub(super) type BuildRouter = Box<dyn Fn(&Worker) -> Router + Send + Sync>;

/// Serves until `signal` has resolved and the drain is over, or something else has ended the server.
pub(super) async fn run(
    server: Server,
    listener: Socket,
    router: BuildRouter,
    signal: BoxFuture<()>,
) -> Result<(), ServerError> {
    let admin = AdminClaim::take();
    let server = apply_variables(server, admin.is_some())?;
    let factory = RouterFactory::Plain(Arc::from(router));
    let (keeper, drained) = mpsc::channel();
    let embedding = Embedding { listener, keeper, pool: Pool::of_caller() };
    let handle = server.start_with(&factory, Some(embedding))?;

    let shutdown = ShutDownOnDrop(handle.shutdown_handle());
    let (report, result) = oneshot::channel();
    let mut keeper = RuntimeKeeper { handle, drained };
    tokio::spawn(async move {
        let result = keeper.wait_for_server().await;
        drop(admin);
        let _ = report.send(result);
        // The program's runtime drops this task when it ends, and the keeper with it.
        std::future::pending::<()>().await;
    });

    let mut result = pin!(result);
    let mut early = None;
    either(signal, async { early = Some(result.as_mut().await) }).await;
    drop(shutdown);
    let result = match early {
        Some(result) => result,
        None => result.await,
    };
    result.unwrap_or_else(|_| {
        Err(ServerError::new(
            ServerErrorKind::System,
            "the runtime of the server's caller has ended",
        ))
    })
}

fn apply_variables(server: Server, has_admin: bool) -> Result<Server, ServerError> {
    if server.config().upgrade_on_signal {
        return Err(ServerError::config(
            "corelane::serve cannot upgrade on a signal, since the new process could not bind the \
             listener's address: use Server::serve with Router::fallback_service",
        ));
    }
    let applies = |name: &_| name != "CORELANE_LISTEN" && (has_admin || name != "CORELANE_ADMIN");
    with_variables(server, std::env::vars_os().filter(|(name, _)| applies(name.as_os_str())))
}

/// The right to `CORELANE_ADMIN`, which one server of a process has at a time.
struct AdminClaim(());

static IS_ADMIN_CLAIMED: AtomicBool = AtomicBool::new(false);

impl AdminClaim {
    fn take() -> Option<Self> {
        let was_claimed = IS_ADMIN_CLAIMED.swap(true, Ordering::AcqRel);
        if was_claimed { None } else { Some(Self(())) }
    }
}

impl Drop for AdminClaim {
    fn drop(&mut self) {
        IS_ADMIN_CLAIMED.store(false, Ordering::Release);
    }
}

struct ShutDownOnDrop(ShutdownHandle);

impl Drop for ShutDownOnDrop {
    fn drop(&mut self) {
        self.0.shutdown();
    }
}

/// Stops the server when the program's runtime ends. Until then it also keeps a pool of the server's
/// own running, which has the tasks that handlers have spawned and the sockets that they have opened.
struct RuntimeKeeper {
    handle: ServerHandle,
    /// The supervisor sends the threads once they have drained.
    drained: Receiver<WorkerThreads>,
}

impl RuntimeKeeper {
    async fn wait_for_server(&mut self) -> Result<(), ServerError> {
        self.handle.ended().await
    }
}

impl Drop for RuntimeKeeper {
    fn drop(&mut self) {
        self.handle.shutdown_handle().stop();
        // Dropping the threads ends their runtimes, and waits for that.
        drop(self.drained.recv());
    }
}
