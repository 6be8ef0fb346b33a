//! The fields for the columns that finance has added to the mapping or to the awards.

use std::collections::BTreeSet;

use gpuacct_billing::other_cells::is_same_column;

use gpuacct_view::field::Shared;

use crate::output::{Field, field};

/// Names the fields of one table's columns. A column that is called like one of the command's own
/// fields gets a prefix, so that `reason` in the mapping is `mapping_reason`.
pub struct ColumnNames<'a, T> {
    pub own: &'a [Field<T>],
    pub prefix: &'static str,
}

impl<T> ColumnNames<'_, T> {
    fn is_own(&self, name: &str) -> bool {
        field::find(self.own, name).is_ok()
    }

    /// The columns that the names after `-o` stand for.
    pub fn asked_for<'a>(&self, typed: impl Iterator<Item = &'a str>) -> Vec<String> {
        let column = |typed: &str| {
            let lower = typed.trim_start_matches('+').to_lowercase();
            let unprefixed = lower.strip_prefix(self.prefix).filter(|rest| self.is_own(rest));
            unprefixed.unwrap_or(&lower).to_owned()
        };
        typed.filter(|name| !self.is_own(name)).map(column).collect()
    }

    /// A field for each column. `cell` gets a row and the column's name.
    pub fn fields<R: 'static>(
        &self,
        columns: BTreeSet<String>,
        cell: impl Fn(&R, &str) -> Option<String> + Clone + Shared,
    ) -> Vec<Field<R>> {
        let field = |column: String| {
            let prefix = if self.is_own(&column) { self.prefix } else { "" };
            // Fields are made once, and last as long as the command.
            let name: &str = format!("{prefix}{column}").leak();
            let cell = cell.clone();
            Field::new(name, name, move |row| cell(row, &column)).not_in_csv()
        };
        columns.into_iter().map(field).collect()
    }
}

/// Where `column` is among those that were asked for.
pub fn place_of(column: &str, asked: &[String]) -> Option<usize> {
    asked.iter().position(|it| is_same_column(it, column))
}
