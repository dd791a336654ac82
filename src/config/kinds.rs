//! The kinds of value that settings take. Each reads its values as people write them, with words
//! and units in any case.

use std::ffi::OsStr;
use std::fmt::{Debug, Display};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use http::HeaderName;

use super::address::{self, Address};
use super::setting::Source;
use super::text::{is_any_of, is_off, is_on};
use crate::message::ProxySource;
use crate::sys;

pub(crate) const MAX_WORKERS: usize = 1024;

/// Each error of a kind is a phrase that can follow "it accepts". It never holds the value.
pub(super) trait Kind {
    type Value: Debug;

    /// The kind in one word, for `--help`.
    const NAME: &str;

    fn accepted(&self) -> String;

    /// Reads the text of a variable or a flag.
    fn parse(&self, text: &str) -> Result<Self::Value, String>;

    /// Reads a value that is not UTF-8.
    fn parse_bytes(&self, _bytes: &OsStr) -> Result<Self::Value, String> {
        Err("only UTF-8".into())
    }

    /// Judges a value when the server starts, whether a method or a variable gave it.
    fn check(&self, _value: &Self::Value, _source: Source) -> Result<(), String> {
        Ok(())
    }

    /// Whether `Debug` has to hide a value, because a secret would have passed for one.
    fn may_be_secret(&self, _value: &Self::Value) -> bool {
        false
    }
}

/// Only `off` lifts a limit. Words such as `none` and `0` may also mean a limit of zero.
fn lifts_limit(text: &str) -> bool {
    text.eq_ignore_ascii_case("off")
}

fn require(is_valid: bool, accepted: impl Display) -> Result<(), String> {
    if is_valid { Ok(()) } else { Err(accepted.to_string()) }
}

pub(super) struct Switch;

impl Kind for Switch {
    type Value = bool;
    const NAME: &str = "SWITCH";

    fn accepted(&self) -> String {
        "on or off".into()
    }

    fn parse(&self, text: &str) -> Result<bool, String> {
        require(is_on(text) || is_off(text), self.accepted())?;
        Ok(is_on(text))
    }
}

