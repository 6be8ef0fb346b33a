//! Writes rows as a table, CSV, pipe-separated text or JSON. Every format streams.

use std::borrow::Borrow;
use std::collections::BTreeSet;
use std::io::{self, Write};

use gpuacct_units::period::Zone;
use gpuacct_units::{parallel, text};
use gpuacct_view::field::{Field, NamedCell};
use serde_json::Value;

use super::privacy::Privacy;
use super::rows::{Block, Format, RowFormat, WriterSettings, harmless, write_json_object};
use super::stdout::{plain_stdout, shows_colours};
use super::table::BOLD;
use crate::messages::note;

const JSON_SCHEMA: u32 = 1;
/// A longer table is written a block at a time, so a later block's columns can be wider.
const TABLE_BLOCK_ROWS: usize = 20_000;
/// A thread turns this many rows into text at a time. Fewer would not pay for starting it.
const PART_ROWS: usize = 1_250;
const CAPTION_COLUMNS: usize = 80;

/// What follows the rows.
#[derive(Default)]
pub struct Footer {
    /// A table's last row, and the `total` of the JSON object.
    pub total: Vec<NamedCell>,
    /// Further members of the JSON object.
    pub json_members: serde_json::Map<String, Value>,
    /// Paragraphs above a table that is written all at once.
    pub lead: Vec<String>,
    /// Paragraphs under a table.
    pub caption: Vec<String>,
    /// What the figures leave out. These go under a table that has a caption, and otherwise to stderr.
    pub notes: Vec<String>,
    /// A note for stderr, printed if there are no rows.
    pub if_empty: Option<String>,
    /// Its sentence is the last of the notes.
    pub privacy: Privacy,
}

impl Footer {
    /// Adds a member to the JSON object.
    pub fn with_json(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.json_members.insert(name.into(), value.into());
        self
    }
}

/// Writes rows to stdout. It writes nothing before the first row, so that a failed question leaves
/// stdout empty. It notes what the printed figures leave out, so no command has to.
pub struct RowWriter<'a, T> {
    format: RowFormat<'a, T>,
    /// The rows that have not been written yet, and the gaps of all rows.
    block: Block,
    rows: usize,
    /// Whether a row's bytes have been written.
    has_written: bool,
    out: Box<dyn Write>,
    /// One for each thread. They only save allocations.
    parts: Vec<Block>,
}

impl<'a, T> RowWriter<'a, T> {
    pub fn new(fields: Vec<&'a Field<T>>, settings: WriterSettings, zone: &'a Zone) -> Self {
        let format = RowFormat::new(fields, settings, zone);
        let (block, out) = (format.empty_block(), plain_stdout());
        Self { format, block, rows: 0, has_written: false, out, parts: Vec::new() }
    }

    /// The same writer, with a table that cuts no text short.
    pub fn uncut(self) -> Self {
        let RowFormat { fields, settings, zone, .. } = self.format;
        Self::new(fields, WriterSettings { max_text_columns: None, ..settings }, zone)
    }

    pub fn is_table(&self) -> bool {
        self.format.settings.format == Format::Table
    }

    fn begin(&mut self) -> io::Result<()> {
        let settings = &self.format.settings;
        if settings.is_for_excel {
            write!(self.out, "\u{feff}")?;
        }
        if settings.format == Format::Json {
            write!(self.out, "{{\"schema\":{JSON_SCHEMA},\"rows\":[")?;
        } else if settings.has_header {
            self.format.add_header(&mut self.block);
        }
        self.write_block()
    }

    pub fn row(&mut self, row: &T) -> io::Result<()> {
        if self.rows == 0 {
            self.begin()?;
        }
        self.rows += 1;
        self.format.add(row, &mut self.block);
        self.write_block()
    }

    /// The same for many rows, on several cores.
    pub fn rows(&mut self, mut rows: &[impl Borrow<T> + Sync]) -> io::Result<()> {
        if rows.len() < 2 * PART_ROWS {
            return rows.iter().try_for_each(|row| self.row(row.borrow()));
        }
        if self.rows == 0 {
            self.begin()?;
        }
        self.parts.resize_with(parallel::thread_count(), || self.format.empty_block());
        while !rows.is_empty() {
            let room = TABLE_BLOCK_ROWS - self.rows % TABLE_BLOCK_ROWS;
            let now;
            (now, rows) = rows.split_at(rows.len().min(room).min(2 * PART_ROWS * self.parts.len()));
            let shares = now.chunks(now.len().div_ceil(self.parts.len()).max(PART_ROWS));
            let format = &self.format;
            parallel::for_each(shares.zip(&mut self.parts), |(rows, block)| {
                rows.iter().for_each(|row| format.add(row.borrow(), block));
            });
            for position in 0..self.parts.len() {
                self.block.absorb(&mut self.parts[position]);
                let mut bytes = std::mem::take(&mut self.parts[position].bytes);
                self.write_bytes(&mut bytes)?;
                self.parts[position].bytes = bytes;
            }
            self.rows += now.len();
            self.write_block()?;
        }
        Ok(())
    }

