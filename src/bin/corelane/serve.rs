//! `corelane serve`: the files in a folder.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Arg, ArgAction, ArgMatches, Command, FromArgMatches, value_parser};
use corelane::internal::{clean, is_off, variables, with_variables};
use corelane::{Files, Server, ServerError};

use crate::shared::Outcome;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The folder to serve
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    #[command(flatten)]
    site: SiteArgs,
    #[command(flatten)]
    settings: Settings,
}

#[derive(Debug, clap::Args)]
struct SiteArgs {
    /// Give this file, named from DIR, to a page request for a missing file (for a single-page app)
    #[arg(long, value_name = "FILE")]
    fallback: Option<PathBuf>,
    /// Send this file, named from DIR, as the body of a 404
    #[arg(long, value_name = "FILE")]
    not_found: Option<PathBuf>,
    /// Set Cache-Control for matching files, as in 'assets/*=max-age=3600'; the first match wins
    #[arg(long, value_name = "GLOB=VALUE")]
    cache_control: Vec<String>,
    /// Add a header to every reply; may be repeated
    #[arg(long, value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// Compress text files for the clients that accept it
    #[arg(long)]
    compress: bool,
    /// List a folder that has no index.html
    #[arg(long)]
    list: bool,
    /// Serve files and folders whose names start with a dot
    #[arg(long)]
    hidden: bool,
    /// Follow symlinks that leave DIR
    #[arg(long)]
    follow_symlinks: bool,
    /// Declare text files in this charset, or with `off` in none
    #[arg(long, value_name = "NAME", default_value = "utf-8")]
    charset: String,
}

pub fn run(Args { folder, site, settings }: Args) -> Outcome {
    env_logger::init_from_env(env_logger::Env::default().default_filter_or("info"));
    let server = settings.server()?.handle_signals().upgrade_on_signal();
    let files = site.apply(Files::new(folder).map_err(|error| error.to_string())?)?;
    server.serve(move |_worker| files.router()).map_err(|error| settings.explain(&error))?;
    Ok(ExitCode::SUCCESS)
}

impl SiteArgs {
    fn apply(&self, files: Files) -> Result<Files, String> {
        let mut files =
            files.list(self.list).hidden(self.hidden).follow_symlinks(self.follow_symlinks);
        files = files.compress(self.compress);
        if let Some(name) = &self.fallback {
            files = files.fallback(name).map_err(|error| format!("--fallback: {error}"))?;
        }
        if let Some(name) = &self.not_found {
            files = files.not_found(name).map_err(|error| format!("--not-found: {error}"))?;
        }
        for rule in &self.cache_control {
            let usage = format!(
                "--cache-control is {rule:?}, but it accepts GLOB=VALUE, as in '*=no-cache'"
            );
            let Some((glob, value)) = rule.split_once('=') else { return Err(usage) };
            files = files
                .cache_control(glob.trim(), clean(value))
                .map_err(|error| format!("{usage}: {error}"))?;
        }
        for header in &self.header {
            let Some((name, value)) = header.split_once(':') else {
                return Err(format!("--header is {header:?}, but it accepts 'NAME: VALUE'"));
            };
            files = files
                .header(name.trim(), value.trim())
                .map_err(|error| format!("--header: {error}"))?;
        }
        let charset = Some(clean(&self.charset)).filter(|name| !is_off(name));
        files.charset(charset).map_err(|error| format!("--charset: {error}"))
    }
}

/// The flags that were given, each as the variable that it overrides and a value.
#[derive(Debug)]
struct Settings(Vec<(&'static str, OsString)>);

impl Settings {
    fn server(&self) -> Result<Server, String> {
        let flags = self.0.iter().map(|(name, value)| (name.into(), value.clone()));
        with_variables(Server::new(), std::env::vars_os().chain(flags))
            .map_err(|error| self.explain(&error))
    }

    /// The error's text, with each variable that was given as a flag under the name of that flag.
    fn explain(&self, error: &ServerError) -> String {
        let is_in_name = |it: char| it.is_ascii_alphanumeric() || it == '_';
        let mut text = String::new();
        for piece in error.to_string().split_inclusive(|it| !is_in_name(it)) {
            let word = piece.trim_end_matches(|it| !is_in_name(it));
            if self.0.iter().any(|(name, _)| *name == word) {
                text += &format!("--{}{}", flag(word), &piece[word.len()..]);
            } else {
                text += piece;
            }
        }
        text
    }
}

/// The flag of a variable, without its dashes: `max-body` for `CORELANE_MAX_BODY`.
fn flag(variable: &str) -> String {
    variable.trim_start_matches("CORELANE_").to_lowercase().replace('_', "-")
}

impl clap::Args for Settings {
    fn augment_args(command: Command) -> Command {
        let arg = |(name, help): (&'static str, &'static str)| {
            Arg::new(name)
                .long(flag(name))
                .value_name("VALUE")
                .value_parser(value_parser!(OsString))
                .action(if name == "CORELANE_LISTEN" { ArgAction::Append } else { ArgAction::Set })
                .help(help.trim_end_matches('.'))
                .help_heading("Settings (a flag such as --max-body overrides CORELANE_MAX_BODY)")
        };
        command.args(variables().into_iter().map(arg))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Settings {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |(name, _)| {
            let values: Vec<_> = matches.get_raw(name)?.collect();
            Some((name, values.join(",".as_ref())))
        };
        Ok(Self(variables().into_iter().filter_map(given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|later| self.0.extend(later.0))
    }
}
