//! HTTP/2, and unary gRPC calls over it.
//!
//! It opens its windows wide and does not count the server's. A batch sends a few hundred bytes of
//! data at most, and a server makes room again long before its window is used up.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::{Dialogue, Expect, SERVER_NAME};
use crate::workloads::{Protocol, Workload};

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const FRAME_HEADER: usize = 9;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;

const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;

/// `SETTINGS_ENABLE_PUSH` is 0, and `SETTINGS_INITIAL_WINDOW_SIZE` is 1 GiB.
const OUR_SETTINGS: [u8; 12] = [0, 2, 0, 0, 0, 0, 0, 4, 0x40, 0, 0, 0];
/// What the connection's window grows by, whenever that much has been received.
const CREDIT: u32 = 1 << 29;
/// HPACK's index of the newest entry in the dynamic table.
const NEWEST_ENTRY: u8 = 62;

pub struct Http2<'a> {
    workload: &'a Workload,
    /// The header blocks of the first request, and of all later ones.
    blocks: [Vec<u8>; 2],
    next_stream: u32,
    streams: HashMap<u32, Reply>,
    decoder: loona_hpack::Decoder<'static>,
    /// An unfinished frame.
    held: Vec<u8>,
    has_settings: bool,
    /// The data that has come since the window last grew.
    received: u32,
}

#[derive(Default)]
struct Reply {
    status: Vec<u8>,
    grpc_status: Vec<u8>,
    body: Vec<u8>,
}

impl<'a> Http2<'a> {
    pub fn new(workload: &'a Workload) -> Self {
        Self {
            workload,
            blocks: header_blocks(workload),
            next_stream: 1,
            streams: HashMap::new(),
            decoder: loona_hpack::Decoder::new(),
            held: Vec::new(),
            has_settings: false,
            received: 0,
        }
    }

    /// The message of a gRPC call, which the server echoes.
    fn message(&self) -> Option<&'a [u8]> {
        match (self.workload.protocol, &self.workload.expect) {
            (Protocol::Grpc, Expect::Exactly(message)) => Some(message),
            _ => None,
        }
    }

    /// Returns whether the frame completes a reply.
    fn frame(&mut self, header: &[u8; 9], payload: &[u8], out: &mut Vec<u8>) -> Result<bool> {
        let [_, _, _, kind, flags, stream @ ..] = *header;
        match kind {
            DATA | HEADERS => {
                let stream = u32::from_be_bytes(stream);
                self.add_to_reply(stream, kind, flags, payload)?;
                if self.received >= CREDIT {
                    self.received -= CREDIT;
                    push_frame(out, WINDOW_UPDATE, 0, 0, &CREDIT.to_be_bytes());
                }
                if flags & END_STREAM != 0 {
                    self.finish(stream)?;
                    return Ok(true);
                }
            }
            SETTINGS if flags & ACK == 0 => {
                push_frame(out, SETTINGS, ACK, 0, &[]);
                return Ok(!std::mem::replace(&mut self.has_settings, true));
            }
            PING if flags & ACK == 0 => push_frame(out, PING, ACK, 0, payload),
            RST_STREAM => bail!("it reset a stream: {}", payload.escape_ascii()),
            GOAWAY => bail!("it sent GOAWAY: {}", payload.escape_ascii()),
            _ => {}
        }
        Ok(false)
    }

    fn add_to_reply(&mut self, stream: u32, kind: u8, flags: u8, payload: &[u8]) -> Result<()> {
        let reply =
            self.streams.get_mut(&stream).context("it answered a stream that is not open")?;
        let usual_flags = if kind == HEADERS { END_HEADERS } else { 0 };
        ensure!(flags & !END_STREAM == usual_flags, "this client cannot read the flags {flags:#x}");
        if kind == DATA {
            reply.body.extend_from_slice(payload);
            self.received += payload.len() as u32;
            return Ok(());
        }
        let decoded = self.decoder.decode_with_cb(payload, |name, value| match &*name {
            b":status" => reply.status = value.into_owned(),
            b"grpc-status" => reply.grpc_status = value.into_owned(),
            _ => {}
        });
        decoded.map_err(|error| anyhow!("a header block is not valid: {error:?}"))
    }

    fn finish(&mut self, stream: u32) -> Result<()> {
        let Reply { status, grpc_status, body } = self.streams.remove(&stream).unwrap_or_default();
        ensure!(status == b"200", "a reply has the status {}", status.escape_ascii());
        let has_succeeded = self.message().is_none() || grpc_status == b"0";
        ensure!(has_succeeded, "a call has the grpc-status '{}'", grpc_status.escape_ascii());
        self.workload.expect.check(&body)
    }
}

