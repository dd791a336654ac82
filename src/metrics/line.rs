//! One line of the access log.

use std::io::{self, Write};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::Record;

/// How the [access log](crate::Server::access_log) writes a request. Each takes one line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LogFormat {
    /// The time, the client, the quoted request line, the status, the body's bytes and the seconds.
    /// A quote, a backslash, a space or a byte outside printable ASCII is written as `\xNN`.
    #[default]
    Text,
    /// An object with `time`, `peer`, `client`, `method`, `target`, `version`, `status`, `bytes`
    /// and `seconds`.
    Json,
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
        let Record { method, target, version, peer, client, status, body_bytes, .. } = *record;
        let time = humantime::format_rfc3339_millis(at.max(UNIX_EPOCH));
        let status = status.as_u16();
        let seconds = format_args!("{}.{:06}", took.as_secs(), took.subsec_micros());
        match self {
            Self::Text => {
                match (client, peer) {
                    (Some(client), _) if peer.is_none_or(|peer| peer.ip() != client) => {
                        write!(out, "{time} {client} \"{method} ")?;
                    }
                    (_, Some(peer)) => write!(out, "{time} {peer} \"{method} ")?,
                    (_, None) => write!(out, "{time} - \"{method} ")?,
                }
                for &byte in target {
                    match byte {
                        b'!'..=b'~' if byte != b'"' && byte != b'\\' => out.push(byte),
                        _ => write!(out, "\\x{byte:02X}")?,
                    }
                }
                writeln!(out, " {version:?}\" {status} {body_bytes} {seconds}")
            }
            Self::Json => {
                write!(out, r#"{{"time":"{time}","peer":"#)?;
                serde_json::to_writer(&mut *out, &peer)?;
                write!(out, r#","client":"#)?;
                serde_json::to_writer(&mut *out, &client)?;
                // A method is a token, which needs no escape.
                write!(out, r#","method":"{method}","target":""#)?;
                for character in String::from_utf8_lossy(target).chars() {
                    match character {
                        '"' | '\\' => out.extend([b'\\', character as u8]),
                        ' '..='~' => out.push(character as u8),
                        // Characters that JSON allows are escaped too, since a terminal or a viewer
                        // may act on them.
                        _ => {
                            for unit in character.encode_utf16(&mut [0; 2]) {
                                write!(out, "\\u{unit:04x}")?;
                            }
                        }
                    }
                }
                write!(out, r#"","version":"{version:?}","status":{status},"#)?;
                writeln!(out, r#""bytes":{body_bytes},"seconds":{seconds}}}"#)
            }
        }
    }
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
            client: None,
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

    proptest! {
        #[test]
        fn any_target_makes_one_printable_line(target: Vec<u8>) {
            for format in [LogFormat::Text, LogFormat::Json] {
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
