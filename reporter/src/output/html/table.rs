//! A table that sorts.

use askama::Template;
use gpuacct_units::period::Zone;
use gpuacct_units::text;

use crate::output::{Cell, Field, Unit};

const MAX_TEXT_COLUMNS: usize = 40;

#[derive(Template)]
#[template(path = "table.html")]
pub struct Table {
    /// Each with whether its column holds numbers.
    heads: Vec<(&'static str, bool)>,
    rows: Vec<Vec<Entry>>,
    all_rows: usize,
}

struct Entry {
    text: String,
    is_text: bool,
    /// What it sorts by, where the unit in its text varies.
    value: Option<f64>,
}

impl Table {
    /// The `named` fields of at most `limit` rows. A column with nothing known is left out.
    pub fn new<T>(
        fields: &[Field<T>],
        named: &[&str],
        rows: &[T],
        limit: usize,
        zone: &Zone,
    ) -> Self {
        let shown = &rows[..rows.len().min(limit)];
        let chosen =
            named.iter().filter_map(|name| fields.iter().find(|field| field.name == *name));
        let first_known = |field: &Field<T>| {
            shown.iter().map(|row| field.of(row)).find(|cell| *cell != Cell::Unknown)
        };
        let columns: Vec<_> =
            chosen.filter_map(|field| Some((field, first_known(field)?.is_quantity()))).collect();
        let is_large = |cell: Cell| match cell {
            Cell::Number(value, Unit::Amount) => value >= 1000.0,
            Cell::Money(amount) => amount >= 1000.into(),
            _ => false,
        };
        // A column with large amounts has no decimals in any row.
        let are_whole: Vec<bool> = columns
            .iter()
            .map(|(field, _)| shown.iter().any(|row| is_large(field.of(row))))
            .collect();
        let entry = |cell: Cell, is_number: bool, is_whole: bool| {
            let (text, value) = match cell {
                Cell::Number(
                    value,
                    Unit::Seconds | Unit::Bytes | Unit::BytesPerSecond | Unit::Joules,
                ) => (cell.for_people(zone), Some(value.round())),
                Cell::Number(value, _) if is_whole => {
                    (super::grouped(&format!("{value:.0}")), None)
                }
                Cell::Money(amount) if is_whole => {
                    (super::grouped(&amount.round().to_string()), None)
                }
                _ if is_number => (super::grouped(&cell.for_people(zone)), None),
                _ => (text::fit(&cell.for_people(zone), MAX_TEXT_COLUMNS), None),
            };
            Entry { text, is_text: !is_number, value }
        };
        let row = |row: &T| {
            columns
                .iter()
                .zip(&are_whole)
                .map(|(&(field, is_number), &is_whole)| entry(field.of(row), is_number, is_whole))
                .collect()
        };
        Self {
            heads: columns.iter().map(|&(field, is_number)| (field.title, is_number)).collect(),
            rows: shown.iter().map(row).collect(),
            all_rows: rows.len(),
        }
    }
}
