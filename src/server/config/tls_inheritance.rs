//! Chooses the TLS settings of an address that replaces one of the program's. Moving a listener
//! must not turn its TLS off.

use crate::Tls;
use crate::config::Address;
use crate::server::builder::{ListenAddress, Server};
use crate::server::error::ServerError;

/// Gives TLS to the addresses of `CORELANE_LISTEN`, which have replaced `server.declared`.
pub(crate) fn for_variable(server: &mut Server) -> Result<(), ServerError> {
    let is_one_for_one = server.listen.len() == server.declared.len();
    for at in 0..server.listen.len() {
        let Ok(address) = Address::parse(&server.listen[at].address) else { continue };
        let in_place = || server.declared.get(at).filter(|_| is_one_for_one);
        let counterpart = counterpart(&server.declared, &address).or_else(in_place);
        server.listen[at].tls = tls_of(server, counterpart, "CORELANE_LISTEN", &address)?;
    }
    Ok(())
}

/// The TLS settings that a socket unit's address inherits from `Server::listen_tls`, if any.
pub(crate) fn for_unit(server: &Server, address: &Address) -> Result<Option<Tls>, ServerError> {
    let found =
        [&server.listen, &server.declared].into_iter().find_map(|it| counterpart(it, address));
    tls_of(server, found, "the socket unit", address)
}

/// The entry with this address, or else the one with its port. `None` if the choice is ambiguous.
fn counterpart<'a>(listed: &'a [ListenAddress], address: &Address) -> Option<&'a ListenAddress> {
    let only = |fits: fn(&Address, &Address) -> bool| {
        let fits =
            |it: &&ListenAddress| Address::parse(&it.address).is_ok_and(|it| fits(&it, address));
        let found: Vec<_> = listed.iter().filter(fits).collect();
        let is_clear = found.len() == 1 || found.iter().all(|it| it.tls.is_none());
        found.first().copied().filter(|_| is_clear)
    };
    only(Address::eq).or_else(|| only(Address::is_like))
}

fn tls_of(
    server: &Server,
    counterpart: Option<&ListenAddress>,
    source: &str,
    address: &Address,
) -> Result<Option<Tls>, ServerError> {
    match counterpart {
        Some(listed) => Ok(listed.tls.clone()),
        None if server.listen.iter().chain(&server.declared).all(|it| it.tls.is_none()) => Ok(None),
        None => Err(ServerError::config(format!(
            "{source} gives {address}, and it is not clear which TLS that is to speak: use an \
             address that the program lists, or give CORELANE_LISTEN one for each of those, in order"
        ))),
    }
}
