//! Building the servers.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::rig;
use crate::servers::{Program, Server};

pub const WORKSPACE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// The npm package that holds Bun's program for this architecture.
const BUN_PACKAGE: &str =
    if cfg!(target_arch = "aarch64") { "@oven/bun-linux-aarch64" } else { "@oven/bun-linux-x64" };
const BUN_VERSION: &str = "1.5.0";

/// The folder that this program was built into. The environment cannot say, once sudo has reset it.
pub fn target_dir() -> PathBuf {
    let this = std::env::current_exe().unwrap_or_default();
    let built_in = this.ancestors().nth(2).filter(|dir| dir.join(".rustc_info.json").exists());
    built_in.map_or_else(|| Path::new(WORKSPACE).join("target"), Path::to_path_buf)
}

pub fn release_dir() -> PathBuf {
    target_dir().join("release")
}

pub fn bun() -> PathBuf {
    release_dir().join(format!("node_modules/{BUN_PACKAGE}/bin/bun"))
}

pub fn build(servers: &[&Server], corelane_too: bool) -> Result<()> {
    let [mut ours, mut grpc, mut peers, mut costly] = [(); 4].map(|()| BTreeSet::new());
    for server in servers {
        match server.program {
            Program::Example(name) if corelane_too => ours.insert(["--example", name]),
            Program::Serve { .. } if corelane_too => ours.insert(["--bin", "corelane"]),
            Program::Grpc if corelane_too => grpc.insert(["--bin", "grpc"]),
            Program::Costly { .. } if corelane_too => costly.insert(["--bin", "costly"]),
            Program::Tonic => grpc.insert(["--bin", "grpc_on_tonic"]),
            Program::Floor(_) => peers.insert(["--bin", "floor"]),
            Program::Peer(name) => peers.insert(["--bin", name]),
            _ => false,
        };
    }
    if servers.iter().any(|server| matches!(server.program, Program::Libh2o)) {
        build_libh2o()?;
    }
    if servers.iter().any(|server| matches!(server.program, Program::Bun)) {
        install_bun()?;
    }
    // One command for all would give each the others' features of the crates that they share.
    cargo_build("corelane-peers", &peers)?;
    cargo_build("corelane-grpc-example", &grpc)?;
    cargo_build("corelane-costly", &costly)?;
    cargo_build("corelane", &ours)
}

fn build_libh2o() -> Result<()> {
    std::fs::create_dir_all(release_dir())?;
    let mut compile = rig::tool("cc");
    compile.current_dir(WORKSPACE).args(["-O2", "benches/peers/libh2o.c", "-o"]);
    compile.arg(release_dir().join("libh2o")).args(["-lh2o-evloop", "-lssl", "-lcrypto"]);
    rig::output(&mut compile)
        .context("libh2o did not build: Debian has libh2o-evloop-dev and libssl-dev")?;
    Ok(())
}

fn install_bun() -> Result<()> {
    if !bun().is_file() {
        rig::require("npm", "npm")?;
        let mut install = rig::tool("npm");
        install.args(["install", "--no-save", "--ignore-scripts", "--prefix"]).arg(release_dir());
        install.arg(format!("{BUN_PACKAGE}@{BUN_VERSION}"));
        rig::output(&mut install).context("cannot install Bun")?;
    }
    Ok(())
}

fn cargo_build(package: &str, targets: &BTreeSet<[&str; 2]>) -> Result<()> {
    if targets.is_empty() {
        return Ok(());
    }
    let status = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()))
        .current_dir(WORKSPACE)
        .args(["build", "--release", "--all-features", "--package", package, "--target-dir"])
        .arg(target_dir())
        .args(targets.iter().flatten())
        .status()
        .context("cannot run cargo (--no-build uses what is already built)")?;
    ensure!(status.success(), "{package} did not build");
    Ok(())
}
