//! What is measured, and on which servers.

mod list;
mod site;

use anyhow::{Result, bail, ensure};

use self::list::all;
pub use self::site::Site;
use crate::client::{Coding, Expect, SERVER_NAME};
use crate::servers::Server;

pub const JSON: &str = r#"{"message":"Hello, World!"}"#;
pub const TEXT: &str = "Hello, World!";
/// The 10 KB of JSON. Replies have it without the line breaks.
pub const RECORDS: &str = include_str!("../../../../examples/records.json");
/// The large bodies, at `/bytes/{n}`.
pub const LARGE: [usize; 2] = [64 << 10, 1 << 20];

/// The static page: 600 bytes.
pub fn index_html() -> String {
    format!("{:.<599}\n", "<!doctype html><title>index</title>")
}

#[derive(Clone, Copy, PartialEq)]
pub enum Method {
    /// CPU per request, with the client on the server's CPU.
    Cpu,
    Memory,
    RoundTrip,
    Sweep,
    Latency,
    /// Latency with two workers, while another connection asks for a slow route.
    Uneven {
        slow_path: &'static str,
        slow_body: &'static str,
    },
    Ladder,
    /// Useful answers against offered load.
    Overload,
    /// The wait of an established client, while the workload's connections are opened.
    Storm,
    /// The CPUs that two workers use for one connection.
    OneConnection,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Http1,
    /// HTTP/1.1 with one request on each connection.
    Http1Close,
    Http2,
    Http3,
    Grpc,
    WebSocket,
}

impl Protocol {
    pub fn is_http2(self) -> bool {
        matches!(self, Self::Http2 | Self::Grpc)
    }

    /// Its name in a TLS handshake.
    pub fn alpn(self) -> &'static str {
        match self {
            Self::Http1 | Self::Http1Close | Self::WebSocket => "http/1.1",
            Self::Http2 | Self::Grpc => "h2",
            Self::Http3 => "h3",
        }
    }
}

#[derive(Clone)]
pub struct Workload {
    pub name: &'static str,
    pub about: &'static str,
    pub method: Method,
    pub protocol: Protocol,
    pub tls: bool,
    pub path: String,
    /// The files that requests ask for in turn, in the place of `path` and `expect`.
    pub site: Option<Site>,
    /// Each request's body, over HTTP/1.1. With one, the request is a `POST`.
    pub upload: Vec<u8>,
    pub headers: &'static [(&'static str, &'static str)],
    /// The one coding that requests accept, and that replies must have.
    pub coding: Option<Coding>,
    /// For gRPC and WebSocket, which echo, this is also what is sent.
    pub expect: Expect,
    pub connections: usize,
    /// Requests in flight on each connection.
    pub depth: usize,
    /// Names, with spaces between.
    pub servers: &'static str,
    /// Those that the table gives ratios over.
    pub against: &'static str,
    /// Whether each of corelane's examples gets a bar in the overview plot, if this measures CPU.
    pub in_overview: bool,
}

impl Workload {
    /// One request in HTTP/1.1.
    pub fn request(&self) -> Vec<u8> {
        self.request_for(&self.path)
    }

    pub fn request_for(&self, path: &str) -> Vec<u8> {
        let method = if self.upload.is_empty() { "GET" } else { "POST" };
        let connection = if self.protocol == Protocol::Http1Close { "close" } else { "keep-alive" };
        let coding = self.coding.map(|coding| ("Accept-Encoding", coding.name()));
        let mut request = format!("{method} {path} HTTP/1.1\r\nHost: {SERVER_NAME}\r\n");
        for (name, value) in self.headers.iter().chain(&coding) {
            request += &format!("{name}: {value}\r\n");
        }
        if !self.upload.is_empty() {
            request += &format!("Content-Length: {}\r\n", self.upload.len());
        }
        request += &format!("Connection: {connection}\r\n\r\n");
        [request.as_bytes(), &self.upload].concat()
    }

