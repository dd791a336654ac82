//! Paths that differ from a route's only in their percent-encoding (RFC 3986, 6.2.2).
//!
//! Text that a URL cannot hold as it is, such as `é` or a space, reaches its route encoded. Any
//! other equivalent spelling is redirected, since middleware may test the path as it was sent.

use std::fmt::Write;

use matchit::Params;

/// A route's path, split into literal text and parameters.
#[derive(Clone)]
pub(super) struct Pattern {
    parts: Vec<PatternPart>,
    /// Its normal form, in matchit's syntax.
    normal: String,
    /// The same for its form as a file's path.
    as_file: String,
}

#[derive(Clone)]
enum PatternPart {
    Literal(String),
    /// What stands between the braces.
    Parameter(String),
}

impl Pattern {
    /// `route` is in matchit's syntax, where a doubled brace is a literal one.
    pub(super) fn new(route: &str) -> Self {
        let (mut parts, mut literal) = (Vec::new(), String::new());
        let mut characters = route.chars().peekable();
        while let Some(character) = characters.next() {
            let is_doubled =
                matches!(character, '{' | '}') && characters.next_if_eq(&character).is_some();
            if character == '{' && !is_doubled {
                let name = characters.by_ref().take_while(|&next| next != '}').collect();
                parts.push(PatternPart::Literal(std::mem::take(&mut literal)));
                parts.push(PatternPart::Parameter(name));
            } else {
                literal.push(character);
            }
        }
        parts.push(PatternPart::Literal(literal));
        let mut pattern = Self { parts, normal: String::new(), as_file: String::new() };
        pattern.normal = pattern.spelled(normal_form);
        pattern.as_file = pattern.spelled(file_form);
        pattern
    }

    pub(super) fn as_file(&self) -> &str {
        &self.as_file
    }

    /// The folder above a final `{*name}`, as a file's path with its slash.
    pub(super) fn folder(&self) -> Option<&str> {
        let (folder, _) = self.as_file.rsplit_once("{*")?;
        folder.ends_with('/').then_some(folder)
    }

    pub(super) fn normal(&self) -> &str {
        &self.normal
    }

    /// Whether the route has a percent sign, as it is written or once it is encoded.
    pub(super) fn has_escapes(&self) -> bool {
        self.spelled(encoded).contains('%')
    }

    /// The route as clients encode it, if it needs that. Browsers write upper-case hex digits, and
    /// some versions of curl lower-case ones.
    pub(super) fn encodings(&self) -> Vec<String> {
        let mut encodings = vec![self.spelled(encoded), self.spelled(encoded_in_lower_case)];
        encodings.dedup();
        encodings.retain(|encoding| *encoding != self.spelled(str::to_owned));
        encodings
    }

    /// The route in matchit's syntax, with its literal text as `spell` gives it.
    fn spelled(&self, spell: fn(&str) -> String) -> String {
        let part = |part: &PatternPart| match part {
            PatternPart::Literal(text) => spell(text),
            PatternPart::Parameter(name) => format!("{{{name}}}"),
        };
        self.parts.iter().map(part).collect()
    }

    /// The path that reaches the route with these parameters.
    pub(super) fn filled(&self, params: &Params<'_, '_>) -> String {
        let mut values = params.iter().map(|(_, value)| value);
        let part = |part: &PatternPart| match part {
            PatternPart::Literal(text) => encoded(text),
            PatternPart::Parameter(_) => values.next().unwrap_or_default().to_owned(),
        };
        self.parts.iter().map(part).collect()
    }
}

/// RFC 3986, 2.3: these mean the same whether they are encoded or not.
fn is_unreserved(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.' | b'_' | b'~')
}

/// RFC 3986, 2.2: these differ from their encoding. `?` and `#` would end a path.
fn is_delimiter(byte: u8) -> bool {
    matches!(byte, b'/' | b':' | b'@' | b'[' | b']' | b'!' | b'$' | b'&'..=b',' | b';' | b'=')
}

/// A byte of a path, and how it was written.
enum Written<'a> {
    Plain(u8),
    Escaped(u8, &'a str),
}

/// A percent sign that starts no escape stands for itself.
fn bytes_of(text: &str) -> impl Iterator<Item = Written<'_>> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let escape = text.get(at..at + 3).and_then(|escape| {
            let digits = escape.strip_prefix('%').filter(|digits| !digits.starts_with('+'))?;
            Some(Written::Escaped(u8::from_str_radix(digits, 16).ok()?, escape))
        });
        let byte = *text.as_bytes().get(at)?;
        at += if escape.is_some() { 3 } else { 1 };
        Some(escape.unwrap_or(Written::Plain(byte)))
    })
}

/// The one spelling that all equivalent paths share.
pub(super) fn normal_form(text: &str) -> String {
    respell(text, is_unreserved)
}

/// The one spelling that all paths of a file share. To a file system, `%40` is `@` too.
pub(crate) fn file_form(text: &str) -> String {
    respell(text, |byte| is_unreserved(byte) || is_delimiter(byte) && byte != b'/')
}

/// Whether `path` has only bytes that stay as they are in every form.
pub(crate) fn has_one_form(path: &[u8]) -> bool {
    path.iter().all(|&byte| is_unreserved(byte) || is_delimiter(byte))
}

/// Decodes the bytes for which `is_decoded` holds, leaves plain delimiters, and encodes all else.
fn respell(text: &str, is_decoded: fn(u8) -> bool) -> String {
    let mut normal = String::with_capacity(text.len());
    for written in bytes_of(text) {
        match written {
            Written::Plain(byte) if is_delimiter(byte) => normal.push(byte.into()),
            Written::Plain(byte) | Written::Escaped(byte, _) if is_decoded(byte) => {
                normal.push(byte.into());
            }
            Written::Plain(byte) | Written::Escaped(byte, _) => _ = write!(normal, "%{byte:02X}"),
        }
    }
    normal
}

fn encoded(text: &str) -> String {
    encode(text, |byte| format!("%{byte:02X}"))
}

fn encoded_in_lower_case(text: &str) -> String {
    encode(text, |byte| format!("%{byte:02x}"))
}

/// Encodes what a URL cannot hold, and leaves the escapes that `text` has.
fn encode(text: &str, escape: fn(u8) -> String) -> String {
    let mut encoded = String::with_capacity(text.len());
    for written in bytes_of(text) {
        match written {
            Written::Plain(byte) if is_unreserved(byte) || is_delimiter(byte) => {
                encoded.push(byte.into());
            }
            Written::Plain(byte) => encoded.push_str(&escape(byte)),
            Written::Escaped(_, as_written) => encoded.push_str(as_written),
        }
    }
    encoded
}
