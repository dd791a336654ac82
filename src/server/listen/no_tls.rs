//! Stands in for `tls.rs` in a build without the feature, where no address has TLS.

use crate::config::{Address, Config};
use crate::server::error::ServerError;
use crate::transport::Layers;

#[derive(Clone, Debug, Default)]
pub(crate) struct ListenerTls {}

#[derive(Clone, Debug, Default)]
pub(crate) enum OwnTls {
    #[default]
    Off,
}

impl OwnTls {
    pub(super) fn load(&self, common: Layers) -> Result<Layers, ServerError> {
        Ok(common)
    }
}

impl ListenerTls {
    /// The variables for TLS have been refused already.
    pub(crate) fn apply_variables<'a>(
        &mut self,
        _: &mut Config,
        _named: impl Iterator<Item = &'a mut OwnTls>,
    ) -> Result<(), ServerError> {
        Ok(())
    }

    pub(crate) fn add_address(&mut self, _: Option<Address>) {}

    pub(crate) fn replace_addresses(&mut self, _: &[Address]) -> Result<(), ServerError> {
        Ok(())
    }

    pub(crate) fn load_common(&self, layers: Layers) -> Result<Layers, ServerError> {
        Ok(layers)
    }

    pub(crate) fn load_listed(&self, _: usize, common: Layers) -> Result<Layers, ServerError> {
        Ok(common)
    }

    pub(crate) fn load_activated(
        &self,
        _: &Address,
        common: Layers,
    ) -> Result<Layers, ServerError> {
        Ok(common)
    }
}
