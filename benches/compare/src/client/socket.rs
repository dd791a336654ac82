//! A socket, with or without TLS.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use rustls::client::Resumption;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore};

/// The host that requests name, and that the certificate is for.
pub const SERVER_NAME: &str = "bench.test";

/// It offers one version, cipher and group, so that all servers do the same work. No session is
/// resumed.
pub fn tls_config(certificate: &Path, alpn: &str) -> Result<Arc<ClientConfig>> {
    let provider = CryptoProvider {
        cipher_suites: vec![aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256],
        kx_groups: vec![aws_lc_rs::kx_group::X25519],
        ..aws_lc_rs::default_provider()
    };
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(certificate)?)?;
    let mut config = ClientConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.resumption = Resumption::disabled();
    config.alpn_protocols = vec![alpn.into()];
    Ok(config.into())
}

/// A session whose ClientHello is ready to be sent.
pub fn tls_session(config: &Arc<ClientConfig>) -> Result<ClientConnection> {
    Ok(ClientConnection::new(Arc::clone(config), SERVER_NAME.try_into()?)?)
}

pub struct Socket {
    stream: TcpStream,
    tls: Option<Box<ClientConnection>>,
    /// What the next [`flush`](Self::flush) sends.
    pub unsent: Vec<u8>,
}

impl Socket {
    pub fn new(stream: TcpStream, tls: Option<&Arc<ClientConfig>>) -> Result<Self> {
        Ok(Self::with_session(stream, tls.map(tls_session).transpose()?))
    }

    pub fn with_session(stream: TcpStream, tls: Option<ClientConnection>) -> Self {
        Self { stream, tls: tls.map(Box::new), unsent: Vec::new() }
    }

    /// A batch always fits the kernel's buffer. During a handshake, TLS holds the data back.
    pub fn flush(&mut self) -> Result<()> {
        if let Some(tls) = &mut self.tls {
            tls.writer().write_all(&self.unsent)?;
            while tls.wants_write() {
                tls.write_tls(&mut self.stream).context("cannot send")?;
            }
        } else {
            self.stream.write_all(&self.unsent).context("cannot send")?;
        }
        self.unsent.clear();
        Ok(())
    }

    /// Returns `None` if nothing has arrived. What has may yield no bytes, as a handshake does.
    pub fn receive(&mut self, buffer: &mut [u8]) -> Result<Option<usize>> {
        let Some(tls) = &mut self.tls else { return arrived(self.stream.read(buffer)) };
        if arrived(tls.read_tls(&mut self.stream))?.is_none() {
            return Ok(None);
        }
        let len = tls.process_new_packets().context("TLS failed")?.plaintext_bytes_to_read();
        tls.reader().read_exact(&mut buffer[..len])?;
        Ok(Some(len))
    }
}

fn arrived(read: io::Result<usize>) -> Result<Option<usize>> {
    match read {
        Ok(0) => bail!("it closed a connection before it had answered"),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        read => read.map(Some).context("cannot read"),
    }
}
