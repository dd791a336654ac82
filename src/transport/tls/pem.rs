//! Reads PEM files (RFC 7468). No message here quotes a file, which may hold a secret.

use std::path::{Path, PathBuf};
use std::{fmt, fs};

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

const BEGIN: &str = "-----BEGIN ";
const END: &str = "-----END ";
const DASHES: &str = "-----";

/// What was given as the path of a PEM file. It may be the key itself, and then it is never printed.
#[derive(Clone)]
pub(super) struct PemPath(PathBuf);

impl PemPath {
    pub(super) fn new(path: PathBuf) -> Self {
        Self(path)
    }

    /// The path of a file that has been read, and so is no key.
    pub(super) fn as_path(&self) -> &Path {
        &self.0
    }

    pub(super) fn read(&self) -> Result<Vec<u8>, String> {
        fs::read(&self.0).map_err(|error| {
            if self.may_be_secret() {
                format!("its path looks like a file's content, and is not shown ({error})")
            } else {
                format!("{self:?}: {error}")
            }
        })
    }

    /// Whether it looks like PEM, or has a stretch of base64, which has more capitals than a path.
    fn may_be_secret(&self) -> bool {
        let text = self.0.to_string_lossy();
        let is_base64 = |stretch: &[u8]| {
            stretch.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/-_".contains(byte))
                && stretch.iter().filter(|byte| byte.is_ascii_uppercase()).count() >= 10
        };
        [DASHES, "PRIVATE KEY", "\\n"].iter().any(|sign| text.contains(sign))
            || text.trim_end().contains('\n')
            || text.as_bytes().windows(40).any(is_base64)
    }
}

impl fmt::Debug for PemPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.may_be_secret() { f.write_str("<hidden>") } else { self.0.fmt(f) }
    }
}

/// The text of a file whose sections are all whole. Each error continues a sentence about the file.
pub(super) struct Pem {
    text: String,
    labels: Vec<String>,
}

impl Pem {
    /// rustls skips a section whose first line it does not recognize, which would drop an
    /// intermediate certificate in silence. So this holds each BEGIN line to an END line.
    pub(super) fn new(bytes: &[u8]) -> Result<Self, String> {
        let mut pem = Self { text: String::new(), labels: Vec::new() };
        let mut open: Option<(usize, String)> = None;
        let text = decode(bytes)?.replace("\r\n", "\n").replace('\r', "\n");
        for (number, line) in (1..).zip(text.lines()) {
            // A file that was appended to one without a final newline starts within a line.
            let line = line.replace(BEGIN, &format!("\r{BEGIN}"));
            for line in line.split('\r').map(str::trim).take_while(|line| !line.starts_with('#')) {
                match (label(line, BEGIN), label(line, END), &open) {
                    (Some(label), _, None) => open = Some((number, label.to_owned())),
                    (_, Some(label), Some((_, begun))) if label == begun => {
                        pem.labels.push(label.to_owned());
                        open = None;
                    }
                    (Some(_), _, Some((start, _))) | (_, Some(_), Some((start, _))) => {
                        return Err(no_end(*start));
                    }
                    (_, Some(_), None) => {
                        return Err(format!("is not valid PEM: line {number} ends no section"));
                    }
                    _ if resembles_boundary(line) => {
                        return Err(format!(
                            "is not valid PEM: the BEGIN or END in line {number} needs five \
                             hyphens on each side, and a line of its own"
                        ));
                    }
                    _ => {}
                }
                pem.text.extend([line, "\n"]);
            }
        }
        open.map_or(Ok(pem), |(start, _)| Err(no_end(start)))
    }

    pub(super) fn has(&self, wanted: &str) -> bool {
        self.labels.iter().any(|label| label == wanted)
    }

    pub(super) fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, String> {
        for label in &self.labels {
            let command = match label.as_str() {
                "TRUSTED CERTIFICATE" | "X509 CERTIFICATE" | "X.509 CERTIFICATE" => "x509",
                "PKCS7" | "CMS" | "CERTIFICATE CHAIN" => "pkcs7 -print_certs",
                _ => continue,
            };
            return Err(format!("has a {label} section: convert it with `openssl {command}`"));
        }
        let chain: Result<Vec<_>, _> =
            CertificateDer::pem_slice_iter(self.text.as_bytes()).collect();
        match chain.map_err(|error| malformed(&error))? {
            chain if chain.is_empty() => Err(self.lacks("certificate")),
            chain => Ok(chain),
        }
    }

    pub(super) fn private_key(&self) -> Result<PrivateKeyDer<'static>, String> {
        if self.has("ENCRYPTED PRIVATE KEY") || self.text.contains("Proc-Type: 4,ENCRYPTED") {
            return Err("is encrypted: decrypt the key with `openssl pkey`".into());
        }
        PrivateKeyDer::from_pem_slice(self.text.as_bytes()).map_err(|error| match error {
            pem::Error::NoItemsFound => self.lacks("private key in PKCS#8, PKCS#1 or SEC1"),
            error => malformed(&error),
        })
    }

    fn lacks(&self, wanted: &str) -> String {
        let mut labels = self.labels.clone();
        labels.dedup();
        let others = if labels.is_empty() { "" } else { ", only " };
        format!("holds no PEM {wanted}{others}{}", labels.join(" and "))
    }
}

/// UTF-8, unless a byte order mark says UTF-16.
fn decode(bytes: &[u8]) -> Result<String, String> {
    let (text, encoding, _) = encoding_rs::UTF_8.decode(bytes);
    let has_utf8_section = memchr::memmem::find(bytes, BEGIN.as_bytes()).is_some();
    let is_binary = text.trim_end_matches('\0').contains('\0');
    if has_utf8_section && (is_binary || encoding != encoding_rs::UTF_8) {
        Err("joins UTF-8 text to UTF-16 or binary data: save each part as PEM in UTF-8".into())
    } else if is_binary {
        Err("is not text: convert DER or PKCS#12 to PEM with openssl, and save it as UTF-8".into())
    } else {
        Ok(text.into_owned())
    }
}

/// The label of a BEGIN or END line. Text may follow an END, as where two files were joined.
fn label<'a>(line: &'a str, boundary: &str) -> Option<&'a str> {
    let (label, rest) = line.strip_prefix(boundary)?.split_once(DASHES)?;
    let is_label =
        label.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b' ' | b'.'));
    (is_label && (rest.is_empty() || boundary == END)).then_some(label)
}

/// Whether a line is what a word processor or a careless copy leaves of a BEGIN or END line.
fn resembles_boundary(line: &str) -> bool {
    let mut words = line.split(|letter: char| !letter.is_ascii_alphanumeric());
    words.any(|word| word == "BEGIN" || word == "END")
        && (line.contains("--") || words.any(|word| word == "CERTIFICATE" || word == "KEY"))
}

fn no_end(start: usize) -> String {
    format!("is not valid PEM: the section that begins in line {start} has no END line")
}

fn malformed(error: &pem::Error) -> String {
    let fault =
        if matches!(error, pem::Error::Base64Decode(_)) { "not base64" } else { "malformed" };
    format!("is not valid PEM: a section is {fault}")
}
