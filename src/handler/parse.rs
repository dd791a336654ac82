//! JSON, forms and path parameters, with errors that name the cause and repeat no value.

use std::borrow::Cow;
use std::str::FromStr;

use percent_encoding::percent_decode;
use serde::{Deserialize, Deserializer};
use serde_json::error::Category;

use super::error::Error;

/// A field's path is cut to this many characters, since its keys are the client's text.
const LONGEST_PATH: usize = 100;

pub(super) fn json<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, Error> {
    // RFC 8259, 8.1: a parser may ignore a byte order mark, and Windows tools write one.
    let body = body.strip_prefix(b"\xef\xbb\xbf").unwrap_or(body);
    if let [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, _, ..] | [_, 0, ..] = body {
        return Err(Error::bad_request("the body looks like UTF-16 or UTF-32; JSON must be UTF-8"));
    }
    let text = str::from_utf8(body).map_err(|error| {
        Error::bad_request(format!("the body is not UTF-8 at byte {}", error.valid_up_to()))
    })?;
    if text.trim_ascii().is_empty() {
        return Err(Error::bad_request("the body is empty, and JSON was expected"));
    }
    serde_json::from_str(text).map_err(|error| {
        let (message, line, column) = (error.to_string(), error.line(), error.column());
        Error::bad_request(if error.classify() == Category::Data {
            let place = format!(" at line {line} column {column}");
            let cause = without_input(message.strip_suffix(&place).unwrap_or(&message));
            let field = faulty_field::<T>(&mut serde_json::Deserializer::from_str(text));
            wrong_shape("JSON body", field, &format!("{cause}{place}"))
        } else {
            format!("the body is not valid JSON: {message}")
        })
    })
}

/// `what` is the query or the body.
pub(super) fn form<'a, T: Deserialize<'a>>(bytes: &'a [u8], what: &str) -> Result<T, Error> {
    // The decoder would put U+FFFD in the place of such bytes, and lose them without a word.
    if percent_decode(bytes).decode_utf8().is_err() {
        return Err(Error::bad_request(format!("the {what} is not UTF-8")));
    }
    // serde_urlencoded allocates less, and lets a map keep the last value of a repeated key. Only
    // serde_html_form fills a `Vec`, and takes an empty value for an optional number.
    let first_error = match serde_urlencoded::from_bytes(bytes) {
        Ok(value) => return Ok(value),
        Err(error) => error,
    };
    serde_html_form::from_bytes(bytes).map_err(|error| {
        let field = faulty_field::<T>(serde_html_form::Deserializer::from_bytes(bytes));
        let message = error.to_string();
        // These are serde_html_form's words for several values where one belongs.
        Error::bad_request(match (message == "unsupported value", field) {
            (true, Some(field)) => wrong_shape(what, None, &format!("duplicate field `{field}`")),
            (true, None) => wrong_shape(what, None, &without_input(&first_error.to_string())),
            (false, field) => wrong_shape(what, field, &without_input(&message)),
        })
    })
}

/// Where in `T` the input fails, such as `items[2].price`.
#[cold]
fn faulty_field<'a, T: Deserialize<'a>>(input: impl Deserializer<'a>) -> Option<String> {
    let error = serde_path_to_error::deserialize::<_, T>(input).err()?;
    error.path().iter().next()?;
    Some(error.path().to_string().escape_debug().take(LONGEST_PATH).collect())
}

fn wrong_shape(what: &str, field: Option<String>, cause: &str) -> String {
    match field {
        Some(field) => format!("the {what} has the wrong shape in `{field}`: {cause}"),
        None => format!("the {what} has the wrong shape: {cause}"),
    }
}

/// What is left of a message from serde when the part that quotes the input is cut out.
fn without_input(message: &str) -> String {
    const QUOTING: [&str; 5] =
        ["invalid type", "invalid value", "invalid length", "unknown variant", "unknown field"];
    const PLAIN: [&str; 7] = [
        "missing field",
        "duplicate field",
        "invalid digit",
        "invalid float",
        "number too",
        "cannot parse",
        "provided string was not",
    ];
    if let Some(kind) = QUOTING.into_iter().find(|kind| message.starts_with(kind)) {
        let expects_nothing = message.ends_with("no fields") || message.ends_with("no variants");
        return match message.rsplit_once(", expected ").filter(|_| !expects_nothing) {
            Some((_, expected)) => format!("{kind}, expected {expected}"),
            None => kind.to_owned(),
        };
    }
    // A type's own message may quote anything.
    let plain = PLAIN.iter().any(|kind| message.starts_with(kind));
    if plain { message } else { "a value is not acceptable" }.to_owned()
}

/// Decodes the parameter that the route matched under `name`.
pub(super) fn param<'a>(name: &str, raw: Option<&'a str>) -> Result<Cow<'a, str>, Error> {
    let raw = raw.ok_or_else(|| Error::internal(format!("the route has no parameter `{name}`")))?;
    percent_decode(raw.as_bytes())
        .decode_utf8()
        .map_err(|_| Error::bad_request(format!("the path parameter `{name}` is not UTF-8")))
}

pub(super) fn param_as<T: FromStr>(name: &str, raw: Option<&str>) -> Result<T, Error> {
    param(name, raw)?
        .parse()
        .map_err(|_| Error::bad_request(format!("the path parameter `{name}` is not valid")))
}
