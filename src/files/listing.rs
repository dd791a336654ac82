//! The page that lists a folder. Making it blocks.

use std::collections::BinaryHeap;
use std::fmt::{self, Display, Write};
use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, UNIX_EPOCH};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use rustix::fs::{Dir, Mode, OFlags, openat};

use super::folder::{Folder, Node};
use super::stamp::SECOND;

/// The most entries that a page shows. They are the first by name.
const MAX_SHOWN: usize = 2_000;
/// The most names that are read from one folder.
const MAX_READ: usize = 100_000;

/// The bytes that are escaped in a link. They include the colon, which would start a scheme.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

const STYLE: &str = ":root{color-scheme:light dark}\
    body{font:16px/1.5 system-ui,sans-serif;max-width:60em;margin:2em auto;padding:0 1em}\
    h1{font-size:1.4em}h1,td{overflow-wrap:anywhere}table{width:100%;border-collapse:collapse}\
    th,td{padding:.25em .5em;text-align:left;vertical-align:top;border-bottom:1px solid #8883}\
    th+th,td+td{text-align:right;white-space:nowrap;width:1%;font-variant-numeric:tabular-nums}\
    a{text-decoration:none;white-space:pre-wrap}a:hover{text-decoration:underline}";

struct Entry {
    name: Vec<u8>,
    /// A file's length and its time of modification, in Unix seconds. `None` for a folder.
    file: Option<(u64, i64)>,
}

/// Displays as the page.
pub(super) struct Listing<'a> {
    /// The folder's name below the served one: empty, or with a final slash.
    name: &'a [u8],
    entries: Vec<Entry>,
    is_complete: bool,
}

impl<'a> Listing<'a> {
    /// Lists what a request would get from the folder `name`, which is open as `fd`.
    pub(super) fn read(folder: &Folder, name: &'a [u8], fd: &OwnedFd) -> io::Result<Self> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let mut dir = Dir::new(openat(fd, ".", flags, Mode::empty())?)?;
        let mut first_names = BinaryHeap::new();
        let mut is_complete = true;
        for entry in dir.by_ref().take(MAX_READ) {
            let entry_name = entry?.file_name().to_bytes().to_vec();
            if folder.shows(&entry_name) {
                first_names.push((sort_key(&entry_name), entry_name));
            }
            if first_names.len() > MAX_SHOWN {
                first_names.pop();
                is_complete = false;
            }
        }
        is_complete &= dir.next().is_none();

        let mut entries = Vec::new();
        for (_, entry_name) in first_names.into_sorted_vec() {
            let file = match folder.open(&[name, &entry_name].concat()) {
                Ok(Node::File(_, stamp)) => {
                    Some((stamp.len, stamp.modified.div_euclid(SECOND) as i64))
                }
                Ok(Node::Folder(_)) => None,
                Err(error) if error.kind() != io::ErrorKind::PermissionDenied => return Err(error),
                Ok(Node::Missing) | Err(_) => continue,
            };
            entries.push(Entry { name: entry_name, file });
        }
        entries.sort_by_key(|entry| entry.file.is_some());
        Ok(Self { name, entries, is_complete })
    }
}

/// Orders names without regard to case, and runs of digits by their value.
fn sort_key(name: &[u8]) -> Vec<u8> {
    let mut key = Vec::with_capacity(name.len() + 4);
    for run in name.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
        if run[0].is_ascii_digit() {
            let digits = &run[run.iter().take_while(|&&digit| digit == b'0').count()..];
            // A number with more digits is the greater one.
            key.extend([b'0', u8::try_from(digits.len()).unwrap_or(u8::MAX)]);
            key.extend(digits);
        } else {
            key.extend(run.iter().map(u8::to_ascii_lowercase));
        }
    }
    key
}

impl Display for Listing<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let title = format_args!("Index of /{}", Text(self.name));
        writeln!(f, "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">")?;
        writeln!(f, "<meta name=\"viewport\" content=\"width=device-width\">")?;
        writeln!(f, "<title>{title}</title>\n<style>{STYLE}</style>\n<h1>{title}</h1>")?;
        if !self.is_complete {
            writeln!(
                f,
                "<p>This folder is large. Only {} of its entries are shown.",
                self.entries.len()
            )?;
        }
        writeln!(f, "<table>\n<tr><th>Name<th>Size<th>Modified (UTC)")?;
        if !self.name.is_empty() {
            writeln!(f, "<tr><td><a href=\"../\">../</a><td><td>")?;
        }
        for Entry { name, file } in &self.entries {
            let link = percent_encode(name, ESCAPED);
            let name = Text(name);
            match *file {
                Some((len, mtime)) => writeln!(
                    f,
                    "<tr><td><a href=\"{link}\">{name}</a><td>{}<td>{}",
                    size(len),
                    date(mtime)
                )?,
                None => writeln!(f, "<tr><td><a href=\"{link}/\">{name}/</a><td><td>")?,
            }
        }
        writeln!(f, "</table>")
    }
}

/// Displays a name as text in HTML.
struct Text<'a>(&'a [u8]);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for character in String::from_utf8_lossy(self.0).chars() {
            // A change of writing direction can make `fdp.exe` look like `exe.pdf`.
            let sets_direction =
                matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            match character {
                '&' => f.write_str("&amp;")?,
                '<' => f.write_str("&lt;")?,
                '>' => f.write_str("&gt;")?,
                _ if character.is_control() || sets_direction => {
                    f.write_char(char::REPLACEMENT_CHARACTER)?
                }
                _ => f.write_char(character)?,
            }
        }
        Ok(())
    }
}

fn size(len: u64) -> String {
    let units = [(1 << 40, "TiB"), (1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")];
    match units.into_iter().find(|&(factor, _)| len >= factor) {
        Some((factor, unit)) => format!("{:.1} {unit}", len as f64 / factor as f64),
        None => format!("{len} B"),
    }
}

/// The date and the time to the minute, or nothing for a time outside the years 1970 to 9999.
fn date(mtime: i64) -> String {
    const YEAR_10000: u64 = 253_402_300_800;
    let Ok(seconds @ ..YEAR_10000) = u64::try_from(mtime) else { return String::new() };
    let text =
        humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds)).to_string();
    format!("{} {}", &text[..10], &text[11..16])
}
