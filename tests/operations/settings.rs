//! The variables, and the pages that list them.

use corelane::internal::{Setting, settings as table, with_variables};
use corelane::{Backend, Router, Server, ServerErrorKind};

use crate::common::{self, Client, Process, example, on_both_backends};
use crate::service::{Service, assert_has};

#[test]
fn a_bad_value_names_its_variable_and_what_it_accepts() {
    for (name, value, accepted) in [
        ("CORELANE_LISTEN", "unix:", "1 to 107 bytes"),
        ("CORELANE_LISTEN", &format!("unix:/{}", "a".repeat(107)), "1 to 107 bytes"),
        ("CORELANE_ADMIN", "admin:9090", "an IP address with a port"),
        ("CORELANE_ADMIN", "1", "127.0.0.1:9090"),
        ("CORELANE_IDLE_TIMEOUT", "1M", "write 1m for minutes"),
        ("CORELANE_SHUTDOWN_DELAY", "1H 30M", "write 1h 30m"),
        ("CORELANE_DRAIN_GRACE", "none", "its unit"),
        ("CORELANE_ACCESS_LOG", "Yes", "stdout"),
        ("CORELANE_ACCESS_LOG", "JSON", "stdout"),
        ("CORELANE_ACCESS_LOG", "disable", "or off"),
        ("CORELANE_ACCESS_LOG", "combined", "./combined"),
        ("CORELANE_ACCESS_LOG", "\"stdout", "no quote without its pair"),
        ("CORELANE_ACCESS_LOG", "stdout # for Docker", "no comment"),
        ("CORELANE_UNIX_SOCKET_MODE", "888", "octal"),
        ("CORELANE_SHUTDOWN_DELAY", "5", "its unit"),
        ("CORELANE_UPGRADE_TIMEOUT", "soon", "its unit"),
        ("CORELANE_ACCESS_LOG", "on", "stdout"),
        ("CORELANE_ACCESS_LOG", "udp://logs:514", "the path of a file"),
        ("CORELANE_LISTEN", "unix:a.sock\"", "no quote without its pair"),
        ("CORELANE_ACCESS_LOG_FORMAT", "xml", "text, json"),
        ("CORELANE_LATENCY_HISTOGRAM", "yes please", "on or off"),
    ] {
        let error = with_variables(Server::new(), [(name.into(), value.into())]).unwrap_err();
        assert_eq!(error.kind(), ServerErrorKind::Config);
        assert_has(&error.to_string(), name);
        assert_has(&error.to_string(), accepted);
    }
}

/// The settings that these variables give, as text.
fn settings(variables: &[(&str, &str)]) -> String {
    let variables = variables.iter().map(|&(name, value)| (name.into(), value.into()));
    let program = Server::new().listen("127.0.0.1:1").admin("127.0.0.1:2").access_log("log");
    format!("{:?}", with_variables(program, variables).unwrap())
}

#[test]
fn every_spelling_of_a_value_gives_the_same_settings() {
    for (name, clean, others) in [
        ("CORELANE_IDLE_TIMEOUT", "90s", &["90S", "1MIN 30Sec", "90 s", "90000MS"][..]),
        ("CORELANE_IDLE_TIMEOUT", "off", &["OFF"]),
        ("CORELANE_BUSY_POLL", "off", &["Off", "0", "false"]),
        ("CORELANE_MAX_BODY", "8MiB", &["8mib", "8Mi", "8 M"]),
        ("CORELANE_PIN", "off", &["No", "FALSE", "disabled"]),
        ("CORELANE_PROXY_PROTOCOL", "on", &["YES", "True"]),
        ("CORELANE_BACKEND", "epoll", &["EPOLL"]),
        ("CORELANE_ACCESS_LOG", "stdout", &["STDOUT"]),
        ("CORELANE_ACCESS_LOG", "off", &["none", "No", "OFF"]),
        ("CORELANE_ADMIN", "off", &["None"]),
        ("CORELANE_UNIX_SOCKET_MODE", "660", &["0660", "0o660"]),
        ("CORELANE_LISTEN", "[::1]:80,unix:/a", &["[::1]:80 , unix:/a"]),
        ("CORELANE_CPUS", "0-1", &["0,1"]),
    ] {
        let expected = settings(&[(name, clean)]);
        let wrapped = [format!(" {clean}\r"), format!("\"{clean}\"\r"), format!("'{clean}'")];
        for value in others.iter().copied().chain(wrapped.iter().map(String::as_str)) {
            assert_eq!(settings(&[(name, value)]), expected, "{name}={value:?}");
        }
    }
}

