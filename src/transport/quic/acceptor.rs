//! A worker's QUIC endpoint on one address, with a bound on all that quinn-proto would leave open.

use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::{hkdf, hmac};
use quinn_proto::crypto::rustls::QuicServerConfig;
use quinn_proto::{Endpoint, EndpointConfig, ServerConfig, TransportConfig, VarInt};

use super::ids::Ids;
use crate::proto::h3::{FIRST_STREAM_LIMIT, FIRST_WINDOW, stream_window};
use crate::state::WorkerState;
use crate::transport::generation::QuicSettings;
use crate::transport::tls::{QuicHandshake, QuicTls, TlsConfig};

/// HTTP/3 needs three, and a client may try one of a type that is not defined.
const UNIDIRECTIONAL_STREAMS: u32 = 4;

/// HTTP/3 closes an idle connection itself. QUIC's own timeout is for a client that has vanished, so
/// it is this much longer.
const IDLE_MARGIN: Duration = Duration::from_secs(30);

/// What may come behind a first packet while its connection waits to be accepted. A ClientHello
/// takes two or three datagrams.
const LARGEST_HELLO: u64 = 6 * 1024;

/// A worker sends one stateless reset in this time at most.
const RESET_INTERVAL: Duration = Duration::from_millis(1);

pub(crate) struct Acceptor {
    tls: QuicTls,
    /// Each handshake gets a copy, with the certificates that are in service then.
    config: ServerConfig,
}

impl Acceptor {
    /// Also returns the endpoint. `most_waiting` bounds the connections that are not accepted yet.
    pub(crate) fn new(
        settings: &QuicSettings,
        tls: &Arc<TlsConfig>,
        index: u16,
        most_waiting: usize,
        worker: &WorkerState,
    ) -> Result<(Self, Endpoint), rustls::Error> {
        let mut tls = QuicTls::new(tls);
        let (crypto, _) = tls.begin_handshake()?;
        let key =
            |purpose: &[u8]| hkdf::Salt::new(hkdf::HKDF_SHA256, purpose).extract(&settings.secret);
        let mut config =
            ServerConfig::new(Arc::<QuicServerConfig>::clone(&crypto), Arc::new(key(b"retry")));
        config.transport_config(Arc::new(transport_config(worker)));
        config.max_incoming(most_waiting).incoming_buffer_size(LARGEST_HELLO);

        // With one key for all addresses, a packet that is copied to another would draw a reset that
        // ends its connection (RFC 9000, 21.11).
        let purpose = format!("reset {}", settings.address);
        let reset_key =
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &settings.secret), purpose.as_bytes());
        let mut endpoint =
            EndpointConfig::new(Arc::new(hmac::Key::new(hmac::HMAC_SHA256, reset_key.as_ref())));
        let ids = Ids::new(&settings.generation, index);
        endpoint.cid_generator(move || Box::new(ids.clone()));
        endpoint.supported_versions(vec![1]).min_reset_interval(RESET_INTERVAL);
        // Balancers and firewalls tell QUIC by its fixed bit.
        endpoint.grease_quic_bit(false);
        let endpoint =
            Endpoint::new(Arc::new(endpoint), Some(Arc::new(config.clone())), true, None);
        Ok((Self { tls, config }, endpoint))
    }

    /// The configuration for one connection, and what will describe that when its handshake is over.
    pub(crate) fn begin_handshake(
        &mut self,
    ) -> Result<(Arc<ServerConfig>, QuicHandshake), rustls::Error> {
        let (crypto, handshake) = self.tls.begin_handshake()?;
        let mut config = self.config.clone();
        config.crypto = crypto;
        Ok((Arc::new(config), handshake))
    }
}

fn transport_config(worker: &WorkerState) -> TransportConfig {
    let number = |value: usize| VarInt::try_from(value).unwrap_or(VarInt::MAX);
    let mut config = TransportConfig::default();
    config
        .max_concurrent_bidi_streams(number(
            worker.limits.http2_max_streams.min(FIRST_STREAM_LIMIT),
        ))
        .max_concurrent_uni_streams(UNIDIRECTIONAL_STREAMS.into())
        .receive_window(number(FIRST_WINDOW))
        .stream_receive_window(number(stream_window(worker)))
        // HTTP/3 bounds its output itself, and counts it.
        .send_window(u64::MAX)
        .datagram_receive_buffer_size(None)
        .max_idle_timeout(worker.limits.idle_timeout.saturating_add(IDLE_MARGIN).try_into().ok());
    config
}
