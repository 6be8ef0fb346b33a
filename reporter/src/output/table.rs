//! Columns padded with spaces. Styles are stripped unless the output is a colour terminal.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use gpuacct_units::period::Zone;
use gpuacct_units::text;

use super::{Cell, Unit};

pub const BOLD: Style = Style::new().bold();

/// The limits that users know from reportseff.
pub fn score_style(percent: f64) -> Style {
    match percent {
        ..20.0 => AnsiColor::Red.on_default(),
        80.0.. => AnsiColor::Green.on_default(),
        _ => Style::new(),
    }
}

pub struct Table {
    widths: Vec<usize>,
    right_aligned: Vec<bool>,
    rows: Vec<Vec<(String, Style)>>,
    /// Longer text is cut short.
    max_text_columns: Option<usize>,
}

impl Table {
    pub fn new(columns: usize, max_text_columns: Option<usize>) -> Self {
        Self {
            widths: vec![0; columns],
            right_aligned: vec![false; columns],
            rows: vec![],
            max_text_columns,
        }
    }

    pub fn header<'a>(&mut self, titles: impl IntoIterator<Item = &'a str>) {
        self.push(titles.into_iter().map(|title| (title.to_owned(), BOLD)).collect());
    }

    pub fn row(&mut self, cells: &[Cell], style: Style, zone: &Zone) {
        let mut row = Vec::new();
        for (cell, right_aligned) in cells.iter().zip(&mut self.right_aligned) {
            *right_aligned |= cell.is_quantity();
            row.push(match cell {
                Cell::Text(words) if let Some(most) = self.max_text_columns => {
                    (text::fit(words, most), style)
                }
                Cell::Number(percent, Unit::Score) if style.is_plain() => {
                    (cell.for_people(zone), score_style(*percent))
                }
                _ => (cell.for_people(zone), style),
            });
        }
        self.push(row);
    }

    fn push(&mut self, row: Vec<(String, Style)>) {
        for ((words, _), width) in row.iter().zip(&mut self.widths) {
            *width = text::width(words).max(*width);
        }
        self.rows.push(row);
    }

    pub fn width(&self) -> usize {
        self.widths.iter().map(|width| width + 2).sum()
    }

    /// A last column, whose text is never cut.
    pub fn add_column(&mut self, title: &str, entries: impl IntoIterator<Item = String>) {
        let column = [(title.to_owned(), BOLD)]
            .into_iter()
            .chain(entries.into_iter().map(|entry| (entry, Style::new())));
        self.rows.iter_mut().zip(column).for_each(|(row, entry)| row.push(entry));
        self.widths.push(
            self.rows.iter().filter_map(|row| Some(text::width(&row.last()?.0))).max().unwrap_or(0),
        );
        self.right_aligned.push(false);
    }

    /// Writes the rows so far, and keeps only the widths.
    pub fn flush(&mut self, out: &mut dyn Write) -> io::Result<()> {
        self.write(out, "").map(|()| self.rows.clear())
    }

    pub fn write(&self, out: &mut dyn Write, indent: &str) -> io::Result<()> {
        let mut line = String::new();
        let pad = |line: &mut String, columns| line.extend(std::iter::repeat_n(' ', columns));
        for row in &self.rows {
            indent.clone_into(&mut line);
            for (((words, style), width), &right) in
                row.iter().zip(&self.widths).zip(&self.right_aligned)
            {
                let gap = width - text::width(words);
                pad(&mut line, if right { gap } else { 0 });
                if style.is_plain() {
                    line += words;
                } else {
                    line += &format!("{style}{words}{style:#}");
                }
                pad(&mut line, if right { 2 } else { gap + 2 });
            }
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }
}
