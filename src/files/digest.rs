//! What one pass over a file's content tells about it.

use std::hash::Hasher as _;

use twox_hash::XxHash3_64;

use super::budget::DecoderPermit;
use crate::compression::Unpacker;
use crate::message::ResponseCoding;

/// How much of a sibling's content is unpacked at a time.
const UNPACK_STEP: usize = 16 * 1024;

/// What a compressed sibling has to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Packing {
    pub(super) coding: ResponseCoding,
    /// The length of the plain file. No more than that is unpacked.
    pub(super) plain_len: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Digest {
    pub(super) hash: u64,
    /// The hash of what a sibling unpacks to, if the sibling is whole and has its [`Packing`].
    unpacked: Option<u64>,
}

impl Digest {
    pub(super) fn of(content: &[u8]) -> Self {
        Self { hash: XxHash3_64::oneshot(content), unpacked: None }
    }

    pub(super) fn unpacks_to(&self, plain: &Self) -> bool {
        self.unpacked == Some(plain.hash)
    }
}

#[derive(Default)]
pub(super) struct Hasher {
    hash: XxHash3_64,
    len: u64,
    /// `None` for a plain file, and for a sibling that has proved wrong.
    unpacking: Option<Box<Unpacking>>,
}

struct Unpacking {
    unpacker: Unpacker,
    hash: XxHash3_64,
    /// How much more has to come out.
    left: u64,
    _permit: DecoderPermit,
}

impl Hasher {
    pub(super) fn of_sibling(packing: Packing, _permit: DecoderPermit) -> Self {
        let unpacking = Unpacker::new(packing.coding).map(|unpacker| {
            Box::new(Unpacking {
                unpacker,
                hash: XxHash3_64::new(),
                left: packing.plain_len,
                _permit,
            })
        });
        Self { unpacking, ..Self::default() }
    }

    /// How many bytes have been written.
    pub(super) fn len(&self) -> u64 {
        self.len
    }

    pub(super) fn is_unpacking(&self) -> bool {
        self.unpacking.is_some()
    }

    pub(super) fn write(&mut self, bytes: &[u8]) {
        self.hash.write(bytes);
        self.len += bytes.len() as u64;
        self.unpacking.take_if(|unpacking| unpacking.write(bytes).is_none());
    }

    pub(super) fn finish(self) -> Digest {
        let whole = self.unpacking.filter(|it| it.left == 0 && it.unpacker.is_at_end());
        Digest { hash: self.hash.finish(), unpacked: whole.map(|it| it.hash.finish()) }
    }
}

impl Unpacking {
    /// `None` if the bytes are not valid, or unpack to too much.
    fn write(&mut self, mut bytes: &[u8]) -> Option<()> {
        let mut buffer = [0; UNPACK_STEP];
        while let len @ 1.. = self.unpacker.unpack(&mut bytes, &mut buffer)? {
            self.left = self.left.checked_sub(len as u64)?;
            self.hash.write(&buffer[..len]);
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::buffer::MemoryAccount;
    use crate::compression::{CODINGS, compress};

    fn holds(coding: ResponseCoding, packed: &[u8], plain: &[u8], piece: usize) -> bool {
        let permit = DecoderPermit::new(0, MemoryAccount::unbounded().bound()).unwrap();
        let packing = Packing { coding, plain_len: plain.len() as u64 };
        let mut hasher = Hasher::of_sibling(packing, permit);
        packed.chunks(piece).for_each(|bytes| hasher.write(bytes));
        let digest = hasher.finish();
        assert_eq!(digest.hash, Digest::of(packed).hash);
        digest.unpacks_to(&Digest::of(plain))
    }

    #[test]
    fn only_a_whole_sibling_of_the_same_content_holds_however_it_is_split() {
        for &coding in CODINGS {
            for len in [0, 9, UNPACK_STEP, 3 * UNPACK_STEP + 1] {
                let plain: Vec<u8> = (0..len).map(|at| (at % 251) as u8).collect();
                let mut packed = Vec::new();
                compress(coding, &plain, &mut packed).unwrap();
                for piece in [1, 7, usize::MAX] {
                    let holds = |packed: &[u8], plain: &[u8]| holds(coding, packed, plain, piece);
                    assert!(holds(&packed, &plain), "{coding:?}, {len}, {piece}");
                    assert!(!holds(&packed[..packed.len() - 1], &plain));
                    assert!(!holds(&[&packed[..], b"x"].concat(), &plain));
                    assert!(!holds(&packed, &[&plain[..], b"x"].concat()));
                    if let [_, rest @ ..] = &plain[..] {
                        assert!(!holds(&packed, rest));
                        assert!(!holds(&packed, &[b"x", rest].concat()));
                        assert!(!holds(&plain, &plain));
                    }
                }
            }
        }
    }
}
