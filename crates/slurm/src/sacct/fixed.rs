//! sacct's output without `-P`: columns of fixed width, in which a value that is too long is cut.

use std::ops::Range;

use gpuacct_units::text;

use super::fields;
use super::layout::Layout;
use super::row::Field;
use crate::state;

/// Where each column is in a line. sacct counts bytes, not characters.
pub struct Widths(Vec<Range<usize>>);

/// The cells of one line.
pub struct FixedCells {
    pub cells: Vec<String>,
    /// Why the row cannot be billed, if a value that a bill rests on is cut.
    pub cut: Option<String>,
}

impl Widths {
    /// Reads the line of dashes under the titles.
    pub fn of_rule(rule: &str) -> Option<Self> {
        if !rule.starts_with('-') || !rule.bytes().all(|byte| b"- ".contains(&byte)) {
            return None;
        }
        let mut columns = Vec::new();
        let mut start = 0;
        for dashes in rule.split(' ') {
            columns.extend(Some(start..start + dashes.len()).filter(|column| !column.is_empty()));
            start += dashes.len() + 1;
        }
        Some(Self(columns))
    }

    fn slices<'a>(&'a self, line: &'a [u8]) -> impl Iterator<Item = Slice<'a>> {
        self.0.iter().map(|column| {
            let within = |at: usize| at.min(line.len());
            let value = line[within(column.start)..within(column.end)].trim_ascii();
            Slice { value, is_full: value.len() == column.len() }
        })
    }

    /// The titles in a header. sacct cuts these without a mark.
    pub fn titles(&self, header: &[u8]) -> Vec<String> {
        let title = |slice: Slice| {
            let title = slice.text();
            fields::completed(&title).filter(|_| slice.is_full).map_or(title, Into::into)
        };
        self.slices(header).map(title).collect()
    }

    /// The cells of a row. A cell that is cut is left empty, so that no half of a value is stored.
    pub fn cells(&self, line: &[u8], layout: &Layout) -> Result<FixedCells, String> {
        let is_gap = |at: usize| line.get(at).is_none_or(|&byte| byte == b' ');
        let end = self.0.last().map_or(0, |column| column.end);
        if !self.0.iter().all(|column| is_gap(column.end)) || !(end..line.len()).all(is_gap) {
            return Err("its values are not under their titles; run sacct again with -P".into());
        }
        let mut row = FixedCells { cells: Vec::new(), cut: None };
        for (slice, column) in self.slices(line).zip(&layout.columns) {
            let value = slice.text();
            let Some(start) = value.strip_suffix('+').filter(|_| slice.is_full) else {
                row.cells.push(value);
                continue;
            };
            let state = state::completed(start).filter(|_| column.kind.field == Some(Field::State));
            if state.is_none() && column.kind.field.is_some_and(is_billed) {
                row.cut.get_or_insert(format!(
                    "sacct cut {} to `{}` to fit its fixed width; run it again with -P",
                    column.title,
                    text::fit(&value, 60)
                ));
            }
            row.cells.push(match column.kind.field {
                // What is left of an id still shows whether it is a step.
                Some(Field::JobId | Field::JobIdRaw | Field::State) => {
                    state.map_or(value, Into::into)
                }
                _ => String::new(),
            });
        }
        Ok(row)
    }
}

/// What a line has in one column.
struct Slice<'a> {
    value: &'a [u8],
    is_full: bool,
}

impl Slice<'_> {
    fn text(&self) -> String {
        let decoded = |_| gpuacct_units::decode::text(self.value);
        String::from_utf8(self.value.into()).unwrap_or_else(decoded)
    }
}

/// Whether a field can decide who pays, or how much.
fn is_billed(field: Field) -> bool {
    !matches!(field, Field::Name | Field::NodeList | Field::AdminComment | Field::Timelimit)
}
