//! An HTML table, which the reader can sort.

use askama::Template;
use gpuacct_units::period::Zone;
use gpuacct_units::text;
use gpuacct_view::coverage::{AT_LEAST, Gaps};
use gpuacct_view::field::Field;
use gpuacct_view::numbers::{LARGE, grouped};
use gpuacct_view::{Cell, Unit};

use super::words;
use crate::context::Context;

/// Longer text is wrapped. It is never cut, since two names may differ only at their ends.
const MAX_UNWRAPPED_COLUMNS: usize = 24;
/// A long table shows this many rows until the reader asks for all.
pub const LEADING_ROWS: usize = 10;
/// A table of up to this many rows shows them all.
const MAX_UNFOLDED_ROWS: usize = 16;

#[derive(Template)]
#[template(path = "table.html")]
pub struct HtmlTable {
    columns: Vec<Column>,
    rows: Vec<Row>,
    /// The number of rows before the limit was applied.
    all_rows: usize,
    /// What the figures leave out.
    notes: Vec<String>,
}

struct Row {
    cells: Vec<HtmlCell>,
    /// Whether the row is hidden until the reader asks for all rows.
    is_folded: bool,
}

struct Column {
    /// The name of its field.
    name: &'static str,
    title: String,
    is_number: bool,
    /// Whether any amount in the column is large. If so, only those under 1 have decimals.
    has_large_amounts: bool,
}

struct HtmlCell {
    text: String,
    is_text: bool,
    is_wrapped: bool,
    href: Option<String>,
    /// The number to sort by, for text whose unit varies from row to row.
    sort_value: Option<f64>,
    /// What this figure leaves out, for a tooltip.
    note: Option<String>,
}

impl HtmlTable {
    /// Makes a table of the `named` fields of the first `limit` rows. A column in which nothing is
    /// known is left out.
    pub fn new<T>(
        fields: &[Field<T>],
        named: &[&str],
        rows: &[T],
        limit: usize,
        context: &Context,
    ) -> Self {
        let shown = &rows[..rows.len().min(limit)];
        let mut table = Self {
            columns: Vec::new(),
            rows: shown.iter().map(|_| Row { cells: Vec::new(), is_folded: false }).collect(),
            all_rows: rows.len(),
            notes: Vec::new(),
        };
        let mut partial = vec![Vec::new(); shown.len()];
        for name in named {
            let Some(field) = fields.iter().find(|field| field.name == *name) else { continue };
            let cells: Vec<Cell> = shown.iter().map(|row| field.of(row)).collect();
            let Some(known) = cells.iter().find(|cell| **cell != Cell::Unknown) else { continue };
            let column = Column {
                name: field.name,
                title: words::column_title(field.name, field.title, context.pricing),
                is_number: known.is_quantity(),
                has_large_amounts: cells.iter().any(is_large_amount),
            };
            for ((row, partial), cell) in table.rows.iter_mut().zip(&mut partial).zip(cells) {
                row.cells.push(column.format(&cell, &context.clock.zone));
                partial.extend(cell.gap().map(|_| cell));
            }
            table.columns.push(column);
        }
        let mut gaps = Gaps::default();
        partial.iter().for_each(|row| gaps.add_row(row));
        table.notes = gaps.notes();
        table.leading_with(|position| position < LEADING_ROWS)
    }

    /// Chooses, by their positions, the rows that a long table shows at first and on paper.
    pub fn leading_with(mut self, is_leading: impl Fn(usize) -> bool) -> Self {
        let is_long = self.rows.len() > MAX_UNFOLDED_ROWS;
        for (position, row) in self.rows.iter_mut().enumerate() {
            row.is_folded = is_long && !is_leading(position);
        }
        self
    }

    /// Makes links of the cells of the field `name`. `hrefs` has an item for each row.
    pub fn with_links(mut self, name: &str, hrefs: impl Iterator<Item = Option<String>>) -> Self {
        if let Some(at) = self.columns.iter().position(|column| column.name == name) {
            for (row, href) in self.rows.iter_mut().zip(hrefs) {
                row.cells[at].href = href;
            }
        }
        self
    }

    pub fn with_note(mut self, note: Option<String>) -> Self {
        self.notes.extend(note);
        self
    }

    fn leading_rows(&self) -> usize {
        self.rows.iter().filter(|row| !row.is_folded).count()
    }

    /// The same table, for rows that were themselves only the first of `all_rows`.
    pub fn out_of(self, all_rows: usize) -> Self {
        Self { all_rows, ..self }
    }
}

fn is_large_amount(cell: &Cell) -> bool {
    match *cell.figure() {
        Cell::Number(value, Unit::Amount) => value >= LARGE,
        Cell::Money(amount) => amount >= (LARGE as i64).into(),
        _ => false,
    }
}

/// Whether an amount is between 0 and 1, so that rounding could make it look like nothing.
fn is_small_amount(cell: &Cell) -> bool {
    match *cell {
        Cell::Number(value, Unit::Amount) => value > 0.0 && value < 1.0,
        Cell::Money(amount) => amount > 0.into() && amount < 1.into(),
        _ => false,
    }
}

impl Column {
    fn format(&self, cell: &Cell, zone: &Zone) -> HtmlCell {
        let mut shown = self.format_figure(cell.figure(), zone);
        if cell.is_lower_bound() {
            shown.text.insert_str(0, AT_LEAST);
        }
        HtmlCell { note: cell.gap().and_then(|gap| gap.note()), ..shown }
    }

    fn format_figure(&self, cell: &Cell, zone: &Zone) -> HtmlCell {
        let sort_value = match *cell {
            Cell::Number(
                value,
                Unit::Seconds | Unit::Bytes | Unit::BytesPerSecond | Unit::Joules,
            ) => Some(value.round()),
            _ => None,
        };
        let text = match *cell {
            _ if sort_value.is_some() => cell.for_people(zone),
            _ if is_small_amount(cell) => cell.for_people(zone),
            Cell::Number(value, _) if self.has_large_amounts => grouped(&format!("{value:.0}")),
            Cell::Money(amount) if self.has_large_amounts => grouped(&amount.round().to_string()),
            Cell::Text(ref id) if self.name == "cause" => {
                id.parse().map_or(id.as_str(), |id| words::meaning(id)).into()
            }
            _ if self.is_number => grouped(&cell.for_people(zone)),
            _ => text::printable(&cell.for_people(zone)).into(),
        };
        let is_wrapped = text::width(&text) > MAX_UNWRAPPED_COLUMNS;
        HtmlCell { text, is_text: !self.is_number, is_wrapped, href: None, sort_value, note: None }
    }
}
