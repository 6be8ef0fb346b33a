//! Names in which case does not count, such as those of accounts, partitions and clusters.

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
