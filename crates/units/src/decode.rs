//! Text files as editors and spreadsheets save them.

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};

/// Decodes a file. A byte order mark decides, and without one the encoding is detected.
pub fn text(bytes: &[u8]) -> String {
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(bytes, true);
    // A few names are too little to go by, so the guess leans towards Western Europe.
    detector.guess(Some(b"uk"), Utf8Detection::Allow).decode(bytes).0.into_owned()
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

    #[test]
    fn short_western_names_read_as_windows_1252() {
        for name in
            ["Bjørn", "Müller", "José", "François", "Åse", "Peña", "João", "Ærø", "100 €", "Größe"]
        {
            let line = format!("account,project\nphysics,{name}\n");
            assert_eq!(text(&encoding_rs::WINDOWS_1252.encode(&line).0), line);
        }
    }
}
