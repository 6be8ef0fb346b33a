//! Matches the names of jobs and programs against those that a user has typed.

use std::borrow::Cow;
use std::collections::BTreeSet;

use gpuacct_units::name::Name;
use wildmatch::WildMatch;

/// A longer name is matched only exactly, so that matching stays quick.
const MAX_PATTERN_BYTES: usize = 1024;

/// Names in which case does not count, `*` stands for any text, and `?` for any one character.
pub struct NamePatterns {
    /// In order.
    exact: Vec<String>,
    patterns: Vec<WildMatch>,
}

impl NamePatterns {
    pub fn new(typed: &[String]) -> Self {
        let exact: BTreeSet<String> = typed.iter().map(|name| Name::new(name).into()).collect();
        let is_pattern =
            |name: &&String| name.contains(['*', '?']) && name.len() <= MAX_PATTERN_BYTES;
        let patterns = exact.iter().filter(is_pattern).map(|name| WildMatch::new(name)).collect();
        Self { exact: exact.into_iter().collect(), patterns }
    }

    pub fn matches(&self, text: &str) -> bool {
        if let ([only], [], true) = (&self.exact[..], &self.patterns[..], text.is_ascii()) {
            return only.eq_ignore_ascii_case(text);
        }
        let is_lower_case = text.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase());
        let name =
            if is_lower_case { Cow::from(text) } else { String::from(Name::new(text)).into() };
        self.exact.binary_search_by(|it| it.as_str().cmp(&name)).is_ok()
            || self.patterns.iter().any(|pattern| pattern.matches(&name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_two_wildcards_are_special_and_case_does_not_count() {
        let patterns = NamePatterns::new(&["Train-*".into(), "a_?%".into(), "ÉVAL".into()]);
        assert!(["train-", "TRAIN-12", "a_é%", "éval"].iter().all(|name| patterns.matches(name)));
        assert!(!["retrain-1", "ab1%", "a_1x", "eval"].iter().any(|name| patterns.matches(name)));
    }
}
