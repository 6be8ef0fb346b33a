//! Text files as editors and spreadsheets save them.

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

/// Follows a byte order mark; else reads UTF-16 if it looks so, UTF-8 if it is, or Windows-1252.
pub fn text(bytes: &[u8]) -> String {
    let without_mark = match bytes {
        [0, 1..=255, 0, 1..=255, ..] => UTF_16BE,
        [1..=255, 0, 1..=255, 0, ..] => UTF_16LE,
        _ if Encoding::utf8_valid_up_to(bytes) == bytes.len() => UTF_8,
        _ => WINDOWS_1252,
    };
    without_mark.decode(bytes).0.into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_same_word_reads_alike_in_every_encoding() {
        let saved: [&[u8]; 4] =
            [b"\xc3\xb8l", b"\xef\xbb\xbf\xc3\xb8l", b"\xf8l", b"\xff\xfe\xf8\0l\0"];
        assert!(saved.iter().all(|bytes| text(bytes) == "øl"));
    }
}
