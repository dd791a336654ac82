//! A vector parser for plain request heads, ahead of httparse.
//!
//! Plain means HTTP/1.1, a common method, an ASCII target that starts with a slash, header names
//! of letters, digits and hyphens, and CRLF. It refuses nothing itself: whatever it does not
//! accept goes to httparse, and whatever it accepts, httparse would, with the same result.

use std::hint::cold_path;

use http::Method;

use crate::config::Limits;
use crate::message::{ControlHeaders, Headers, RequestHead, Span};
use crate::sys::scan::{Class, LEAST, Scan, Scanner, Vector, Vectors};

/// Visible ASCII, without `!`, `"`, `#` and `?`.
const PATH: Class<2> = [(b'$', b'>'), (b'@', b'~')];
const QUERY: Class<2> = [(b'!', b'"'), (b'$', b'~')];
const NAME: Class<4> = [(b'a', b'z'), (b'A', b'Z'), (b'0', b'9'), (b'-', b'-')];
const VALUE: Class<1> = [(b' ', b'~')];
const HOST: Class<3> = [(b'a', b'z'), (b'0', b'9'), (b'-', b'.')];
const PORT: Class<1> = [(b'0', b'9')];

/// What a head that has been [scanned](scan) still needs.
pub(super) enum Scanned {
    /// Nothing: it has one `Host`, and no other header that the server acts on.
    Complete,
    /// A [`check`] of its headers.
    Unchecked,
}

/// Parses the head at the start of `input`, if it is whole, plain, valid and within `limits`.
pub(super) fn parse(input: &[u8], limits: &Limits, vectors: Vectors) -> Option<RequestHead> {
    let mut head = RequestHead::default();
    match scan(input, limits, vectors, &mut head)? {
        Scanned::Complete => Some(head),
        Scanned::Unchecked => check(input, &head),
    }
}

/// Enters the method and the spans in `head`, whose other fields have their defaults and keep them.
// Returning the head would copy it in wide loads just after narrow stores, which stalls the CPU
// for as long as all the rest takes.
#[inline(always)]
pub(super) fn scan(
    input: &[u8],
    limits: &Limits,
    vectors: Vectors,
    head: &mut RequestHead,
) -> Option<Scanned> {
    let mut padded;
    let mut bytes = input;
    if input.len() < LEAST {
        // A zero is valid nowhere in a head, so the padding stops the scan.
        padded = [0; LEAST];
        padded[..input.len()].copy_from_slice(input);
        bytes = &padded;
    }
    let is_get = bytes.starts_with(b"GET ") && matches!(head.method, Method::GET);
    let target = if is_get { 4 } else { set_method(bytes, head)? };
    let tally = vectors.run(PlainScan { target, head }, bytes)?;
    if head.headers.start() - 2 > limits.max_request_line
        || head.len() > limits.max_head
        || tally.headers > limits.max_headers
    {
        return None;
    }
    Some(if tally.needs_full_check { Scanned::Unchecked } else { Scanned::Complete })
}

/// Returns where the target starts.
#[inline(never)]
fn set_method(input: &[u8], head: &mut RequestHead) -> Option<usize> {
    head.method = match input {
        [b'G', b'E', b'T', b' ', ..] => Method::GET,
        [b'P', b'O', b'S', b'T', b' ', ..] => Method::POST,
        [b'P', b'U', b'T', b' ', ..] => Method::PUT,
        [b'H', b'E', b'A', b'D', b' ', ..] => Method::HEAD,
        [b'P', b'A', b'T', b'C', b'H', b' ', ..] => Method::PATCH,
        [b'D', b'E', b'L', b'E', b'T', b'E', b' ', ..] => Method::DELETE,
        _ => return None,
    };
    Some(head.method.as_str().len() + 1)
}

/// A copy of `scanned` with what its headers say, unless they have to be refused.
#[inline]
pub(super) fn check(input: &[u8], scanned: &RequestHead) -> Option<RequestHead> {
    let mut head = scanned.clone();
    ControlHeaders::of(Headers::in_lines(head.headers.of(input))).ok()?.conclude(&mut head).ok()?;
    Some(head)
}

/// Checks the syntax from the target on, and enters the spans in the head.
struct PlainScan<'a> {
    target: usize,
    head: &'a mut RequestHead,
}

struct Tally {
    headers: usize,
    /// There is not exactly one `Host`, or there is a header that the server acts on, other than
    /// `Connection: keep-alive`, or there may be several `Cookie`.
    needs_full_check: bool,
}

impl Scan for PlainScan<'_> {
    type Output = Option<Tally>;

    #[inline(always)]
    fn run(self, vector: impl Vector, input: &[u8]) -> Option<Tally> {
        let Self { target, head } = self;
        let mut scanner = Scanner::new(input, target)?;
        scanner.peek().filter(|&first| first == b"/")?;
        scanner.skip(PATH);
        head.path = Span::new(target..scanner.at());
        head.query = Span::new(scanner.at()..scanner.at());
        if scanner.take(b" HTTP/1.").is_none() {
            cold_path();
            scanner.take(b"?")?;
            scanner.skip_with(vector, QUERY);
            head.query.end_at(scanner.at());
            scanner.take(b" HTTP/1.")?;
        }
        scanner.take(b"1")?;
        scanner.take(b"\r\n")?;
        head.headers = Span::new(scanner.at()..scanner.at());

        let (mut headers, mut hosts, mut needs_full_check) = (0, 0usize, false);
        let mut may_have_cookie = false;
        while scanner.take(b"\r\n").is_none() {
            let first = scanner.peek::<2>()?[0] | 0x20;
            headers += 1;
            if first == b'h'
                && let Some(next) = skip_host_line(scanner)
            {
                scanner = next;
                hosts += 1;
            } else if first != b'c'
                || scanner
                    .take_if::<24>(|line| line[1..] == *b"onnection: keep-alive\r\n")
                    .is_none()
            {
                let mut name = scanner;
                name.skip(NAME);
                let len = name.at() - scanner.at();
                name.take(b":").filter(|()| len > 0)?;
                if ControlHeaders::may_matter(len, first) {
                    cold_path();
                    needs_full_check = true;
                }
                if first == b'c' && len == "cookie".len() {
                    cold_path();
                    needs_full_check |= std::mem::replace(&mut may_have_cookie, true);
                }
                // From the line's start, so that this scan need not wait for the name's.
                scanner.skip_with(vector, VALUE);
                scanner.take(b"\r\n")?;
            }
        }
        head.headers.end_at(scanner.at());
        Some(Tally { headers, needs_full_check: needs_full_check || hosts != 1 })
    }
}

/// Skips a `Host` line that has a plain name and perhaps a port. The caller has seen its `H`.
#[inline(always)]
fn skip_host_line(mut line: Scanner<'_>) -> Option<Scanner<'_>> {
    line.take_if::<6>(|name| name[1] == b'o' && name[2..] == *b"st: ")?;
    line.skip(HOST);
    if line.take(b"\r\n").is_none() {
        line.take(b":")?;
        line.skip(PORT);
        line.take(b"\r\n")?;
    }
    Some(line)
}
