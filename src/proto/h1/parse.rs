//! Request heads (RFC 9112, 2 to 5): finding their end, and parsing them with httparse.

use std::mem::MaybeUninit;

use http::{Method, StatusCode, Version};

use super::fast;
use crate::config::Limits;
use crate::message::{ControlHeaders, Persistence, Refusal, RequestHead, Span, Tunneling, is_host};
use crate::sys::scan::Vectors;

/// How far an unfinished head has been searched, so that a head that trickles in costs linear time.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct HeadSearch {
    searched: u32,
    has_line: bool,
}

/// Parses the head at the start of `input`, or returns `None` if it is unfinished.
///
/// `input` does not start with an empty line, and begins with what `search` has seen.
#[inline(never)]
pub(super) fn parse(
    input: &[u8],
    search: &mut HeadSearch,
    limits: &Limits,
) -> Result<Option<RequestHead>, Refusal> {
    let window = &input[..input.len().min(limits.max_head)];
    let (searched, had_line) = (search.searched as usize, search.has_line);
    if !had_line {
        let newline = memchr::memchr(b'\n', &window[searched..]).map(|at| searched + at);
        let line = &window[..newline.unwrap_or(window.len())];
        if line.strip_suffix(b"\r").unwrap_or(line).len() > limits.max_request_line {
            let message = "the request line is longer than the limit";
            return Err(Refusal::new(StatusCode::URI_TOO_LONG, message));
        }
        search.has_line = newline.is_some();
    }
    let from = searched.saturating_sub(2);
    let is_whole = memchr::memchr_iter(b'\n', &window[from..])
        .any(|at| matches!(window[from + at + 1..], [b'\n', ..] | [b'\r', b'\n', ..]));
    search.searched = window.len() as u32;

    // An unfinished head is parsed too, so that garbage is refused before the timeout. Doing that
    // only when its length has doubled keeps the work linear.
    let doubled = window.len().checked_ilog2() > searched.checked_ilog2();
    if (is_whole || doubled || search.has_line != had_line)
        && let Some(head) = with_httparse(window, limits.max_headers)?
    {
        return Ok(Some(head));
    }
    if input.len() >= limits.max_head {
        return Err(Refusal::HEAD_TOO_LARGE);
    }
    Ok(None)
}

fn with_httparse(input: &[u8], max_headers: usize) -> Result<Option<RequestHead>, Refusal> {
    let (mut usual, mut more) = ([const { MaybeUninit::uninit() }; 128], Vec::new());
    let slots = usual.get_mut(..max_headers).unwrap_or_else(|| {
        // The shortest field line has three bytes.
        more.resize(max_headers.min(input.len() / 3), MaybeUninit::uninit());
        &mut more
    });
    let mut request = httparse::Request::new(&mut []);
    let parsed = request.parse_with_uninit_headers(input, slots);
    let len = match parsed.map_err(|error| syntax_error(error, input))? {
        httparse::Status::Complete(len) => len,
        httparse::Status::Partial => return Ok(None),
    };

    let (method, target) = (request.method.unwrap_or(""), request.path.unwrap_or(""));
    let target_at = method.len() + 1;
    let method = Method::from_bytes(method.as_bytes()).map_err(|_| BAD_LINE)?;
    let (authority, path, query) = split_target(&method, target.as_bytes(), target_at)?;
    let mut head = RequestHead {
        method,
        path,
        query,
        authority,
        scheme_len: authority.start().saturating_sub(target_at) as u8,
        headers: Span::new(memchr::memchr(b'\n', input).ok_or(BAD_LINE)? + 1..len),
        version: if request.version == Some(0) { Version::HTTP_10 } else { Version::HTTP_11 },
        ..RequestHead::default()
    };
    let mut control = ControlHeaders::default();
    for field in request.headers {
        control.note(field.name.as_bytes(), field.value)?;
    }
    control.conclude(&mut head)?;
    if head.method == Method::CONNECT {
        // If the tunnel is refused, the bytes that were sent ahead for it must not pass for a request.
        head.persistence = Persistence::Close;
        head.tunneling = Tunneling::Connect;
    } else if head.version == Version::HTTP_10 {
        head.tunneling = Tunneling::Never;
    }
    Ok(Some(head))
}

const BAD_LINE: Refusal =
    Refusal::malformed("the request line is not a method, a target and a version");

