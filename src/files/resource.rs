//! A file and its compressed siblings, as they were at one moment. Loading them blocks.

use std::fs::{File, Metadata};
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;

use super::compressed::Store;
use super::disk::SENDFILE_CHUNK;
use super::folder::Node;
use super::listing::Listing;
use super::media_type::content_type;
use super::open_file::{OpenFile, stamp};
use super::options::Options;
use crate::compression::{CODINGS, MIN_LEN, forbids_transform, is_compressible};

/// A file up to this size is read whole.
const MAX_IN_MEMORY: u64 = 256 * 1024;

/// From this size on, `sendfile` and a look at the file's times cost less than a copy.
pub(super) const MIN_SENDFILE: u64 = 32 * 1024;

/// The start of 2001, in Unix time. Reproducible builds give every version of a file one fixed time
/// before that, such as 0, 1, 1980 or 1985.
const FIRST_REAL_MTIME: i64 = 978_307_200;

/// How many bytes a large file's tag takes from each of its start, its middle and its end.
const SAMPLE: u64 = 4096;

/// Each content coding and its siblings' suffix, best first.
const SIBLINGS: [(&str, &[u8]); 3] = [("br", b".br"), ("zstd", b".zst"), ("gzip", b".gz")];

/// One form of a resource: the plain file, or a compressed sibling.
pub(super) struct Variant {
    /// A small file's content.
    pub(super) bytes: Option<Bytes>,
    /// The open file. The reference is weak, so that the cache holds no descriptor. If there are no
    /// `bytes`, [`Loaded`] holds the file.
    pub(super) file: Weak<OpenFile>,
    pub(super) len: u64,
    /// The entity tag, with its quotes.
    pub(super) etag: String,
    /// `None` if the file's time says nothing about its version.
    pub(super) modified: Option<Modified>,
}

/// A time of modification in whole seconds, and the same as an HTTP date.
#[derive(Clone)]
pub(super) struct Modified {
    pub(super) time: SystemTime,
    pub(super) text: String,
}

