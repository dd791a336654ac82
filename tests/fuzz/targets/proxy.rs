//! A PROXY header reads the same however it is split, and takes no byte that lies behind it.
//!
//! An input is a byte that chooses the split, and the stream.

#![no_main]

mod pieces;

use corelane::internal::read_proxy_header;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [split, stream @ ..] = input else { return };
    let whole = read_proxy_header([stream]);
    assert_eq!(whole, read_proxy_header(pieces::pieces(stream, *split)));
    let Some((len, client)) = whole else { return };
    assert_eq!(read_proxy_header([&stream[..len]]), whole);
    assert_eq!(read_proxy_header([&stream[..len - 1]]), None);

    if let Some(line) = stream[..len].strip_prefix(b"PROXY ") {
        let line = line.strip_suffix(b"\r\n").unwrap();
        assert!(len <= 107 && !line.windows(2).any(|pair| pair == b"\r\n"));
        if line.starts_with(b"UNKNOWN") {
            assert_eq!(client, None);
            return;
        }
        let line = str::from_utf8(line).unwrap();
        assert!(!line.contains('\n'));
        if let Some(client) = client {
            let words: Vec<_> = line.split(' ').collect();
            assert_eq!(words.len(), 5, "{line:?}");
            assert_eq!(words[1].parse::<std::net::IpAddr>().unwrap().to_canonical(), client.ip());
            assert_eq!(words[3].parse(), Ok(client.port()));
        }
    } else {
        assert_eq!(len, 16 + usize::from(u16::from_be_bytes([stream[14], stream[15]])));
    }
});
