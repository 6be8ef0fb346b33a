//! The lines of a dump, decoded and numbered.

use std::io::{self, BufRead, Read};

use gpuacct_units::{decode, text};

use super::entry::invalid;

pub const MAX_ROW_BYTES: usize = 1 << 20;
pub const MAX_ROW_LINES: usize = 1_000;
pub const ROW_TOO_LONG: &str = "it is over the limit of 1 MiB or 1000 lines for one row";
const MAX_SKIPPED_BYTES: usize = 64 << 20;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// One line, without its end. A line over the limit is cut just past the limit.
pub struct Line {
    pub number: u64,
    pub text: String,
    /// Its bytes, if they are not UTF-8.
    undecoded: Option<Vec<u8>>,
}

impl Line {
    /// Whether it is an error of sacct's own, as a dump that was made with `2>&1` can have.
    pub fn is_sacct_error(&self) -> bool {
        ["sacct: error: ", "sacct: fatal: "].iter().any(|start| self.text.starts_with(start))
    }

    /// As sacct wrote it.
    pub fn bytes(&self) -> &[u8] {
        self.undecoded.as_deref().unwrap_or(self.text.as_bytes())
    }
}

pub struct Lines<'a> {
    input: &'a mut dyn BufRead,
    count: u64,
    peeked: Option<Line>,
    /// What to say about the first of sacct's errors.
    pub sacct_error: Option<String>,
}

impl<'a> Lines<'a> {
    pub fn new(input: &'a mut dyn BufRead) -> Self {
        Self { input, count: 0, peeked: None, sacct_error: None }
    }

    /// The next line between two rows. sacct's errors are passed over, and the first is noted.
    pub fn next_between_rows(&mut self) -> io::Result<Option<Line>> {
        loop {
            match self.next()? {
                Some(line) if line.is_sacct_error() => {
                    self.sacct_error.get_or_insert_with(|| format!(
                        "line {} says `{}`, so the dump may be incomplete; make it again, or remove that line",
                        line.number,
                        text::fit(&line.text, 200)
                    ));
                }
                other => return Ok(other),
            }
        }
    }

    pub fn peek(&mut self) -> io::Result<Option<&Line>> {
        self.peeked = self.next()?;
        Ok(self.peeked.as_ref())
    }

    pub fn next(&mut self) -> io::Result<Option<Line>> {
        if self.peeked.is_some() {
            return Ok(self.peeked.take());
        }
        let mut bytes = Vec::new();
        if (&mut self.input).take(MAX_ROW_BYTES as u64 + 1).read_until(b'\n', &mut bytes)? == 0 {
            return Ok(None);
        }
        self.count += 1;
        if bytes.pop_if(|byte| *byte == b'\n').is_some() {
            while bytes.pop_if(|byte| *byte == b'\r').is_some() {}
        } else if bytes.len() > MAX_ROW_BYTES {
            self.skip_rest_of_line()?;
        }
        // Joined files each bring their own.
        if bytes.starts_with(BYTE_ORDER_MARK) && bytes.len() <= MAX_ROW_BYTES {
            bytes.drain(..BYTE_ORDER_MARK.len());
        }
        // Slurm passes names on as bytes, so each line can have its own encoding.
        let (text, undecoded) = match String::from_utf8(bytes) {
            Ok(text) => (text, None),
            Err(error) => (decode::text(error.as_bytes()), Some(error.into_bytes())),
        };
        Ok(Some(Line { number: self.count, text, undecoded }))
    }

    fn skip_rest_of_line(&mut self) -> io::Result<()> {
        if (&mut self.input).take(MAX_SKIPPED_BYTES as u64).skip_until(b'\n')? < MAX_SKIPPED_BYTES {
            return Ok(());
        }
        let number = self.count;
        Err(invalid(format!("line {number} is over 64 MiB long, so this is not sacct's output")))
    }
}
