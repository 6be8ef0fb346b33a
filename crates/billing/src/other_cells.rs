//! The cells of finance's tables that gpuacct does not act on, such as a grant's number.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A row's filled cells in such columns, by the column's name. Every job of a payer has them, so
/// they are one shared text, in which a zero byte ends each name and each value.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct OtherCells(Arc<str>);

impl OtherCells {
    pub(crate) fn new(cells: BTreeMap<&str, impl AsRef<str>>) -> Self {
        let parts = cells.iter().flat_map(|(name, value)| [name, "\0", value.as_ref(), "\0"]);
        if cells.is_empty() { Self::default() } else { Self(String::from_iter(parts).into()) }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.0.len()
    }

    /// Each column's name, with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        let mut parts = self.0.split('\0');
        std::iter::from_fn(move || Some((parts.next()?, parts.next()?)))
    }

    /// The value in a column, whose name can have any case and punctuation.
    pub fn get(&self, column: &str) -> Option<&str> {
        self.iter().find(|(name, _)| is_same_column(name, column)).map(|(_, value)| value)
    }
}

/// The letters and digits of a column's title or name, in lower case.
pub(crate) fn letters(title: &str) -> impl Iterator<Item = char> {
    title.chars().flat_map(char::to_lowercase).filter(|c| c.is_alphanumeric())
}

/// Whether two texts name one column, as `Cost Centre` and `cost_centre` do.
pub fn is_same_column(a: &str, b: &str) -> bool {
    letters(a).eq(letters(b))
}

impl Serialize for OtherCells {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for OtherCells {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let cells = BTreeMap::<String, String>::deserialize(input)?;
        Ok(Self::new(cells.iter().map(|(name, value)| (&**name, value)).collect()))
    }
}
