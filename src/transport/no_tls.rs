//! Stands in for `tls/` in a build without the feature. Its types have no values.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use crate::buffer::Output;
use crate::transport::error::TransportError;

#[derive(Debug)]
pub(crate) enum TlsConfig {}

impl TlsConfig {
    pub(super) fn for_listener(&self, _listener: String) -> Self {
        match *self {}
    }

    pub(super) fn has_client_ca(&self) -> bool {
        match *self {}
    }

    pub(super) fn has_several_certificates(&self) -> bool {
        match *self {}
    }

    pub(super) fn expiries(&self) -> Vec<(PathBuf, SystemTime)> {
        match *self {}
    }

    pub(super) fn for_worker(&self, _has_http2: bool) -> Self {
        match *self {}
    }
}

pub(super) enum TlsSession {}

impl TlsSession {
    pub(super) fn new(config: &Arc<TlsConfig>) -> Self {
        match **config {}
    }

    pub(super) fn is_handshaking(&self) -> bool {
        match *self {}
    }

    pub(super) fn chose_http2(&self) -> bool {
        match *self {}
    }

    pub(super) fn describe(&self, _: &mut crate::message::ConnectionInfo) {
        match *self {}
    }

    pub(super) fn decrypt(
        &mut self,
        _input: &[u8],
        _plain: &mut Vec<u8>,
        _wire: &mut Output,
    ) -> Result<bool, TransportError> {
        match *self {}
    }

    pub(super) fn unfinished_record(&self) -> usize {
        match *self {}
    }

    pub(super) fn encrypt(
        &mut self,
        _plain: &mut Output,
        _room: usize,
        _wire: &mut Output,
    ) -> Result<(), TransportError> {
        match *self {}
    }

    pub(super) fn is_near_record_limit(&self) -> bool {
        match *self {}
    }

    pub(super) fn close(&mut self, _wire: &mut Output) {
        match *self {}
    }
}

pub(crate) fn reload_certificates() {}

pub(crate) fn check_certificates_for_upgrade() -> Result<(), String> {
    Ok(())
}

pub(crate) fn export_ticket_keys() -> Vec<String> {
    Vec::new()
}

pub(crate) fn import_ticket_key(_text: &str) -> Option<()> {
    Some(())
}
