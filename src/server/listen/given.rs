//! A listener that the program has made itself.

use std::io;

use socket2::Socket;

use super::bind::BindOptions;
use super::group::ListenerGroup;
use super::label::{Origin, Role};
use super::steering;
use crate::config::Address;
use crate::config::Steering;
use crate::logging;

/// Makes a group of `listener`.
///
/// All workers share that one socket, so that every connection has the options that the program
/// has set on it. Only steering is worth a socket for each worker.
pub(crate) fn adopt(
    listener: Socket,
    wanted: Steering,
    placement: &[Option<usize>],
) -> io::Result<ListenerGroup> {
    let mut group = ListenerGroup::empty(Address::of(&listener)?, Role::Serve, Origin::Given);
    listener.set_nonblocking(true)?;
    group.push(listener, 0)?;
    let Some(address) = group.address.ip() else { return Ok(group) };
    group.first().set_tcp_nodelay(true)?;
    if !steering::would_steer(wanted, address.ip(), placement) {
        return Ok(group);
    }
    let only_v6 = address.is_ipv6() && group.first().only_v6()?;
    let options = BindOptions { only_v6, ..BindOptions::default() };
    let others = (1..placement.len()).map(|_| options.join(group.first(), address));
    match others.collect::<io::Result<Vec<_>>>() {
        Ok(others) => {
            for socket in others {
                group.push(socket, 0)?;
            }
        }
        // The socket may belong to another user, as one that a service manager has passed does.
        Err(error) => logging::warn!("{address} is not steered: no socket can join it: {error}"),
    }
    Ok(group)
}
