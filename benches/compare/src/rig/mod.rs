//! The machine's side of a measurement: namespaces, CPUs, priorities and processes.

mod namespace;
mod place;
mod running;
mod ticks;

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

pub use namespace::Namespace;
pub use place::{Place, allowed_cpus};
pub use running::Running;
pub use ticks::Ticks;

/// Where a server listens, in its own namespace.
pub const LOOPBACK: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 8080));

/// An installed command. A user's `PATH` often lacks the folder of nginx and ethtool.
fn find(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain(["/usr/sbin", "/sbin"].map(PathBuf::from));
    folders.map(|folder| folder.join(name)).find(|file| file.is_file())
}

pub fn require(name: &str, package: &str) -> Result<()> {
    find(name).map(drop).with_context(|| format!("{name} is missing: Debian has it in {package}"))
}

pub fn tool(name: &str) -> Command {
    Command::new(find(name).as_deref().unwrap_or(Path::new(name)))
}

/// Runs a command that has to succeed, and returns what it printed.
pub fn output(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let ran =
        command.stdin(Stdio::null()).output().with_context(|| format!("cannot run {name}"))?;
    ensure!(ran.status.success(), "{name} failed: {}", String::from_utf8_lossy(&ran.stderr).trim());
    Ok(String::from_utf8_lossy(&ran.stdout).into_owned())
}

/// Raises the limit on descriptors, for this process and the servers that it starts.
pub fn allow_connections(count: usize) -> Result<()> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    ensure!(
        count as u64 + 200 <= most,
        "{count} connections are too many for {most} descriptors: raise `ulimit -Hn`, or name fewer servers"
    );
    Ok(setrlimit(Resource::RLIMIT_NOFILE, most, most)?)
}
