//! Writes rows as a table, CSV, pipe-separated text or JSON. Every format streams.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::io::{self, Write};

use anstyle::Style;
use gpuacct_units::period::Zone;
use gpuacct_units::text;
use gpuacct_view::Cell;
use gpuacct_view::coverage::Gaps;
use gpuacct_view::field::{Field, NamedCell};
use serde_json::Value;

use super::privacy::Privacy;
use super::stdout::{plain_stdout, stdout};
use super::table::{BOLD, TextTable};
use crate::messages::note;

const JSON_SCHEMA: u32 = 1;
/// A longer table is written a block at a time, so a later block's columns can be wider.
const TABLE_BLOCK_ROWS: usize = 20_000;
const CAPTION_COLUMNS: usize = 80;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Table,
    Csv,
    Pipes,
    Json,
}

/// How a [`RowWriter`] formats its rows.
pub struct WriterSettings {
    pub format: Format,
    pub has_header: bool,
    /// The byte between CSV fields.
    pub separator: u8,
    pub has_decimal_comma: bool,
    /// Whether CSV has a byte order mark, and cells as [`Cell::write_for_excel`] writes them.
    pub is_for_excel: bool,
    /// Whether [`Format::Pipes`] also ends each line with a pipe.
    pub has_final_pipe: bool,
    /// The width to which a table cuts text.
    pub max_text_columns: Option<usize>,
}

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
    fields: Vec<&'a Field<T>>,
    settings: WriterSettings,
    zone: &'a Zone,
    table: TextTable,
    rows: usize,
    gaps: Gaps,
    /// Why some printed cells are unknown.
    why_unknown: BTreeSet<&'static str>,
    out: Box<dyn Write>,
    /// It knows which fields of CSV need quotes.
    csv: csv_core::Writer,
    /// These two only save allocations.
    cells: Vec<Cell>,
    line: Vec<u8>,
}

impl<'a, T> RowWriter<'a, T> {
    pub fn new(fields: Vec<&'a Field<T>>, settings: WriterSettings, zone: &'a Zone) -> Self {
        let table = TextTable::new(fields.len(), settings.max_text_columns);
        let (gaps, why_unknown) = Default::default();
        let out = if settings.format == Format::Table { stdout() } else { plain_stdout() };
        Self {
            fields,
            csv: csv_core::WriterBuilder::new().delimiter(settings.separator).build(),
            settings,
            zone,
            table,
            rows: 0,
            gaps,
            why_unknown,
            out,
            cells: Vec::new(),
            line: Vec::new(),
        }
    }

    /// The same writer, with a table that cuts no text short.
    pub fn uncut(self) -> Self {
        Self { table: TextTable::new(self.fields.len(), None), ..self }
    }

    pub fn is_table(&self) -> bool {
        self.settings.format == Format::Table
    }

    fn begin(&mut self) -> io::Result<()> {
        if self.settings.is_for_excel {
            write!(self.out, "\u{feff}")?;
        }
        match self.settings.format {
            Format::Json => write!(self.out, "{{\"schema\":{JSON_SCHEMA},\"rows\":[")?,
            _ if !self.settings.has_header => {}
            Format::Table => self.table.header(self.fields.iter().map(|field| field.title)),
            Format::Csv | Format::Pipes => {
                self.write_delimited(&Vec::from_iter(self.fields.iter().map(|it| it.name.into())))?;
            }
        }
        Ok(())
    }

    fn write_delimited(&mut self, cells: &[Cell]) -> io::Result<()> {
        let Self { settings, line, out, csv, zone, .. } = self;
        let is_csv = settings.format == Format::Csv;
        line.clear();
        for cell in cells {
            let start = line.len();
            match settings.is_for_excel {
                true => cell.write_for_excel(zone, line),
                false => cell.write_for_csv(zone, line),
            }
            let has_comma = settings.has_decimal_comma && cell.is_quantity();
            if has_comma {
                line[start..]
                    .iter_mut()
                    .filter(|byte| **byte == b'.')
                    .for_each(|byte| *byte = b',');
            }
            // No other cell can hold a separator.
            if has_comma || matches!(cell, Cell::Text(_)) {
                if is_csv && csv.should_quote(&line[start..]) {
                    quote_from(start, line);
                } else if !is_csv && line[start..].contains(&b'|') {
                    // Readers of that format split at every pipe, and know no quoting.
                    let text = String::from_utf8_lossy(&line.split_off(start)).replace('|', "¦");
                    line.extend(text.as_bytes());
                }
            }
            line.push(if is_csv { settings.separator } else { b'|' });
        }
        if is_csv || !settings.has_final_pipe {
            line.pop();
        }
        // Readers of CSV skip an empty line.
        if is_csv && line.is_empty() {
            quote_from(0, line);
        }
        line.push(b'\n');
        out.write_all(line)
    }

