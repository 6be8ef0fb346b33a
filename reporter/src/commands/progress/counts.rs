//! Finds counts in a program's output.

use gpuacct_record::Progress;
use memchr::memmem::Finder;

const MAX_LINE_BYTES: usize = 4096;
/// How far past its marker a count may end.
const MAX_COUNT_BYTES: usize = 64;

/// Reads a count, in any form that programs print, such as `1.5e6` or `1200.0`.
pub fn parse(text: &str) -> Option<u64> {
    let count = text.trim().parse::<f64>().ok()?;
    (0.0..=Progress::MAX_COUNT as f64).contains(&count).then_some(count.round() as u64)
}

/// Finds the lines that are nothing but a count, in a stream that arrives in pieces.
#[derive(Default)]
pub struct NumberLines {
    /// The start of the unfinished line.
    line: Vec<u8>,
}

impl NumberLines {
    /// Gives `take` each count that this piece completes.
    pub fn feed(&mut self, piece: &[u8], mut take: impl FnMut(u64)) {
        for part in piece.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend(part.iter().take(MAX_LINE_BYTES - self.line.len()));
            if part.ends_with(b"\n") {
                // A line that was too long to keep has lost its newline, and is no count.
                let text = self.line.strip_suffix(b"\n").and_then(|line| str::from_utf8(line).ok());
                if let Some(count) = text.and_then(parse) {
                    take(count);
                }
                self.line.clear();
            }
        }
    }
}

/// Finds the count after each marker, in a stream that arrives in pieces.
///
/// A marker may stand anywhere in a line, since loggers and progress bars put text in front of it.
#[derive(Clone)]
pub struct Scanner {
    marker: Finder<'static>,
    /// The end of the stream so far, as far back as an unfinished marker or count may begin.
    rest: Vec<u8>,
}

impl Scanner {
    /// `marker` must not be empty.
    pub fn new(marker: &str) -> Self {
        Self { marker: Finder::new(marker).into_owned(), rest: Vec::new() }
    }

    /// Gives `take` each count that this piece completes.
    pub fn feed(&mut self, piece: &[u8], mut take: impl FnMut(u64)) {
        let marker_bytes = self.marker.needle().len();
        self.rest.extend_from_slice(piece);
        let mut keep_from = self.rest.len().saturating_sub(marker_bytes - 1);
        for start in self.marker.find_iter(&self.rest) {
            let after = &self.rest[start + marker_bytes..];
            match first_word(&after[..after.len().min(MAX_COUNT_BYTES)]) {
                Some(word) => {
                    if let Some(count) = count_in(word) {
                        take(count);
                    }
                }
                None if after.len() < MAX_COUNT_BYTES => {
                    keep_from = start;
                    break;
                }
                None => {}
            }
            keep_from = keep_from.max(start + marker_bytes);
        }
        self.rest.drain(..keep_from);
    }
}

/// The word after any blanks. None if the text ends before the word does.
fn first_word(text: &[u8]) -> Option<&[u8]> {
    let text = &text[text.iter().position(|byte| !b" \t".contains(byte))?..];
    Some(&text[..text.iter().position(|&byte| byte == b' ' || byte.is_ascii_control())?])
}

/// The 12 of `12`, `12,` or `12/500`. `1,200` is no count, because it can be read in two ways.
fn count_in(word: &[u8]) -> Option<u64> {
    parse(str::from_utf8(word).ok()?.split('/').next()?.trim_end_matches([',', ';']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_marked_counts_are_found_however_the_stream_is_cut() {
        let stream = b"7\n0.97\ndone: 1\n\xff\0\r 40%|##|done:2.0\r[INFO] done:\t3e1 steps\n\
            done: 4/500, done: 5, x\ndone: 1,200\ndone: 45%\ndone: -1\ndone: nan\ndone:\n6\n\
            done: done: 8\x1b[0m\n";
        for piece_bytes in 1..=stream.len() {
            let mut scanner = Scanner::new("done:");
            let mut counts = Vec::new();
            for piece in stream.chunks(piece_bytes) {
                scanner.feed(piece, |count| counts.push(count));
            }
            assert_eq!(counts, [1, 2, 30, 4, 5, 8], "in pieces of {piece_bytes}");
        }
    }

    #[test]
    fn only_lines_that_are_a_number_count_however_the_stream_is_cut() {
        let long = [b"5".as_slice(), &[b' '; MAX_LINE_BYTES], b"x\n"].concat();
        let stream = [b"1\nloss 9\n\xff\n 2.0\r\n\n".as_slice(), &long, b"3e1\n4"].concat();
        for piece_bytes in [1, 2, 3, 7, stream.len()] {
            let mut lines = NumberLines::default();
            let mut counts = Vec::new();
            for piece in stream.chunks(piece_bytes) {
                lines.feed(piece, |count| counts.push(count));
            }
            assert_eq!(counts, [1, 2, 30], "in pieces of {piece_bytes}");
        }
    }

    #[test]
    fn a_line_without_end_is_not_kept() {
        for filler in [b'1', b' '] {
            let mut scanner = Scanner::new("done:");
            scanner.feed(b"done:", |_| panic!());
            for _ in 0..100 {
                scanner.feed(&[filler; 50], |_| panic!());
                assert!(scanner.rest.len() < 5 + MAX_COUNT_BYTES);
            }
            scanner.feed(b"1\n", |_| panic!());
        }
    }
}