#[cfg(feature = "tls")]
#[test]
fn a_path_for_tls_is_found_in_every_spelling() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("my cert.pem");
    let pem = [include_str!("../fixtures/tls/ec.pem"), include_str!("../fixtures/tls/ec-key.pem")];
    std::fs::write(&path, pem.concat()).unwrap();
    for spelling in ["$", " $\r", "\"$\"\r", "'$'"] {
        let value = spelling.replace('$', path.to_str().unwrap());
        assert_eq!(start_error("CORELANE_TLS_CERT", &value), None, "{value:?}");
    }
    assert_has(&start_error("CORELANE_TLS_CERT", "missing.pem").unwrap(), "missing.pem");
    assert_has(&start_error("CORELANE_TLS_KEY", "key.pem").unwrap(), "without CORELANE_TLS_CERT");
}

/// The error of a server that is given this one variable, whether it comes at once or at the start.
fn start_error(name: &str, value: &str) -> Option<String> {
    let program = common::server(Backend::Epoll);
    let server = with_variables(program, [(name.into(), value.into())]);
    server.and_then(|server| server.start(|_| Router::new())).err().map(|error| error.to_string())
}

#[test]
fn an_empty_variable_counts_as_unset_unless_it_guards_tls_or_proxy() {
    let guards = [
        "CORELANE_TLS_CERT",
        "CORELANE_TLS_KEY",
        "CORELANE_TLS_CLIENT_CA",
        "CORELANE_PROXY_PROTOCOL",
    ];
    for Setting { variable: name, .. } in table() {
        for value in ["", "\"\"", " \r"] {
            if guards.contains(&name) {
                assert_has(&start_error(name, value).unwrap(), &format!("{name} is empty"));
            } else {
                assert_eq!(settings(&[(name, value)]), settings(&[]), "{name}={value:?}");
            }
        }
    }
}

#[test]
fn a_comment_behind_any_value_is_an_error_that_names_its_variable() {
    for Setting { variable: name, default, .. } in table() {
        let value = if name == "CORELANE_LISTEN" { "unix:a.sock" } else { default.unwrap_or("1") };
        // The third is what systemd makes of the second.
        for line in ["$ # why", "\"$\" # why", "$# why", "$\t#why", "'$'#why", "$ ; why", "# why"] {
            let error = start_error(name, &line.replace('$', value)).unwrap();
            assert_has(&error, &format!("{name} accepts no comment"));
        }
    }
    for (written, path) in [("unix:a#1", "a#1"), ("\"unix:a #1\"", "a #1")] {
        assert_has(&settings(&[("CORELANE_LISTEN", written)]), &format!("Path({path:?})"));
    }
}

#[test]
fn no_error_or_debug_output_repeats_a_secret() {
    let secrets = [
        "hunter2",
        "/hunter2/c2VjcmV0+Zm9v==",
        "postgres://app:hunter2@db:5432/app",
        "-----BEGIN PRIVATE KEY-----\nhunter2\n-----END PRIVATE KEY-----",
    ];
    for secret in secrets {
        for Setting { variable: name, .. } in table() {
            let outcome = with_variables(Server::new(), [(name.into(), secret.into())]);
            let shown = format!("{outcome:?}");
            assert!(!shown.contains("hunter2"), "{name}: {shown}");
        }
        let program = || common::server(Backend::Epoll);
        for server in [
            program().listen(secret),
            program().admin(secret),
            program().trusted_proxies([secret]),
            program().client_ip_header(format!("Bearer {secret}")),
            program().access_log(format!("/missing/{secret}")),
        ] {
            let shown =
                format!("{server:?} {}", server.clone().start(|_| Router::new()).unwrap_err());
            assert!(!shown.contains("hunter2"), "{shown}");
        }
    }
    let error = start_error("CORELANE_TLS_KEY:hunter2", "=").unwrap();
    assert!(error.contains("CORELANE_TLS_KEY") && !error.contains("hunter2"), "{error}");
    let server = Service::with(&[("CORELANE_TOKEN", "hunter2"), ("CORELANE_TOKEN:hunter2", "")]);
    assert_has(&server.log(), "CORELANE_TOKEN is not a setting");
    assert!(!server.log().contains("hunter2"), "{}", server.log());
}

