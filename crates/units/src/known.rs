//! Holds a name that someone has written against the names that are known. One that matches nothing
//! selects nothing, so it is a mistake.

use std::collections::{BTreeSet, HashSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::name::Name;
use crate::text;

/// What a name is of. The database stores the numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A user's name or uid.
    User = 1,
    Account = 2,
    Partition = 3,
    Qos = 4,
    Cluster = 5,
    Wckey = 6,
    GpuType = 7,
    Node = 8,
    Tres = 9,
    Class = 10,
    Project = 11,
    JobName = 12,
    Program = 13,
    Card = 14,
}

impl Kind {
    pub fn noun(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Account => "account",
            Self::Partition => "partition",
            Self::Qos => "QOS",
            Self::Cluster => "cluster",
            Self::Wckey => "wckey",
            Self::GpuType => "GPU type",
            Self::Node => "node",
            Self::Tres => "TRES",
            Self::Class => "class",
            Self::Project => "project",
            Self::JobName => "job name",
            Self::Program => "program",
            Self::Card => "card",
        }
    }
}

/// A name, and where it is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mention<'a> {
    pub kind: Kind,
    pub name: &'a str,
    /// As the subject of a sentence, such as `the rate` or `-A`.
    pub place: &'a str,
    pub line: Option<usize>,
}

impl<'a> Mention<'a> {
    pub fn new(kind: Kind, name: &'a str, place: &'a str) -> Self {
        Self { kind, name, place, line: None }
    }

    pub fn on_line(self, line: usize) -> Self {
        Self { line: Some(line), ..self }
    }

    /// The sentence for a name that matches nothing. `why` follows the word "which".
    pub fn mistake(&self, why: &str, nearest: Option<&str>) -> String {
        let hint = nearest.map(|name| format!(" (did you mean `{}`?)", text::fit(name, 60)));
        format!("{self}, which {why}{}", hint.unwrap_or_default())
    }
}

impl fmt::Display for Mention<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map(|line| format!(" on line {line}")).unwrap_or_default();
        let name = text::fit(self.name, 60);
        write!(f, "{}{line} names the {} `{name}`", self.place, self.kind.noun())
    }
}

/// The names of one kind that some source has.
#[derive(Clone, Debug, Default)]
pub struct Known {
    spellings: BTreeSet<String>,
    in_any_case: HashSet<Name>,
}

impl Known {
    pub fn add(&mut self, name: &str) {
        if !name.is_empty() && !self.spellings.contains(name) {
            self.in_any_case.insert(Name::new(name));
            self.spellings.insert(name.into());
        }
    }

    /// Whether it has the name, in any case.
    pub fn has(&self, name: &str) -> bool {
        self.in_any_case.contains(&Name::new(name))
    }

    pub fn has_spelling(&self, name: &str) -> bool {
        self.spellings.contains(name)
    }

    pub fn is_empty(&self) -> bool {
        self.spellings.is_empty()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.spellings.iter().map(String::as_str)
    }
}

impl<T: AsRef<str>> Extend<T> for Known {
    fn extend<I: IntoIterator<Item = T>>(&mut self, names: I) {
        names.into_iter().for_each(|name| self.add(name.as_ref()));
    }
}

impl<T: AsRef<str>> FromIterator<T> for Known {
    fn from_iter<I: IntoIterator<Item = T>>(names: I) -> Self {
        let mut known = Self::default();
        known.extend(names);
        known
    }
}

/// Longer names are not compared, since that takes quadratic time.
const MAX_COMPARED_BYTES: usize = 200;

/// The known name that was most likely meant: one that is a few slips away, or else one that
/// `typed` is a part of, as `h100` is of `nvidia_h100_80gb`. Case does not count.
pub fn nearest<'a>(typed: &str, known: impl Iterator<Item = &'a str> + Clone) -> Option<&'a str> {
    let known = known.filter(|name| name.len().max(typed.len()) <= MAX_COMPARED_BYTES);
    let typed = typed.to_lowercase();
    let length = typed.chars().count();
    let most_slips = length.div_ceil(3);
    let slips = |name: &str| strsim::osa_distance(&typed, &name.to_lowercase());
    let of_like_length =
        known.clone().filter(|name| name.chars().count().abs_diff(length) <= most_slips);
    let slipped = of_like_length.map(|name| (slips(name), name)).min();
    let longer = known.filter(|name| length >= 3 && name.to_lowercase().contains(&typed));
    let longer = longer.min_by_key(|name| name.len());
    // `a100` is one slip from `h100`, but is hardly what was meant if an `nvidia_h100` is known.
    let slipped = slipped.filter(|&(slips, _)| slips <= most_slips);
    match slipped {
        Some((0, same)) => Some(same),
        _ => longer.or(slipped.map(|(_, name)| name)),
    }
}

/// Whether one name is most likely a misspelling of the other, and not a name beside it, as
/// `internal` is beside `external`, and `tier1` beside `tier2`.
pub fn is_misspelling(a: &str, b: &str) -> bool {
    let [a, b] = [a, b].map(str::to_lowercase);
    let without_digits = |name: &str| name.replace(|c: char| c.is_ascii_digit(), "");
    let is_long = a.chars().count().min(b.chars().count()) >= 6;
    let most_slips = if is_long && a.chars().next() == b.chars().next() { 2 } else { 1 };
    a.len().max(b.len()) <= MAX_COMPARED_BYTES
        && without_digits(&a) != without_digits(&b)
        && strsim::osa_distance(&a, &b) <= most_slips
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_name_is_a_slip_away_or_holds_the_typed_one() {
        let known = ["a100", "nvidia_h100_80gb", "Physics", "Climate models", "al"];
        let meant = |typed| nearest(typed, known.into_iter());
        assert_eq!(meant("phisics"), Some("Physics"));
        assert_eq!(meant("h100"), Some("nvidia_h100_80gb"));
        assert_eq!(meant("climate"), Some("Climate models"));
        assert_eq!(meant("AL"), Some("al"));
        assert_eq!(meant("biology"), None);
    }

    #[test]
    fn names_that_stand_beside_each_other_are_no_misspellings() {
        for typo in ["comercial", "commerical", "Comerical", "commercial_"] {
            assert!(is_misspelling(typo, "commercial"), "{typo}");
        }
        for (a, b) in [("internal", "external"), ("tier1", "tier2"), ("gov", "edu")] {
            assert!(!is_misspelling(a, b), "{a}");
        }
    }

    #[test]
    fn a_mistake_says_where_it_is_and_what_was_meant() {
        let mention = Mention::new(Kind::Partition, "gpuu", "the rate").on_line(7);
        assert_eq!(
            mention.mistake("no stored job has", Some("gpu")),
            "the rate on line 7 names the partition `gpuu`, which no stored job has (did you mean `gpu`?)"
        );
    }
}
