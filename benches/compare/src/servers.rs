//! The servers, and the command that starts each for a workload.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tempfile::TempDir;

use crate::client::{Expect, SERVER_NAME};
use crate::workloads::{self, Protocol, Workload};
use crate::{binaries, rig};

#[derive(Clone)]
pub enum Program {
    Example(&'static str),
    /// `corelane serve`.
    Serve {
        sendfile: bool,
    },
    /// The gRPC example, and the same service on tonic's own server.
    Grpc,
    Tonic,
    /// With the name of its backend.
    Floor(&'static str),
    Peer(&'static str),
    /// benches/costly with this argument, and whether it sheds the requests that have waited.
    Costly {
        server: &'static str,
        sheds: bool,
    },
    Libh2o,
    Bun,
    Nginx {
        sendfile: bool,
    },
    H2o,
    Custom(String),
}

/// Whose a server is.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Side {
    Corelane,
    Floor,
    Peer,
}

#[derive(Clone)]
pub struct Server {
    pub name: String,
    pub program: Program,
    backend: Option<String>,
}

const PROGRAMS: [(&str, Program); 33] = [
    ("json_server", Program::Example("json_server")),
    ("async_service", Program::Example("async_service")),
    ("axum_app", Program::Example("axum_app")),
    ("bidder", Program::Example("bidder")),
    ("dynamic", Program::Example("dynamic")),
    ("echo", Program::Example("echo")),
    ("records", Program::Example("records")),
    ("websocket_echo", Program::Example("websocket_echo")),
    ("grpc", Program::Grpc),
    ("serve", Program::Serve { sendfile: false }),
    ("serve-sendfile", Program::Serve { sendfile: true }),
    ("native", Program::Costly { server: "native", sheds: false }),
    ("native-shed", Program::Costly { server: "native", sheds: true }),
    ("drop-in", Program::Costly { server: "drop-in", sheds: false }),
    ("drop-in-shed", Program::Costly { server: "drop-in", sheds: true }),
    ("axum-costly", Program::Costly { server: "axum", sheds: false }),
    ("floor-epoll", Program::Floor("epoll")),
    ("floor-uring", Program::Floor("io_uring")),
    ("hyper", Program::Peer("hyper")),
    ("axum", Program::Peer("axum")),
    ("axum-bidder", Program::Peer("axum-bidder")),
    ("axum-dynamic", Program::Peer("axum-dynamic")),
    ("axum-threads", Program::Peer("axum-threads")),
    ("quinn", Program::Peer("quinn")),
    ("tonic", Program::Tonic),
    ("fastwebsockets", Program::Peer("fastwebsockets")),
    ("libh2o", Program::Libh2o),
    ("bun", Program::Bun),
    ("actix-web", Program::Peer("actix")),
    ("may_minihttp", Program::Peer("may")),
    ("nginx", Program::Nginx { sendfile: true }),
    ("nginx-copy", Program::Nginx { sendfile: false }),
    ("h2o", Program::H2o),
];

impl Server {
    /// From `PROGRAM` or `PROGRAM:BACKEND`.
    pub fn named(name: &str) -> Result<Self> {
        let (program, backend) = name.split_once(':').map_or((name, None), |(a, b)| (a, Some(b)));
        let Some((_, program)) = PROGRAMS.into_iter().find(|(known, _)| *known == program) else {
            bail!(
                "there is no server {program:?}; there are {}",
                PROGRAMS.map(|it| it.0).join(", ")
            );
        };
        let server = Self { name: name.into(), program, backend: backend.map(String::from) };
        if let Some(backend) = backend {
            ensure!(
                server.side() == Side::Corelane,
                "{name}: only corelane's servers take a backend"
            );
            ensure!(
                matches!(backend, "epoll" | "io_uring"),
                "{name}: a backend is epoll or io_uring"
            );
        }
        Ok(server)
    }

    /// From `NAME=COMMAND`.
    pub fn custom(text: &str) -> Result<Self> {
        let (name, command) = text.split_once('=').context("it takes NAME=COMMAND")?;
        let is_plain = |it: char| it.is_ascii_alphanumeric() || "-_.".contains(it);
        ensure!(
            !name.is_empty() && name.chars().all(is_plain),
            "a name has letters, digits and -_."
        );
        Ok(Self { name: name.into(), program: Program::Custom(command.into()), backend: None })
    }

    pub fn side(&self) -> Side {
        match self.program {
            Program::Example(_) | Program::Serve { .. } | Program::Grpc => Side::Corelane,
            Program::Costly { server: "native" | "drop-in", .. } => Side::Corelane,
            Program::Floor(_) => Side::Floor,
            _ => Side::Peer,
        }
    }

    /// The command that has to be installed for it, with its Debian package.
    pub fn tool(&self) -> Option<(&'static str, &'static str)> {
        match self.program {
            Program::Nginx { .. } => Some(("nginx", "nginx-light")),
            Program::H2o => Some(("h2o", "h2o")),
            _ => None,
        }
    }
}

/// Knows where the binaries are, and holds the files that the servers read.
pub struct Launcher {
    corelane: PathBuf,
    peers: PathBuf,
    files: TempDir,
}

impl Launcher {
    pub fn new(corelane: PathBuf, peers: PathBuf) -> Result<Self> {
        let files = TempDir::with_prefix("compare-")?;
        let www = files.path().join("www");
        fs::create_dir_all(www.join("bytes"))?;
        fs::write(www.join("index.html"), workloads::index_html())?;
        for len in workloads::LARGE {
            fs::write(www.join(format!("bytes/{len}")), vec![0; len])?;
        }
        Ok(Self { corelane, peers, files })
    }

    pub fn scratch(&self) -> &Path {
        self.files.path()
    }

    /// A command for one worker on port 8080. Run it before asking for the next: nginx's share files.
    pub fn command(&self, server: &Server, workload: &Workload) -> Result<Command> {
        let tls = workload.tls.then(|| self.certificate()).transpose()?;
        if let Some(site) = workload.site
            && site.write(&self.scratch().join("www"))?
        {
            // A server may distrust a file that has only just been written.
            std::thread::sleep(Duration::from_secs(1));
        }
        let mut command = match &server.program {
            Program::Example(name) => built(self.corelane.join("examples").join(name))?,
            Program::Serve { sendfile } => with(built(self.corelane.join("corelane"))?, |it| {
                it.arg("serve")
                    .arg(self.scratch().join("www"))
                    .args(sendfile.then_some("--sendfile"))
            }),
            Program::Grpc => built(self.corelane.join("grpc"))?,
            Program::Tonic => built(self.peers.join("grpc_on_tonic"))?,
            Program::Floor(backend) => {
                let Expect::Exactly(body) = &workload.expect else {
                    bail!("the floor can only send a fixed body");
                };
                let body = str::from_utf8(body)?;
                let after =
                    if workload.protocol == Protocol::Http1Close { "close" } else { "keep" };
                with(built(self.peers.join("floor"))?, |it| it.args([backend, after, body]))
            }
            Program::Peer("hyper") => with(built(self.peers.join("hyper"))?, |it| match &tls {
                Some(pem) => it.arg("tls").args([pem, pem]),
                None if workload.protocol.is_http2() => it.arg("h2c"),
                None if workload.path.starts_with("/bytes/") => it.arg("vectored"),
                None => it.arg("flatten"),
            }),
            Program::Peer("quinn") => with(built(self.peers.join("quinn"))?, |it| it.args(&tls)),
            Program::Peer(name) => built(self.peers.join(name))?,
            Program::Costly { server, .. } => {
                with(built(self.corelane.join("costly"))?, |it| it.arg(server))
            }
            Program::Libh2o => with(built(self.peers.join("libh2o"))?, |it| it.args(&tls)),
            Program::Bun => with(built(binaries::bun())?, |it| {
                it.current_dir(binaries::WORKSPACE).args(["--no-install", "benches/peers/bun.js"]);
                it.env("NODE_ENV", "production").env("DO_NOT_TRACK", "1")
            }),
            Program::Nginx { sendfile } => self.nginx(workload, *sendfile)?,
            Program::H2o => self.h2o(tls.as_deref())?,
            Program::Custom(line) => {
                with(Command::new("sh"), |it| it.arg("-c").arg(format!("exec env {line}")))
            }
        };
        // The caller's own settings must not change what a name stands for.
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"CORELANE_") {
                command.env_remove(name);
            }
        }
        command.env("CORELANE_WORKERS", "1");
        if let Program::Costly { sheds: true, .. } = server.program {
            command.env("CORELANE_MAX_QUEUE_DELAY", "100ms");
        }
        command.envs(server.backend.iter().map(|backend| ("CORELANE_BACKEND", backend)));
        command.envs(
            tls.iter().flat_map(|pem| [("CORELANE_TLS_CERT", pem), ("CORELANE_TLS_KEY", pem)]),
        );
        command.envs(workload.protocol.is_http2().then_some(("CORELANE_HTTP2", "on")));
        command.envs((workload.protocol == Protocol::Http3).then_some(("CORELANE_HTTP3", "on")));
        Ok(command)
    }

