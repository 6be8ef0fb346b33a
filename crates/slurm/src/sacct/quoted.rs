//! CSV, as pandas, R and spreadsheets write it.

use std::io;

use csv_core::{ReadFieldResult, ReaderBuilder, Terminator};

use super::lines::{Line, Lines, MAX_ROW_BYTES, MAX_ROW_LINES, ROW_TOO_LONG};

/// Reads records from lines, so that each line can be decoded and counted by itself.
pub struct CsvReader(csv_core::Reader);

/// One record, which can span lines.
pub struct CsvRecord {
    /// Its cells, or why it has none.
    pub cells: Result<Vec<String>, String>,
    /// Its lines, as they are in the file.
    pub text: String,
}

impl CsvReader {
    pub fn new(delimiter: u8) -> Self {
        Self(ReaderBuilder::new().delimiter(delimiter).terminator(Terminator::Any(b'\n')).build())
    }

    /// Reads the record that begins with `first`.
    pub fn record(&mut self, first: Line, lines: &mut Lines) -> io::Result<CsvRecord> {
        self.0.reset();
        let mut text = first.text;
        let mut unquoted = Vec::new();
        let mut ends = Vec::new();
        let mut fed_bytes = 0;
        let mut line_count = 1;
        let why = loop {
            if text.len() > MAX_ROW_BYTES || line_count > MAX_ROW_LINES {
                break ROW_TOO_LONG;
            }
            text.push('\n');
            if self.feed(&text.as_bytes()[fed_bytes..], &mut unquoted, &mut ends) {
                text.pop();
                let starts = std::iter::once(&0).chain(&ends);
                let cell = |(&start, &end)| String::from_utf8_lossy(&unquoted[start..end]).into();
                return Ok(CsvRecord { cells: Ok(starts.zip(&ends).map(cell).collect()), text });
            }
            fed_bytes = text.len();
            let Some(next) = lines.next()? else {
                text.pop();
                break "it opens a quote that is never closed";
            };
            text.push_str(&next.text);
            line_count += 1;
        };
        Ok(CsvRecord { cells: Err(why.into()), text })
    }

    /// Adds a line's text to `unquoted`, and where its cells end to `ends`. True if the record ends.
    fn feed(&mut self, mut line: &[u8], unquoted: &mut Vec<u8>, ends: &mut Vec<usize>) -> bool {
        let mut length = unquoted.len();
        unquoted.resize(length + line.len(), 0);
        let mut has_ended = false;
        while !line.is_empty() && !has_ended {
            let (result, read, written) = self.0.read_field(line, &mut unquoted[length..]);
            line = &line[read..];
            length += written;
            if let ReadFieldResult::Field { record_end } = result {
                ends.push(length);
                has_ended = record_end;
            }
        }
        unquoted.truncate(length);
        has_ended
    }
}

/// A cell without the quotes around it, if it has them.
pub fn inside_quotes(cell: &str) -> Option<&str> {
    cell.strip_prefix('"')?.strip_suffix('"')
}

/// The text of a cell that a spreadsheet had to quote. None if it would not have written this.
pub fn unquote(cell: &str, delimiter: &str) -> Option<String> {
    let inside = inside_quotes(cell)?;
    let needs_quotes = inside.contains(['"', ',', '\n']) || inside.contains(delimiter);
    let has_lone_quote = inside.replace("\"\"", "").contains('"');
    (needs_quotes && !has_lone_quote).then(|| inside.replace("\"\"", "\""))
}
