//! The columns of a dump, and what each may hold.

use gpuacct_units::text;

use super::fields::{self, Kind};
use super::quoted::inside_quotes;
use super::row::{Field, Row};

pub struct Column {
    pub title: String,
    pub kind: Kind,
    /// Whether it only comes of a delimiter at the end of the line, as with `sacct -p`.
    is_trailing: bool,
}

impl Column {
    /// The value in a cell. Only free text keeps the spaces and quotes around it.
    pub fn value<'a>(&self, cell: &'a str) -> &'a str {
        if self.kind.is_free {
            return cell;
        }
        let cell = cell.trim();
        inside_quotes(cell).unwrap_or(cell)
    }

    /// What the cell should have been, if it is not.
    pub fn fault(&self, cell: &str) -> Option<&'static str> {
        match self.kind.field {
            _ if self.kind.is_free => None,
            _ if cell.contains('\n') => Some("one line"),
            None if self.is_trailing => (!self.value(cell).is_empty()).then_some("empty"),
            field => field?.fault(self.value(cell)),
        }
    }

    fn describe_fault(&self, cell: &str) -> Option<String> {
        let expected = self.fault(cell)?;
        let title = if self.is_trailing { "the extra field" } else { &self.title };
        Some(format!("{title} `{}` is not {expected}", text::fit(cell, 40)))
    }
}

pub struct Layout {
    pub columns: Vec<Column>,
    pub delimiter: String,
}

impl Layout {
    /// An error names the columns that are needed and missing.
    pub fn new(titles: &[&str], delimiter: &str) -> Result<Self, Vec<&'static str>> {
        let titles: Vec<_> = titles.iter().map(|title| title.trim().trim_matches('"')).collect();
        let last_named = titles.iter().rposition(|title| !title.is_empty());
        let column = |(at, &title): (usize, &&str)| Column {
            title: title.into(),
            kind: fields::kind(title).unwrap_or_default(),
            is_trailing: Some(at) > last_named,
        };
        let layout = Self {
            columns: titles.iter().enumerate().map(column).collect(),
            delimiter: delimiter.into(),
        };
        let needs: [(&str, &[Field]); 4] = [
            ("JobID", &[Field::JobId, Field::JobIdRaw]),
            ("Start", &[Field::Start]),
            ("End or Elapsed", &[Field::End, Field::Elapsed, Field::ElapsedRaw]),
            ("AllocTRES", &[Field::AllocTres, Field::AllocGres]),
        ];
        let lacks = |any: &[Field]| !any.iter().any(|&field| layout.has(field));
        let missing: Vec<_> =
            needs.into_iter().filter(|(_, any)| lacks(any)).map(|(name, _)| name).collect();
        if missing.is_empty() { Ok(layout) } else { Err(missing) }
    }

    pub fn has(&self, field: Field) -> bool {
        self.columns.iter().any(|column| column.kind.field == Some(field))
    }

    /// The header, as sacct would print it.
    pub fn titles(&self) -> String {
        Vec::from_iter(self.columns.iter().map(|column| &*column.title)).join(&self.delimiter)
    }

    /// The row that has these cells, one for each column, or why there is none.
    pub fn row<'a>(&self, cells: &'a [impl AsRef<str>]) -> Result<Row<'a>, String> {
        if cells.len() != self.columns.len() {
            return Err(self.miscount(cells.len()));
        }
        let mut row = Row::default();
        for (column, cell) in self.columns.iter().zip(cells) {
            let Some(field) = column.kind.field else { continue };
            if let Some(why) = column.describe_fault(cell.as_ref()) {
                return Err(why);
            }
            row.set(field, column.value(cell.as_ref()));
        }
        match self.columns.iter().zip(cells).rfind(|(column, _)| column.is_trailing) {
            Some((column, cell)) => column.describe_fault(cell.as_ref()).map_or(Ok(row), Err),
            None => Ok(row),
        }
    }

    /// Why `text`, split at each delimiter, is not a row.
    pub fn fault(&self, text: &str) -> String {
        let count = text.split(&self.delimiter).count();
        let mut cells = self.columns.iter().zip(text.split(&self.delimiter));
        let fault = cells.find_map(|(column, cell)| column.describe_fault(cell));
        fault.filter(|_| count == self.columns.len()).unwrap_or_else(|| self.miscount(count))
    }

    fn miscount(&self, count: usize) -> String {
        let hint = match count {
            1 => "; is the delimiter right, and did sacct run with -P?",
            _ if self.delimiter == "," && count > self.columns.len() => {
                "; commas inside values need quotes, so run sacct with -P and no --delimiter"
            }
            _ => "",
        };
        format!(
            "it has {}, and should have {}{hint}",
            text::count(count, "field"),
            self.columns.len()
        )
    }
}
