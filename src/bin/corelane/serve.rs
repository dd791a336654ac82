//! `corelane serve`: the files in a folder.

use std::path::PathBuf;
use std::process::ExitCode;

use corelane::internal::{clean, is_off, with_variables_and_flags};
use corelane::{Files, Server};

use crate::redirect::RedirectArgs;
use crate::setting_flags::SettingFlags;
use crate::shared::Outcome;

#[derive(clap::Args)]
#[command(
    after_help = "--help has every flag. Each setting is also a variable, such as CORELANE_LISTEN."
)]
#[command(
    after_long_help = "A flag overrides its variable. RUST_LOG sets the level of the log on stderr."
)]
pub struct Args {
    /// The folder to serve
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    #[command(flatten)]
    site: SiteArgs,
    #[command(flatten)]
    redirect: RedirectArgs,
    #[command(flatten)]
    settings: SettingFlags,
}

#[derive(clap::Args)]
struct SiteArgs {
    /// The page of a single-page app
    ///
    /// This file, named from DIR, answers a page request for a missing file.
    #[arg(long, value_name = "FILE")]
    fallback: Option<PathBuf>,
    /// The body of a 404, named from DIR
    #[arg(long, value_name = "FILE")]
    not_found: Option<PathBuf>,
    /// Set Cache-Control for matching files
    ///
    /// As in 'assets/*=max-age=3600'. It may be repeated, and the first match wins.
    #[arg(long, value_name = "GLOB=VALUE")]
    cache_control: Vec<String>,
    /// Add a header to every reply; may be repeated
    #[arg(long, value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// Compress text for clients that accept it
    #[arg(long)]
    compress: bool,
    /// Send files without copying them
    ///
    /// Only for a folder whose files are always replaced by renaming: a write in place can change a
    /// reply that is on its way.
    #[arg(long, hide_short_help = true)]
    sendfile: bool,
    /// List a folder that has no index.html
    #[arg(long)]
    list: bool,
    /// Serve files and folders whose names start with a dot
    #[arg(long, hide_short_help = true)]
    hidden: bool,
    /// Follow symlinks that leave DIR
    #[arg(long, hide_short_help = true)]
    follow_symlinks: bool,
    /// Declare text files in this charset, or with `off` in none
    #[arg(long, value_name = "NAME", default_value = "utf-8", hide_short_help = true)]
    charset: String,
}

pub fn run(Args { folder, site, redirect, settings }: Args) -> Outcome {
    let filter = corelane::log_filter().map_err(|error| error.to_string())?;
    env_logger::Builder::new().parse_filters(&filter).init();
    let server = with_variables_and_flags(Server::new(), std::env::vars_os(), settings.0);
    let server = server.map_err(|error| error.to_string())?.handle_signals().upgrade_on_signal();
    let folder = Files::new(folder).map_err(|error| error.to_string())?;
    let challenges = folder.clone().cache_size(0).follow_symlinks(site.follow_symlinks);
    let files = site.apply(folder)?;
    redirect
        .add_listener(server)
        .serve(move |worker| redirect.add_routes(files.router(), &challenges, worker))
        .map_err(|error| error.to_string())?;
    Ok(ExitCode::SUCCESS)
}

impl SiteArgs {
    fn apply(&self, files: Files) -> Result<Files, String> {
        let mut files =
            files.list(self.list).hidden(self.hidden).follow_symlinks(self.follow_symlinks);
        files = files.compress(self.compress).sendfile(self.sendfile);
        if let Some(name) = &self.fallback {
            files = files.fallback(name).map_err(|error| format!("--fallback: {error}"))?;
        }
        if let Some(name) = &self.not_found {
            files = files.not_found(name).map_err(|error| format!("--not-found: {error}"))?;
        }
        for rule in &self.cache_control {
            let usage = "--cache-control accepts GLOB=VALUE, as in '*=no-cache'";
            let Some((glob, value)) = rule.split_once('=') else { return Err(usage.into()) };
            files = files
                .cache_control(glob.trim(), clean(value))
                .map_err(|error| format!("{usage}: {error}"))?;
        }
        for header in &self.header {
            let Some((name, value)) = header.split_once(':') else {
                return Err("--header accepts 'NAME: VALUE', with a colon".into());
            };
            files = files
                .header(name.trim(), value.trim())
                .map_err(|error| format!("--header: {error}"))?;
        }
        let charset = Some(clean(&self.charset)).filter(|name| !name.is_empty() && !is_off(name));
        files.charset(charset).map_err(|error| format!("--charset: {error}"))
    }
}
