//! The named fields that a kind of row has, and choosing and sorting by them.

use std::sync::Arc;

use foldhash::HashMap;
use gpuacct_units::order::arrange;
use serde_json::Value;

use crate::cell::Cell;
use crate::coverage::Gap;

/// What a field's functions must be, so that several threads can print rows.
pub trait Shared: Send + Sync + 'static {}
impl<T: Send + Sync + 'static> Shared for T {}

/// One column of a report whose rows are `T`: its names, and how to get its value.
#[derive(Clone)]
pub struct Field<T> {
    /// The name in JSON, CSV, `-o` and `--sort`.
    pub name: &'static str,
    /// The heading in tables. `-o` and `--sort` accept it too.
    pub title: &'static str,
    /// Whether JSON and CSV print the field when `-o` does not name it.
    pub is_default: bool,
    /// Whether the value is a list or an object.
    pub is_nested: bool,
    /// Whether CSV prints it when `-o` does not name it, if it is a default field at all.
    is_in_csv: bool,
    /// Turns the items of a nested field into text. Without it, only JSON can show the field.
    in_words: Option<fn(&[Value]) -> String>,
    /// Why the field has no value in any row, if the site's config shows that.
    pub why_empty: Option<&'static str>,
    /// What a table says under its rows, so that the figure is not taken for another.
    pub caption: Option<&'static str>,
    /// What a report says if the field is unknown in any row.
    pub if_unknown: Option<&'static str>,
    get: Arc<dyn Fn(&T) -> Cell + Send + Sync>,
}

impl<T: 'static> Field<T> {
    pub fn new<C: Into<Cell>>(
        name: &'static str,
        title: &'static str,
        get: impl Fn(&T) -> C + Shared,
    ) -> Self {
        Self {
            name,
            title,
            is_default: true,
            is_nested: false,
            is_in_csv: true,
            in_words: None,
            why_empty: None,
            caption: None,
            if_unknown: None,
            get: Arc::new(move |row| get(row).into()),
        }
    }

    /// A field whose value is a list or an object.
    pub fn nested(name: &'static str, get: impl Fn(&T) -> Value + Shared) -> Self {
        let field = Self::new(name, name, move |row| Cell::Nested(get(row)));
        Self { is_nested: true, ..field.not_in_csv() }
    }

    /// Gives a nested field a text for tables and CSV, such as the ids of its items.
    pub fn in_words(self, words: fn(&[Value]) -> String) -> Self {
        Self { in_words: Some(words), ..self }
    }

    /// Leaves the field out of CSV unless `-o` names it. Scripts count CSV's columns, so every field
    /// that is added to a command needs this.
    pub fn not_in_csv(self) -> Self {
        Self { is_in_csv: false, ..self }
    }

    /// Gives the reason why the field is empty unless `is_configured`, for a user who names it.
    pub fn needs(self, is_configured: bool, why_empty: &'static str) -> Self {
        Self { why_empty: (!is_configured).then_some(why_empty), ..self }
    }

    /// Leaves the field out of JSON and CSV unless `-o` names it. This suits a field that repeats
    /// another in friendlier units.
    pub fn on_request(self) -> Self {
        Self { is_default: false, ..self }
    }

    /// Makes each cell carry how much of its row's GPU time it covers. Every figure that rests on a
    /// measurement needs this.
    pub fn covering(self, gap: impl Fn(&T) -> Option<Gap> + Shared) -> Self {
        self.through(move |row, get| gap(row).into_iter().fold(get(row), Cell::covering))
    }

    pub fn with_caption(self, caption: Option<&'static str>) -> Self {
        Self { caption, ..self }
    }

    pub fn explaining_unknown(self, if_unknown: Option<&'static str>) -> Self {
        Self { if_unknown, ..self }
    }

    /// Turns this into a field of a larger row, which may hold a `T`.
    pub fn within<Outer>(self, part: impl Fn(&Outer) -> Option<&T> + Shared) -> Field<Outer> {
        self.through(move |row, get| part(row).map_or(Cell::Unknown, get))
    }

    /// Turns this into a field of another kind of row, from which a `T` can be made.
    pub fn derived<Outer>(self, make: impl Fn(&Outer) -> T + Shared) -> Field<Outer> {
        self.through(move |row, get| get(&make(row)))
    }

    fn through<Outer>(
        self,
        cell: impl Fn(&Outer, &dyn Fn(&T) -> Cell) -> Cell + Shared,
    ) -> Field<Outer> {
        let get = self.get;
        Field {
            name: self.name,
            title: self.title,
            is_default: self.is_default,
            is_nested: self.is_nested,
            is_in_csv: self.is_in_csv,
            in_words: self.in_words,
            why_empty: self.why_empty,
            caption: self.caption,
            if_unknown: self.if_unknown,
            get: Arc::new(move |row| cell(row, &*get)),
        }
    }
}

impl<T> Field<T> {
    /// The field's value in `row`.
    pub fn of(&self, row: &T) -> Cell {
        (self.get)(row)
    }

    /// Whether CSV prints the field when `-o` does not name it.
    pub fn is_default_in_csv(&self) -> bool {
        self.is_default && self.is_in_csv
    }

    /// Whether only JSON can show the field.
    pub fn needs_json(&self) -> bool {
        self.is_nested && self.in_words.is_none()
    }

    /// One of the field's cells as a table or CSV shows it, which is with a list as text.
    pub fn flatten(&self, cell: Cell) -> Cell {
        match (&cell, self.in_words) {
            (Cell::Nested(Value::Array(items)), Some(words)) => words(items).into(),
            _ => cell,
        }
    }
}

