//! What a head is built from.

use http::Version;

use super::field::Field;

/// Decodes header blocks. A method gives `None` for a block that is corrupt.
pub(in crate::proto) trait FieldDecoder {
    const VERSION: Version;

    /// Consumes what comes before the block's first field.
    fn begin(&mut self, block: &mut &[u8]) -> Option<()>;

    /// Consumes a field, and appends its record to `records`. A method or a scheme may get no
    /// record, if the [`Field`] says all.
    fn next(&mut self, block: &mut &[u8], records: &mut Vec<u8>) -> Option<Field>;
}
