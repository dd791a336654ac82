//! Chooses the TLS settings of each address. Moving a listener must not turn its TLS off.

use std::fmt;

use crate::config::{Address, Config};
use crate::server::error::ServerError;
use crate::transport::{Layers, Tls};

/// The TLS settings of a server's addresses.
#[derive(Clone, Default)]
pub(crate) struct ListenerTls {
    /// For every address that has none of its own.
    common: Option<Tls>,
    /// One entry for each address of `Config::listen`, unless that has its default.
    listed: Vec<Entry>,
    /// The program's entries, if `CORELANE_LISTEN` has replaced them.
    replaced: Vec<Entry>,
}

#[derive(Clone)]
struct Entry {
    /// `None` if the program gave an address that is not valid.
    address: Option<Address>,
    tls: Option<Tls>,
}

/// The TLS of a listener that has a name.
#[derive(Clone, Debug, Default)]
pub(crate) enum OwnTls {
    #[default]
    Common,
    Off,
    Given(Tls),
}

impl OwnTls {
    pub(super) fn load(&self, common: Layers) -> Result<Layers, ServerError> {
        match self {
            Self::Common => Ok(common),
            Self::Off => Ok(Layers { tls: None, ..common }),
            Self::Given(tls) => load(Some(tls), common),
        }
    }

    fn given(&mut self) -> Option<&mut Tls> {
        if let Self::Given(tls) = self { Some(tls) } else { None }
    }
}

impl ListenerTls {
    pub(crate) fn set_common(&mut self, tls: Tls) {
        self.common = Some(tls);
    }

    /// Takes the files that variables or flags have put into `config`.
    pub(crate) fn apply_variables<'a>(
        &'a mut self,
        config: &mut Config,
        named: impl Iterator<Item = &'a mut OwnTls>,
    ) -> Result<(), ServerError> {
        if let Some(tls) = certificates_of(config)? {
            self.common = Some(tls.replacing(self.common.take()));
        }
        let Some(path) = config.tls_client_ca.take() else { return Ok(()) };
        let own = self.listed.iter_mut().chain(&mut self.replaced).flat_map(|it| &mut it.tls);
        let own = own.chain(named.filter_map(OwnTls::given));
        let own: Vec<&mut Tls> = own.filter(|tls| !tls.has_client_ca()).collect();
        if self.common.is_none() && own.is_empty() {
            let source = config.sources.tls_client_ca;
            let chain = config.sources.tls_cert.named_like(source);
            return Err(ServerError::config(format!("{source} is set without {chain}")));
        }
        for tls in own.into_iter().chain(&mut self.common) {
            *tls = tls.clone().client_ca(&path);
        }
        Ok(())
    }

    pub(crate) fn add_address(&mut self, address: Option<Address>) {
        self.listed.push(Entry { address, tls: None });
    }

    /// Gives the address that was added last TLS of its own.
    pub(crate) fn set_last(&mut self, tls: Tls) {
        if let Some(entry) = self.listed.last_mut() {
            entry.tls = Some(tls);
        }
    }

    /// Replaces the addresses with those of `CORELANE_LISTEN`. Each gets the TLS of the old entry
    /// with the same address or port, or else of the one in the same place of an equally long list.
    pub(crate) fn replace_addresses(&mut self, addresses: &[Address]) -> Result<(), ServerError> {
        self.replaced = std::mem::take(&mut self.listed);
        let is_one_for_one = addresses.len() == self.replaced.len();
        for (index, address) in addresses.iter().enumerate() {
            let in_place = || self.replaced.get(index).filter(|_| is_one_for_one);
            let counterpart = counterpart(&self.replaced, address).or_else(in_place);
            let tls = self.inherit(counterpart, "CORELANE_LISTEN", address)?.cloned();
            self.listed.push(Entry { address: Some(address.clone()), tls });
        }
        Ok(())
    }

    /// Adds the common TLS to `layers`.
    pub(crate) fn load_common(&self, layers: Layers) -> Result<Layers, ServerError> {
        load(self.common.as_ref(), layers)
    }

    /// The layers of the address at `index` of `Config::listen`.
    pub(crate) fn load_listed(&self, index: usize, common: Layers) -> Result<Layers, ServerError> {
        load(self.listed.get(index).and_then(|entry| entry.tls.as_ref()), common)
    }

    /// The layers of an address that a socket unit gives.
    pub(crate) fn load_activated(
        &self,
        address: &Address,
        common: Layers,
    ) -> Result<Layers, ServerError> {
        let found =
            counterpart(&self.listed, address).or_else(|| counterpart(&self.replaced, address));
        load(self.inherit(found, "the socket unit", address)?, common)
    }

    /// The TLS of `counterpart`. Having no counterpart is an error if any entry has TLS of its own.
    fn inherit<'a>(
        &self,
        counterpart: Option<&'a Entry>,
        source: &str,
        address: &Address,
    ) -> Result<Option<&'a Tls>, ServerError> {
        match counterpart {
            Some(entry) => Ok(entry.tls.as_ref()),
            None if self.listed.iter().chain(&self.replaced).all(|entry| entry.tls.is_none()) => {
                Ok(None)
            }
            None => Err(ServerError::config(format!(
                "{source} gives {address}, and it is not clear which TLS that is to speak: use an \
                 address that the program lists, or give CORELANE_LISTEN one for each of those, in order"
            ))),
        }
    }
}

/// The paths are left out, since a secret may stand in the place of one.
impl fmt::Debug for ListenerTls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let has_own: Vec<bool> = self.listed.iter().map(|entry| entry.tls.is_some()).collect();
        let mut f = f.debug_struct("ListenerTls");
        f.field("has_common", &self.common.is_some()).field("has_own", &has_own).finish()
    }
}

/// Pairs the lists of certificates and of keys.
fn certificates_of(config: &mut Config) -> Result<Option<Tls>, ServerError> {
    let chains = config.tls_cert.take().unwrap_or_default();
    let keys = config.tls_key.take().unwrap_or_else(|| chains.clone());
    if chains.len() != keys.len() {
        let key = config.sources.tls_key;
        let chain = config.sources.tls_cert.named_like(key);
        return Err(ServerError::config(match chains.len() {
            0 => format!("{key} is set without {chain}"),
            count => format!(
                "{chain} and {key} list {count} and {} files: give each certificate its key, in \
                 the same order",
                keys.len()
            ),
        }));
    }
    let mut pairs = chains.into_iter().zip(keys);
    let first = pairs.next().map(|(chain, key)| Tls::from_pem_files(chain, key));
    Ok(first.map(|first| pairs.fold(first, |tls, (chain, key)| tls.and_pem_files(chain, key))))
}

/// The entry with this address, or else the one with its port. `None` if the choice is ambiguous.
fn counterpart<'a>(entries: &'a [Entry], address: &Address) -> Option<&'a Entry> {
    let only_match = |matches: fn(&Address, &Address) -> bool| {
        let is_match =
            |entry: &&Entry| entry.address.as_ref().is_some_and(|own| matches(own, address));
        let found: Vec<&Entry> = entries.iter().filter(is_match).collect();
        let is_clear = found.len() == 1 || found.iter().all(|entry| entry.tls.is_none());
        found.first().copied().filter(|_| is_clear)
    };
    only_match(Address::eq).or_else(|| only_match(Address::is_like))
}

fn load(tls: Option<&Tls>, mut layers: Layers) -> Result<Layers, ServerError> {
    if let Some(tls) = tls {
        layers.tls = Some(tls.load().map_err(ServerError::config)?);
    }
    Ok(layers)
}