impl Dialogue for Http2<'_> {
    /// The reply is the server's settings.
    fn open(&mut self, out: &mut Vec<u8>) -> usize {
        out.extend_from_slice(PREFACE);
        push_frame(out, SETTINGS, 0, 0, &OUR_SETTINGS);
        push_frame(out, WINDOW_UPDATE, 0, 0, &(2 * CREDIT).to_be_bytes());
        1
    }

    fn ask(&mut self, out: &mut Vec<u8>) {
        let stream = self.next_stream;
        self.next_stream += 2;
        self.streams.insert(stream, Reply::default());
        let block = &self.blocks[usize::from(stream > 1)];
        if let Some(message) = self.message() {
            push_frame(out, HEADERS, END_HEADERS, stream, block);
            push_frame(out, DATA, END_STREAM, stream, message);
        } else {
            push_frame(out, HEADERS, END_HEADERS | END_STREAM, stream, block);
        }
    }

    fn feed(&mut self, input: &[u8], out: &mut Vec<u8>) -> Result<usize> {
        let mut held = std::mem::take(&mut self.held);
        held.extend_from_slice(input);
        let (mut rest, mut complete) = (&held[..], 0);
        while let Some((header, after)) = rest.split_first_chunk::<FRAME_HEADER>() {
            let len = u32::from_be_bytes([0, header[0], header[1], header[2]]);
            let Some((payload, after)) = after.split_at_checked(len as usize) else { break };
            complete += usize::from(self.frame(header, payload, out)?);
            rest = after;
        }
        self.held = rest.to_vec();
        Ok(complete)
    }
}

fn push_frame(out: &mut Vec<u8>, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
    out.extend_from_slice(&(payload.len() as u32).to_be_bytes()[1..]);
    out.extend([kind, flags]);
    out.extend(stream.to_be_bytes());
    out.extend_from_slice(payload);
}

/// The first request enters its fields in the dynamic table, and later ones refer to them. The path
/// is spelled out each time, as real clients do.
fn header_blocks(workload: &Workload) -> [Vec<u8>; 2] {
    const INDEXED: u8 = 0x80;
    const NEW_ENTRY: u8 = 0x40;
    let push_text = |block: &mut Vec<u8>, text: &str| {
        block.extend(loona_hpack::encoder::encode_integer(text.len(), 7));
        block.extend_from_slice(text.as_bytes());
    };
    let is_grpc = workload.protocol == Protocol::Grpc;
    // The static table has GET at 2, POST at 3, `:path` at 4, http at 6 and https at 7.
    let (method, scheme) = (if is_grpc { 3 } else { 2 }, if workload.tls { 7 } else { 6 });
    let mut first = vec![INDEXED | method, INDEXED | scheme, 4];
    push_text(&mut first, &workload.path);
    let mut later = first.clone();

    let fields = [&[(":authority", SERVER_NAME)], workload.headers].concat();
    for (position, (name, value)) in fields.iter().enumerate() {
        first.push(NEW_ENTRY);
        push_text(&mut first, &name.to_ascii_lowercase());
        push_text(&mut first, value);
        later.push(INDEXED | (NEWEST_ENTRY + (fields.len() - 1 - position) as u8));
    }
    [first, later]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workloads::named;

    #[test]
    fn later_requests_have_the_fields_of_the_first() {
        let mut decoder = loona_hpack::Decoder::new();
        let [first, later] = header_blocks(&named("grpc")).map(|it| decoder.decode(&it).unwrap());
        assert_eq!(first, later);
        assert!(first.contains(&(b":path".into(), b"/echo.Echo/Say".into())));
    }

    #[test]
    fn a_call_counts_only_with_its_message_and_a_good_status() {
        let workload = named("grpc");
        let answer = |status: &str, shortfall: usize, grpc_status: &str| {
            let mut client = Http2::new(&workload);
            client.ask(&mut Vec::new());
            let (mut encoder, mut wire) = (loona_hpack::Encoder::new(), Vec::new());
            let head = encoder.encode([(&b":status"[..], status.as_bytes())]);
            let trailers = encoder.encode([(&b"grpc-status"[..], grpc_status.as_bytes())]);
            push_frame(&mut wire, HEADERS, END_HEADERS, 1, &head);
            push_frame(&mut wire, DATA, 0, 1, &client.message().unwrap()[shortfall..]);
            push_frame(&mut wire, HEADERS, END_HEADERS | END_STREAM, 1, &trailers);
            wire.chunks(5).map(|it| client.feed(it, &mut Vec::new())).sum::<Result<usize>>().ok()
        };
        assert_eq!(answer("200", 0, "0"), Some(1));
        assert_eq!(
            [answer("404", 0, "0"), answer("200", 1, "0"), answer("200", 0, "3")],
            [None; 3]
        );
    }
}
