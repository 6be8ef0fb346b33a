//! An HTML table, which the reader can sort.

use askama::Template;
use gpuacct_units::period::Zone;
use gpuacct_units::text;

use super::numbers::{LARGE, grouped};
use crate::output::cell::{Cell, Unit};
use crate::output::field::Field;

const MAX_TEXT_COLUMNS: usize = 40;

#[derive(Template)]
#[template(path = "table.html")]
pub struct HtmlTable {
    columns: Vec<Column>,
    rows: Vec<Vec<HtmlCell>>,
    /// The number of rows before the limit was applied.
    all_rows: usize,
}

struct Column {
    title: &'static str,
    is_number: bool,
    /// Whether any amount in the column is large. If so, none of them has decimals.
    has_large_amounts: bool,
}

struct HtmlCell {
    text: String,
    is_text: bool,
    /// The number to sort by, for text whose unit varies from row to row.
    sort_value: Option<f64>,
}

impl HtmlTable {
    /// Makes a table of the `named` fields of the first `limit` rows. A column in which nothing is
    /// known is left out.
    pub fn new<T>(
        fields: &[Field<T>],
        named: &[&str],
        rows: &[T],
        limit: usize,
        zone: &Zone,
    ) -> Self {
        let shown = &rows[..rows.len().min(limit)];
        let mut table = Self {
            columns: Vec::new(),
            rows: shown.iter().map(|_| Vec::new()).collect(),
            all_rows: rows.len(),
        };
        for name in named {
            let Some(field) = fields.iter().find(|field| field.name == *name) else { continue };
            let cells: Vec<Cell> = shown.iter().map(|row| field.of(row)).collect();
            let Some(known) = cells.iter().find(|cell| **cell != Cell::Unknown) else { continue };
            let column = Column {
                title: field.title,
                is_number: known.is_quantity(),
                has_large_amounts: cells.iter().any(is_large_amount),
            };
            for (row, cell) in table.rows.iter_mut().zip(&cells) {
                row.push(column.format(cell, zone));
            }
            table.columns.push(column);
        }
        table
    }

    /// The same table, for rows that were themselves only the first of `all_rows`.
    pub fn out_of(self, all_rows: usize) -> Self {
        Self { all_rows, ..self }
    }
}

fn is_large_amount(cell: &Cell) -> bool {
    match *cell {
        Cell::Number(value, Unit::Amount) => value >= LARGE,
        Cell::Money(amount) => amount >= (LARGE as i64).into(),
        _ => false,
    }
}

impl Column {
    fn format(&self, cell: &Cell, zone: &Zone) -> HtmlCell {
        let sort_value = match *cell {
            Cell::Number(
                value,
                Unit::Seconds | Unit::Bytes | Unit::BytesPerSecond | Unit::Joules,
            ) => Some(value.round()),
            _ => None,
        };
        let text = match *cell {
            _ if sort_value.is_some() => cell.for_people(zone),
            Cell::Number(value, _) if self.has_large_amounts => grouped(&format!("{value:.0}")),
            Cell::Money(amount) if self.has_large_amounts => grouped(&amount.round().to_string()),
            _ if self.is_number => grouped(&cell.for_people(zone)),
            _ => text::fit(&cell.for_people(zone), MAX_TEXT_COLUMNS),
        };
        HtmlCell { text, is_text: !self.is_number, sort_value }
    }
}
