//! Reads a connection's output back, with none of the server's own code.

use std::ops::Range;

#[derive(Debug, Default)]
pub(super) struct Reply {
    pub(super) status: u16,
    pub(super) tag: Option<usize>,
    pub(super) closes: bool,
    pub(super) body: Vec<u8>,
    pub(super) is_whole: bool,
    /// Where it lies in the output.
    pub(super) span: Range<usize>,
}

/// The reply at `start`, if all of its head is there.
pub(super) fn parse(output: &[u8], start: usize, head_only: bool) -> Option<Reply> {
    let mut fields = [httparse::EMPTY_HEADER; 8];
    let mut head = httparse::Response::new(&mut fields);
    assert!(output.get(start).is_none_or(|&byte| byte == b'H'), "stray bytes between replies");
    let parsed = head.parse(&output[start..]).expect("a reply's head is not valid");
    let httparse::Status::Complete(len) = parsed else { return None };
    let field = |name: &str| {
        let found = head.headers.iter().find(|field| field.name.eq_ignore_ascii_case(name));
        found.map(|field| str::from_utf8(field.value).unwrap())
    };
    let mut reply = Reply {
        status: head.code.unwrap(),
        tag: field("tag").map(|tag| tag.parse().unwrap()),
        closes: field("connection") == Some("close"),
        ..Reply::default()
    };
    let mut rest = &output[start + len..];
    let end = match (field("content-length"), field("transfer-encoding")) {
        _ if head_only || reply.status == 100 => Some(()),
        (Some(len), None) => take(&mut rest, len.parse().unwrap(), &mut reply.body),
        (None, Some("chunked")) => take_chunks(&mut rest, &mut reply.body),
        framing => panic!("a reply is framed by {framing:?}"),
    };
    reply.is_whole = end.is_some();
    reply.span = start..output.len() - if reply.is_whole { rest.len() } else { 0 };
    Some(reply)
}

/// Moves `len` bytes, or fails after it has moved all that there are.
fn take(rest: &mut &[u8], len: usize, to: &mut Vec<u8>) -> Option<()> {
    to.extend_from_slice(&rest[..len.min(rest.len())]);
    rest.split_off(..len).map(drop)
}

fn take_chunks(rest: &mut &[u8], body: &mut Vec<u8>) -> Option<()> {
    loop {
        let parsed = httparse::parse_chunk_size(rest).expect("a chunk's size is not valid");
        let httparse::Status::Complete((len, size)) = parsed else { return None };
        *rest = &rest[len..];
        take(rest, size as usize, body)?;
        assert_eq!(rest.split_off(..2)?, b"\r\n", "a chunk is longer than its size");
        if size == 0 {
            return Some(());
        }
    }
}
