//! What one pass over a file's content tells about it.

use std::hash::Hasher as _;

use twox_hash::XxHash3_64;
use zlib_rs::crc32::crc32;

/// RFC 1952, 2.3.1: the two magic bytes, and deflate.
const GZIP_START: [u8; 3] = [0x1f, 0x8b, 8];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Digest {
    pub(super) hash: u64,
    /// The last eight bytes of a gzip file of this content: its CRC-32 and its length.
    as_gzip_trailer: [u8; 8],
    /// The content's own last eight bytes, if it is a gzip file.
    gzip_trailer: Option<[u8; 8]>,
}

impl Digest {
    pub(super) fn of(content: &[u8]) -> Self {
        let mut hasher = Hasher::default();
        hasher.write(content);
        hasher.finish()
    }

    /// Whether this content unpacks to `plain`. `None` if it is not a gzip file.
    pub(super) fn is_gzip_of(&self, plain: &Self) -> Option<bool> {
        self.gzip_trailer.map(|trailer| trailer == plain.as_gzip_trailer)
    }
}

#[derive(Default)]
pub(super) struct Hasher {
    hash: XxHash3_64,
    crc: u32,
    len: u64,
    is_gzip: bool,
    last_bytes: [u8; 8],
}

impl Hasher {
    /// How many bytes have been written.
    pub(super) fn len(&self) -> u64 {
        self.len
    }

    pub(super) fn write(&mut self, bytes: &[u8]) {
        self.is_gzip |= self.len == 0 && bytes.starts_with(&GZIP_START);
        self.hash.write(bytes);
        self.crc = crc32(self.crc, bytes);
        self.len += bytes.len() as u64;
        let tail = &bytes[bytes.len().saturating_sub(8)..];
        self.last_bytes.rotate_left(tail.len());
        self.last_bytes[8 - tail.len()..].copy_from_slice(tail);
    }

    pub(super) fn finish(&self) -> Digest {
        Digest {
            hash: self.hash.finish(),
            as_gzip_trailer: (self.len << 32 | u64::from(self.crc)).to_le_bytes(),
            gzip_trailer: self.is_gzip.then_some(self.last_bytes),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn gzip_is_matched_to_its_content_however_it_is_split() {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        encoder.write_all(b"version 1").unwrap();
        let packed = encoder.finish().unwrap();
        for split in GZIP_START.len()..packed.len() {
            let mut hasher = Hasher::default();
            hasher.write(&packed[..split]);
            hasher.write(&packed[split..]);
            assert_eq!(hasher.finish(), Digest::of(&packed));
        }
        let [packed, same, other] = [&packed[..], b"version 1", b"version 2"].map(Digest::of);
        assert_eq!(
            (packed.is_gzip_of(&same), packed.is_gzip_of(&other)),
            (Some(true), Some(false))
        );
        assert_eq!(same.is_gzip_of(&other), None);
    }
}
