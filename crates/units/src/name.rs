//! Names in which case does not count, such as those of accounts, partitions and clusters.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Deref;

use serde::{Deserialize, Serialize};

/// A name that ignores case, in any alphabet. It is kept, stored and shown in lower case.
///
/// Use it as the key of a map, and [`Name::is`] or [`Name::same`] to compare with plain text.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "String")]
pub struct Name(String);

impl Name {
    pub fn new(text: &str) -> Self {
        Self(text.to_lowercase())
    }

    /// Whether `text` is a spelling of this name.
    pub fn is(&self, text: &str) -> bool {
        Self::same(self, text)
    }

    /// Whether two texts are spellings of one name.
    pub fn same(a: &str, b: &str) -> bool {
        if a.is_ascii() && b.is_ascii() {
            return a.eq_ignore_ascii_case(b);
        }
        Self::new(a) == Self::new(b)
    }
}

impl From<&str> for Name {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

impl From<String> for Name {
    fn from(text: String) -> Self {
        Self::new(&text)
    }
}

impl From<Name> for String {
    fn from(name: Name) -> Self {
        name.0
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// The names that an entry of the config selects: one, a list, or several with commas as in Slurm's
/// own files. It is never empty.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "OneOrSeveral")]
pub struct Selector(BTreeSet<Name>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "write a name in quotes, or a list of names")]
enum OneOrSeveral {
    One(String),
    Several(Vec<String>),
}

impl TryFrom<OneOrSeveral> for Selector {
    type Error = &'static str;

    fn try_from(written: OneOrSeveral) -> Result<Self, Self::Error> {
        let items = match written {
            OneOrSeveral::One(item) => vec![item],
            OneOrSeveral::Several(items) => items,
        };
        let names = items.iter().flat_map(|item| item.split(','));
        let names = BTreeSet::from_iter(names.map(|name| Name::new(name.trim())));
        if names.is_empty() || names.contains(&Name::default()) {
            return Err(r#"a name is missing; write one, or a list such as ["gpu", "debug"]"#);
        }
        Ok(Self(names))
    }
}

impl Selector {
    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.0.iter()
    }

    /// Each name of a selector. Without one there is a single none, which stands for any name.
    pub fn choices(selector: &Option<Self>) -> Vec<Option<Name>> {
        selector.as_ref().map_or(vec![None], |it| it.0.iter().cloned().map(Some).collect())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn case_does_not_count_in_any_alphabet_but_accents_do() {
        for (a, b) in
            [("Lab", "lAB"), ("Økonomi", "øKONOMI"), ("ФИЗИКА", "физика"), ("ΟΔΟΣ", "οδος")]
        {
            assert!(Name::same(a, b) && Name::new(a) == Name::new(b), "{a}");
        }
        assert!(!Name::same("økonomi", "okonomi"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_name_is_the_text_that_it_was_made_from(text: String) {
            prop_assert!(Name::new(&text).is(&text));
        }
    }
}
