//! The named fields that a kind of row has, and choosing and sorting by them.

use std::cmp::Ordering;
use std::rc::Rc;

use anyhow::Result;
use serde_json::Value;

use super::Cell;
use crate::UsageError;

#[derive(Clone)]
pub struct Field<T> {
    /// In JSON, CSV, `-o` and `--sort`.
    pub name: &'static str,
    /// In tables.
    pub title: &'static str,
    /// Whether JSON and CSV have it without being asked.
    pub is_usual: bool,
    pub is_nested: bool,
    get: Rc<dyn Fn(&T) -> Cell>,
}

impl<T: 'static> Field<T> {
    pub fn new<C: Into<Cell>>(
        name: &'static str,
        title: &'static str,
        get: impl Fn(&T) -> C + 'static,
    ) -> Self {
        Self {
            name,
            title,
            is_usual: true,
            is_nested: false,
            get: Rc::new(move |row| get(row).into()),
        }
    }

    pub fn nested(name: &'static str, get: impl Fn(&T) -> Value + 'static) -> Self {
        Self { is_nested: true, ..Self::new(name, name, move |row| Cell::Nested(get(row))) }
    }

    /// For a field that repeats another in friendlier units.
    pub fn on_request(self) -> Self {
        Self { is_usual: false, ..self }
    }

    /// The same field, of a row that may hold a `T`.
    pub fn within<Row>(self, part: impl Fn(&Row) -> Option<&T> + 'static) -> Field<Row> {
        let Self { name, title, is_usual, is_nested, get } = self;
        let get = Rc::new(move |row: &Row| part(row).map_or(Cell::Unknown, &*get));
        Field { name, title, is_usual, is_nested, get }
    }
}

impl<T> Field<T> {
    pub fn of(&self, row: &T) -> Cell {
        (self.get)(row)
    }
}

/// By name or title, in any case and with any punctuation, so that sacct's `JobID` works.
pub fn find<'a, T>(fields: &'a [Field<T>], typed: &str) -> Result<&'a Field<T>> {
    let plain = |text: &str| text.replace(|c: char| !c.is_alphanumeric(), "").to_lowercase();
    let by = |label: fn(&Field<T>) -> &str| {
        fields.iter().find(|field| plain(label(field)) == plain(typed))
    };
    by(|field| field.name).or_else(|| by(|field| field.title)).ok_or_else(|| {
        let names: Vec<_> = fields.iter().map(|field| field.name).collect();
        UsageError(format!("there is no field `{typed}`; the fields are {}", names.join(", ")))
            .into()
    })
}

/// The usual fields of a row, as a JSON object.
pub fn object<T>(fields: &[Field<T>], row: &T) -> Value {
    let usual = fields.iter().filter(|field| field.is_usual);
    usual.map(|field| (field.name, field.of(row).into_json())).collect()
}

/// Quantities go largest first and the rest smallest first, unless a key starts with `+` or `-`.
/// Unknown values go last.
pub fn sort<T>(rows: &mut [T], fields: &[Field<T>], keys: &[String]) -> Result<()> {
    for key in keys.iter().rev() {
        let field = find(fields, key)?;
        rows.sort_by(|a, b| match (field.of(a), field.of(b)) {
            (Cell::Unknown, Cell::Unknown) => Ordering::Equal,
            (Cell::Unknown, _) => Ordering::Greater,
            (_, Cell::Unknown) => Ordering::Less,
            (a, b) if key.starts_with('-') || a.is_quantity() && !key.starts_with('+') => {
                b.compare(&a)
            }
            (a, b) => a.compare(&b),
        });
    }
    Ok(())
}