    /// The commands that it runs, each with its Debian package.
    pub fn tools(&self) -> Vec<(&'static str, &'static str)> {
        let mut tools = vec![("ip", "iproute2")];
        tools.extend((self.method == Method::Ladder).then_some(("ethtool", "ethtool")));
        tools.extend(self.tls.then_some(("openssl", "openssl")));
        tools
    }

    /// Those of `wanted` that can serve this. A name without a backend stands for all that are listed.
    fn servers(&self, wanted: &[String]) -> Result<Vec<Server>> {
        let usual = self.servers.split_whitespace();
        let program = |name: &str| name.split(':').next().unwrap_or_default().to_owned();
        let mut names: Vec<&str> = if wanted.is_empty() { usual.clone().collect() } else { vec![] };
        for name in wanted {
            for listed in usual.clone().filter(|listed| program(listed) == program(name)) {
                let name = if name.contains(':') { name } else { listed };
                if !names.contains(&name) {
                    names.push(name);
                }
            }
        }
        names.into_iter().map(Server::named).collect()
    }
}

#[cfg(test)]
pub fn named(name: &str) -> Workload {
    all().into_iter().find(|it| it.name == name).unwrap()
}

pub fn listing() -> String {
    let entry = |it: &Workload| format!("{:<16}{}\n{:<18}{}\n", it.name, it.about, "", it.servers);
    all().iter().map(entry).collect()
}

/// The workloads to run, each with its servers. An empty list asks for all.
pub fn choose(
    workloads: &[String],
    servers: &[String],
    extra: &[Server],
) -> Result<Vec<(Workload, Vec<Server>)>> {
    let all = all();
    if let Some(unknown) = workloads.iter().find(|name| all.iter().all(|it| it.name != *name)) {
        let known: Vec<_> = all.iter().map(|it| it.name).collect();
        bail!("there is no workload {unknown:?}; there are {}", known.join(", "));
    }
    for name in servers.iter().filter(|name| extra.iter().all(|it| it.name != **name)) {
        Server::named(name)?;
    }
    let mut jobs = Vec::new();
    for workload in all {
        let is_named = workloads.iter().any(|name| name == workload.name);
        if !is_named && !workloads.is_empty() {
            continue;
        }
        let mut servers = workload.servers(servers)?;
        // The ladder's steps are corelane's settings.
        for server in extra.iter().filter(|_| workload.method != Method::Ladder) {
            let is_new = servers.iter().all(|it| it.name != server.name);
            ensure!(is_new, "two servers are named {}", server.name);
            servers.push(server.clone());
        }
        if !servers.is_empty() {
            jobs.push((workload, servers));
        } else if is_named {
            bail!("none of those servers runs {}; these do: {}", workload.name, workload.servers);
        }
    }
    Ok(jobs)
}

#[cfg(test)]
mod tests {
    use super::{all, choose};

    fn chosen(workloads: &str, servers: &str) -> Result<String, String> {
        let words = |text: &str| text.split_whitespace().map(String::from).collect::<Vec<_>>();
        let jobs = choose(&words(workloads), &words(servers), &[]).map_err(|it| it.to_string())?;
        let names = jobs.iter().flat_map(|(_, servers)| servers).map(|it| it.name.as_str());
        Ok(names.collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn every_listed_server_exists() {
        assert_eq!(choose(&[], &[], &[]).unwrap().len(), all().len());
    }

    #[test]
    fn a_backend_can_be_named_or_left_to_the_workload() {
        let both = "json_server:epoll json_server:io_uring hyper";
        assert_eq!(chosen("json", "json_server hyper").unwrap(), both);
        assert_eq!(chosen("json", "json_server:epoll").unwrap(), "json_server:epoll");
        assert_eq!(chosen("static", "serve:epoll hyper").unwrap(), "serve:epoll");
    }

    #[test]
    fn a_wrong_name_is_explained() {
        assert!(chosen("jsn", "").unwrap_err().contains("no workload \"jsn\""));
        assert!(chosen("", "apache").unwrap_err().contains("no server \"apache\""));
        assert!(chosen("", "hyper:epoll").unwrap_err().contains("backend"));
        assert!(chosen("static", "may_minihttp").unwrap_err().contains("these do: "));
    }
}