    pub fn row(&mut self, row: &T) -> io::Result<()> {
        if self.rows == 0 {
            self.begin()?;
        }
        self.rows += 1;
        let is_json = self.settings.format == Format::Json;
        let mut cells = std::mem::take(&mut self.cells);
        cells.extend(self.fields.iter().map(|field| field.of(row)));
        for (field, cell) in self.fields.iter().zip(&mut cells) {
            match cell {
                Cell::Nested(_) if !is_json => *cell = field.flatten(cell.clone()),
                Cell::Unknown => self.why_unknown.extend(field.if_unknown),
                _ => {}
            }
        }
        self.gaps.add_row(&cells);
        match self.settings.format {
            Format::Table => {
                self.table.row(&cells, Style::new(), self.zone);
                if self.rows.is_multiple_of(TABLE_BLOCK_ROWS) {
                    self.table.flush(&mut self.out)?;
                }
            }
            Format::Csv | Format::Pipes => self.write_delimited(&cells)?,
            Format::Json => {
                let names = self.fields.iter().map(|field| field.name);
                let members =
                    names.zip(cells.drain(..)).map(|(name, cell)| NamedCell { name, cell });
                self.out.write_all(if self.rows > 1 { b",\n" } else { b"\n" })?;
                write_json_object(members, &mut self.line, &mut self.out)?;
            }
        }
        cells.clear();
        self.cells = cells;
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
        if self.is_table() && self.settings.has_header && self.rows > 0 {
            let captions = BTreeSet::from_iter(self.fields.iter().filter_map(|it| it.caption));
            footer.caption.extend(captions.into_iter().map(Into::into).chain(notes));
        } else {
            // A note must not land among the rows, where both go to one place. JSON is not finished yet.
            if matches!(self.settings.format, Format::Csv | Format::Pipes) {
                self.out.flush()?;
            }
            notes.into_iter().for_each(note);
        }
        match self.settings.format {
            Format::Json => {
                write!(self.out, "\n],\"total\":")?;
                write_json_object(footer.total, &mut self.line, &mut self.out)?;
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
        let is_json = self.settings.format == Format::Json;
        for NamedCell { name, cell } in &footer.total {
            if is_json || self.fields.iter().any(|field| field.name == *name) {
                self.gaps.add_total(cell);
            }
        }
        let mut notes = self.gaps.notes();
        notes.extend(self.why_unknown.iter().map(|&why| why.into()));
        notes.append(&mut footer.notes);
        notes.extend(std::mem::take(&mut footer.privacy).sentence());
        notes
    }

    fn finish_table(&mut self, footer: Footer) -> io::Result<()> {
        if self.settings.has_header && !footer.total.is_empty() {
            let mut cells = Vec::new();
            for field in &self.fields {
                cells.push(match footer.total.iter().find(|total| total.name == field.name) {
                    Some(total) => field.flatten(total.cell.clone()),
                    None if cells.is_empty() => "Total".into(),
                    None => "".into(),
                });
            }
            self.table.row(&cells, BOLD, self.zone);
        }
        self.table.write(&mut self.out, "")?;
        if self.settings.has_header {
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
        let mut plain = anstream::StripStream::new(Vec::new());
        self.table.write(&mut plain, "")?;
        for note in self.gaps.notes() {
            writeln!(plain, "{note}")?;
        }
        Ok(String::from_utf8_lossy(&plain.into_inner()).into())
    }

    /// Writes `rows`, and then the footer.
    pub fn write_all(mut self, rows: &[T], footer: Footer) -> io::Result<()> {
        if self.settings.format == Format::Table
            && self.settings.has_header
            && !footer.lead.is_empty()
        {
            let lines = footer.lead.iter().flat_map(|words| text::wrap(words, CAPTION_COLUMNS));
            writeln!(self.out, "{}\n", Vec::from_iter(lines).join("\n"))?;
        }
        for row in rows {
            self.row(row)?;
        }
        self.finish(footer)
    }
}

/// Puts the last field of a line of CSV in quotes.
fn quote_from(start: usize, line: &mut Vec<u8>) {
    let field = line.split_off(start);
    let mut escaped = vec![0; 2 * field.len()];
    let (_, _, length) = csv_core::quote(&field, &mut escaped, b'"', b'"', true);
    line.extend([b"\"", &escaped[..length], b"\""].concat());
}

/// Writes a JSON object, with its members in the order given. `json` is memory to work in.
fn write_json_object(
    members: impl IntoIterator<Item = NamedCell>,
    json: &mut Vec<u8>,
    out: &mut dyn Write,
) -> io::Result<()> {
    json.clear();
    json.push(b'{');
    for NamedCell { name, cell } in members {
        json.extend((json.len() > 1).then_some(b','));
        json.push(b'"');
        json.extend(name.as_bytes());
        json.extend(b"\":");
        cell.write_json(json);
    }
    json.push(b'}');
    out.write_all(harmless(str::from_utf8(json).map_err(io::Error::other)?).as_bytes())
}

/// Escapes the characters that JSON allows raw, but on which a terminal would act.
fn harmless(json: &str) -> Cow<'_, str> {
    if !text::has_harmful(json) {
        return json.into();
    }
    let escape =
        |c| if text::is_harmful(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    json.chars().map(escape).collect()
}