    /// Writes the rows that wait. Those of a table wait until they fill a block.
    fn write_block(&mut self) -> io::Result<()> {
        if self.is_table() && self.rows > 0 && self.rows.is_multiple_of(TABLE_BLOCK_ROWS) {
            self.block.table.flush(&mut self.out, shows_colours())?;
        }
        let mut bytes = std::mem::take(&mut self.block.bytes);
        self.write_bytes(&mut bytes)?;
        self.block.bytes = bytes;
        Ok(())
    }

    fn write_bytes(&mut self, bytes: &mut Vec<u8>) -> io::Result<()> {
        if !bytes.is_empty() {
            let has_spare_comma = self.format.settings.format == Format::Json && !self.has_written;
            self.out.write_all(&bytes[usize::from(has_spare_comma)..])?;
            self.has_written = true;
            bytes.clear();
        }
        Ok(())
    }

    /// Writes the footer, and flushes the output.
    pub fn finish(mut self, mut footer: Footer) -> io::Result<()> {
        if self.rows == 0 {
            if let Some(message) = &footer.if_empty {
                note(message);
            }
            self.begin()?;
        }
        if footer.privacy.is_partial() {
            footer = footer.with_json("partial", true);
        }
        let notes = self.notes(&mut footer);
        if self.is_table() && self.format.settings.has_header && self.rows > 0 {
            let captions =
                BTreeSet::from_iter(self.format.fields.iter().filter_map(|it| it.caption));
            footer.caption.extend(captions.into_iter().map(Into::into).chain(notes));
        } else {
            // A note must not land among the rows, where both go to one place. JSON is not finished yet.
            if matches!(self.format.settings.format, Format::Csv | Format::Pipes) {
                self.out.flush()?;
            }
            notes.into_iter().for_each(note);
        }
        match self.format.settings.format {
            Format::Json => {
                write!(self.out, "\n],\"total\":")?;
                let mut total = Vec::new();
                write_json_object(footer.total.iter().map(|it| (it.name, &it.cell)), &mut total);
                self.out.write_all(&total)?;
                for (name, value) in footer.json_members {
                    write!(self.out, ",\n\"{name}\":{}", harmless(&value.to_string()))?;
                }
                writeln!(self.out, "}}")?;
            }
            Format::Table if self.rows > 0 => self.finish_table(footer)?,
            _ => {}
        }
        self.out.flush()
    }

    /// All that a reader must know about the figures that are printed.
    fn notes(&mut self, footer: &mut Footer) -> Vec<String> {
        let is_json = self.format.settings.format == Format::Json;
        for NamedCell { name, cell } in &footer.total {
            if is_json || self.format.fields.iter().any(|field| field.name == *name) {
                self.block.gaps.add_total(cell);
            }
        }
        let mut notes = self.block.gaps.notes();
        notes.extend(self.block.why_unknown.iter().map(|&why| why.into()));
        notes.append(&mut footer.notes);
        notes.extend(std::mem::take(&mut footer.privacy).sentence());
        notes
    }

    fn finish_table(&mut self, footer: Footer) -> io::Result<()> {
        if self.format.settings.has_header && !footer.total.is_empty() {
            let mut cells = Vec::new();
            for field in &self.format.fields {
                cells.push(match footer.total.iter().find(|total| total.name == field.name) {
                    Some(total) => field.flatten(total.cell.clone()),
                    None if cells.is_empty() => "Total".into(),
                    None => "".into(),
                });
            }
            self.block.table.row(&cells, BOLD, self.format.zone);
        }
        self.block.table.flush(&mut self.out, shows_colours())?;
        if self.format.settings.has_header {
            for line in footer.caption.iter().flat_map(|words| text::wrap(words, CAPTION_COLUMNS)) {
                writeln!(self.out, "{line}")?;
            }
        }
        Ok(())
    }

    /// Returns a table of `rows` as plain text, for a caller that draws the screen itself.
    pub fn table_of(mut self, rows: &[T]) -> io::Result<String> {
        for row in rows {
            self.row(row)?;
        }
        let mut plain = Vec::new();
        self.block.table.flush(&mut plain, false)?;
        for note in self.block.gaps.notes() {
            writeln!(plain, "{note}")?;
        }
        Ok(String::from_utf8_lossy(&plain).into())
    }

    /// Writes `rows`, and then the footer.
    pub fn write_all(mut self, rows: &[impl Borrow<T> + Sync], footer: Footer) -> io::Result<()> {
        if self.format.settings.format == Format::Table
            && self.format.settings.has_header
            && !footer.lead.is_empty()
        {
            let lines = footer.lead.iter().flat_map(|words| text::wrap(words, CAPTION_COLUMNS));
            writeln!(self.out, "{}\n", Vec::from_iter(lines).join("\n"))?;
        }
        self.rows(rows)?;
        self.finish(footer)
    }
}
