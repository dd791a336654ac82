//! A file and its compressed siblings, as they were at one moment. Loading them blocks.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use mime_guess::mime;

use super::disk::SENDFILE_CHUNK;
use super::folder::{Folder, Node};
use super::open_file::{OpenFile, stamp};

/// A file up to this size is read whole.
const MAX_IN_MEMORY: u64 = 256 * 1024;

/// From this size on, `sendfile` and a look at the file's times cost less than a copy.
pub(super) const MIN_SENDFILE: u64 = 32 * 1024;

/// Each content coding and its siblings' suffix, best first.
const SIBLINGS: [(&str, &[u8]); 2] = [("br", b".br"), ("gzip", b".gz")];

/// One form of a resource.
pub(super) struct Variant {
    /// A small file's content.
    pub(super) bytes: Option<Bytes>,
    /// Weak, so that the cache holds no descriptor. [`Loaded`] has the file if there are no bytes.
    pub(super) file: Weak<OpenFile>,
    pub(super) len: u64,
    /// With its quotes.
    pub(super) etag: String,
    /// In whole seconds, as HTTP has it.
    pub(super) modified: SystemTime,
    pub(super) last_modified: String,
}

pub(super) struct Resource {
    pub(super) content_type: String,
    pub(super) plain: Variant,
    /// With their codings, best first.
    pub(super) siblings: Vec<(&'static str, Variant)>,
}

/// What there is under a name.
pub(super) enum Found {
    Resource(Resource),
    /// The name lacks its final slash.
    Folder,
    Nothing,
}

/// What is under a name, and the files that were opened for it.
pub(super) struct Loaded {
    pub(super) found: Arc<Found>,
    pub(super) open: Vec<Arc<OpenFile>>,
}

impl Loaded {
    /// `can_sendfile` says that it is for a client that `sendfile` can serve.
    pub(super) fn new(folder: &Folder, name: &[u8], can_sendfile: bool) -> io::Result<Self> {
        let mut open = Vec::new();
        let read = |file, metadata, coding: &str| {
            let (variant, file) = Variant::read(file, &metadata, coding, can_sendfile)?;
            open.extend(file);
            Ok(variant)
        };
        Ok(Self { found: Resource::load(folder, name, read)?.into(), open })
    }
}

impl Resource {
    fn load(
        folder: &Folder,
        name: &[u8],
        mut read: impl FnMut(File, Metadata, &str) -> io::Result<Variant>,
    ) -> io::Result<Found> {
        let is_index = matches!(name, [] | [.., b'/']);
        let name = [name, if is_index { b"index.html" } else { b"" }].concat();
        let plain = match folder.open(&name)? {
            Node::File(file, metadata) => read(file, metadata, "")?,
            Node::Folder if !is_index => return Ok(Found::Folder),
            Node::Folder | Node::Missing => return Ok(Found::Nothing),
        };
        let mut siblings = Vec::new();
        for (coding, suffix) in SIBLINGS {
            match folder.open(&[&name, suffix].concat()) {
                Ok(Node::File(file, metadata)) => {
                    siblings.push((coding, read(file, metadata, coding)?));
                }
                Err(error) if error.kind() != ErrorKind::PermissionDenied => return Err(error),
                _ => {}
            }
        }
        Ok(Found::Resource(Self { content_type: content_type(&name), plain, siblings }))
    }

    pub(super) fn variants(&self) -> impl Iterator<Item = &Variant> {
        self.siblings.iter().map(|(_, variant)| variant).chain([&self.plain])
    }
}

impl Variant {
    fn read(
        file: File,
        metadata: &Metadata,
        coding: &str,
        can_sendfile: bool,
    ) -> io::Result<(Self, Option<Arc<OpenFile>>)> {
        // Times alone would not do: builds and images often give every version the same one.
        let mut version = DefaultHasher::new();
        version.write(coding.as_bytes());
        let (bytes, len) = if metadata.len() <= MAX_IN_MEMORY {
            let mut bytes = Vec::with_capacity(metadata.len() as usize);
            (&file).take(metadata.len()).read_to_end(&mut bytes)?;
            version.write(&bytes);
            let len = bytes.len() as u64;
            (Some(Bytes::from(bytes)), len)
        } else {
            stamp(metadata).into_iter().for_each(|part| version.write_i64(part));
            (None, metadata.len())
        };
        let sends_whole = can_sendfile && (MIN_SENDFILE..=SENDFILE_CHUNK).contains(&len);
        let open = match &bytes {
            // The tag is a hash of these very bytes, and the file may be overwritten meanwhile.
            Some(bytes) if sends_whole => OpenFile::snapshot(bytes).ok(),
            Some(_) => None,
            None => Some(OpenFile::new(file, metadata)),
        };
        let open = open.map(|mut open| {
            open.is_warm = sends_whole && open.warm(0..len);
            Arc::new(open)
        });
        // RFC 9110, 8.8.2.1: a time in the future is replaced with the present.
        let age = metadata.modified()?.min(SystemTime::now()).duration_since(UNIX_EPOCH);
        let modified = UNIX_EPOCH + Duration::from_secs(age.unwrap_or_default().as_secs());
        let etag = format!("\"{len:x}-{:016x}\"", version.finish());
        let last_modified = httpdate::fmt_http_date(modified);
        let file = open.as_ref().map_or_else(Weak::new, Arc::downgrade);
        Ok((Self { bytes, file, len, etag, modified, last_modified }, open))
    }
}

fn content_type(name: &[u8]) -> String {
    let guess = mime_guess::from_path(Path::new(OsStr::from_bytes(name))).first_or_octet_stream();
    // XML states its own encoding, which a parameter would override.
    let is_text = guess.type_() == mime::TEXT && guess.subtype() != mime::XML;
    if is_text { format!("{guess}; charset=utf-8") } else { guess.to_string() }
}