/// One of these words.
pub(super) struct Choice<T, const N: usize>(pub(super) [(&'static str, T); N]);

impl<T: Copy + Debug, const N: usize> Kind for Choice<T, N> {
    type Value = T;
    const NAME: &str = "WORD";

    fn accepted(&self) -> String {
        format!("one of {}", self.0.map(|(word, _)| word).join(", "))
    }

    fn parse(&self, text: &str) -> Result<T, String> {
        let found = self.0.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
        found.map(|&(_, choice)| choice).ok_or_else(|| self.accepted())
    }
}

/// A value of another kind, or `auto`, which is `None` and leaves the choice to the server.
pub(super) struct OrAuto<K>(pub(super) K);

impl<K: Kind> Kind for OrAuto<K> {
    type Value = Option<K::Value>;
    const NAME: &str = K::NAME;

    fn accepted(&self) -> String {
        self.0.accepted() + ", or auto"
    }

    fn parse(&self, text: &str) -> Result<Self::Value, String> {
        if text.eq_ignore_ascii_case("auto") {
            return Ok(None);
        }
        self.0.parse(text).map(Some).map_err(|accepted| accepted + ", or auto")
    }

    fn check(&self, value: &Self::Value, source: Source) -> Result<(), String> {
        value.as_ref().map_or(Ok(()), |value| self.0.check(value, source))
    }
}

/// A limit on a number of things. A method may not go below `least`, nor a variable below 1.
pub(super) struct Count {
    pub(super) least: usize,
}

impl Kind for Count {
    type Value = usize;
    const NAME: &str = "COUNT";

    fn accepted(&self) -> String {
        "a whole number from 1 up, or off for no limit".into()
    }

    fn parse(&self, text: &str) -> Result<usize, String> {
        if lifts_limit(text) {
            return Ok(usize::MAX);
        }
        text.parse().ok().filter(|&count| count > 0).ok_or_else(|| self.accepted())
    }

    fn check(&self, &count: &usize, _: Source) -> Result<(), String> {
        require(count >= self.least, format_args!("{} or more", self.least))
    }
}

pub(super) struct WorkerCount;

impl Kind for WorkerCount {
    type Value = usize;
    const NAME: &str = "COUNT";

    fn accepted(&self) -> String {
        format!("a whole number from 1 to {MAX_WORKERS}")
    }

    fn parse(&self, text: &str) -> Result<usize, String> {
        text.parse().ok().filter(|&count| count > 0).ok_or_else(|| self.accepted())
    }

    fn check(&self, count: &usize, _: Source) -> Result<(), String> {
        require((1..=MAX_WORKERS).contains(count), format_args!("1 to {MAX_WORKERS}"))
    }
}

pub(super) struct PacketCount;

impl Kind for PacketCount {
    type Value = u16;
    const NAME: &str = "COUNT";

    fn accepted(&self) -> String {
        "a number of packets from 0 to 65535".into()
    }

    fn parse(&self, text: &str) -> Result<u16, String> {
        text.parse().map_err(|_| self.accepted())
    }
}

pub(super) struct Port;

impl Kind for Port {
    type Value = u16;
    const NAME: &str = "PORT";

    fn accepted(&self) -> String {
        "a port from 1 to 65535".into()
    }

    fn parse(&self, text: &str) -> Result<u16, String> {
        text.parse().map_err(|_| self.accepted())
    }

    fn check(&self, port: &u16, _: Source) -> Result<(), String> {
        require(*port > 0, self.accepted())
    }
}

/// A limit on bytes. A variable may not be 0, which other servers read as no limit.
pub(super) struct Size {
    least: usize,
    most: usize,
    can_be_lifted: bool,
}

impl Size {
    pub(super) fn at_least(least: usize) -> Self {
        Self { least, most: usize::MAX, can_be_lifted: true }
    }

    /// `off` then means `most`.
    pub(super) fn at_most(self, most: usize) -> Self {
        Self { most, ..self }
    }

    pub(super) fn never_off(self) -> Self {
        Self { can_be_lifted: false, ..self }
    }

    /// How a phrase of accepted values ends.
    fn or_off(&self) -> String {
        match (self.can_be_lifted, self.most) {
            (false, _) => String::new(),
            (true, usize::MAX) => ", or off for no limit".into(),
            (true, most) => format!(", or off for the most, which is {}", format_size(most)),
        }
    }
}

impl Kind for Size {
    type Value = usize;
    const NAME: &str = "SIZE";

    fn accepted(&self) -> String {
        format!("a size such as 4096, 64KiB or 8MiB{}", self.or_off())
    }

    fn parse(&self, text: &str) -> Result<usize, String> {
        if self.can_be_lifted && lifts_limit(text) {
            return Ok(self.most);
        }
        let bytes = parse_size(text).ok_or_else(|| self.accepted())?;
        require(bytes > 0, format_args!("1 or more{}", self.or_off()))?;
        Ok(bytes)
    }

    fn check(&self, &bytes: &usize, _: Source) -> Result<(), String> {
        let least = match self.least {
            1 => "1 or more".into(),
            least => format!("at least {}; a bare number is bytes", format_size(least)),
        };
        require(bytes >= self.least, least)?;
        require(bytes <= self.most, format_args!("at most {}", format_size(self.most)))
    }
}

fn parse_size(text: &str) -> Option<usize> {
    let unit = text.trim_start_matches(|it: char| it.is_ascii_digit());
    let number: usize = text[..text.len() - unit.len()].parse().ok()?;
    let factor = match &*unit.trim_start().to_ascii_lowercase() {
        "" | "b" => 1,
        "kb" => 1_000,
        "mb" => 1_000_000,
        "gb" => 1_000_000_000,
        "k" | "ki" | "kib" => 1 << 10,
        "m" | "mi" | "mib" => 1 << 20,
        "g" | "gi" | "gib" => 1 << 30,
        _ => return None,
    };
    number.checked_mul(factor)
}

fn format_size(bytes: usize) -> String {
    let units = [(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")];
    let exact = units.into_iter().find(|&(factor, _)| bytes.is_multiple_of(factor));
    let (factor, unit) = exact.unwrap_or((1, ""));
    format!("{}{unit}", bytes / factor)
}

const A_TIME: &str = "a time with its unit, such as 500ms or 10s";

/// Reads a time. `accepted` is the error for text that is no time at all.
fn parse_time(text: &str, accepted: impl FnOnce() -> String) -> Result<Duration, String> {
    let lowercase = text.to_ascii_lowercase();
    // humantime takes a bare 0, which elsewhere means no limit.
    let time = humantime::parse_duration(&lowercase).ok().filter(|_| text != "0");
    let time = time.ok_or_else(accepted)?;
    // People write `M` for minutes, and systemd and humantime read it as months.
    if text.split(|it: char| !it.is_alphabetic()).any(|unit| unit == "M") {
        return Err(format!("no unit M, which may mean months: write {lowercase} for minutes"));
    }
    Ok(time)
}

/// A limit on time, which is `Duration::MAX` if it is off.
pub(super) enum Timeout {
    /// A timeout of zero would fail every request.
    AboveZero,
    MayBeZero,
}

impl Kind for Timeout {
    type Value = Duration;
    const NAME: &str = "TIME";

    fn accepted(&self) -> String {
        format!("{A_TIME}, or off for no limit")
    }

    fn parse(&self, text: &str) -> Result<Duration, String> {
        if lifts_limit(text) { Ok(Duration::MAX) } else { parse_time(text, || self.accepted()) }
    }

    fn check(&self, time: &Duration, source: Source) -> Result<(), String> {
        let off = source.spell("off", "Duration::MAX for no limit");
        let is_valid = matches!(self, Self::MayBeZero) || !time.is_zero();
        require(is_valid, format_args!("a time above zero, or {off}"))
    }
}

/// A time to wait, which is zero if it is off.
pub(super) struct Delay;

impl Kind for Delay {
    type Value = Duration;
    const NAME: &str = "TIME";

    fn accepted(&self) -> String {
        format!("{A_TIME}, or off")
    }

    fn parse(&self, text: &str) -> Result<Duration, String> {
        if is_off(text) { Ok(Duration::ZERO) } else { parse_time(text, || self.accepted()) }
    }
}

/// A time to busy-poll, which is zero if it is off.
pub(super) struct PollTime;

impl Kind for PollTime {
    type Value = Duration;
    const NAME: &str = "TIME";

    fn accepted(&self) -> String {
        "a time from 1us to 10ms, such as 50us, or off".into()
    }

    fn parse(&self, text: &str) -> Result<Duration, String> {
        Delay.parse(text).map_err(|_| self.accepted())
    }

    fn check(&self, time: &Duration, source: Source) -> Result<(), String> {
        let is_in_range = (Duration::from_micros(1)..=Duration::from_millis(10)).contains(time);
        let off = source.spell("off", "zero");
        require(time.is_zero() || is_in_range, format_args!("a time from 1us to 10ms, or {off}"))
    }
}

pub(super) struct CpuList;

impl Kind for CpuList {
    type Value = Option<Vec<usize>>;
    const NAME: &str = "CPUS";

    fn accepted(&self) -> String {
        "a list of CPUs such as 0-3,8, with rising ranges and no CPU twice".into()
    }

    fn parse(&self, text: &str) -> Result<Self::Value, String> {
        sys::parse_cpu_list(text).map(Some).map_err(|_| self.accepted())
    }

    fn check(&self, cpus: &Self::Value, _: Source) -> Result<(), String> {
        let Some(cpus) = cpus else { return Ok(()) };
        let is_in_range = (1..=MAX_WORKERS).contains(&cpus.len());
        require(is_in_range, format_args!("1 to {MAX_WORKERS} CPUs"))?;
        match (1..cpus.len()).find(|&index| cpus[..index].contains(&cpus[index])) {
            Some(index) => Err(format!("each CPU once, and CPU {} is named twice", cpus[index])),
            None => Ok(()),
        }
    }
}

pub(super) struct Permissions;

impl Kind for Permissions {
    type Value = Option<u32>;
    const NAME: &str = "MODE";

    fn accepted(&self) -> String {
        "octal permissions from 0 to 777, such as 660".into()
    }

    fn parse(&self, text: &str) -> Result<Option<u32>, String> {
        let mode = u32::from_str_radix(text.strip_prefix("0o").unwrap_or(text), 8);
        mode.ok().filter(|&mode| mode <= 0o777).map(Some).ok_or_else(|| self.accepted())
    }

    fn check(&self, mode: &Option<u32>, _: Source) -> Result<(), String> {
        require(mode.is_none_or(|mode| mode <= 0o777), self.accepted())
    }
}

pub(super) struct AddressList;

impl Kind for AddressList {
    type Value = Vec<Address>;
    const NAME: &str = "ADDRESSES";

    fn accepted(&self) -> String {
        format!("{}, with commas between", address::ACCEPTED)
    }

    fn parse(&self, text: &str) -> Result<Vec<Address>, String> {
        text.split(',').map(|address| Address::parse(address.trim())).collect()
    }
}

pub(super) struct AddressOrOff;

impl Kind for AddressOrOff {
    type Value = Option<Address>;
    const NAME: &str = "ADDRESS";

    fn accepted(&self) -> String {
        "an address such as 127.0.0.1:9090, or off".into()
    }

    fn parse(&self, text: &str) -> Result<Option<Address>, String> {
        if is_off(text) {
            return Ok(None);
        }
        // `1` is meant as "on", and not as a port.
        require(!is_on(text), self.accepted())?;
        Address::parse(text).map(Some).map_err(|accepted| accepted + ", or off")
    }
}

pub(super) struct ProxyList;

const PROXIES: &str = "networks such as 10.0.0.0/8, single addresses, and unix";

pub(crate) fn parse_proxy(text: &str) -> Result<ProxySource, String> {
    ProxySource::parse(text).ok_or_else(|| PROXIES.into())
}

impl Kind for ProxyList {
    type Value = Vec<ProxySource>;
    const NAME: &str = "NETWORKS";

    fn accepted(&self) -> String {
        format!("{PROXIES}, with commas between, or none")
    }

    fn parse(&self, text: &str) -> Result<Vec<ProxySource>, String> {
        if is_off(text) {
            return Ok(Vec::new());
        }
        let items = text.split(|it: char| it == ',' || it.is_whitespace());
        let proxies = items.filter(|item| !item.is_empty()).map(ProxySource::parse);
        proxies.collect::<Option<_>>().ok_or_else(|| self.accepted())
    }
}

pub(super) struct Header;

pub(crate) fn parse_header_name(text: &str) -> Result<HeaderName, String> {
    Header.parse(text)
}

impl Kind for Header {
    type Value = HeaderName;
    const NAME: &str = "NAME";

    fn accepted(&self) -> String {
        "the name of one header, such as X-Forwarded-For".into()
    }

    fn parse(&self, text: &str) -> Result<HeaderName, String> {
        HeaderName::try_from(text).map_err(|_| self.accepted())
    }

    fn may_be_secret(&self, _: &HeaderName) -> bool {
        true
    }
}

pub(super) struct PemFile;

impl Kind for PemFile {
    type Value = Option<PathBuf>;
    const NAME: &str = "FILE";

    fn accepted(&self) -> String {
        "the path of a PEM file".into()
    }

    fn parse(&self, text: &str) -> Result<Option<PathBuf>, String> {
        Ok(Some(text.into()))
    }

    fn parse_bytes(&self, bytes: &OsStr) -> Result<Option<PathBuf>, String> {
        Ok(Some(bytes.into()))
    }

    fn may_be_secret(&self, path: &Option<PathBuf>) -> bool {
        path.is_some()
    }
}

pub(super) struct PemFiles;

impl Kind for PemFiles {
    type Value = Option<Vec<PathBuf>>;
    const NAME: &str = "FILES";

    fn accepted(&self) -> String {
        "the path of a PEM file, or several with one comma between each two".into()
    }

    fn parse(&self, text: &str) -> Result<Self::Value, String> {
        self.parse_bytes(text.as_ref())
    }

    fn parse_bytes(&self, bytes: &OsStr) -> Result<Self::Value, String> {
        // The pieces of a file's content might no longer look like a secret, and be printed.
        if memchr::memmem::find(bytes.as_bytes(), b"-----").is_some() {
            return Ok(Some(vec![bytes.into()]));
        }
        let paths = bytes.as_bytes().split(|&byte| byte == b',').map(<[u8]>::trim_ascii);
        require(paths.clone().all(|path| !path.is_empty()), self.accepted())?;
        Ok(Some(paths.map(|path| OsStr::from_bytes(path).into()).collect()))
    }

    fn may_be_secret(&self, paths: &Self::Value) -> bool {
        paths.is_some()
    }
}

/// Where a log goes, or `None` if it is off.
pub(super) struct LogTarget;

const STREAMS: [&str; 2] = ["stdout", "stderr"];

/// Words that are meant as a switch, or as a kind, format or level of log, and not as a file's name.
const NOT_FILES: &[&str] = &[
    "y", "n", "enable", "disable", "default", "auto", "null", "console", "file", "syslog",
    "journal", "journald", "text", "json", "common", "combined", "info", "debug",
];

impl Kind for LogTarget {
    type Value = Option<PathBuf>;
    const NAME: &str = "FILE";

    fn accepted(&self) -> String {
        "stdout, stderr, the path of a file, or off".into()
    }

    fn parse(&self, text: &str) -> Result<Option<PathBuf>, String> {
        if is_off(text) {
            Ok(None)
        } else if is_any_of(text, &STREAMS) {
            Ok(Some(text.to_ascii_lowercase().into()))
        } else if is_on(text) || is_any_of(text, NOT_FILES) {
            Err(format!("stdout, stderr, the path of a file (such as ./{text}), or off"))
        } else {
            require(!text.contains(char::is_control) && !text.contains("://"), self.accepted())?;
            Ok(Some(text.into()))
        }
    }

    fn may_be_secret(&self, target: &Option<PathBuf>) -> bool {
        target.as_deref().is_some_and(|path| !STREAMS.map(Path::new).contains(&path))
    }
}
