//! Changes one setting in the text of a slurm.conf, and leaves every other byte as it is.
//!
//! The text is bytes, because old files have comments in other encodings than UTF-8.

use std::ops::Range;

/// Where a `KEY=VALUE` stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub whole: Range<usize>,
    /// Without its quotes.
    pub value: Range<usize>,
}

/// The last place at which `text` sets `key`, which is the one that Slurm goes by.
pub fn find(text: &[u8], key: &str) -> Option<Place> {
    let code = without_comments(text);
    let skip = |from: usize, is_skipped: fn(&u8) -> bool| {
        from + code[from..].iter().take_while(|byte| is_skipped(byte)).count()
    };
    let is_blank = |byte: &u8| *byte != b'\n' && byte.is_ascii_whitespace();
    let place_at = |start: usize| {
        let starts_word = start == 0 || code[start - 1].is_ascii_whitespace();
        let name = code.get(start..start + key.len())?;
        (starts_word && name.eq_ignore_ascii_case(key.as_bytes())).then_some(())?;
        let equals = skip(start + key.len(), is_blank);
        (code.get(equals) == Some(&b'=')).then_some(())?;
        let from = skip(equals + 1, is_blank);
        if code.get(from) == Some(&b'"') {
            let end = skip(from + 1, |byte| !b"\"\n".contains(byte));
            let quote = usize::from(code.get(end) == Some(&b'"'));
            return Some(Place { whole: start..end + quote, value: from + 1..end });
        }
        let end = skip(from, |byte| !byte.is_ascii_whitespace());
        let value = if end == from { equals + 1..equals + 1 } else { from..end };
        Some(Place { whole: start..value.end, value })
    };
    (0..code.len()).rev().find_map(place_at)
}

pub fn replace(text: &[u8], range: Range<usize>, with: &str) -> Vec<u8> {
    [&text[..range.start], with.as_bytes(), &text[range.end..]].concat()
}

/// Adds lines at the end. An empty line comes first, which also ends a line that is continued.
pub fn append(text: &[u8], lines: &[&str], line_end: &str) -> Vec<u8> {
    let gap = match text.last() {
        None => 0,
        Some(b'\n') => 1,
        Some(_) => 2,
    };
    [text, (line_end.repeat(gap) + &lines.join(line_end) + line_end).as_bytes()].concat()
}

/// The line end that `text` uses.
pub fn line_end(text: &[u8]) -> &'static str {
    if text.windows(2).any(|pair| pair == b"\r\n") { "\r\n" } else { "\n" }
}

/// The same text, with spaces for its comments and for the ends of lines that are continued.
fn without_comments(text: &[u8]) -> Vec<u8> {
    let is_escaping =
        |before: &[u8]| before.iter().rev().take_while(|it| **it == b'\\').count() % 2 == 1;
    let mut code = text.to_vec();
    for line in code.split_inclusive_mut(|byte| *byte == b'\n') {
        let length = line.len() - usize::from(line.ends_with(b"\n"));
        if let Some(at) = (0..length).find(|&at| line[at] == b'#' && !is_escaping(&line[..at])) {
            line[at..length].fill(b' ');
        }
        let end = line.trim_ascii_end().len();
        if is_escaping(&line[..end]) {
            line[end - 1..].fill(b' ');
        }
    }
    code
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_setting_that_counts_is_found() {
        for (text, expected) in [
            ("Key=a", Some("a")),
            ("Other=1 key = a,b # Key=c\r\n#Key=d\r\n", Some("a,b")),
            ("Key=a\nKEY=\"b c\"\n", Some("b c")),
            ("Key=\\\r\n  a\n", Some("a")),
            ("Key= \nOther=1", Some("")),
            ("Other=\\#1 Key=a", Some("a")),
            ("MyKey=a\nKeys=b\nKey\n=c", None),
        ] {
            assert_eq!(find(text.as_bytes(), "Key").map(|it| &text[it.value]), expected, "{text}");
        }
    }

    #[test]
    fn an_added_setting_counts_after_any_bytes() {
        let parts: [&[u8]; 10] =
            [b"Key", b"=", b" ", b"\"", b"\\", b"#", b"\n", b"\r\n", b"\xe5", b"x"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let count = random.usize(..12);
            let text = Vec::from_iter((0..count).map(|_| random.choice(parts).unwrap())).concat();
            if let Some(place) = find(&text, "Key") {
                assert!(text[place.whole].starts_with(b"Key") && place.value.end <= text.len());
            }
            let longer = append(&text, &["Key=added"], line_end(&text));
            assert!(longer.starts_with(&text));
            assert_eq!(&longer[find(&longer, "Key").unwrap().value], b"added");
        }
    }
}
