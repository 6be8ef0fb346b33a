//! Splits a row of text into its columns. sacct escapes nothing, so a delimiter inside a job name
//! can be told only by which reading leaves sense in the other columns.

use std::cmp::Ordering;

use super::row::{Field, Row};
use gpuacct_units::text;

/// Bounds the search for a reading.
const MAX_STEPS: usize = 20_000;

const NAMES: [(&str, Field); 25] = [
    ("jobid", Field::JobId),
    ("jobidraw", Field::JobIdRaw),
    ("cluster", Field::Cluster),
    ("jobname", Field::Name),
    ("user", Field::User),
    ("uid", Field::Uid),
    ("account", Field::Account),
    ("partition", Field::Partition),
    ("qos", Field::Qos),
    ("wckey", Field::Wckey),
    ("state", Field::State),
    ("exitcode", Field::ExitCode),
    ("submit", Field::Submit),
    ("eligible", Field::Eligible),
    ("start", Field::Start),
    ("end", Field::End),
    ("elapsed", Field::Elapsed),
    ("elapsedraw", Field::ElapsedRaw),
    ("suspended", Field::Suspended),
    ("timelimit", Field::Timelimit),
    ("timelimitraw", Field::TimelimitRaw),
    ("restarts", Field::Restarts),
    ("nodelist", Field::NodeList),
    ("alloctres", Field::AllocTres),
    ("admincomment", Field::AdminComment),
];

/// The columns that can hold anything.
const FREE_TEXT: [&str; 13] = [
    "jobname",
    "comment",
    "admincomment",
    "systemcomment",
    "submitline",
    "workdir",
    "constraints",
    "extra",
    "container",
    "stdin",
    "stdout",
    "stderr",
    "licenses",
];

struct Column {
    title: String,
    field: Option<Field>,
    is_free: bool,
}

impl Column {
    fn fault(&self, value: &str) -> Option<&'static str> {
        match self.field {
            _ if self.is_free => None,
            _ if value.contains('\n') => Some("one line"),
            // After the last delimiter of `sacct -p`.
            None if self.title.is_empty() => (!value.trim().is_empty()).then_some("empty"),
            field => field?.fault(value.trim()),
        }
    }
}

pub struct Layout {
    columns: Vec<Column>,
    pub delimiter: String,
}

pub enum Split<'a> {
    Whole(Box<Row<'a>>),
    /// It stops inside this free-text column, and may go on on the next line.
    Unfinished(usize),
    Bad(String),
}