#[test]
fn the_examples_read_the_log_level_as_it_was_meant() {
    for level in ["\"info\"", "info # or debug", "Notice"] {
        assert_has(
            &Process::start(example("json_server").env("RUST_LOG", level)).log(),
            "listening on",
        );
    }
    let output = example("json_server").env("RUST_LOG", "inof").output().unwrap();
    assert_has(&String::from_utf8_lossy(&output.stderr), "RUST_LOG is not valid");
}

#[test]
fn a_variable_replaces_a_value_of_the_program_that_is_not_valid() {
    let program = Server::new().workers(1).listen("example.com:80");
    let error = program.clone().start(|_| Router::new()).unwrap_err();
    assert_has(&error.to_string(), "Server::listen is not valid: it accepts an IP address");
    let server = with_variables(program, [("CORELANE_LISTEN".into(), "127.0.0.1:0".into())]);
    assert_eq!(common::start(server.unwrap(), Router::new).local_addrs().len(), 1);
}

#[test]
fn an_unknown_tls_variable_stops_the_start_unless_kubernetes_injects_it() {
    for name in ["TLS_CERTIFICATE", "TLS_CLIENT_CRL", "TLS_PORT", "TLS", "SSL_CERT", "TLS_CERT "] {
        for value in ["443", ""] {
            let error = start_error(&format!("CORELANE_{name}"), value).unwrap();
            assert_has(&error, &format!("CORELANE_{}", name.trim()));
            assert_has(&error, "is not a setting");
        }
    }
    for (name, value) in [
        ("CORELANE_TLS_SERVICE_HOST", "192.0.2.1"),
        ("CORELANE_TLS_SERVICE_PORT", "443"),
        ("CORELANE_TLS_SERVICE_PORT_HTTPS", "443"),
        ("CORELANE_TLS_PORT", "tcp://192.0.2.1:443"),
        ("CORELANE_TLS_PORT_443_TCP", "tcp://192.0.2.1:443"),
        ("CORELANE_TLS_PORT_443_TCP_PROTO", "tcp"),
        ("CORELANE_TLS_PROXY_PORT_443_TCP_ADDR", "192.0.2.1"),
    ] {
        assert_eq!(start_error(name, value), None);
    }
}

/// The variables of the limits and timeouts that `off` lifts: all but the bound on unsent output.
fn liftable() -> impl Iterator<Item = &'static str> {
    let is_limit =
        |it: &Setting| it.method.starts_with("Limits::") || it.variable.ends_with("_TIMEOUT");
    table()
        .into_iter()
        .filter(is_limit)
        .map(|it| it.variable)
        .filter(|&name| name != "CORELANE_MAX_UNSENT")
}

#[test]
fn a_limit_of_zero_is_an_error_that_suggests_off() {
    for name in liftable() {
        let error = start_error(name, "0").unwrap();
        assert_has(&error, name);
        assert_has(&error, "or off");
    }
    assert_has(&start_error("CORELANE_MAX_BODY", "0KiB").unwrap(), "or off");
    assert_has(&start_error("CORELANE_MAX_UNSENT", "off").unwrap(), "a size such as");
}

on_both_backends!(
    fn a_server_with_every_limit_off_takes_what_the_defaults_refuse(backend: Backend) {
        let variables = liftable().map(|name| (name.into(), "off".into()));
        let program = common::server(backend).workers(2).admin("127.0.0.1:0");
        let server = common::start(with_variables(program, variables).unwrap(), || {
            Router::new().post("/", |req, reply| reply.bytes(req.body()))
        });
        let (target, body) = (format!("/?{}", "q".repeat(100_000)), vec![b'x'; 3 << 20]);
        let mut client = Client::connect(server.local_addr());
        assert!(client.post(&target, &body).body == body);
        let headers = "A: b\r\n".repeat(1000);
        client.send(format!("POST / HTTP/1.1\r\nHost: a\r\n{headers}Content-Length: 0\r\n\r\n"));
        assert_eq!(client.response().status, 200);
        // A refusal starts the linger timeouts.
        assert_eq!(client.send("nonsense\r\n\r\n").response().status, 400);
        drop(client);
        #[cfg(feature = "http2")]
        assert!(echo_over_http2(server.local_addr(), &target[..50_000], &body) == body);
        for page in ["/live", "/metrics"] {
            assert_eq!(Client::connect(server.admin_addr().unwrap()).get(page).status, 200);
        }
        server.shutdown().unwrap();
    }
);

