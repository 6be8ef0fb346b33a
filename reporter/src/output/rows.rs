//! Turns rows into text. It does no I/O, so several threads can each do a part of a long list.

use std::borrow::Cow;
use std::collections::BTreeSet;

use anstyle::Style;
use gpuacct_units::period::Zone;
use gpuacct_units::text;
use gpuacct_view::Cell;
use gpuacct_view::coverage::Gaps;
use gpuacct_view::field::Field;

use super::table::TextTable;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Table,
    Csv,
    Pipes,
    Json,
}

/// How rows are written.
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

/// Some rows as text, and what their figures leave out.
pub struct Block {
    /// The rows in any format but a table's. In JSON each follows a comma.
    pub bytes: Vec<u8>,
    pub table: TextTable,
    pub gaps: Gaps,
    /// Why some cells are unknown.
    pub why_unknown: BTreeSet<&'static str>,
    /// It only saves allocations.
    cells: Vec<Cell>,
}

impl Block {
    /// Takes over what `next` has, but for its bytes.
    pub fn absorb(&mut self, next: &mut Self) {
        self.table.append(&mut next.table);
        self.gaps.absorb(std::mem::take(&mut next.gaps));
        self.why_unknown.append(&mut next.why_unknown);
    }
}

pub struct RowFormat<'a, T> {
    pub fields: Vec<&'a Field<T>>,
    pub settings: WriterSettings,
    pub zone: &'a Zone,
    /// It knows which fields of CSV need quotes.
    csv: csv_core::Writer,
}

impl<'a, T> RowFormat<'a, T> {
    pub fn new(fields: Vec<&'a Field<T>>, settings: WriterSettings, zone: &'a Zone) -> Self {
        let csv = csv_core::WriterBuilder::new().delimiter(settings.separator).build();
        Self { fields, settings, zone, csv }
    }

    pub fn empty_block(&self) -> Block {
        let table = TextTable::new(self.fields.len(), self.settings.max_text_columns);
        let (bytes, gaps, why_unknown, cells) = Default::default();
        Block { bytes, table, gaps, why_unknown, cells }
    }

    pub fn add_header(&self, block: &mut Block) {
        match self.settings.format {
            Format::Json => {}
            Format::Table => block.table.header(self.fields.iter().map(|field| field.title)),
            Format::Csv | Format::Pipes => {
                let names = Vec::from_iter(self.fields.iter().map(|it| it.name.into()));
                self.write_delimited(&names, &mut block.bytes);
            }
        }
    }

    pub fn add(&self, row: &T, block: &mut Block) {
        let Block { bytes, table, gaps, why_unknown, cells } = block;
        let format = self.settings.format;
        cells.clear();
        for field in &self.fields {
            cells.push(field.of(row));
            match cells.last_mut() {
                Some(cell @ Cell::Nested(_)) if format != Format::Json => {
                    *cell = field.flatten(std::mem::replace(cell, Cell::Unknown));
                }
                Some(Cell::Unknown) => why_unknown.extend(field.if_unknown),
                _ => {}
            }
        }
        gaps.add_row(&*cells);
        match format {
            Format::Table => table.row(cells, Style::new(), self.zone),
            Format::Csv | Format::Pipes => self.write_delimited(cells, bytes),
            Format::Json => {
                bytes.extend(b",\n");
                write_json_object(self.fields.iter().map(|it| it.name).zip(&*cells), bytes);
            }
        }
    }

    fn write_delimited(&self, cells: &[Cell], out: &mut Vec<u8>) {
        let Self { settings, csv, zone, .. } = self;
        let (is_csv, line_start) = (settings.format == Format::Csv, out.len());
        for cell in cells {
            let start = out.len();
            match settings.is_for_excel {
                true => cell.write_for_excel(zone, out),
                false => cell.write_for_csv(zone, out),
            }
            let has_comma = settings.has_decimal_comma && cell.is_quantity();
            if has_comma {
                out[start..].iter_mut().filter(|byte| **byte == b'.').for_each(|byte| *byte = b',');
            }
            // No other cell can hold a separator.
            if has_comma || matches!(cell, Cell::Text(_)) {
                if is_csv && csv.should_quote(&out[start..]) {
                    quote_from(start, out);
                } else if !is_csv && out[start..].contains(&b'|') {
                    // Readers of that format split at every pipe, and know no quoting.
                    let text = String::from_utf8_lossy(&out.split_off(start)).replace('|', "¦");
                    out.extend(text.as_bytes());
                }
            }
            out.push(if is_csv { settings.separator } else { b'|' });
        }
        if !cells.is_empty() && (is_csv || !settings.has_final_pipe) {
            out.pop();
        }
        // Readers of CSV skip an empty line.
        if is_csv && out.len() == line_start {
            quote_from(line_start, out);
        }
        out.push(b'\n');
    }
}

/// Puts the last field of a line of CSV in quotes.
fn quote_from(start: usize, out: &mut Vec<u8>) {
    let field = out.split_off(start);
    let mut escaped = vec![0; 2 * field.len()];
    let (_, _, length) = csv_core::quote(&field, &mut escaped, b'"', b'"', true);
    out.extend([b"\"", &escaped[..length], b"\""].concat());
}

/// Appends a JSON object, with its members in the order given.
pub fn write_json_object<'a>(
    members: impl IntoIterator<Item = (&'a str, &'a Cell)>,
    out: &mut Vec<u8>,
) {
    let start = out.len();
    out.push(b'{');
    for (name, cell) in members {
        if out.len() > start + 1 {
            out.push(b',');
        }
        out.push(b'"');
        out.extend_from_slice(name.as_bytes());
        out.extend_from_slice(b"\":");
        cell.write_json(out);
    }
    out.push(b'}');
    if let Ok(Cow::Owned(escaped)) = str::from_utf8(&out[start..]).map(harmless) {
        out.splice(start.., escaped.into_bytes());
    }
}

/// Escapes the characters that JSON allows raw, but on which a terminal would act.
pub fn harmless(json: &str) -> Cow<'_, str> {
    if !text::has_harmful(json) {
        return json.into();
    }
    let escape =
        |c| if text::is_harmful(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    json.chars().map(escape).collect()
}
