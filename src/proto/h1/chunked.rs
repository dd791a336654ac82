//! The chunked transfer coding (RFC 9112, 7.1), read strictly: only CRLF ends a line.

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::config::Limits;
use crate::message::Refusal;
use crate::service::MAX_TRAILERS;

/// The longest chunk-size line, with its extensions.
const MAX_LINE: usize = 4096;

const BAD_SIZE: Refusal = Refusal::malformed("a chunk's size is not a hexadecimal number");
const BAD_EXTENSION: Refusal =
    Refusal::malformed("a chunk's extension is not valid, or is too long");
const BAD_END: Refusal = Refusal::malformed("a line of the chunked body does not end with CRLF");
const BAD_TRAILER: Refusal = Refusal::malformed("a trailer field is not valid");

/// What comes next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Expect {
    #[default]
    FirstDigit,
    Digit,
    Semicolon,
    Extension,
    SizeLf,
    DataCr,
    DataLf,
    Trailer,
    TrailerLf,
}

/// What the framing has announced.
pub(super) enum Announced {
    Chunk(u64),
    End(Option<HeaderMap>),
}

/// Reads all that lies between the chunks' data.
#[derive(Debug, Default)]
pub(super) struct Framer {
    expect: Expect,
    size: u64,
    /// How many bytes of the present line have been read.
    line_len: usize,
    trailers: Vec<u8>,
}

impl Framer {
    /// Consumes framing from the front of `input`, up to a chunk's data or the body's end.
    pub(super) fn advance(
        &mut self,
        input: &mut &[u8],
        limits: &Limits,
    ) -> Result<Option<Announced>, Refusal> {
        while let Some(&byte) = input.split_off_first() {
            self.line_len += 1;
            self.expect = match (self.expect, byte) {
                (Expect::Trailer | Expect::TrailerLf, _) => {
                    match self.read_trailer_byte(byte, limits)? {
                        Some(end) => return Ok(Some(end)),
                        None => continue,
                    }
                }
                _ if self.line_len > MAX_LINE => return Err(BAD_EXTENSION),
                (Expect::FirstDigit | Expect::Digit, _) if byte.is_ascii_hexdigit() => {
                    let digit = char::from(byte).to_digit(16).unwrap_or(0);
                    let size = self.size.checked_mul(16).ok_or(Refusal::TOO_LARGE)?;
                    self.size = size + u64::from(digit);
                    Expect::Digit
                }
                (Expect::Digit | Expect::Semicolon, b' ' | b'\t') => Expect::Semicolon,
                (Expect::Digit | Expect::Semicolon, b';') => Expect::Extension,
                (Expect::Digit | Expect::Semicolon | Expect::Extension, b'\r') => Expect::SizeLf,
                (Expect::FirstDigit | Expect::Digit | Expect::Semicolon, _) => {
                    return Err(BAD_SIZE);
                }
                (Expect::Extension, _) if is_text(byte) => Expect::Extension,
                (Expect::Extension, _) => return Err(BAD_EXTENSION),
                (Expect::SizeLf, b'\n') => {
                    self.line_len = 0;
                    if self.size > 0 {
                        self.expect = Expect::DataCr;
                        return Ok(Some(Announced::Chunk(std::mem::take(&mut self.size))));
                    }
                    Expect::Trailer
                }
                (Expect::DataCr, b'\r') => Expect::DataLf,
                (Expect::DataLf, b'\n') => {
                    self.line_len = 0;
                    Expect::FirstDigit
                }
                (Expect::SizeLf | Expect::DataCr | Expect::DataLf, _) => return Err(BAD_END),
            };
        }
        Ok(None)
    }

    fn read_trailer_byte(
        &mut self,
        byte: u8,
        limits: &Limits,
    ) -> Result<Option<Announced>, Refusal> {
        match (self.expect, byte) {
            (Expect::Trailer, b'\r') => self.expect = Expect::TrailerLf,
            (Expect::Trailer, _) if is_text(byte) => self.trailers.push(byte),
            (Expect::TrailerLf, b'\n') if self.line_len == 2 => {
                let trailers = parse_trailers(&std::mem::take(&mut self.trailers), limits)?;
                return Ok(Some(Announced::End(trailers)));
            }
            (Expect::TrailerLf, b'\n') => {
                self.trailers.extend_from_slice(b"\r\n");
                self.line_len = 0;
                self.expect = Expect::Trailer;
            }
            _ => return Err(BAD_TRAILER),
        }
        if self.trailers.len() > limits.max_head.min(MAX_TRAILERS) {
            return Err(Refusal::TRAILERS_TOO_LARGE);
        }
        Ok(None)
    }
}

fn is_text(byte: u8) -> bool {
    byte == b'\t' || !byte.is_ascii_control()
}

/// RFC 9112, 7.1.2.
fn parse_trailers(lines: &[u8], limits: &Limits) -> Result<Option<HeaderMap>, Refusal> {
    if lines.is_empty() {
        return Ok(None);
    }
    let mut trailers = HeaderMap::new();
    for line in lines.split_inclusive(|&byte| byte == b'\n') {
        let (name, value) = line.split_at(memchr::memchr(b':', line).ok_or(BAD_TRAILER)?);
        let name = HeaderName::from_bytes(name).map_err(|_| BAD_TRAILER)?;
        let value = HeaderValue::from_bytes(value[1..].trim_ascii()).map_err(|_| BAD_TRAILER)?;
        if trailers.len() == limits.max_headers || trailers.try_append(name, value).is_err() {
            return Err(Refusal::TOO_MANY_TRAILERS);
        }
    }
    Ok(Some(trailers))
}
