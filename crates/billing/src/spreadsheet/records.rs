//! Cuts text into rows and cells, with buffers of a fixed size.

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};

/// The most text in the cells of one row.
pub const MAX_ROW_BYTES: usize = 16 << 10;
/// As many as Excel has.
const MAX_COLUMNS: usize = 16_384;

/// One row of a file.
pub struct Record<'a> {
    /// The line on which it begins.
    pub line: usize,
    /// As the file has it, with its quotes.
    pub raw: &'a str,
    pub cells: Vec<&'a str>,
}

/// The rows of a text whose lines end in `\n`.
pub struct Records<'a> {
    reader: Reader,
    rest: &'a str,
    /// The line on which `rest` begins.
    line: usize,
    text: Vec<u8>,
    ends: Vec<usize>,
}

impl<'a> Records<'a> {
    pub fn new(text: &'a str, first_line: usize, delimiter: u8) -> Self {
        Self {
            reader: ReaderBuilder::new().delimiter(delimiter).build(),
            rest: text,
            line: first_line,
            text: vec![0; MAX_ROW_BYTES + 1],
            ends: vec![0; MAX_COLUMNS + 1],
        }
    }

    /// The next row that is not an empty line.
    pub fn read(&mut self) -> Result<Option<Record<'_>>, super::Error> {
        let from = self.rest.trim_start_matches('\n');
        let line = self.line + self.rest.len() - from.len();
        let refuse = |cause| Err(super::Error { line, cause });
        let (mut read, mut written, mut count) = (0, 0, 0);
        loop {
            let (result, more_read, more_written, more_cells) = self.reader.read_record(
                &from.as_bytes()[read..],
                &mut self.text[written..],
                &mut self.ends[count..],
            );
            read += more_read;
            written += more_written;
            count += more_cells;
            match result {
                // The next call has no input, which ends the last row.
                ReadRecordResult::InputEmpty => {}
                ReadRecordResult::Record => break,
                ReadRecordResult::End => return Ok(None),
                ReadRecordResult::OutputFull => {
                    return refuse(format!(
                        "the row is longer than the limit of {} KiB; shorten it, or add a closing quote if one is missing",
                        MAX_ROW_BYTES >> 10
                    ));
                }
                ReadRecordResult::OutputEndsFull => {
                    return refuse(format!(
                        "the row has more than the limit of {MAX_COLUMNS} cells; remove the empty columns"
                    ));
                }
            }
        }
        let raw;
        (raw, self.rest) = from.split_at(read);
        self.line = line + raw.matches('\n').count();
        let mut start = 0;
        let cell = |&end| &self.text[std::mem::replace(&mut start, end)..end];
        // Only quotes and separators were taken out, so each cell is still UTF-8.
        let cells = self.ends[..count].iter().map(cell);
        let cells = cells.map(|bytes| str::from_utf8(bytes).unwrap_or_default()).collect();
        Ok(Some(Record { line, raw, cells }))
    }
}
