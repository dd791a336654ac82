//! `corelane manual`: the man pages and shell completions that the packages hold.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{fs, io};

use clap_complete::Shell;

use crate::shared::Outcome;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The folder to write them to
    folder: PathBuf,
}

pub fn run(args: Args, command: clap::Command) -> Outcome {
    let folder = &args.folder;
    write(folder, command)
        .map_err(|error| format!("cannot write to {}: {error}", folder.display()))?;
    Ok(ExitCode::SUCCESS)
}

fn write(folder: &Path, mut command: clap::Command) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    clap_mangen::generate_to(command.clone(), folder)?;
    for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
        clap_complete::generate_to(shell, &mut command, "corelane", folder)?;
    }
    Ok(())
}
