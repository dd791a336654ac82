//! The `Content-Type` of a file, by its extension.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The type of the file `name`. Text is declared in `charset`, if there is one.
pub(super) fn content_type(name: &[u8], charset: Option<&str>) -> String {
    let extension = Path::new(OsStr::from_bytes(name)).extension().unwrap_or_default();
    let extension = extension.to_string_lossy().to_ascii_lowercase();
    let guess = || mime_guess::from_ext(&extension).first_raw();
    let media_type = corrected(&extension).or_else(guess).unwrap_or("application/octet-stream");
    // XML states its own encoding, which a parameter would override.
    let is_text = media_type.starts_with("text/") && media_type != "text/xml";
    match charset {
        Some(charset) if is_text => format!("{media_type}; charset={charset}"),
        _ => media_type.to_owned(),
    }
}

/// The types that mime_guess lacks, or has under a name that IANA or browsers have replaced.
fn corrected(extension: &str) -> Option<&'static str> {
    Some(match extension {
        "cjs" | "mjs" => "text/javascript",
        "map" => "application/json",
        "jsonl" | "ndjson" => "application/x-ndjson",
        "xml" => "application/xml",
        "xsl" | "xslt" => "application/xslt+xml",
        "yaml" | "yml" => "application/yaml",
        "toml" => "application/toml",
        "sql" => "application/sql",
        "vcf" => "text/vcard",

        "cur" | "ico" => "image/vnd.microsoft.icon",
        "otf" => "font/otf",
        "woff" => "font/woff",

        "m4a" | "m4b" => "audio/mp4",
        "mid" | "midi" => "audio/midi",
        "m4v" => "video/mp4",
        "m4s" => "video/iso.segment",
        "m3u8" => "application/vnd.apple.mpegurl",
        "m2ts" | "ts" => "video/mp2t",

        "tgz" => "application/gzip",
        "zst" => "application/zstd",
        "rar" => "application/vnd.rar",
        "deb" => "application/vnd.debian.binary-package",
        "rpm" => "application/x-rpm",
        "sqlite" => "application/vnd.sqlite3",
        "mvt" => "application/vnd.mapbox-vector-tile",
        "stl" => "model/stl",
        "usdz" => "model/vnd.usdz+zip",
        _ => return None,
    })
}
