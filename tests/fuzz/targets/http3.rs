//! However a stream is split, its frames are those of a plain reading of the RFC.
//!
//! An input is a byte that chooses the split, and then the stream.

#![no_main]

mod pieces;

use corelane::internal::http3::FrameReader;

/// A frame's type, as much of its payload as has come, and how much has not.
type Frame = (u64, Vec<u8>, u64);

fn integer(input: &mut &[u8]) -> Option<u64> {
    let len = 1 << (input.first()? >> 6);
    let mut bytes = [0; 8];
    bytes[8 - len..].copy_from_slice(input.split_off(..len)?);
    bytes[8 - len] &= 0x3f;
    Some(u64::from_be_bytes(bytes))
}

/// Also returns whether the stream ends between two frames.
fn read_plainly(mut stream: &[u8]) -> (Vec<Frame>, bool) {
    let mut frames: Vec<Frame> = Vec::new();
    while !stream.is_empty() {
        let Some(kind) = integer(&mut stream) else { return (frames, false) };
        let Some(len) = integer(&mut stream) else { return (frames, false) };
        let payload = stream.split_off(..stream.len().min(len as usize)).unwrap();
        frames.push((kind, payload.to_vec(), len - payload.len() as u64));
    }
    let is_whole = frames.last().is_none_or(|(_, _, left)| *left == 0);
    (frames, is_whole)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&seed, stream)) = input.split_first() else { return };
    let (mut reader, mut frames) = (FrameReader::default(), Vec::<Frame>::new());
    for mut bytes in pieces::pieces(stream, seed) {
        while let Some(piece) = reader.next(&mut bytes) {
            let mut payload = if piece.is_first { Vec::new() } else { frames.pop().unwrap().1 };
            payload.extend_from_slice(piece.bytes);
            frames.push((piece.kind, payload, piece.left));
        }
    }
    assert_eq!((frames, reader.is_between_frames()), read_plainly(stream));
});
