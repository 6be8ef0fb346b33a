//! Columns padded with spaces. Styles are stripped unless the output is a colour terminal.

use std::io::{self, Write};
use std::iter::{once, repeat_n};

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

/// A piece of text in a table, with its style.
struct Styled {
    text: String,
    style: Style,
}

impl Styled {
    fn title(title: &str) -> Self {
        Self { text: title.to_owned(), style: BOLD }
    }
}

#[derive(Clone, Default)]
struct Column {
    width: usize,
    is_right_aligned: bool,
}

/// A table for a terminal. It holds its rows until they are written, to find each column's width.
pub struct TextTable {
    columns: Vec<Column>,
    rows: Vec<Vec<Styled>>,
    /// The width to which text is cut.
    max_text_columns: Option<usize>,
}

impl TextTable {
    pub fn new(columns: usize, max_text_columns: Option<usize>) -> Self {
        Self { columns: vec![Column::default(); columns], rows: vec![], max_text_columns }
    }

    pub fn header<'a>(&mut self, titles: impl IntoIterator<Item = &'a str>) {
        self.push(titles.into_iter().map(Styled::title).collect());
    }

    pub fn row(&mut self, cells: &[Cell], style: Style, zone: &Zone) {
        let mut row = Vec::with_capacity(cells.len());
        for (cell, column) in cells.iter().zip(&mut self.columns) {
            column.is_right_aligned |= cell.is_quantity();
            row.push(match (cell.figure(), self.max_text_columns) {
                (Cell::Text(words), Some(most)) => Styled { text: text::fit(words, most), style },
                (Cell::Number(percent, Unit::Score), _) if style.is_plain() => {
                    Styled { text: cell.for_people(zone), style: score_style(*percent) }
                }
                _ => Styled { text: cell.for_people(zone), style },
            });
        }
        self.push(row);
    }

    fn push(&mut self, row: Vec<Styled>) {
        for (entry, column) in row.iter().zip(&mut self.columns) {
            column.width = column.width.max(text::width(&entry.text));
        }
        self.rows.push(row);
    }

    /// The width of all columns, each with the gap after it.
    pub fn width(&self) -> usize {
        self.columns.iter().map(|column| column.width + GAP).sum()
    }

    /// Adds a last column, whose text is never cut. The table must have a header.
    pub fn add_column(&mut self, title: &str, entries: impl IntoIterator<Item = String>) {
        let entries = entries.into_iter().map(|text| Styled { text, style: Style::new() });
        let mut column = Column::default();
        for (row, entry) in self.rows.iter_mut().zip(once(Styled::title(title)).chain(entries)) {
            column.width = column.width.max(text::width(&entry.text));
            row.push(entry);
        }
        self.columns.push(column);
    }

    /// Writes the rows so far and forgets them. The columns keep their widths.
    pub fn flush(&mut self, out: &mut dyn Write) -> io::Result<()> {
        self.write(out, "")?;
        self.rows.clear();
        Ok(())
    }

    pub fn write(&self, out: &mut dyn Write, indent: &str) -> io::Result<()> {
        let mut line = String::new();
        for row in &self.rows {
            indent.clone_into(&mut line);
            for (Styled { text: words, style }, column) in row.iter().zip(&self.columns) {
                let padding = column.width - text::width(words);
                let before = if column.is_right_aligned { padding } else { 0 };
                line.extend(repeat_n(' ', before));
                if style.is_plain() {
                    line += words;
                } else {
                    line += &format!("{style}{words}{style:#}");
                }
                line.extend(repeat_n(' ', padding - before + GAP));
            }
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }
}