pub(super) struct Resource {
    pub(super) content_type: String,
    pub(super) cache_control: Option<String>,
    pub(super) plain: Variant,
    /// The compressed siblings with their codings, best first.
    pub(super) siblings: Vec<(&'static str, Variant)>,
    /// What the server has compressed itself, for a file without siblings.
    pub(super) compressed: Vec<(&'static str, Variant)>,
}

/// What there is under a name.
#[allow(clippy::large_enum_variant, reason = "nearly every one is a resource")]
pub(super) enum Found {
    Resource(Resource),
    /// A folder, whose name lacks its final slash.
    Folder,
    Nothing,
}

/// What is under a name, and the files that were opened for it.
pub(super) struct Loaded {
    pub(super) found: Arc<Found>,
    pub(super) open: Vec<Arc<OpenFile>>,
}

impl Loaded {
    /// Reads `name` from the disk. `can_sendfile` says that the client can be served by `sendfile`.
    pub(super) fn new(options: &Options, name: &[u8], can_sendfile: bool) -> io::Result<Self> {
        let mut open = Vec::new();
        let read = |file, metadata, coding: &str| {
            let (variant, file) = Variant::read(file, &metadata, coding, can_sendfile)?;
            open.extend(file);
            Ok(variant)
        };
        Ok(Self { found: Resource::load(options, name, read)?.into(), open })
    }
}

impl Resource {
    fn load(
        options: &Options,
        asked: &[u8],
        mut read: impl FnMut(File, Metadata, &str) -> io::Result<Variant>,
    ) -> io::Result<Found> {
        let is_index = matches!(asked, [] | [.., b'/']);
        let name = [asked, if is_index { b"index.html" } else { b"" }].concat();
        let plain = match options.folder.open(&name)? {
            Node::File(file, metadata) => read(file, metadata, "")?,
            Node::Folder(_) if !is_index => return Ok(Found::Folder),
            _ if is_index && options.lists_folders => return Self::list(options, asked),
            Node::Folder(_) | Node::Missing => return Ok(Found::Nothing),
        };
        let mut siblings = Vec::new();
        for (coding, suffix) in SIBLINGS {
            // A browser shows an `.svgz` only if its gzip is declared, so it is its own sibling.
            let suffix = if coding == "gzip" && name.ends_with(b".svgz") { b"" } else { suffix };
            match options.folder.open(&[&name, suffix].concat()) {
                Ok(Node::File(file, metadata)) => {
                    siblings.push((coding, read(file, metadata, coding)?));
                }
                Err(error) if error.kind() != ErrorKind::PermissionDenied => return Err(error),
                _ => {}
            }
        }
        let mut resource = Self {
            content_type: content_type(&name, options.charset.as_deref()),
            cache_control: options.cache_control(&name),
            plain,
            siblings,
            compressed: Vec::new(),
        };
        if let Some(store) = &options.compressed {
            resource.compressed = resource.compress(&name, store, options.cache_size)?;
        }
        Ok(Found::Resource(resource))
    }

    /// The compressed variants of the file `name`, with their codings. There are none if the file is
    /// not to be compressed, or is too large for a store of `capacity` bytes.
    fn compress(
        &self,
        name: &[u8],
        store: &Store,
        capacity: usize,
    ) -> io::Result<Vec<(&'static str, Variant)>> {
        let Self { content_type, cache_control, plain, siblings, .. } = self;
        let Some(bytes) = &plain.bytes else { return Ok(Vec::new()) };
        let is_wanted = siblings.is_empty()
            && plain.len >= MIN_LEN
            && is_compressible(content_type.as_bytes())
            && !cache_control.as_ref().is_some_and(|value| forbids_transform(value.as_bytes()));
        if !is_wanted {
            return Ok(Vec::new());
        }
        let Some(forms) = store.forms((name.to_vec(), plain.etag.clone()), bytes, capacity)? else {
            return Ok(Vec::new());
        };
        // Each worker gets a copy, so that replies share no reference count between CPUs.
        let variants = CODINGS.iter().zip(&*forms).map(|(coding, form)| {
            let mut variant = Variant::in_memory(Bytes::copy_from_slice(form), coding.name());
            variant.modified = plain.modified.clone();
            (coding.name(), variant)
        });
        Ok(variants.collect())
    }

    /// The listing of the folder `name`, which is empty or ends in a slash.
    fn list(options: &Options, name: &[u8]) -> io::Result<Found> {
        let Node::Folder(fd) = options.folder.open(name.strip_suffix(b"/").unwrap_or(name))? else {
            return Ok(Found::Nothing);
        };
        let page = Listing::read(&options.folder, name, &fd)?.to_string();
        Ok(Found::Resource(Self {
            content_type: "text/html; charset=utf-8".into(),
            cache_control: None,
            plain: Variant::in_memory(page.into(), ""),
            siblings: Vec::new(),
            compressed: Vec::new(),
        }))
    }

    pub(super) fn variants(&self) -> impl Iterator<Item = &Variant> {
        self.siblings
            .iter()
            .chain(&self.compressed)
            .map(|(_, variant)| variant)
            .chain([&self.plain])
    }
}

impl Variant {
    /// Returns the variant, and the file that it is to be sent from, if there is one.
    fn read(
        file: File,
        metadata: &Metadata,
        coding: &str,
        can_sendfile: bool,
    ) -> io::Result<(Self, Option<Arc<OpenFile>>)> {
        let mut variant = if metadata.len() <= MAX_IN_MEMORY {
            let mut bytes = Vec::with_capacity(metadata.len() as usize);
            (&file).take(metadata.len()).read_to_end(&mut bytes)?;
            Self::in_memory(bytes.into(), coding)
        } else {
            Self::on_disk(&file, metadata, coding)?
        };
        variant.modified = Modified::of(metadata)?;
        let sends_whole = can_sendfile && (MIN_SENDFILE..=SENDFILE_CHUNK).contains(&variant.len);
        let open = match &variant.bytes {
            // The tag is a hash of these very bytes, and the file may be overwritten meanwhile.
            Some(bytes) if sends_whole => OpenFile::snapshot(bytes).ok(),
            Some(_) => None,
            None => Some(OpenFile::new(file, metadata)),
        };
        let Some(mut open) = open else { return Ok((variant, None)) };
        open.is_warm = sends_whole && open.warm(0..variant.len);
        let open = Arc::new(open);
        variant.file = Arc::downgrade(&open);
        Ok((variant, Some(open)))
    }

    /// The tag of a small file is a hash of its content.
    pub(super) fn in_memory(bytes: Bytes, coding: &str) -> Self {
        let mut version = DefaultHasher::new();
        version.write(coding.as_bytes());
        version.write(&bytes);
        Self::new(bytes.len() as u64, Some(bytes), &version)
    }

    /// A large file takes too long to hash. If its time of modification is real, the tag comes from
    /// that and from samples of the content, which all copies share. Otherwise only the time of the
    /// inode's change tells versions apart, and each copy has its own.
    fn on_disk(file: &File, metadata: &Metadata, coding: &str) -> io::Result<Self> {
        let len = metadata.len();
        let mut version = DefaultHasher::new();
        version.write(coding.as_bytes());
        if metadata.mtime() < FIRST_REAL_MTIME {
            for part in stamp(metadata) {
                version.write_i64(part);
            }
        } else {
            version.write_i64(metadata.mtime());
            version.write_i64(metadata.mtime_nsec());
            let mut sample = [0; SAMPLE as usize];
            for offset in [0, len / 2, len - SAMPLE] {
                let read = file.read_at(&mut sample, offset)?;
                version.write(&sample[..read]);
            }
        }
        Ok(Self::new(len, None, &version))
    }

    fn new(len: u64, bytes: Option<Bytes>, version: &DefaultHasher) -> Self {
        let etag = format!("\"{len:x}-{:016x}\"", version.finish());
        Self { bytes, file: Weak::new(), len, etag, modified: None }
    }

    /// The bytes in `range`, if the content is in memory.
    pub(super) fn slice(&self, range: &Range<u64>) -> Option<Bytes> {
        debug_assert!(range.end <= self.len);
        let whole = self.bytes.as_ref()?;
        let part = &whole[range.start as usize..range.end as usize];
        // A shared part would keep the whole file alive, while only its own length is counted.
        Some(if part.len() == whole.len() { whole.clone() } else { Bytes::copy_from_slice(part) })
    }
}

impl Modified {
    fn of(metadata: &Metadata) -> io::Result<Option<Self>> {
        if metadata.mtime() < FIRST_REAL_MTIME {
            return Ok(None);
        }
        // RFC 9110, 8.8.2.1: a time in the future is replaced with the present.
        let age = metadata.modified()?.min(SystemTime::now()).duration_since(UNIX_EPOCH);
        let time = UNIX_EPOCH + Duration::from_secs(age.unwrap_or_default().as_secs());
        Ok(Some(Self { time, text: httpdate::fmt_http_date(time) }))
    }
}
