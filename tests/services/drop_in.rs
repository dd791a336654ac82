//! `corelane::serve`, inside a program that has a runtime of its own.

#![cfg(feature = "axum")]

use std::io::{self};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Duration;

use axum::Router;
use axum::extract::ConnectInfo;
use axum::handler::HandlerWithoutStateExt;
use axum::routing::get;
use corelane::serve::App;
use corelane::{Backend, ConnectionInfo, Server, ServerError, ServerErrorKind, Steering};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, UnixListener};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use crate::common::{Client, PATIENCE, Process, eventually, example, on_both_backends};
use crate::mounting::{is_on_worker, uploads};
use crate::support::{Count, head, pattern, pause};

/// A program that runs `corelane::serve` as a task of its runtime.
pub struct Program {
    pub address: SocketAddr,
    stop: Option<oneshot::Sender<()>>,
    server: JoinHandle<io::Result<()>>,
    runtime: Runtime,
}

impl Program {
    pub fn start<Kind>(backend: Backend, app: impl App<Kind>) -> Self {
        Self::with(backend, app, |server| server)
    }

    pub fn with<Kind>(
        backend: Backend,
        app: impl App<Kind>,
        change: impl FnOnce(Server) -> Server,
    ) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let (stop, stopped) = oneshot::channel();
        let grace = Duration::from_millis(50);
        let serve = corelane::serve(listener, app)
            .configure(|server| server.backend(backend).limits(|it| it.drain_grace(grace)))
            .configure(change)
            .with_graceful_shutdown(async { stopped.await.unwrap_or_default() });
        let address = serve.local_addr().unwrap();
        Self { address, stop: Some(stop), server: runtime.spawn(serve.into_future()), runtime }
    }

    pub fn connect(&self) -> Client {
        Client::connect(self.address)
    }

    /// Gives the signal, and waits until the server's future has resolved.
    pub fn shut_down(&mut self) -> io::Result<()> {
        self.stop = None;
        let server = async { tokio::time::timeout(PATIENCE, &mut self.server).await };
        self.runtime.block_on(server).expect("the future resolves").unwrap()
    }
}

fn hello() -> Router {
    Router::new().route("/", get(async || "hello"))
}

fn allowed_cpus() -> usize {
    core_affinity::get_core_ids().unwrap().len()
}

/// An app that tells where it runs, and for a query how many CPUs a thread may use that it starts there.
fn thread_starter() -> Router {
    Router::new().fallback(async |uri: axum::http::Uri| {
        let place = if is_on_worker() { "worker" } else { "pool" };
        let cpus = uri.query().map(|_| std::thread::spawn(allowed_cpus).join().unwrap());
        format!("{place} {}", cpus.unwrap_or_default())
    })
}

async fn fetch(address: SocketAddr) -> String {
    let mut stream = tokio::net::TcpStream::connect(address).await.unwrap();
    stream.write_all(head("GET /", &["Connection: close"]).as_bytes()).await.unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).await.unwrap();
    response.split_once("\r\n\r\n").unwrap().1.to_owned()
}

