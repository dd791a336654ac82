//! The `corelane` command: flags in, text out. Each subcommand has a file of its own.

mod doctor;
mod manual;
mod redirect;
mod serve;
mod setting_flags;
mod shared;
mod tune;

use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{CommandFactory, Parser, Subcommand};

/// A thread-per-core HTTP server for Linux, and the tools to tune its host
#[derive(Parser)]
#[command(name = "corelane", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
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
    let cli = Cli::try_parse().unwrap_or_else(|error| hide_stray_value(error).exit());
    let outcome = match cli.command {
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

/// clap repeats an argument that it cannot place, which may be a secret. A key that is given in the
/// place of its path starts with dashes, and so is such an argument. Only a flag's name is kept.
fn hide_stray_value(mut error: clap::Error) -> clap::Error {
    let part = match error.kind() {
        ErrorKind::UnknownArgument => ContextKind::InvalidArg,
        ErrorKind::TooManyValues => ContextKind::InvalidValue,
        _ => return error,
    };
    let text = error.get(part).map(ToString::to_string).unwrap_or_default();
    let is_in_flag =
        |it: char| it.is_ascii_lowercase() || it.is_ascii_digit() || it == '-' || it == '_';
    let is_flag = text.starts_with('-') && (text.len() == 2 || text.chars().all(is_in_flag));
    if !is_flag {
        error.insert(part, ContextValue::String("...".into()));
        error.remove(ContextKind::Suggested);
    }
    error
}