impl Layout {
    /// An error names the columns that are needed and missing.
    pub fn new(titles: &[&str], delimiter: &str) -> Result<Self, Vec<&'static str>> {
        let column = |title: &&str| {
            let name = title.trim().split('%').next().unwrap_or("").to_ascii_lowercase();
            let field = NAMES.iter().find(|(known, _)| *known == name).map(|(_, field)| *field);
            Column { title: title.trim().into(), field, is_free: FREE_TEXT.contains(&&*name) }
        };
        let columns: Vec<_> = titles.iter().map(column).collect();
        let needs: [(&str, &[Field]); 4] = [
            ("JobID", &[Field::JobId, Field::JobIdRaw]),
            ("Start", &[Field::Start]),
            ("End or Elapsed", &[Field::End, Field::Elapsed, Field::ElapsedRaw]),
            ("AllocTRES", &[Field::AllocTres]),
        ];
        let lacks = |any: &[Field]| {
            columns.iter().all(|column| column.field.is_none_or(|field| !any.contains(&field)))
        };
        let missing: Vec<_> =
            needs.into_iter().filter(|(_, any)| lacks(any)).map(|(name, _)| name).collect();
        if missing.is_empty() {
            Ok(Self { columns, delimiter: delimiter.into() })
        } else {
            Err(missing)
        }
    }

    /// Whether `line` can only be more of the last column of the row before it.
    pub fn continues_last_column(&self, line: &str) -> bool {
        let first = line.split(&self.delimiter).next().unwrap_or("");
        let could_start_row = self.columns[0].is_free
            || line.contains(&self.delimiter) && self.columns[0].fault(first).is_none();
        self.columns.last().is_some_and(|last| last.is_free)
            && !could_start_row
            && line.matches(&self.delimiter).count() < 3
    }

    pub fn split<'a>(&self, text: &'a str) -> Split<'a> {
        let mut starts = vec![0];
        starts.extend(
            text.match_indices(&self.delimiter).map(|(at, delimiter)| at + delimiter.len()),
        );
        starts.push(text.len() + self.delimiter.len());
        let mut search = Search {
            layout: self,
            text,
            starts: &starts,
            steps: 0,
            found: None,
            unfinished: None,
            is_ambiguous: false,
        };
        search.place(0, 0, Row::default());
        match search {
            Search { is_ambiguous: true, .. } | Search { steps: MAX_STEPS.., .. } => Split::Bad(
                "its text holds the delimiter, and can be read in several ways; use sacct --json"
                    .into(),
            ),
            Search { found: Some(row), .. } => Split::Whole(Box::new(row)),
            // With a cell for each column, it is a bad row and not half of one.
            Search { unfinished: Some(column), .. } if starts.len() != self.columns.len() + 1 => {
                Split::Unfinished(column)
            }
            _ => Split::Bad(self.fault(text)),
        }
    }

    /// Why `text` is not a row.
    pub fn fault(&self, text: &str) -> String {
        let values: Vec<_> = text.split(&self.delimiter).collect();
        let wrong = |(column, value): (&Column, &&str)| {
            Some(format!(
                "{} `{}` is not {}",
                column.title,
                text::fit(value, 40),
                column.fault(value)?
            ))
        };
        let fault = self
            .columns
            .iter()
            .zip(&values)
            .find_map(wrong)
            .filter(|_| values.len() == self.columns.len());
        fault.unwrap_or(format!(
            "it has {} fields, and should have {}",
            values.len(),
            self.columns.len()
        ))
    }
}

struct Search<'a, 's> {
    layout: &'s Layout,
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

    /// Tries every way to fill the columns from `column` on with the cells from `cell` on.
    fn place(&mut self, mut column: usize, mut cell: usize, mut row: Row<'a>) {
        let (columns, count) = (&self.layout.columns, self.starts.len() - 1);
        while column < columns.len() && cell < count && self.steps < MAX_STEPS {
            self.steps += 1;
            let Column { field, is_free, .. } = columns[column];
            let mut set = |value| field.into_iter().for_each(|field| row.0[field as usize] = value);
            if !is_free && columns[column].fault(self.cells(cell, cell)).is_some() {
                return;
            }
            if !is_free {
                set(self.cells(cell, cell).trim());
                (column, cell) = (column + 1, cell + 1);
                continue;
            }
            // It can take only the cells that the later columns leave over.
            for last in cell..=(count + column).saturating_sub(columns.len()).max(cell) {
                field.into_iter().for_each(|field| row.0[field as usize] = self.cells(cell, last));
                // A row with a cell for each column is read as it stands, if it can be.
                if self.found.is_some() && count == columns.len() {
                    return;
                }
                self.place(column + 1, last + 1, row);
            }
            if column + 1 < columns.len() {
                self.unfinished = self.unfinished.max(Some(column));
            }
            return;
        }
        if column == columns.len() && cell == count {
            let unnamed = |mut row: Row<'a>| {
                row.0[Field::Name as usize] = "";
                row.0[Field::AdminComment as usize] = "";
                row
            };
            match self.found.map(|found| (row.oddities().cmp(&found.oddities()), found)) {
                None | Some((Ordering::Less, _)) => {
                    (self.found, self.is_ambiguous) = (Some(row), false)
                }
                Some((Ordering::Equal, found)) => {
                    self.is_ambiguous |= unnamed(found) != unnamed(row)
                }
                Some((Ordering::Greater, _)) => {}
            }
        }
    }
}
