//! One line of the access log.

use std::fmt;
use std::io::{self, Write};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::{LoggedHeaders, Record};

/// How the [access log](crate::Server::access_log) writes a request. Each takes one line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LogFormat {
    /// The time, the client, the quoted request line, the status, the body's bytes, the seconds, and
    /// any [id](crate::Server::request_id). A quote, a backslash, a space or a byte outside printable
    /// ASCII is written as `\xNN`.
    #[default]
    Text,
    /// An object with `time`, `peer`, `client`, `method`, `target`, `version`, `status`, `bytes`,
    /// `seconds`, `host`, `route`, `referrer`, `user_agent` and `id`.
    Json,
    /// The combined format of Apache and nginx, which goaccess and fail2ban read. Any id follows it,
    /// in quotes.
    Combined,
}

impl LogFormat {
    /// Appends the line, whose only line feed is its last byte.
    pub(super) fn write(
        self,
        out: &mut Vec<u8>,
        record: &Record<'_>,
        at: SystemTime,
        took: Duration,
    ) {
        // Writing to a vector cannot fail.
        let _ = self.try_write(out, record, at, took);
    }

    fn try_write(
        self,
        out: &mut Vec<u8>,
        record: &Record<'_>,
        at: SystemTime,
        took: Duration,
    ) -> io::Result<()> {
        let at = at.max(UNIX_EPOCH);
        let seconds = format_args!("{}.{:06}", took.as_secs(), took.subsec_micros());
        match self {
            Self::Text => write_text(out, record, at, seconds),
            Self::Json => write_json(out, record, at, seconds),
            Self::Combined => write_combined(out, record, at),
        }
    }
}

fn write_text(
    out: &mut Vec<u8>,
    record: &Record<'_>,
    at: SystemTime,
    seconds: fmt::Arguments<'_>,
) -> io::Result<()> {
    let time = humantime::format_rfc3339_millis(at);
    match (record.client, record.peer) {
        (Some(client), peer) if peer.is_none_or(|peer| peer.ip() != client) => {
            write!(out, "{time} {client} ")?;
        }
        (_, Some(peer)) => write!(out, "{time} {peer} ")?,
        (_, None) => write!(out, "{time} - ")?,
    }
    write_request_and_reply(out, record)?;
    write!(out, " {seconds}")?;
    if let Some(id) = record.id {
        out.push(b' ');
        write_escaped(out, id, b'!')?;
    }
    writeln!(out)
}

fn write_combined(out: &mut Vec<u8>, record: &Record<'_>, at: SystemTime) -> io::Result<()> {
    // A client that a proxy could not name is not logged as that proxy, which fail2ban would ban.
    match record.client {
        Some(client) => write!(out, "{client}")?,
        None => write!(out, "-")?,
    }
    // Such as `Sun, 01 Mar 2026 09:30:00 GMT`.
    let mut date = [0; 29];
    write!(&mut date[..], "{}", httpdate::HttpDate::from(at))?;
    let (day, month, year, time) = (&date[5..7], &date[8..11], &date[12..16], &date[17..25]);
    for part in [b" - - [", day, b"/", month, b"/", year, b":", time, b" +0000] "] {
        out.extend_from_slice(part);
    }
    write_request_and_reply(out, record)?;
    let LoggedHeaders { referrer, user_agent, .. } = record.headers;
    for field in [referrer.unwrap_or(b"-"), user_agent.unwrap_or(b"-")].into_iter().chain(record.id)
    {
        out.extend_from_slice(b" \"");
        write_escaped(out, field, b' ')?;
        out.push(b'"');
    }
    writeln!(out)
}

/// Writes the quoted request line, the status and the body's bytes.
fn write_request_and_reply(out: &mut Vec<u8>, record: &Record<'_>) -> io::Result<()> {
    let Record { method, target, version, status, body_bytes, .. } = *record;
    write!(out, "\"{method} ")?;
    write_escaped(out, target, b'!')?;
    write!(out, " {version:?}\" {} {body_bytes}", status.as_u16())
}

/// Writes a quote, a backslash and any byte outside `least_plain..=b'~'` as `\xNN`.
fn write_escaped(out: &mut Vec<u8>, text: &[u8], least_plain: u8) -> io::Result<()> {
    for &byte in text {
        if (least_plain..=b'~').contains(&byte) && byte != b'"' && byte != b'\\' {
            out.push(byte);
        } else {
            write!(out, "\\x{byte:02X}")?;
        }
    }
    Ok(())
}

