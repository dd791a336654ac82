//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, Subcommand, value_parser};

use crate::binaries;
use crate::servers::Server;

/// Measures corelane beside other servers, and beside the kernel's floor.
///
/// It builds the servers, runs them in turns, checks every answer, and writes JSON, tables and
/// plots. Measuring needs root, for real-time priority and network namespaces, so it calls sudo
/// after the build. It takes over the CPUs while it runs, and sends nothing off this machine.
#[derive(Parser)]
#[command(name = "compare")]
pub struct Options {
    #[command(subcommand)]
    pub action: Option<Action>,

    /// Run only these workloads (see `list`)
    #[arg(short, long, value_delimiter = ',', value_name = "NAMES")]
    pub workloads: Vec<String>,

    /// Run only these servers. One of corelane's may end in :epoll or :io_uring
    #[arg(short, long, value_delimiter = ',', value_name = "NAMES")]
    pub servers: Vec<String>,

    /// Add a server of your own: a shell command that serves 127.0.0.1:8080 in one process
    #[arg(long, global = true, value_name = "NAME=COMMAND", value_parser = Server::custom)]
    pub extra: Vec<Server>,

    /// Show CPU ratios over these servers, in place of each workload's usual ones
    #[arg(long, global = true, value_delimiter = ',', value_name = "NAMES")]
    pub against: Vec<String>,

    /// One short round of everything: a check that it works, not figures to quote
    #[arg(short, long, global = true)]
    pub quick: bool,

    /// Rounds for CPU per request, each with fresh servers. The other workloads take half [default: 7]
    #[arg(short, long, value_parser = value_parser!(u32).range(1..))]
    rounds: Option<u32>,

    /// The length of a round, or of the profile [default: 1, and 5 for `flame`]
    #[arg(long, global = true, value_parser = seconds)]
    seconds: Option<Duration>,

    /// Requests per second for the `latency` workload
    #[arg(long, default_value_t = 20_000, value_parser = value_parser!(u32).range(100..=10_000_000))]
    pub rate: u32,

    /// Where to write [default: target/compare]
    #[arg(short, long, global = true, value_name = "DIR")]
    out: Option<PathBuf>,

    /// Take `corelane`, `grpc`, `costly` and examples/ from this folder, and do not build them
    #[arg(long, global = true, value_name = "DIR")]
    pub corelane: Option<PathBuf>,

    /// Also put the tables and plots into README.md and docs/. It takes a run of everything, or
    /// of overload, storm and one-connection alone
    #[arg(long, conflicts_with_all = ["servers", "extra", "quick"])]
    pub publish: bool,

    /// Build nothing
    #[arg(long, global = true)]
    pub no_build: bool,
}

#[derive(Subcommand)]
pub enum Action {
    /// Build the servers, and measure nothing
    Build,
    /// List the workloads and their servers
    List,
    /// Draw a flame graph of one server under load
    Flame {
        /// Any workload that measures CPU per request
        #[arg(default_value = "json")]
        workload: String,
        /// One of its servers
        #[arg(default_value = "json_server:io_uring")]
        server: String,
    },
    /// Write the tables and plots again from the results.json of an earlier run
    Report {
        results: PathBuf,
        /// Also put them into README.md and docs/
        #[arg(long)]
        publish: bool,
    },
}

impl Options {
    pub fn rounds(&self) -> u32 {
        self.rounds.unwrap_or(if self.quick { 1 } else { 7 })
    }

    pub fn seconds(&self) -> Duration {
        self.seconds.unwrap_or(match self.action {
            _ if self.quick => Duration::from_millis(200),
            Some(Action::Flame { .. }) => Duration::from_secs(5),
            _ => Duration::from_secs(1),
        })
    }

    pub fn out(&self) -> PathBuf {
        self.out.clone().unwrap_or_else(|| binaries::target_dir().join("compare"))
    }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.05..=600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("it accepts 0.05 to 600")
}
