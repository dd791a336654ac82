//! HTTP/1.1 with compressed replies, one at a time. They may be chunked.

use std::io::Read;

use anyhow::{Context, Result, anyhow, ensure};
use httparse::Status;

use super::reply::{ensure_ok, header};
use super::{Dialogue, Expect};
use crate::workloads::Workload;

#[derive(Clone, Copy)]
pub enum Coding {
    Gzip,
    Brotli,
    Zstd,
}

impl Coding {
    pub fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Brotli => "br",
            Self::Zstd => "zstd",
        }
    }

    fn decode(self, data: &[u8]) -> Result<Vec<u8>> {
        let mut plain = Vec::with_capacity(1 << 20);
        match self {
            Self::Gzip => flate2::read::GzDecoder::new(data).read_to_end(&mut plain)?,
            Self::Brotli => brotli::Decompressor::new(data, 4096).read_to_end(&mut plain)?,
            Self::Zstd => zstd_safe::decompress(&mut plain, data)
                .map_err(|code| anyhow!(zstd_safe::get_error_name(code)))?,
        };
        Ok(plain)
    }
}

pub struct Compressed<'a> {
    request: Vec<u8>,
    coding: Coding,
    expect: &'a Expect,
    received: Vec<u8>,
    /// The latest body. The same bytes need not be decoded again.
    verified: Option<Vec<u8>>,
}

impl<'a> Compressed<'a> {
    pub fn new(workload: &'a Workload, coding: Coding) -> Self {
        let (request, expect) = (workload.request(), &workload.expect);
        Self { request, coding, expect, received: Vec::new(), verified: None }
    }

    /// The body as it was sent, once the reply is whole.
    fn body(&self) -> Result<Option<Vec<u8>>> {
        let mut fields = [httparse::EMPTY_HEADER; 24];
        let mut reply = httparse::Response::new(&mut fields);
        let Status::Complete(head_len) = reply.parse(&self.received)? else { return Ok(None) };
        ensure_ok(&reply)?;
        let coding = self.coding.name();
        ensure!(header(&reply, "content-encoding") == Some(coding), "a reply is not in {coding}");
        let rest = &self.received[head_len..];
        match header(&reply, "content-length") {
            Some(len) => Ok((rest.len() >= len.parse()?).then(|| rest.to_vec())),
            None => join_chunks(rest),
        }
    }
}

/// The data of a chunked body, once its last chunk is there.
fn join_chunks(mut rest: &[u8]) -> Result<Option<Vec<u8>>> {
    let mut body = Vec::new();
    loop {
        let line = httparse::parse_chunk_size(rest).ok().context("a chunk has no valid size")?;
        let Status::Complete((start, len)) = line else { return Ok(None) };
        let end = start + usize::try_from(len)?;
        let Some(next) = rest.get(end + "\r\n".len()..) else { return Ok(None) };
        if len == 0 {
            return Ok(Some(body));
        }
        body.extend_from_slice(&rest[start..end]);
        rest = next;
    }
}

impl Dialogue for Compressed<'_> {
    fn ask(&mut self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.request);
    }

    fn feed(&mut self, input: &[u8], _out: &mut Vec<u8>) -> Result<usize> {
        self.received.extend_from_slice(input);
        let Some(body) = self.body()? else { return Ok(0) };
        self.received.clear();
        if self.verified.as_ref() != Some(&body) {
            self.expect.check(&self.coding.decode(&body).context("a body cannot be decoded")?)?;
            self.verified = Some(body);
        }
        Ok(1)
    }

    fn compressed_len(&self) -> Option<usize> {
        self.verified.as_ref().map(Vec::len)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::{Coding, Compressed, Dialogue};
    use crate::workloads::{RECORDS, named};

    fn chunked_gzip(text: &str) -> (Vec<u8>, usize) {
        let mut data = Vec::new();
        let mut encoder = flate2::read::GzEncoder::new(text.as_bytes(), Default::default());
        encoder.read_to_end(&mut data).unwrap();
        let mut reply = b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n".to_vec();
        for chunk in data.chunks(500).chain([&[][..]]) {
            reply.extend([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
        }
        (reply, data.len())
    }

    #[test]
    fn a_body_is_joined_decoded_and_compared() {
        let workload = named("gzip");
        let mut client = Compressed::new(&workload, Coding::Gzip);
        let (reply, len) = chunked_gzip(&RECORDS.replace('\n', ""));
        let replies = reply.chunks(7).map(|piece| client.feed(piece, &mut Vec::new()).unwrap());
        assert_eq!(replies.sum::<usize>(), 1);
        assert_eq!(client.compressed_len(), Some(len));
        assert!(client.feed(&chunked_gzip("[]").0, &mut Vec::new()).is_err());
    }
}