on_both_backends!(
    fn every_kind_of_app_is_served(backend: Backend) {
        let handler = async || "hello";
        let programs = [
            Program::start(backend, hello()),
            Program::start(backend, hello().into_make_service()),
            Program::start(backend, get(handler)),
            Program::start(backend, get(handler).into_make_service()),
            Program::start(backend, handler.into_service()),
            Program::start(backend, handler.into_make_service()),
        ];
        for mut program in programs {
            assert_eq!(program.connect().get("/").text(), "hello");
            program.shut_down().unwrap();
            // A process that another test is starting holds the socket until its `exec`.
            eventually("the port is closed", || TcpStream::connect(program.address).is_err());
        }
    }

    fn connect_info_is_the_clients_address(backend: Backend) {
        let peer = async |ConnectInfo(peer): ConnectInfo<SocketAddr>| peer.to_string();
        let app = Router::new().route("/", get(peer));
        let program =
            Program::start(backend, app.into_make_service_with_connect_info::<SocketAddr>());
        for mut client in [program.connect(), program.connect()] {
            assert_eq!(client.get("/").text(), client.stream().local_addr().unwrap().to_string());
        }
    }

    fn unix_listener_gives_credentials_and_keeps_its_file(backend: Backend) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("app.sock");
        let pid = async |ConnectInfo(it): ConnectInfo<ConnectionInfo>| {
            it.peer_credentials().unwrap().pid().unwrap().to_string()
        };
        let app = get(pid).into_make_service_with_connect_info::<ConnectionInfo>();
        let runtime = Runtime::new().unwrap();
        let listener = runtime.block_on(async { UnixListener::bind(&path) }).unwrap();
        runtime.spawn(
            corelane::serve(listener, app).configure(|it| it.backend(backend)).into_future(),
        );
        let mut client = Client::over(UnixStream::connect(&path).unwrap());
        assert_eq!(client.get("/").text(), std::process::id().to_string());
        drop(runtime);
        client.expect_close();
        assert!(path.exists());
    }

    fn two_servers_and_a_background_task_share_one_thread(backend: Backend) {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let (jobs, mut queue) = mpsc::channel::<oneshot::Sender<&str>>(1);
            tokio::spawn(async move {
                while let Some(job) = queue.recv().await {
                    pause(1).await;
                    job.send("from the background").unwrap();
                }
            });
            let asker = Router::new().fallback(async move || {
                let (job, answer) = oneshot::channel();
                jobs.send(job).await.unwrap();
                answer.await.unwrap()
            });
            let bind = async || TcpListener::bind("127.0.0.1:0").await.unwrap();
            let first = corelane::serve(bind().await, asker).configure(|it| it.backend(backend));
            let second = corelane::serve(bind().await, hello()).configure(|it| it.backend(backend));
            let addresses = [first.local_addr().unwrap(), second.local_addr().unwrap()];
            let visit = async { [fetch(addresses[0]).await, fetch(addresses[1]).await] };
            tokio::select! {
                ended = async { tokio::try_join!(first, second) } => panic!("{ended:?}"),
                answers = visit => assert_eq!(answers, ["from the background", "hello"]),
            }
        });
    }

    fn shutdown_finishes_the_request_under_way(backend: Backend) {
        let started = Count::default();
        let count = started.clone();
        let slow = async move || {
            count.add(1);
            pause(300).await;
            "finished"
        };
        let mut program = Program::start(backend, get(slow));
        let mut client = program.connect();
        client.send(head("GET /", &[]));
        started.reaches(1);
        program.shut_down().unwrap();
        drop(program);
        assert_eq!(client.response().text(), "finished");
    }

    fn dropped_future_closes_the_listener(backend: Backend) {
        let program = Program::start(backend, hello());
        assert_eq!(program.connect().get("/").text(), "hello");
        program.server.abort();
        eventually("the port is closed", || TcpStream::connect(program.address).is_err());
    }

    fn spawned_task_lives_as_long_as_the_programs_runtime(backend: Backend) {
        let (alive, ticks, blocking) = (Count::default(), Count::default(), Count::default());
        let counts = (alive.clone(), ticks.clone(), blocking.clone());
        let spawn = async move || {
            let (held, ticks, blocking) = (counts.0.hold(), counts.1, counts.2);
            tokio::spawn(async move {
                let _held = held;
                loop {
                    pause(2).await;
                    ticks.add(1);
                }
            });
            tokio::task::spawn_blocking(move || {
                std::thread::sleep(Duration::from_millis(700));
                blocking.add(1);
            });
        };
        let mut program = Program::start(backend, get(spawn));
        assert_eq!(program.connect().get("/").status, 200);
        program.shut_down().unwrap();
        let at_the_end = ticks.get();
        eventually("the task goes on", || ticks.get() > at_the_end + 50);
        drop(program);
        assert_eq!((alive.get(), blocking.get()), (0, 1));
    }

    fn tasks_and_timers_are_the_programs_own(backend: Backend) {
        let app = get(async || tokio::runtime::Handle::current().id().to_string());
        let program = Program::start(backend, app);
        assert_eq!(program.connect().get("/").text(), program.runtime.handle().id().to_string());
    }

    fn blocking_tasks_may_use_every_cpu_although_workers_are_pinned(backend: Backend) {
        let app =
            get(async || tokio::task::spawn_blocking(allowed_cpus).await.unwrap().to_string());
        let steer = |server: Server| server.workers(allowed_cpus()).steering(Steering::Cpu);
        let program = Program::with(backend, app, steer);
        assert_eq!(program.connect().get("/").text(), allowed_cpus().to_string());
    }

    fn block_in_place_works_in_a_program_with_one_thread(backend: Backend) {
        let blocks = async || tokio::task::block_in_place(|| "blocked");
        let app = get(async move || tokio::spawn(blocks()).await.unwrap());
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let serve = corelane::serve(listener, app).configure(|it| it.backend(backend));
            let address = serve.local_addr().unwrap();
            tokio::spawn(serve.into_future());
            assert_eq!(fetch(address).await, "blocked");
        });
    }

    fn threads_may_use_every_cpu_unless_pinning_steers(backend: Backend) {
        let places = |program: Program| {
            let mut client = program.connect();
            let mut get = |target: &str| client.get(target).text().to_owned();
            let first = get("/?start");
            // Starting a thread can take long enough to count as costly, so other calls prove the kind.
            let on_worker = (0..20_000).find_map(|_| {
                let answer = get("/").starts_with("worker").then(|| get("/?start"));
                answer.filter(|answer| answer.starts_with("worker"))
            });
            [first, on_worker.unwrap()]
        };
        let all = allowed_cpus();
        let unpinned = places(Program::start(backend, thread_starter()));
        assert_eq!(unpinned, [format!("pool {all}"), format!("worker {all}")]);

        let steer = |server: Server| server.workers(all).steering(Steering::Cpu);
        let pinned = places(Program::with(backend, thread_starter(), steer));
        assert_eq!(pinned, [format!("pool {all}"), "worker 1".to_owned()]);
    }

    fn slow_head_times_out(backend: Backend) {
        let time = Duration::from_millis(50);
        let program = Program::with(backend, hello(), |it| it.limits(|it| it.head_timeout(time)));
        assert_eq!(program.connect().send("GET / HT").response().status, 408);
    }

    fn example_ends_at_its_own_signal(backend: Backend) {
        let mut command = example("axum_drop_in");
        let mut process = Process::start(command.env("CORELANE_BACKEND", backend.to_string()));
        assert!(process.log().contains(&format!("backend {backend}")));
        assert_eq!(process.connect().get("/json").text(), r#"{"message":"Hello, World!"}"#);
        assert_eq!(process.connect().get("/notes/1").status, 404);
        process.signal("TERM");
        assert!(process.wait().success());
    }
);

