//! Sorts a statement's lines in bounded memory, by merging sorted parts of a temporary file.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use gpuacct_billing::bill::{LineKey, StatementLine};

/// Parts that are each in order, in a file that has no name and so cannot be left behind.
pub struct SortedParts {
    file: File,
    parts: Vec<Range<u64>>,
}

impl SortedParts {
    pub fn new() -> io::Result<Self> {
        Ok(Self { file: tempfile::tempfile()?, parts: Vec::new() })
    }

    /// Adds a part, which must be in order.
    pub fn add(&mut self, lines: Vec<StatementLine>) -> io::Result<()> {
        let mut bytes = Vec::new();
        for line in lines {
            let at = bytes.len();
            bytes.extend([0; 4]);
            bytes = postcard::to_extend(&line, bytes).map_err(io::Error::other)?;
            let length = (bytes.len() - at - 4) as u32;
            bytes[at..at + 4].copy_from_slice(&length.to_le_bytes());
        }
        let start = self.file.stream_position()?;
        self.parts.push(start..start + bytes.len() as u64);
        self.file.write_all(&bytes)
    }

    pub fn merge(self) -> io::Result<SortedLines> {
        let file = Arc::new(self.file);
        let reader = |left| BufReader::new(Part { file: file.clone(), left });
        let parts: Vec<_> = self.parts.into_iter().map(reader).collect();
        let mut lines = SortedLines { parts, heads: BTreeMap::new() };
        for part in 0..lines.parts.len() {
            lines.advance(part)?;
        }
        Ok(lines)
    }
}

/// The bytes of one part that are still to be read.
struct Part {
    file: Arc<File>,
    left: Range<u64>,
}

impl Read for Part {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = buffer.len().min((self.left.end - self.left.start) as usize);
        let count = self.file.read_at(&mut buffer[..most], self.left.start)?;
        self.left.start += count as u64;
        Ok(count)
    }
}

/// The next line of one part.
struct Head {
    part: usize,
    line: Box<StatementLine>,
}

/// The lines of all parts in order, with those of the same heading added up.
pub struct SortedLines {
    parts: Vec<BufReader<Part>>,
    heads: BTreeMap<LineKey, Head>,
}

impl SortedLines {
    pub fn has_more(&self) -> bool {
        !self.heads.is_empty()
    }

    /// Takes at most `count` lines.
    pub fn take(&mut self, count: usize) -> io::Result<Vec<StatementLine>> {
        let mut lines = Vec::with_capacity(count);
        while lines.len() < count
            && let Some((heading, Head { part, line })) = self.heads.pop_first()
        {
            lines.push(StatementLine { heading, ..*line });
            self.advance(part)?;
        }
        Ok(lines)
    }

    /// Reads a part up to its next line that no other part has reached.
    fn advance(&mut self, part: usize) -> io::Result<()> {
        let reader = &mut self.parts[part];
        while !reader.fill_buf()?.is_empty() {
            let mut length = [0; 4];
            reader.read_exact(&mut length)?;
            let mut bytes = vec![0; u32::from_le_bytes(length) as usize];
            reader.read_exact(&mut bytes)?;
            let mut line: Box<StatementLine> =
                postcard::from_bytes(&bytes).map_err(io::Error::other)?;
            match self.heads.entry(std::mem::take(&mut line.heading)) {
                Entry::Occupied(mut known) => known.get_mut().line.absorb(&line),
                Entry::Vacant(place) => {
                    place.insert(Head { part, line });
                    break;
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use gpuacct_billing::bill::Billed;

    use super::*;

    #[test]
    fn parts_come_back_in_order_with_equal_headings_added_up() {
        let line = |name: char, count: i64| StatementLine {
            heading: LineKey { gpu_type: Some(name.into()), ..LineKey::default() },
            billed: Billed { gpu_ms: count, amount: Some(count.into()), ..Billed::default() },
            ..StatementLine::default()
        };
        let mut parts = SortedParts::new().unwrap();
        for names in ["bde", "", "abe", "ce"] {
            parts.add(names.chars().map(|name| line(name, 1)).collect()).unwrap();
        }
        let mut lines = parts.merge().unwrap();
        assert_eq!(lines.take(2).unwrap(), [line('a', 1), line('b', 2)]);
        assert!(lines.has_more());
        assert_eq!(lines.take(9).unwrap(), [line('c', 1), line('d', 1), line('e', 3)]);
        assert!(!lines.has_more());
    }
}