/// Joins one member of each of some JSON objects with commas.
pub fn members(items: &[Value], name: &str) -> String {
    Vec::from_iter(items.iter().filter_map(|item| item[name].as_str())).join(",")
}

/// A name that no field has.
#[derive(Debug, thiserror::Error)]
#[error("there is no field `{typed}`; the fields are {known}")]
pub struct UnknownField {
    typed: String,
    known: String,
}

/// Finds a field by its name or title. Case and punctuation are ignored, so that sacct's `JobID`
/// works.
pub fn find<'a, T>(fields: &'a [Field<T>], typed: &str) -> Result<&'a Field<T>, UnknownField> {
    let plain = |text: &str| text.replace(|c: char| !c.is_alphanumeric(), "").to_lowercase();
    let matches = |label: &str| plain(label) == plain(typed);
    let by_name = fields.iter().find(|field| matches(field.name));
    let by_title = || fields.iter().find(|field| matches(field.title));
    by_name.or_else(by_title).ok_or_else(|| {
        let names: Vec<_> = fields.iter().map(|field| field.name).collect();
        UnknownField { typed: typed.trim_start_matches(['+', '-']).into(), known: names.join(", ") }
    })
}

/// A cell, with the name of its field.
pub struct NamedCell {
    pub name: &'static str,
    pub cell: Cell,
}

/// The value of each of `fields` in `row`.
pub fn cells<T>(fields: &[Field<T>], row: &T) -> Vec<NamedCell> {
    fields.iter().map(|field| NamedCell { name: field.name, cell: field.of(row) }).collect()
}

/// The default fields of a row, as a JSON object.
pub fn object<T>(fields: &[Field<T>], row: &T) -> Value {
    let printed = fields.iter().filter(|field| field.is_default);
    printed.map(|field| (field.name, field.of(row).into_json())).collect()
}

pub fn is_descending(typed: &str, is_quantity: bool) -> bool {
    typed.starts_with('-') || is_quantity && !typed.starts_with('+')
}

/// Sorts rows by the named fields. Quantities go largest first and other values smallest first,
/// unless a name starts with `+` (ascending) or `-` (descending). Unknown values go last.
pub fn sort<T>(rows: &mut [T], fields: &[Field<T>], names: &[String]) -> Result<(), UnknownField> {
    order(rows, fields, names).map(|order| arrange(rows, order))
}

/// The positions of the rows, in the order that [`sort`] would give them.
pub fn order<T>(
    rows: &[T],
    fields: &[Field<T>],
    names: &[String],
) -> Result<Vec<usize>, UnknownField> {
    let mut order = Vec::from_iter(0..rows.len());
    for name in names.iter().rev() {
        let field = find(fields, name)?;
        let (ranks, is_quantity) = ranks(rows.iter().map(|row| field.of(row)));
        let flip = if is_descending(name, is_quantity) { u64::MAX } else { 0 };
        let key = |&row: &usize| ranks[row].map_or(u64::MAX, |rank| rank ^ flip);
        let mut keyed = Vec::from_iter(order.iter().map(|row| (key(row), *row)));
        keyed.sort_by_key(|(key, _)| *key);
        order = keyed.into_iter().map(|(_, row)| row).collect();
    }
    Ok(order)
}

/// Numbers that are in the order of a column's cells, which are far slower to compare, and whether the
/// cells are quantities. No rank is zero or the greatest number.
fn ranks(cells: impl Iterator<Item = Cell>) -> (Vec<Option<u64>>, bool) {
    let (mut ranks, mut is_quantity) = (Vec::with_capacity(cells.size_hint().0), false);
    // Other cells than numbers are sorted among themselves, and each text only once.
    let (mut others, mut places) = (Vec::new(), Vec::new());
    let mut texts = HashMap::default();
    for cell in cells {
        is_quantity |= cell.is_quantity();
        ranks.push(match cell.figure() {
            Cell::Unknown => None,
            Cell::Number(value, _) | Cell::Work(value, _) => {
                let bits = value.to_bits();
                Some(if value.is_sign_negative() { !bits } else { bits | 1 << 63 })
            }
            other => {
                let place = match other {
                    Cell::Text(words) => *texts.entry(words.clone()).or_insert(others.len()),
                    _ => others.len(),
                };
                places.push((ranks.len(), place));
                others.extend((place == others.len()).then_some(cell));
                None
            }
        });
    }
    let mut sorted = Vec::from_iter(0..others.len());
    sorted.sort_by(|&a, &b| others[a].compare(&others[b]));
    let mut rank_of = vec![0; others.len()];
    for (alike, rank) in sorted.chunk_by(|&a, &b| others[a].compare(&others[b]).is_eq()).zip(1..) {
        alike.iter().for_each(|&place| rank_of[place] = rank);
    }
    places.into_iter().for_each(|(row, place)| ranks[row] = Some(rank_of[place]));
    (ranks, is_quantity)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Unit;

    #[test]
    fn rows_are_sorted_by_each_name_in_turn_with_the_unknown_last() {
        type Row = (&'static str, Option<u32>);
        let fields = [
            Field::new("id", "ID", |row: &Row| row.0),
            Field::new("size", "Size", |row: &Row| Unit::Integer.of_integer(row.1)),
        ];
        let mut rows =
            [("10", Some(1)), ("2", None), ("9_1", Some(5)), ("9", Some(1)), ("1", Some(0))];
        sort(&mut rows, &fields, &["size".into(), "id".into()]).unwrap();
        assert_eq!(rows.map(|row| row.0), ["9_1", "9", "10", "1", "2"]);
        sort(&mut rows, &fields, &["-id".into()]).unwrap();
        assert_eq!(rows.map(|row| row.0), ["10", "9_1", "9", "2", "1"]);
    }
}
