//! Splits a row of `sacct -P` into its columns. sacct escapes nothing, so a delimiter inside a job
//! name can be told only by which reading leaves sense in the other columns.

use std::cmp::Ordering;

use super::layout::Layout;
use super::row::{Field, Row};

/// Bounds the search for a reading of one text.
const MAX_STEPS: usize = 40_000;
/// Bounds all the searches for one row, since there is another each time that it gains a line.
const MAX_STEPS_PER_ROW: usize = 1_000_000;
/// Looking at this much text counts as one more step.
const STEP_BYTES: usize = 256;

pub enum Split<'a> {
    Whole(Box<Row<'a>>),
    /// It stops inside this free-text column, and may go on on the next line.
    Unfinished(usize),
    Bad(String),
}

/// Whether `line` can only be more of the last column of the row before it.
pub fn continues_last_column(layout: &Layout, line: &str) -> bool {
    let could_start_row = || {
        let first = &layout.columns[0];
        first.kind.is_free
            || line
                .split_once(&layout.delimiter)
                .is_some_and(|(cell, _)| first.fault(cell).is_none())
    };
    layout.columns.last().is_some_and(|last| last.kind.is_free)
        && !could_start_row()
        && line.matches(&layout.delimiter).count() < 3
}

/// Finds the one reading of `text`. `row_steps` counts the work that its row has taken so far.
pub fn split<'a>(layout: &Layout, text: &'a str, row_steps: &mut usize) -> Split<'a> {
    let mut starts = Vec::with_capacity(layout.columns.len() + 1);
    starts.push(0);
    let delimiters = memchr::memmem::find_iter(text.as_bytes(), &layout.delimiter);
    starts.extend(delimiters.map(|at| at + layout.delimiter.len()));
    starts.push(text.len() + layout.delimiter.len());
    let mut search = Search {
        layout,
        last_free: layout.columns.iter().rposition(|column| column.kind.is_free),
        text,
        starts: &starts,
        steps: 0,
        found: None,
        unfinished: None,
        is_ambiguous: false,
    };
    search.place(0, 0, Row::default());
    *row_steps += search.steps + text.len() / STEP_BYTES + starts.len() / 2;
    if search.is_ambiguous || search.steps >= MAX_STEPS || *row_steps >= MAX_STEPS_PER_ROW {
        return Split::Bad(
            "its text holds the delimiter, and can be read in several ways; use sacct --json"
                .into(),
        );
    }
    match search {
        Search { found: Some(row), .. } => Split::Whole(Box::new(row)),
        // One line with a cell for each column is a bad row, and not half of one.
        Search { unfinished: Some(column), .. }
            if starts.len() != layout.columns.len() + 1 || text.contains('\n') =>
        {
            Split::Unfinished(column)
        }
        _ => Split::Bad(layout.fault(text)),
    }
}

struct Search<'a, 's> {
    layout: &'s Layout,
    /// The last column of free text.
    last_free: Option<usize>,
    text: &'a str,
    /// Of each cell, and of one more.
    starts: &'s [usize],
    steps: usize,
    found: Option<Row<'a>>,
    unfinished: Option<usize>,
    is_ambiguous: bool,
}

impl<'a> Search<'a, '_> {
    fn cells(&self, first: usize, last: usize) -> &'a str {
        &self.text[self.starts[first]..self.starts[last + 1] - self.layout.delimiter.len()]
    }

    /// Tries every way to fill the columns from `at` on with the cells from `cell` on.
    fn place(&mut self, mut at: usize, mut cell: usize, mut row: Row<'a>) {
        let columns = &self.layout.columns;
        let count = self.starts.len() - 1;
        while at < columns.len() && cell < count {
            let column = &columns[at];
            if column.kind.is_free {
                return self.place_free(at, cell, row);
            }
            let text = self.cells(cell, cell);
            self.steps += 1 + text.len() / STEP_BYTES;
            if column.fault(text).is_some() {
                return;
            }
            if let Some(field) = column.kind.field {
                row.set(field, column.value(text));
            }
            at += 1;
            cell += 1;
        }
        if at == columns.len() && cell == count {
            self.consider(row);
        }
    }

    /// Tries every length for the free text in column `at`, which begins with `cell`.
    fn place_free(&mut self, at: usize, cell: usize, mut row: Row<'a>) {
        let columns = &self.layout.columns;
        let count = self.starts.len() - 1;
        // It can take only the cells that the later columns leave over, and the last must take all.
        let longest = (count + at).saturating_sub(columns.len()).max(cell);
        let shortest = if Some(at) == self.last_free { longest } else { cell };
        for last in shortest..=longest {
            self.steps += 1;
            if self.steps >= MAX_STEPS {
                return;
            }
            if let Some(field) = columns[at].kind.field {
                row.set(field, self.cells(cell, last));
            }
            self.place(at + 1, last + 1, row);
        }
        if at + 1 < columns.len() {
            self.unfinished = self.unfinished.max(Some(at));
        }
    }

    /// Keeps a reading if it is the likeliest so far.
    fn consider(&mut self, row: Row<'a>) {
        let Some(found) = self.found else {
            self.found = Some(row);
            return;
        };
        let unnamed = |mut row: Row<'a>| {
            row.set(Field::Name, "");
            row.set(Field::AdminComment, "");
            row
        };
        self.steps += (unnamed(row).text_bytes() + unnamed(found).text_bytes()) / STEP_BYTES;
        match row.oddities().cmp(&found.oddities()) {
            Ordering::Less => {
                self.found = Some(row);
                self.is_ambiguous = false;
            }
            Ordering::Equal => self.is_ambiguous |= unnamed(found) != unnamed(row),
            Ordering::Greater => {}
        }
    }
}
