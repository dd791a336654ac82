//! The variables, and the pages that list them.

use corelane::internal::{variables, with_variables};
use corelane::{Server, ServerErrorKind};

use crate::service::assert_has;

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
    let text = format!("{:?}", with_variables(program, variables).unwrap());
    // The last field keeps each value as it was spelt.
    text.split_once(", variables: ").unwrap().0.to_owned()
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
        ("CORELANE_ACCESS_LOG", "off", &["none", "No", "OFF", ""]),
        ("CORELANE_ADMIN", "off", &["None", ""]),
        ("CORELANE_UNIX_SOCKET_MODE", "660", &["0660", "0o660"]),
        ("CORELANE_LISTEN", "[::1]:80,unix:/a", &["[::1]:80 , unix:/a"]),
        ("CORELANE_CPUS", "0-1", &["0,1"]),
        #[cfg(feature = "tls")]
        ("CORELANE_TLS_CERT", "my cert.pem", &[]),
    ] {
        let expected = settings(&[(name, clean)]);
        let wrapped = [format!(" {clean}\r"), format!("\"{clean}\"\r"), format!("'{clean}'")];
        for value in others.iter().copied().chain(wrapped.iter().map(String::as_str)) {
            assert_eq!(settings(&[(name, value)]), expected, "{name}={value:?}");
        }
    }
}

#[test]
fn an_empty_variable_counts_as_unset_unless_it_means_off_or_guards_the_transport() {
    let special = ["ADMIN", "ACCESS_LOG", "TLS_CERT", "TLS_KEY", "PROXY_PROTOCOL"];
    for (name, _) in variables() {
        if !special.contains(&&name["CORELANE_".len()..]) {
            for value in ["", "\"\"", " \r"] {
                assert_eq!(settings(&[(name, value)]), settings(&[]), "{name}={value:?}");
            }
        }
    }
    assert_ne!(settings(&[("CORELANE_ADMIN", "")]), settings(&[]));
}

#[test]
fn every_variable_is_documented() {
    for (name, _) in variables() {
        assert_has(include_str!("../../docs/configuration.md"), &format!("`{name}`"));
    }
}

#[test]
fn every_line_of_the_environment_file_is_valid_once_uncommented() {
    let lines =
        include_str!("../../deploy/corelane.env").lines().map(|it| it.trim_start_matches('#'));
    for (name, value) in
        lines.filter(|it| it.starts_with("CORELANE_")).filter_map(|it| it.split_once('='))
    {
        assert!(variables().iter().any(|(known, _)| *known == name), "{name} is unknown");
        if cfg!(feature = "tls") || !name.starts_with("CORELANE_TLS") {
            let pair = [("CORELANE_TLS_CERT".into(), "cert".into()), (name.into(), value.into())];
            let skipped = usize::from(name != "CORELANE_TLS_KEY");
            drop(with_variables(Server::new(), pair.into_iter().skip(skipped)).unwrap());
        }
    }
}
