//! Settings that no server can start with.

use std::time::Duration;

use super::builder::Server;
use crate::backend::BusyPoll;
use crate::logging;
use crate::server::error::ServerError;

pub(crate) fn limits(server: &Server) -> Result<(), ServerError> {
    let limits = &server.limits;
    let at_least_one = [
        ("CORELANE_MAX_REQUEST_LINE", limits.max_request_line),
        ("CORELANE_MAX_HEAD", limits.max_head),
        ("CORELANE_MAX_UNSENT", limits.max_unsent),
        ("CORELANE_MAX_CONNECTIONS", limits.max_connections),
    ];
    if let Some((name, _)) = at_least_one.iter().find(|(_, value)| *value == 0) {
        return Err(ServerError::config(format!("{name} accepts 1 or more")));
    }
    let times = [
        ("CORELANE_HEAD_TIMEOUT", limits.head_timeout),
        ("CORELANE_BODY_TIMEOUT", limits.body_timeout),
        ("CORELANE_BODY_TOTAL_TIMEOUT", limits.body_total_timeout),
        ("CORELANE_HANDLER_TIMEOUT", limits.handler_timeout),
        ("CORELANE_IDLE_TIMEOUT", limits.idle_timeout),
        ("CORELANE_WRITE_TIMEOUT", limits.write_timeout),
        ("CORELANE_STALL_TIMEOUT", server.stall_timeout),
        ("CORELANE_UPGRADE_TIMEOUT", server.upgrade_timeout),
    ];
    if let Some((name, _)) = times.iter().find(|(_, time)| time.is_zero()) {
        return Err(ServerError::config(format!("{name} accepts a time above zero, or off")));
    }
    if server.unix_socket_mode.is_some_and(|mode| mode > 0o777) {
        return Err(ServerError::config("CORELANE_UNIX_SOCKET_MODE accepts 0 to 777, in octal"));
    }
    if limits.max_head > 1 << 30 {
        return Err(ServerError::config("CORELANE_MAX_HEAD accepts at most 1GiB"));
    }
    Ok(())
}

pub(crate) fn busy_poll(server: &Server) -> Result<BusyPoll, ServerError> {
    let Server { busy_poll: time, busy_poll_budget: budget, busy_poll_prefer: prefer, .. } =
        *server;
    if !time.is_zero() && !(Duration::from_micros(1)..=Duration::from_millis(10)).contains(&time) {
        return Err(ServerError::config(
            "CORELANE_BUSY_POLL accepts a time from 1us to 10ms, or off",
        ));
    }
    if time.is_zero() && (budget > 0 || prefer) {
        logging::warn!("the busy-poll budget and preference do nothing without CORELANE_BUSY_POLL");
        return Ok(BusyPoll::default());
    }
    Ok(BusyPoll { micros: time.as_micros() as u32, budget, prefer })
}