#[test]
fn setting_that_cannot_work_fails_the_future() {
    for change in [|it: Server| it.workers(0), Server::upgrade_on_signal] {
        let error = Program::with(Backend::Epoll, hello(), change).shut_down().unwrap_err();
        assert_eq!(error.downcast::<ServerError>().unwrap().kind(), ServerErrorKind::Config);
    }
}

/// The variables and the signals belong to a whole process, so this runs itself in a new one.
#[test]
fn variables_apply_and_no_signal_is_handled() {
    let Some(admin) = std::env::var_os("CORELANE_ADMIN") else {
        let folder = tempfile::tempdir().unwrap();
        let output = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", "drop_in::variables_apply_and_no_signal_is_handled"])
            .env("CORELANE_ADMIN", format!("unix:{}/admin", folder.path().display()))
            .env("CORELANE_LISTEN", "not even an address")
            .env("CORELANE_MAX_BODY", "10")
            .output()
            .unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        return assert!(report.contains("1 passed"), "{report}");
    };
    let admin = admin.to_str().unwrap().strip_prefix("unix:").unwrap();
    let mut first = Program::start(Backend::Epoll, uploads());
    assert_eq!(first.connect().post("/collect", pattern(11)).status, 413);
    let second = Program::start(Backend::Epoll, hello());
    assert_eq!(second.connect().get("/").text(), "hello");
    assert_eq!(Client::over(UnixStream::connect(admin).unwrap()).get("/ready").status, 200);

    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap();
    let caught = u64::from_str_radix(caught.trim(), 16).unwrap();
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGUSR2] {
        assert_eq!(caught & 1 << (signal - 1), 0, "signal {signal}");
    }

    first.shut_down().unwrap();
    assert!(UnixStream::connect(admin).is_err());
    assert_eq!(second.connect().get("/").text(), "hello");
}
