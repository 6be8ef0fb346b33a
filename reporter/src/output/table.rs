//! Columns padded with spaces. Styles are stripped unless the output is a colour terminal.

use std::io::{self, Write};
use std::iter::once;

use anstyle::{AnsiColor, Style};
use gpuacct_units::period::Zone;
use gpuacct_units::text;
use gpuacct_view::{Cell, Unit};

pub const BOLD: Style = Style::new().bold();
/// The spaces between two columns.
const GAP: usize = 2;

/// The colour of an efficiency. The limits are those that users know from reportseff.
pub fn score_style(percent: f64) -> Style {
    match percent {
        ..20.0 => AnsiColor::Red.on_default(),
        80.0.. => AnsiColor::Green.on_default(),
        _ => Style::new(),
    }
}

/// A piece of text in a table.
#[derive(Clone, Copy)]
struct Entry {
    bytes: u32,
    width: u32,
    style: Style,
}

#[derive(Clone, Default)]
struct Column {
    width: usize,
    is_right_aligned: bool,
}

/// A table for a terminal. It holds its rows until they are written, to find each column's width.
pub struct TextTable {
    columns: Vec<Column>,
    /// Row by row, with one for each column.
    entries: Vec<Entry>,
    /// That of all entries.
    text: String,
    /// The width to which text is cut.
    max_text_columns: Option<usize>,
}

impl TextTable {
    pub fn new(columns: usize, max_text_columns: Option<usize>) -> Self {
        let (entries, text) = Default::default();
        Self { columns: vec![Column::default(); columns], entries, text, max_text_columns }
    }

    pub fn header<'a>(&mut self, titles: impl IntoIterator<Item = &'a str>) {
        let mut titles = titles.into_iter();
        (0..self.columns.len()).for_each(|at| self.push(at, titles.next().unwrap_or(""), BOLD));
    }

    pub fn row(&mut self, cells: &[Cell], style: Style, zone: &Zone) {
        for at in 0..self.columns.len() {
            let Some(cell) = cells.get(at) else {
                self.push(at, "", Style::new());
                continue;
            };
            self.columns[at].is_right_aligned |= cell.is_quantity();
            match (cell.figure(), self.max_text_columns) {
                (Cell::Text(words), Some(most)) => self.push(at, &text::fit(words, most), style),
                (Cell::Number(percent, Unit::Score), _) if style.is_plain() => {
                    self.push(at, &cell.for_people(zone), score_style(*percent))
                }
                _ => self.push(at, &cell.for_people(zone), style),
            }
        }
    }

    fn push(&mut self, column: usize, words: &str, style: Style) {
        let (column, width) = (&mut self.columns[column], text::width(words));
        column.width = column.width.max(width);
        self.entries.push(Entry { bytes: words.len() as u32, width: width as u32, style });
        self.text += words;
    }

    /// Moves the rows of a table with the same columns to the end of this one.
    pub fn append(&mut self, other: &mut Self) {
        for (own, other) in self.columns.iter_mut().zip(&other.columns) {
            own.width = own.width.max(other.width);
            own.is_right_aligned |= other.is_right_aligned;
        }
        self.entries.append(&mut other.entries);
        self.text += &other.text;
        other.text.clear();
    }

    /// The width of all columns, each with the gap after it.
    pub fn width(&self) -> usize {
        self.columns.iter().map(|column| column.width + GAP).sum()
    }

    /// Each entry's text, with its column's position.
    fn each_entry(&self) -> impl Iterator<Item = (usize, &str, Entry)> {
        let mut rest = self.text.as_str();
        (0..self.columns.len()).cycle().zip(&self.entries).map(move |(column, &entry)| {
            let words;
            (words, rest) = rest.split_at(entry.bytes as usize);
            (column, words, entry)
        })
    }

    /// Adds a last column, whose text is never cut. The table must have a header.
    pub fn add_column(&mut self, title: &str, entries: impl IntoIterator<Item = String>) {
        let last = self.columns.len();
        let mut wider = Self::new(0, self.max_text_columns);
        wider.columns.extend(self.columns.iter().cloned().chain([Column::default()]));
        let entries = entries.into_iter().map(|words| (words, Style::new()));
        let mut added = once((title.into(), BOLD)).chain(entries);
        for (column, words, entry) in self.each_entry() {
            wider.push(column, words, entry.style);
            if column + 1 == last {
                let (words, style) = added.next().unwrap_or_default();
                wider.push(last, &words, style);
            }
        }
        *self = wider;
    }

    /// Writes the rows so far and forgets them. The columns keep their widths.
    pub fn flush(&mut self, out: &mut dyn Write, is_styled: bool) -> io::Result<()> {
        self.write_lines(out, "", is_styled)?;
        self.entries.clear();
        self.text.clear();
        Ok(())
    }

    pub fn write(&self, out: &mut dyn Write, indent: &str) -> io::Result<()> {
        self.write_lines(out, indent, true)
    }

    fn write_lines(&self, out: &mut dyn Write, indent: &str, is_styled: bool) -> io::Result<()> {
        let mut line = Vec::from(indent);
        let pad = |line: &mut Vec<u8>, spaces| line.resize(line.len() + spaces, b' ');
        for (position, words, Entry { width, style, .. }) in self.each_entry() {
            let column = &self.columns[position];
            let padding = column.width - width as usize;
            let before = if column.is_right_aligned { padding } else { 0 };
            pad(&mut line, before);
            match is_styled && !style.is_plain() {
                true => write!(line, "{style}{words}{style:#}")?,
                false => line.extend_from_slice(words.as_bytes()),
            }
            pad(&mut line, padding - before + GAP);
            if position + 1 == self.columns.len() {
                line.truncate(line.trim_ascii_end().len());
                line.push(b'\n');
                out.write_all(&line)?;
                line.splice(.., indent.bytes());
            }
        }
        Ok(())
    }
}
