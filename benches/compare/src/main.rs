//! corelane's benchmark. docs/benchmark.md has the method and the results.

mod binaries;
mod client;
mod measure;
mod options;
mod report;
mod results;
mod rig;
mod servers;
mod workloads;

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use indicatif::{ProgressBar, ProgressStyle};

use measure::Bench;
use options::{Action, Options};
use results::{Machine, Results};
use servers::{Launcher, Server};
use workloads::Workload;

fn main() -> ExitCode {
    let options = Options::parse();
    let outcome = match &options.action {
        None => run(&options),
        Some(Action::Flame { workload, server }) => flame(&options, workload, server),
        Some(Action::Report { results, publish }) => report_again(&options, results, *publish),
        Some(Action::Build) => workloads::choose(&options.workloads, &options.servers, &[])
            .and_then(|jobs| build(&options, &jobs)),
        Some(Action::List) => {
            print!("{}", workloads::listing());
            Ok(())
        }
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("compare: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> Result<()> {
    let jobs = workloads::choose(&options.workloads, &options.servers, &options.extra)?;
    let bench = prepare(options, &jobs)?;
    let mut results = Results::new(Machine::read()?, bench.rounds, bench.seconds.as_secs_f64());
    for (index, (workload, servers)) in jobs.iter().enumerate() {
        let label = format!("[{}/{}] {}", index + 1, jobs.len(), workload.name);
        let style = ProgressStyle::with_template("{msg:<24} {bar:32} {pos}/{len}  {eta} left")?;
        let progress = ProgressBar::new(0).with_style(style).with_message(label.clone());
        let (began, ticks) = (Instant::now(), rig::Ticks::read()?);
        let measured = bench.measure(workload, servers, &progress);
        progress.finish_and_clear();
        eprintln!("{label} took {:.0?}", began.elapsed());
        let section = results.add(workload, measured, rig::Ticks::read()?.stolen_since(ticks));
        println!("{}", report::table(section, &options.against));
        // An interrupted run keeps what it has finished.
        report::write(&results, &options.against, &options.out())?;
    }
    println!("{}", report::standings(&results));
    eprintln!("The JSON, the tables and the plots are in {}", options.out().display());
    let failed = results.failures();
    ensure!(failed.is_empty(), "these workloads failed: {}", failed.join(", "));
    if options.publish {
        report::publish(&results)?;
    }
    Ok(())
}

fn flame(options: &Options, workload: &str, server: &str) -> Result<()> {
    let jobs = workloads::choose(&[workload.into()], &[server.into()], &options.extra)?;
    let (workload, servers) = &jobs[0];
    rig::require("perf", "linux-perf")?;
    let bench = prepare(options, &jobs)?;
    let server = &servers[0];
    let graph = measure::flame::draw(&bench, workload, server)?;
    let name = format!("flame-{}-{}.svg", workload.name, server.name.replace([':', '/'], "-"));
    report::save(&options.out(), &name, &graph)?;
    println!("{}", options.out().join(name).display());
    Ok(())
}

fn report_again(options: &Options, path: &Path, publish: bool) -> Result<()> {
    let results = Results::load(path).with_context(|| format!("cannot use {}", path.display()))?;
    report::write(&results, &options.against, &options.out())?;
    print!("{}", report::document(&results, &options.against));
    if publish {
        report::publish(&results)?;
    }
    Ok(())
}

fn build(options: &Options, jobs: &[(Workload, Vec<Server>)]) -> Result<()> {
    let servers: Vec<&Server> = jobs.iter().flat_map(|(_, servers)| servers).collect();
    let tools = jobs.iter().flat_map(|(workload, _)| workload.tools());
    for (tool, package) in tools.chain(servers.iter().filter_map(|server| server.tool())) {
        rig::require(tool, package)?;
    }
    if !options.no_build {
        binaries::build(&servers, options.corelane.is_none())?;
    }
    Ok(())
}

/// Builds what the jobs need as the calling user, and then becomes root.
fn prepare(options: &Options, jobs: &[(Workload, Vec<Server>)]) -> Result<Bench> {
    build(options, jobs)?;
    if !nix::unistd::geteuid().is_root() {
        return become_root(options);
    }
    if cfg!(debug_assertions) {
        eprintln!("This is a debug build, which is too slow a client: use --release.");
    }
    let peers = binaries::release_dir();
    let launcher = Launcher::new(options.corelane.clone().unwrap_or(peers.clone()), peers)?;
    Bench::new(launcher, options)
}

fn become_root<T>(options: &Options) -> Result<T> {
    eprintln!("Measuring needs root, for real-time priority and network namespaces: using sudo.");
    let this = std::env::current_exe()?;
    let error = Command::new("sudo")
        .arg("--")
        .arg(&this)
        .args(std::env::args_os().skip(1))
        .args((!options.no_build).then_some("--no-build"))
        .exec();
    bail!("cannot run sudo ({error}): as root, run {} with --no-build", this.display())
}
