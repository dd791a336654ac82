//! A certificate chain with its key, checked as far as a server has to. The rest is for clients.

use std::sync::Arc;
use std::time::SystemTime;

use der::asn1::{AnyRef, GeneralizedTime, UtcTime};
use der::{Decode, Encode, Tag, TagNumber, Tagged};
use rustls::crypto::aws_lc_rs;
use rustls::sign::CertifiedKey;

use super::pem::{Pem, PemPath};

/// The object identifier 2.5.29.17, in DER.
const SUBJECT_ALT_NAME: &[u8] = &[0x55, 0x1d, 0x11];
const EXTENSIONS: Tag = Tag::ContextSpecific { constructed: true, number: TagNumber(3) };
const DNS_NAME: Tag = Tag::ContextSpecific { constructed: false, number: TagNumber(2) };

#[derive(Clone, Debug)]
pub(super) struct CertificateFiles {
    chain: PemPath,
    key: PemPath,
}

/// The bytes of the two files.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Contents {
    chain: Vec<u8>,
    key: Vec<u8>,
}

impl CertificateFiles {
    pub(super) fn new(chain: PemPath, key: PemPath) -> Self {
        Self { chain, key }
    }

    pub(super) fn chain_path(&self) -> &PemPath {
        &self.chain
    }

    pub(super) fn read(&self) -> Result<Contents, String> {
        let read = |path: &PemPath, what: &str| {
            path.read().map_err(|cause| format!("cannot read the TLS {what} file: {cause}"))
        };
        Ok(Contents { chain: read(&self.chain, "certificate")?, key: read(&self.key, "key")? })
    }

    pub(super) fn parse(&self, contents: &Contents) -> Result<Certificate, String> {
        let Self { chain: chain_path, key: key_path } = self;
        // The key comes first: if it is encrypted, the chain in the same file fails to parse too.
        let key = Pem::new(&contents.key).and_then(|pem| pem.private_key());
        let key = key.map_err(|cause| format!("{key_path:?} {cause}"))?;
        let chain = Pem::new(&contents.chain).and_then(|pem| pem.certificates());
        let chain = chain.map_err(|cause| format!("{chain_path:?} {cause}"))?;

        let key = aws_lc_rs::sign::any_supported_type(&key).map_err(|_| {
            let fault = match AnyRef::from_der(key.secret_der()) {
                Ok(_) => "is not RSA of 2048 to 8192 bits, P-256, P-384, P-521 or Ed25519",
                Err(_) => "is damaged: a line may be missing",
            };
            format!("the key in {key_path:?} {fault}")
        })?;
        let mut fields = Vec::new();
        for (number, certificate) in (1..).zip(&chain) {
            fields.push(Fields::parse(certificate).ok_or_else(|| {
                format!("certificate {number} in {chain_path:?} is damaged: a line may be missing")
            })?);
        }
        let public_key = key.public_key();
        match fields.iter().position(|fields| public_key.as_deref() == Some(&fields.public_key)) {
            Some(0) => {}
            Some(index) => {
                return Err(format!(
                    "the key in {key_path:?} is for certificate {} in {chain_path:?}, which has to \
                     come first",
                    index + 1
                ));
            }
            None => {
                return Err(format!(
                    "the key in {key_path:?} does not match the first certificate in {chain_path:?}"
                ));
            }
        }
        let Fields { not_before, not_after, hosts, .. } = fields.swap_remove(0);
        let pair = Arc::new(CertifiedKey::new(chain, key));
        Ok(Certificate { pair, hosts, not_before, not_after })
    }
}

/// The dates are those of the server's own certificate. An intermediate one may have expired on
/// purpose, as a cross-signature for old clients does.
#[derive(Clone, Debug)]
pub(super) struct Certificate {
    pair: Arc<CertifiedKey>,
    hosts: Vec<String>,
    not_before: Option<SystemTime>,
    not_after: Option<SystemTime>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Validity {
    Valid,
    StartsAt(SystemTime),
    ExpiredAt(SystemTime),
}

impl Certificate {
    pub(super) fn pair(&self) -> &Arc<CertifiedKey> {
        &self.pair
    }

    /// The host names and wildcards that it is for.
    pub(super) fn hosts(&self) -> &[String] {
        &self.hosts
    }

    pub(super) fn expiry(&self) -> Option<SystemTime> {
        self.not_after
    }

    pub(super) fn validity(&self) -> Validity {
        let now = SystemTime::now();
        match (self.not_before, self.not_after) {
            (_, Some(end)) if end < now => Validity::ExpiredAt(end),
            (Some(start), _) if now < start => Validity::StartsAt(start),
            _ => Validity::Valid,
        }
    }
}

impl std::fmt::Display for Validity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        use humantime::format_rfc3339_seconds as date;
        match *self {
            Self::Valid => f.write_str("is valid"),
            Self::StartsAt(start) => write!(f, "is not valid before {}", date(start)),
            Self::ExpiredAt(end) => write!(f, "expired at {}", date(end)),
        }
    }
}

/// What a server needs of a certificate. rustls's own parser is a client's: it refuses version 1,
/// and critical extensions that it does not know.
struct Fields {
    not_before: Option<SystemTime>,
    not_after: Option<SystemTime>,
    /// The `SubjectPublicKeyInfo`, in DER.
    public_key: Vec<u8>,
    hosts: Vec<String>,
}

impl Fields {
    /// RFC 5280, 4.1.
    fn parse(certificate: &[u8]) -> Option<Self> {
        let signed = sequence(*sequence(AnyRef::from_der(certificate).ok()?)?.first()?)?;
        // Version 1 has no field for the version.
        let serial = signed.iter().position(|field| field.tag() == Tag::Integer)?;
        let [_serial, _algorithm, _issuer, validity, _subject, public_key, ..] = signed[serial..]
        else {
            return None;
        };
        let [not_before, not_after] = <[_; 2]>::try_from(sequence(validity)?).ok()?.map(time);
        let hosts = hosts(&signed).unwrap_or_default();
        Some(Self { not_before, not_after, public_key: public_key.to_der().ok()?, hosts })
    }
}

/// The DNS names in `subjectAltName` (RFC 5280, 4.2.1.6). The common name does not count
/// (RFC 9525, 2).
fn hosts(signed: &[AnyRef<'_>]) -> Option<Vec<String>> {
    let extensions = signed.iter().find(|field| field.tag() == EXTENSIONS)?;
    let extensions = sequence(AnyRef::from_der(extensions.value()).ok()?)?;
    let is_wanted =
        |parts: &Vec<AnyRef<'_>>| parts.first().is_some_and(|id| id.value() == SUBJECT_ALT_NAME);
    let parts = extensions.into_iter().filter_map(sequence).find(is_wanted)?;
    let names = sequence(AnyRef::from_der(parts.last()?.value()).ok()?)?;
    let hosts = names.iter().filter(|name| name.tag() == DNS_NAME);
    Some(hosts.map(|name| String::from_utf8_lossy(name.value()).into_owned()).collect())
}

fn sequence(field: AnyRef<'_>) -> Option<Vec<AnyRef<'_>>> {
    field.decode_as().ok()
}

/// RFC 5280, 4.1.2.5. Returns `None` before 1970, as for the start that Go writes if none is given.
fn time(field: AnyRef<'_>) -> Option<SystemTime> {
    match field.tag() {
        Tag::UtcTime => Some(field.decode_as::<UtcTime>().ok()?.to_system_time()),
        _ => Some(field.decode_as::<GeneralizedTime>().ok()?.to_system_time()),
    }
}