fn write_json(
    out: &mut Vec<u8>,
    record: &Record<'_>,
    at: SystemTime,
    seconds: fmt::Arguments<'_>,
) -> io::Result<()> {
    let Record { method, version, status, body_bytes, headers, .. } = *record;
    write!(out, r#"{{"time":"{}","peer":"#, humantime::format_rfc3339_millis(at))?;
    serde_json::to_writer(&mut *out, &record.peer)?;
    write!(out, r#","client":"#)?;
    serde_json::to_writer(&mut *out, &record.client)?;
    // A method is a token, which needs no escape.
    write!(out, r#","method":"{method}","target":"#)?;
    write_json_string(out, record.target)?;
    write!(out, r#","version":"{version:?}","status":{},"#, status.as_u16())?;
    write!(out, r#""bytes":{body_bytes},"seconds":{seconds}"#)?;
    for (name, value) in [
        ("host", headers.host),
        ("route", record.route.map(str::as_bytes)),
        ("referrer", headers.referrer),
        ("user_agent", headers.user_agent),
        ("id", record.id),
    ] {
        write!(out, r#","{name}":"#)?;
        match value {
            Some(value) => write_json_string(out, value)?,
            None => out.extend_from_slice(b"null"),
        }
    }
    writeln!(out, "}}")
}

fn write_json_string(out: &mut Vec<u8>, text: &[u8]) -> io::Result<()> {
    out.push(b'"');
    for character in String::from_utf8_lossy(text).chars() {
        match character {
            '"' | '\\' => out.extend([b'\\', character as u8]),
            ' '..='~' => out.push(character as u8),
            // Characters that JSON allows are escaped too, since a terminal or a viewer may act on
            // them.
            _ => {
                for unit in character.encode_utf16(&mut [0; 2]) {
                    write!(out, "\\u{unit:04x}")?;
                }
            }
        }
    }
    out.push(b'"');
    Ok(())
}

#[cfg(test)]
mod tests {
    use http::{Method, StatusCode, Version};
    use proptest::prelude::*;

    use super::*;
    use crate::sys::Time;

    fn line(format: LogFormat, target: &[u8]) -> String {
        let record = Record {
            method: &Method::GET,
            target,
            version: Version::HTTP_11,
            peer: Some(([192, 0, 2, 7], 4000).into()),
            client: Some([192, 0, 2, 7].into()),
            id: None,
            route: None,
            headers: LoggedHeaders { host: Some(target), referrer: None, user_agent: Some(target) },
            status: StatusCode::OK,
            body_bytes: 13,
            started: Time::ZERO,
        };
        let mut out = Vec::new();
        format.write(&mut out, &record, UNIX_EPOCH, Duration::from_micros(42));
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn text_escapes_what_could_forge_a_field() {
        assert_eq!(
            line(LogFormat::Text, b"/\" \\\n\xff"),
            "1970-01-01T00:00:00.000Z 192.0.2.7:4000 \"GET /\\x22\\x20\\x5C\\x0A\\xFF HTTP/1.1\" 200 13 0.000042\n"
        );
    }

    #[test]
    fn combined_has_the_fields_of_apache_and_no_forged_one() {
        assert_eq!(
            line(LogFormat::Combined, b"/\" a"),
            "192.0.2.7 - - [01/Jan/1970:00:00:00 +0000] \"GET /\\x22\\x20a HTTP/1.1\" 200 13 \"-\" \"/\\x22 a\"\n"
        );
    }

    proptest! {
        #[test]
        fn any_target_makes_one_printable_line(target: Vec<u8>) {
            for format in [LogFormat::Text, LogFormat::Json, LogFormat::Combined] {
                let line = line(format, &target);
                prop_assert!(line.strip_suffix('\n').unwrap().bytes().all(|it| (b' '..=b'~').contains(&it)));
            }
        }

        #[test]
        fn json_gives_the_target_back(target: String) {
            let value: serde_json::Value = serde_json::from_str(&line(LogFormat::Json, target.as_bytes()))?;
            prop_assert_eq!(value["target"].as_str(), Some(&*target));
        }
    }
}
