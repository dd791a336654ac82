//! The echo example as a service: installed in a folder, and followed across upgrades.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use tempfile::TempDir;

use crate::common::{Client, Response, eventually, example};

/// All its processes are killed when this is dropped.
pub struct Service {
    folder: TempDir,
    first: Option<Child>,
    /// The process that serves now.
    pub pid: u32,
}

impl Service {
    pub fn new() -> Self {
        let service = Self { folder: TempDir::new().unwrap(), first: None, pid: 0 };
        service.link(echo());
        service
    }

    /// A service that runs with these variables.
    pub fn with(variables: &[(&str, &str)]) -> Self {
        let mut service = Self::new();
        service.start(service.command().envs(variables.iter().copied()));
        service
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Points the program's name at another release.
    pub fn link(&self, target: PathBuf) {
        std::os::unix::fs::symlink(target, self.path("next")).unwrap();
        fs::rename(self.path("next"), self.path("server")).unwrap();
    }

    /// Replaces the program with a script, in which `$ECHO` is the real one.
    pub fn install(&self, script: &str) {
        // Another process writes it: a file that a fork of this one has open cannot be run.
        let write = r#"printf '#!/bin/bash\n%s\n' "$1" >"$0.next" && chmod +x "$0.next" && mv "$0.next" "$0""#;
        let mut shell = Command::new("sh");
        assert!(
            shell
                .args(["-c", write])
                .arg(self.path("server"))
                .arg(script)
                .status()
                .unwrap()
                .success()
        );
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(self.path("server"));
        let plain = example("echo");
        command.envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.env("ECHO", echo()).env("CORELANE_ADMIN", "127.0.0.1:0");
        command.env_remove("NOTIFY_SOCKET").stdin(Stdio::null());
        command
    }

    /// Starts it with an empty log.
    pub fn spawn(&mut self, command: &mut Command) {
        self.kill();
        let log = File::create(self.path("log")).unwrap();
        let child = command.stderr(log).process_group(0).spawn().unwrap();
        (self.pid, self.first) = (child.id(), Some(child));
    }

    /// Starts it, and waits for its start-up line.
    pub fn start(&mut self, command: &mut Command) {
        self.spawn(command);
        self.await_log("listening on ", 1);
    }

    pub fn log(&self) -> String {
        let log = fs::read_to_string(self.path("log")).unwrap_or_default();
        log[..log.rfind('\n').unwrap_or(0)].to_owned()
    }

    /// Waits until `words` are in the log `times` times, and returns the rest of the last line.
    #[track_caller]
    pub fn await_log(&self, words: &str, times: usize) -> String {
        eventually(words, || self.log().matches(words).count() >= times);
        self.log().rsplit(words).next().unwrap().lines().next().unwrap_or_default().to_owned()
    }

    /// A warning of a slow handler does not count, since any handler is slow on an emulated CPU.
    #[track_caller]
    pub fn expect_no_warning(&self) {
        for line in self.log().lines().filter(|line| !line.contains("keeps holding its worker")) {
            assert!(!line.contains("WARN") && !line.contains("ERROR"), "{line}");
        }
    }

    pub fn address(&self) -> SocketAddr {
        self.await_log("listening on ", 1).split([',', ';', ' ']).next().unwrap().parse().unwrap()
    }

    pub fn admin(&self) -> SocketAddr {
        self.await_log("; admin ", 1).parse().unwrap()
    }

    pub fn get(&self, target: &str) -> Response {
        Client::connect(self.address()).get(target)
    }

    pub fn status_of(&self, probe: &str) -> u16 {
        Client::connect(self.admin()).get(probe).status
    }

    pub fn serving_pid(&self) -> u32 {
        self.get("/inspect").json()["pid"].as_u64().unwrap() as u32
    }

    pub fn signal(&self, name: &str) {
        assert!(kill(name, &self.pid.to_string()));
    }

    /// Signals the process that was started first, whichever serves now.
    pub fn signal_first(&self, name: &str) {
        assert!(kill(name, &self.first.as_ref().unwrap().id().to_string()));
    }

    /// Upgrades, and returns when the new process serves.
    #[track_caller]
    pub fn upgrade(&mut self) {
        let [upgrades, starts] =
            ["upgraded: process ", "listening on "].map(|it| self.log().matches(it).count());
        self.signal("USR2");
        let rest = self.await_log("upgraded: process ", upgrades + 1);
        self.pid = rest.split(' ').next().unwrap().parse().unwrap();
        self.await_log("listening on ", starts + 1);
    }

    /// Tries to upgrade, and returns why that has failed.
    #[track_caller]
    pub fn fail_to_upgrade(&self) -> String {
        let failures = self.log().matches("upgrade failed: ").count();
        self.signal("USR2");
        self.await_log("upgrade failed: ", failures + 1)
    }

    /// Waits for the end of the process that was started first.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        let first = self.first.as_mut().unwrap();
        eventually("the process ends", || first.try_wait().unwrap().is_some());
        first.wait().unwrap()
    }

    /// Kills the process group that was started, successors and all.
    pub fn kill(&mut self) {
        if let Some(mut first) = self.first.take() {
            if is_alive(first.id()) || is_alive(self.pid) {
                kill("KILL", &format!("-{}", first.id()));
            }
            first.wait().unwrap();
        }
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("the service's log:\n{}", self.log());
        }
    }
}

pub fn echo() -> PathBuf {
    example("echo").get_program().into()
}

/// A zombie is not: in a container, nothing may ever reap it.
pub fn is_alive(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

fn kill(signal: &str, target: &str) -> bool {
    let arguments = ["-c", r#"kill -s "$0" -- "$1""#, signal, target];
    Command::new("sh").args(arguments).stderr(Stdio::null()).status().unwrap().success()
}

/// The values on the metrics page of every series that starts with `prefix`.
pub fn samples(admin: SocketAddr, prefix: &str) -> Vec<f64> {
    let page = Client::connect(admin).get("/metrics");
    let lines = page.text().lines().filter(|line| line.starts_with(prefix));
    lines.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect()
}

/// Their sum. There has to be at least one.
#[track_caller]
pub fn metric(admin: SocketAddr, prefix: &str) -> f64 {
    samples(admin, prefix).into_iter().reduce(|a, b| a + b).expect("the page has this series")
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}
