//! Follows the boundaries of TLS records, since rustls does not say how much of one it holds, or
//! how many it has sent.

/// The type, the version, and two bytes of length (RFC 8446, 5.1).
const HEADER_LEN: usize = 5;

#[derive(Default)]
pub(super) struct RecordTracker {
    header: [u8; HEADER_LEN],
    /// How much has come of the record that is not whole yet.
    received: usize,
}

impl RecordTracker {
    pub(super) fn note(&mut self, mut input: &[u8]) {
        while self.received == 0
            && let Some(rest) = skip_record(input)
        {
            input = rest;
        }
        while let Some(&byte) = input.first() {
            let mut taken = 1;
            match self.header.get_mut(self.received) {
                Some(place) => *place = byte,
                None => taken = input.len().min(record_len(&self.header) - self.received),
            }
            self.received += taken;
            input = &input[taken..];
            if self.received == record_len(&self.header) {
                self.received = 0;
            }
        }
    }

    pub(super) fn unfinished(&self) -> usize {
        self.received
    }
}

/// The number of whole records in `bytes`, which start with one.
pub(super) fn count(bytes: &[u8]) -> u64 {
    std::iter::successors(skip_record(bytes), |rest| skip_record(rest)).count() as u64
}

/// What follows the first record, if that is whole.
fn skip_record(bytes: &[u8]) -> Option<&[u8]> {
    bytes.get(record_len(bytes.first_chunk()?)..)
}

fn record_len(&[.., high, low]: &[u8; HEADER_LEN]) -> usize {
    HEADER_LEN + usize::from(u16::from_be_bytes([high, low]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_unfinished_record_however_the_input_is_split() {
        let record =
            |len: u16| [&[23, 3, 3][..], &len.to_be_bytes(), &vec![0; len.into()]].concat();
        let input = [record(300), record(0), record(1), record(700)].concat();
        for size in 1..20 {
            let mut tracker = RecordTracker::default();
            for part in input[..input.len() - 5].chunks(size) {
                tracker.note(part);
            }
            assert_eq!(tracker.unfinished(), 700);
            tracker.note(&[0; 5]);
            assert_eq!(tracker.unfinished(), 0);
        }
    }
}