#[cfg(feature = "http2")]
fn echo_over_http2(address: std::net::SocketAddr, target: &str, body: &[u8]) -> Vec<u8> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let socket = tokio::net::TcpStream::connect(address).await.unwrap();
        let (mut client, connection) = h2::client::handshake(socket).await.unwrap();
        tokio::spawn(connection);
        let request = corelane::http::Request::post(format!("http://a{target}")).body(()).unwrap();
        let (response, mut upload) = client.send_request(request, false).unwrap();
        upload.send_data(body.to_vec().into(), true).unwrap();
        let (mut download, mut echoed) = (response.await.unwrap().into_body(), Vec::new());
        while let Some(data) = download.data().await {
            let data = data.unwrap();
            download.flow_control().release_capacity(data.len()).unwrap();
            echoed.extend(data);
        }
        echoed
    })
}

#[test]
fn one_memory_setting_does_not_raise_another() {
    let bound = |variables: &[(&str, &str)]| {
        let variables = variables.iter().map(|&(name, value)| (name.into(), value.into()));
        let program = common::server(Backend::Epoll).admin("127.0.0.1:0");
        let server = common::start(with_variables(program, variables).unwrap(), Router::new);
        let page = Client::connect(server.admin_addr().unwrap()).get("/metrics");
        let line = page.text().lines().find(|line| line.starts_with("corelane_memory_limit_bytes"));
        line.unwrap().to_owned()
    };
    assert_eq!(bound(&[("CORELANE_MAX_MEMORY", "auto")]), bound(&[]));
    assert_ne!(bound(&[("CORELANE_MAX_MEMORY", "off")]), bound(&[]));
}

#[test]
fn the_manual_has_the_variable_the_method_and_the_default_of_each_setting() {
    let manual = include_str!("../../docs/configuration.md");
    let rows = manual.lines().filter(|line| line.starts_with("| `CORELANE_"));
    let mut documented: Vec<String> =
        rows.map(|row| row.split('|').skip(1).take(3).collect::<Vec<_>>().join("|")).collect();
    let mut expected = Vec::new();
    for Setting { variable, method, default, .. } in table() {
        let (owner, method) = method.split_once("::").unwrap();
        let default = default.map_or("unset".to_owned(), |default| format!("`{default}`"));
        expected.push(format!(" `{variable}` | `{method}` | {default} "));
        // The row of a limit makes its method.
        let has_method =
            include_str!("../../src/server/builder.rs").contains(&format!("pub fn {method}("));
        assert!(owner == "Limits" || has_method, "{variable} has no method Server::{method}");
    }
    documented.sort();
    expected.sort();
    assert_eq!(documented, expected);
}

#[test]
fn every_line_of_the_environment_file_is_valid_once_uncommented() {
    let lines =
        include_str!("../../deploy/corelane.env").lines().map(|it| it.trim_start_matches('#'));
    for (name, value) in
        lines.filter(|it| it.starts_with("CORELANE_")).filter_map(|it| it.split_once('='))
    {
        assert!(table().iter().any(|setting| setting.variable == name), "{name} is unknown");
        let lacks_feature = !cfg!(feature = "tls") && name.starts_with("CORELANE_TLS")
            || !cfg!(feature = "http3") && name == "CORELANE_HTTP3";
        if !lacks_feature {
            let pair = [("CORELANE_TLS_CERT".into(), "cert".into()), (name.into(), value.into())];
            let skipped = usize::from(name != "CORELANE_TLS_KEY");
            drop(with_variables(Server::new(), pair.into_iter().skip(skipped)).unwrap());
        }
    }
}