    fn nginx(&self, workload: &Workload, sendfile: bool) -> Result<Command> {
        let ssl = if workload.tls { " ssl" } else { "" };
        let http2 = if workload.protocol.is_http2() { " http2" } else { "" };
        let mut listen = format!("listen {}{ssl}{http2} backlog=4096;\n", rig::LOOPBACK);
        if workload.tls {
            listen +=
                "ssl_certificate tls.pem; ssl_certificate_key tls.pem; ssl_protocols TLSv1.3;";
        }
        let large = if sendfile { "sendfile on; tcp_nopush on;" } else { "output_buffers 2 256k;" };
        fs::write(self.scratch().join("listen.conf"), listen)?;
        fs::write(self.scratch().join("large.conf"), large)?;
        fs::write(self.scratch().join("nginx.conf"), include_str!("nginx.conf"))?;
        let arguments = ["-e", "stderr", "-c", "nginx.conf", "-p"];
        Ok(with(rig::tool("nginx"), |it| it.args(arguments).arg(self.scratch())))
    }

    fn h2o(&self, tls: Option<&Path>) -> Result<Command> {
        let mut listen = json!({ "host": rig::LOOPBACK.ip(), "port": rig::LOOPBACK.port() });
        if let Some(pem) = tls {
            listen["ssl"] =
                json!({ "certificate-file": pem, "key-file": pem, "ocsp-update-interval": 0 });
        }
        let hosts =
            json!({ "default": { "paths": { "/": { "file.dir": self.scratch().join("www") } } } });
        let config = json!({ "listen": listen, "hosts": hosts, "num-threads": 1, "user": "root" });
        let path = self.scratch().join("h2o.conf");
        fs::write(&path, config.to_string())?;
        Ok(with(rig::tool("h2o"), |it| it.arg("-c").arg(path)))
    }

    /// A file with a P-256 key and its self-signed certificate.
    pub fn certificate(&self) -> Result<PathBuf> {
        let path = self.scratch().join("tls.pem");
        if !path.exists() {
            let request = format!(
                "req -x509 -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
                 -days 2 -subj /CN={SERVER_NAME} -addext subjectAltName=DNS:{SERVER_NAME} \
                 -keyout /dev/stdout"
            );
            fs::write(&path, rig::output(rig::tool("openssl").args(request.split_whitespace()))?)?;
        }
        Ok(path)
    }
}

fn built(path: PathBuf) -> Result<Command> {
    ensure!(path.is_file(), "{} is not built", path.display());
    Ok(Command::new(path))
}

fn with(mut command: Command, change: impl FnOnce(&mut Command) -> &mut Command) -> Command {
    change(&mut command);
    command
}