fn syntax_error(error: httparse::Error, input: &[u8]) -> Refusal {
    let line = input.split(|&byte| byte == b'\n').next().unwrap_or_default().trim_ascii_end();
    let version =
        line.splitn(3, |&byte| byte == b' ').nth(2).and_then(|word| word.strip_prefix(b"HTTP/"));
    let is_other_version = matches!(version, Some([b'0'..=b'9', b'.', b'0'..=b'9']));
    match error {
        httparse::Error::TooManyHeaders => Refusal::TOO_MANY_HEADERS,
        httparse::Error::HeaderName => Refusal::malformed("a header field's name is not valid"),
        httparse::Error::HeaderValue => Refusal::malformed("a header field's value is not valid"),
        httparse::Error::NewLine => Refusal::malformed("a line of the head does not end with CRLF"),
        httparse::Error::Version if is_other_version => Refusal::new(
            StatusCode::HTTP_VERSION_NOT_SUPPORTED,
            "this version of HTTP is not supported here",
        ),
        _ if input.starts_with(b"\x16\x03") => {
            Refusal::malformed("this port speaks plain HTTP, not TLS")
        }
        _ => BAD_LINE,
    }
}

/// The authority, the path and the query of a target that lies at `offset` (RFC 9112, 3.2).
fn split_target(
    method: &Method,
    target: &[u8],
    offset: usize,
) -> Result<(Span, Span, Span), Refusal> {
    const BAD_TARGET: Refusal =
        Refusal::malformed("the request target is neither a path nor an http URL");
    let span = |start, end| Span::new(offset + start..offset + end);
    let find = |from: usize, stops: &[u8]| {
        from + target[from..].iter().take_while(|byte| !stops.contains(byte)).count()
    };
    if method == Method::CONNECT {
        if memchr::memchr(b':', target).is_none_or(|colon| colon == 0) || !is_host(target) {
            return Err(Refusal::malformed("the target of a CONNECT is not a host and a port"));
        }
        // The authority stands for the path too, which is what the log shows.
        let (all, end) = (span(0, target.len()), span(target.len(), target.len()));
        return Ok((all, all, end));
    }
    let (authority, path) = if target.starts_with(b"/")
        || target == b"*" && method == Method::OPTIONS
    {
        (Span::default(), 0)
    } else {
        let has = |scheme: &&[u8]| {
            target.get(..scheme.len()).is_some_and(|start| start.eq_ignore_ascii_case(scheme))
        };
        let start = [&b"http://"[..], b"https://"].into_iter().find(has).ok_or(BAD_TARGET)?.len();
        let end = find(start, b"/?#");
        if matches!(target[start..end], [] | [b':', ..]) || !is_host(&target[start..end]) {
            return Err(BAD_TARGET);
        }
        (span(start, end), end)
    };
    // RFC 9110, 7.1: a fragment is no part of the target.
    let query = find(path, b"?#");
    Ok((authority, span(path, query), span(query, find(query, b"#"))))
}

/// The length of the valid head that `input` starts with, parsed as a connection parses it.
pub fn head_length(input: &[u8], limits: &Limits) -> Option<usize> {
    let slowly = || parse(input, &mut HeadSearch::default(), limits).ok().flatten();
    Some(fast::parse(input, limits, Vectors::widest()).or_else(slowly)?.len())
}

/// Whether the vector parser accepts `input`.
///
/// # Panics
///
/// If it does, and httparse would not have given the same head and the same fields, or if the
/// width of the vectors makes a difference.
pub fn check_fast_path(input: &[u8], limits: &Limits) -> bool {
    let [widest, baseline] =
        [Vectors::widest(), Vectors::BASELINE].map(|vectors| fast::parse(input, limits, vectors));
    assert_eq!(widest, baseline);
    let Some(fast) = widest else { return false };
    let by_httparse = parse(input, &mut HeadSearch::default(), limits);
    assert_eq!(by_httparse.ok().flatten().as_ref(), Some(&fast));

    let mut slots = vec![httparse::EMPTY_HEADER; input.len()];
    let mut request = httparse::Request::new(&mut slots);
    assert_eq!(request.parse(input), Ok(httparse::Status::Complete(fast.len())));
    let expected = request.headers.iter().map(|field| (field.name.as_bytes(), field.value));
    assert!(crate::message::Headers::in_lines(fast.headers.of(input)).eq(expected));
    true
}
