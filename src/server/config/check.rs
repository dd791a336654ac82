//! Settings that no server can start with.

use std::time::Duration;

use super::names::SettingNames;
use crate::backend::BusyPoll;
use crate::logging;
use crate::server::builder::Server;
use crate::server::error::ServerError;

pub(crate) fn limits(server: &Server, names: &SettingNames) -> Result<(), ServerError> {
    let limits = &server.limits;
    let at_least_one = [
        ("CORELANE_MAX_REQUEST_LINE", limits.max_request_line),
        ("CORELANE_MAX_HEAD", limits.max_head),
        ("CORELANE_MAX_UNSENT", limits.max_unsent),
        ("CORELANE_MAX_CONNECTIONS", limits.max_connections),
        ("CORELANE_HTTP2_MAX_STREAMS", limits.http2_max_streams),
    ];
    if let Some((name, _)) = at_least_one.iter().find(|(_, value)| *value == 0) {
        return Err(refusal(names, name, "1 or more"));
    }
    let times = [
        ("CORELANE_HEAD_TIMEOUT", limits.head_timeout),
        ("CORELANE_BODY_TIMEOUT", limits.body_timeout),
        ("CORELANE_BODY_TOTAL_TIMEOUT", limits.body_total_timeout),
        ("CORELANE_HANDLER_TIMEOUT", limits.handler_timeout),
        ("CORELANE_IDLE_TIMEOUT", limits.idle_timeout),
        ("CORELANE_WRITE_TIMEOUT", limits.write_timeout),
        ("CORELANE_HTTP2_PING_INTERVAL", limits.http2_ping_interval),
        ("CORELANE_STALL_TIMEOUT", server.stall_timeout),
        ("CORELANE_UPGRADE_TIMEOUT", server.upgrade_timeout),
    ];
    if let Some((name, _)) = times.iter().find(|(_, time)| time.is_zero()) {
        let off = names.wording(name, "off", "Duration::MAX for no limit");
        return Err(refusal(names, name, &format!("a time above zero, or {off}")));
    }
    if server.unix_socket_mode.is_some_and(|mode| mode > 0o777) {
        return Err(refusal(names, "CORELANE_UNIX_SOCKET_MODE", "0 to 777, in octal"));
    }
    // Whoever writes 512 or 4096 means megabytes, and would see every larger reply shed.
    if limits.max_memory.is_some_and(|bytes| bytes < 64 * 1024) {
        return Err(refusal(
            names,
            "CORELANE_MAX_MEMORY",
            "at least 64KiB; a bare number is bytes",
        ));
    }
    if limits.max_head > 1 << 30 {
        return Err(refusal(names, "CORELANE_MAX_HEAD", "at most 1GiB"));
    }
    super::proxies::trusted(server)?;
    Ok(())
}

pub(crate) fn busy_poll(server: &Server, names: &SettingNames) -> Result<BusyPoll, ServerError> {
    let Server { busy_poll: time, busy_poll_budget: budget, busy_poll_prefer: prefer, .. } =
        *server;
    if !time.is_zero() && !(Duration::from_micros(1)..=Duration::from_millis(10)).contains(&time) {
        let name = "CORELANE_BUSY_POLL";
        let off = names.wording(name, "off", "zero");
        return Err(refusal(names, name, &format!("a time from 1us to 10ms, or {off}")));
    }
    if time.is_zero() && (budget > 0 || prefer) {
        let cause =
            if budget > 0 { "CORELANE_BUSY_POLL_BUDGET" } else { "CORELANE_BUSY_POLL_PREFER" };
        let needed = names.wording(cause, "CORELANE_BUSY_POLL", "Server::busy_poll");
        logging::warn!("the busy-poll budget and preference do nothing without {needed}");
        return Ok(BusyPoll::default());
    }
    Ok(BusyPoll { micros: time.as_micros() as u32, budget, prefer })
}

fn refusal(names: &SettingNames, variable: &str, accepted: &str) -> ServerError {
    ServerError::config(format!("{} accepts {accepted}", names.of(variable)))
}
