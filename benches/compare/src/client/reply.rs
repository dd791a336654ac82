//! Checking a stream of HTTP/1.1 replies.

use anyhow::{Context, Result, bail, ensure};

/// What the body of each reply has to be.
#[derive(Clone)]
pub enum Expect {
    Exactly(Vec<u8>),
    /// For a page that changes with each request.
    Containing(&'static str),
}

impl Expect {
    /// Checks a whole body.
    pub fn check(&self, body: &[u8]) -> Result<()> {
        match self {
            Self::Exactly(wanted) => {
                ensure!(body == wanted, "a reply has the wrong body: {}", shown(body));
            }
            Self::Containing(text) => {
                let has_it = String::from_utf8_lossy(body).contains(text);
                ensure!(has_it, "a reply lacks {text}: {}", shown(body));
            }
        }
        Ok(())
    }
}

fn shown(bytes: &[u8]) -> String {
    bytes[..bytes.len().min(200)].escape_ascii().to_string()
}

/// One connection's replies, which may arrive in any pieces.
#[derive(Default)]
pub struct Checker {
    /// An unfinished head, or an unfinished body that will be searched.
    held: Vec<u8>,
    /// The bytes of the present body that are still to come. Zero between replies.
    missing: usize,
}

const LONGEST_HELD: usize = 1 << 16;

impl Checker {
    /// Returns how many replies `input` completes, or what is wrong with one.
    pub fn feed(&mut self, mut input: &[u8], expect: &Expect) -> Result<usize> {
        let mut complete = 0;
        while !input.is_empty() {
            if self.missing == 0 {
                let Some(rest) = self.head(input, expect)? else { break };
                complete += usize::from(self.missing == 0);
                input = rest;
                continue;
            }
            let (piece, rest) = input.split_at(self.missing.min(input.len()));
            self.body(piece, expect)?;
            complete += usize::from(self.missing == 0);
            input = rest;
        }
        Ok(complete)
    }

    /// Returns what follows the head, once that is whole.
    fn head<'a>(&mut self, input: &'a [u8], expect: &Expect) -> Result<Option<&'a [u8]>> {
        let earlier = self.held.len();
        if earlier > 0 {
            self.held.extend(input);
        }
        let Some((head, body)) = lengths(if earlier > 0 { &self.held } else { input })? else {
            if earlier == 0 {
                self.held.extend(input);
            }
            ensure!(self.held.len() <= LONGEST_HELD, "a reply's head does not end");
            return Ok(None);
        };
        let is_plausible = match expect {
            Expect::Exactly(wanted) => body == wanted.len(),
            Expect::Containing(text) => (text.len()..=LONGEST_HELD).contains(&body),
        };
        ensure!(is_plausible, "a reply has the wrong length, {body} bytes");
        self.held.clear();
        self.missing = body;
        Ok(Some(&input[head - earlier..]))
    }

    fn body(&mut self, piece: &[u8], expect: &Expect) -> Result<()> {
        match expect {
            Expect::Exactly(wanted) => {
                let rest = &wanted[wanted.len() - self.missing..];
                ensure!(rest.starts_with(piece), "a reply has the wrong body: {}", shown(piece));
            }
            Expect::Containing(_) => {
                self.held.extend(piece);
                if piece.len() == self.missing {
                    expect.check(&self.held)?;
                    self.held.clear();
                }
            }
        }
        self.missing -= piece.len();
        Ok(())
    }
}

/// The lengths of the head and of the body, once the head is whole.
fn lengths(input: &[u8]) -> Result<Option<(usize, usize)>> {
    let mut fields = [httparse::EMPTY_HEADER; 24];
    let mut reply = httparse::Response::new(&mut fields);
    let httparse::Status::Complete(head) = reply.parse(input).context("a reply is not HTTP")?
    else {
        return Ok(None);
    };
    ensure_ok(&reply)?;
    let body = header(&reply, "content-length").and_then(|value| value.parse().ok());
    Ok(Some((head, body.context("a reply has no Content-Length")?)))
}

pub(super) fn ensure_ok(reply: &httparse::Response<'_, '_>) -> Result<()> {
    match reply.code {
        Some(200) | None => Ok(()),
        Some(code) => bail!("a reply has the status {code}"),
    }
}

pub(super) fn header<'a>(reply: &httparse::Response<'_, 'a>, name: &str) -> Option<&'a str> {
    let field = reply.headers.iter().find(|it| it.name.eq_ignore_ascii_case(name))?;
    str::from_utf8(field.value).ok()
}

#[cfg(test)]
mod tests {
    use super::{Checker, Expect};

    const GOOD: &str = "HTTP/1.1 200 OK\r\ncontent-LENGTH: 5\r\n\r\nhello";

    #[test]
    fn replies_are_counted_however_they_are_cut() {
        let stream = GOOD.repeat(3);
        for expect in [Expect::Exactly(b"hello".into()), Expect::Containing("ell")] {
            for size in 1..=stream.len() {
                let mut checker = Checker::default();
                let pieces = stream.as_bytes().chunks(size);
                let count: usize = pieces.map(|it| checker.feed(it, &expect).unwrap()).sum();
                assert_eq!(count, 3, "in pieces of {size}");
            }
        }
    }

    #[test]
    fn a_wrong_reply_is_named() {
        let exactly = Expect::Exactly(b"hello".into());
        for (reply, expect, why) in [
            (GOOD.replace("200", "404"), &exactly, "status 404"),
            (GOOD.replace("hello", "hellO"), &exactly, "wrong body"),
            (GOOD.replace('5', "4"), &exactly, "wrong length"),
            (GOOD.replace("LENGTH", "type"), &exactly, "no Content-Length"),
            (format!("{GOOD}junk"), &exactly, "not HTTP"),
            (GOOD.into(), &Expect::Containing("bye"), "lacks bye"),
        ] {
            let error = Checker::default().feed(reply.as_bytes(), expect).unwrap_err();
            assert!(error.to_string().contains(why), "{error}");
        }
    }
}
