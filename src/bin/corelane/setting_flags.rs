//! A flag for each row of the table of settings.

use std::ffi::OsString;

use clap::{Arg, ArgAction, ArgMatches, Command, FromArgMatches, value_parser};
use corelane::internal::{Setting, settings};

/// The flags that `-h` shows, with help that fits on their line.
const COMMON: [(&str, &str); 5] = [
    ("listen", "Such as :80 (default 127.0.0.1:8080)"),
    ("tls-cert", "The certificate chain, for HTTPS"),
    ("tls-key", "Its key, if that is in another file"),
    ("workers", "Threads (default one for each CPU)"),
    ("access-log", "Log requests to stdout, stderr or a file"),
];

/// clap indents long help by 10 columns, and does not wrap it.
const HELP_WIDTH: usize = 70;

/// The flags that were given, each as the variable that it overrides and a value.
pub struct SettingFlags(pub Vec<(OsString, OsString)>);

fn flag(setting: Setting) -> Arg {
    let name = setting.flag();
    let short_help = COMMON.iter().find(|(common, _)| *common == name).map(|&(_, help)| help);
    let mut paragraphs = vec![setting.help.to_owned(), format!("Takes {}.", setting.accepted)];
    paragraphs
        .extend(setting.missing_feature.map(|it| format!("This build lacks the feature {it}.")));
    let default = setting.default.unwrap_or("unset");
    paragraphs.push(format!("[default: {default}] [variable: {}]", setting.variable));
    let long_help: Vec<String> = paragraphs.iter().map(|paragraph| wrap(paragraph)).collect();
    Arg::new(setting.variable)
        .action(if name == "listen" { ArgAction::Append } else { ArgAction::Set })
        .long(name)
        .value_name(setting.kind)
        .value_parser(value_parser!(OsString))
        .help(short_help.unwrap_or(setting.help))
        .hide_short_help(short_help.is_none())
        .long_help(long_help.join("\n"))
        .help_heading("Settings")
}

fn wrap(paragraph: &str) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in paragraph.split_whitespace() {
        match lines.last_mut().filter(|line| line.len() + 1 + word.len() <= HELP_WIDTH) {
            Some(line) => *line += &format!(" {word}"),
            None => lines.push(word.to_owned()),
        }
    }
    lines.join("\n")
}

impl clap::Args for SettingFlags {
    fn augment_args(command: Command) -> Command {
        command.args(settings().into_iter().map(flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for SettingFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |setting: Setting| {
            let values: Vec<_> = matches.get_raw(setting.variable)?.collect();
            Some((setting.variable.into(), values.join(",".as_ref())))
        };
        Ok(Self(settings().into_iter().filter_map(given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|later| self.0.extend(later.0))
    }
}
