//! Text files as editors and spreadsheets save them.

use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};

/// Follows a byte order mark; else reads UTF-8; else Windows-1252. Also names the encoding.
pub fn text(bytes: &[u8]) -> (String, &'static str) {
    let fallback =
        if Encoding::utf8_valid_up_to(bytes) == bytes.len() { UTF_8 } else { WINDOWS_1252 };
    let (text, encoding, _) = fallback.decode(bytes);
    (text.into_owned(), encoding.name())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_same_word_reads_alike_in_every_encoding() {
        let saved: [&[u8]; 4] =
            [b"\xc3\xb8l", b"\xef\xbb\xbf\xc3\xb8l", b"\xf8l", b"\xff\xfe\xf8\0l\0"];
        assert!(saved.iter().all(|bytes| text(bytes).0 == "øl"));
    }
}
