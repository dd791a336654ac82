//! The `corelane` command: flags in, text out. Each subcommand has a file of its own.

mod doctor;
mod manual;
mod serve;
mod shared;
mod tune;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// A thread-per-core HTTP server for Linux, and the tools to tune its host
#[derive(Debug, Parser)]
#[command(name = "corelane", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Serve the files in a folder
    Serve(serve::Args),
    /// Tune this host's NICs and kernel for the server, or undo that
    Tune(tune::Args),
    /// List what costs this host speed, worst first; changes nothing
    Doctor(doctor::Args),
    /// Write the man pages and shell completions, for a package
    #[command(hide = true)]
    Manual(manual::Args),
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Serve(args) => serve::run(args),
        Command::Tune(args) => tune::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Manual(args) => manual::run(args, Cli::command()),
    };
    outcome.unwrap_or_else(|error| {
        shared::complain(&error);
        ExitCode::from(shared::ERROR)
    })
}
