//! Keeps the database's remarks on rows from flooding the terminal.
//!
//! A wrong cluster name or time zone gives every row the same remark, but for its job id and its
//! times. So remarks with the same letters are of one kind, and only the first few are shown.

use std::collections::BTreeMap;

use gpuacct_units::text::count;

const MAX_SHOWN_OF_A_KIND: usize = 5;

#[derive(Default)]
struct Kind {
    count: usize,
    last_shown: String,
}

/// The remarks so far, by their letters.
#[derive(Default)]
pub struct Remarks(BTreeMap<String, Kind>);

impl Remarks {
    /// Counts a remark, and returns whether it is to be shown.
    pub fn admit(&mut self, remark: &str) -> bool {
        let letters = remark.chars().filter(|c| c.is_alphabetic()).collect();
        let kind = self.0.entry(letters).or_default();
        kind.count += 1;
        let is_shown = kind.count <= MAX_SHOWN_OF_A_KIND;
        if is_shown {
            kind.last_shown = remark.into();
        }
        is_shown
    }

    /// A line for each kind of which some were not shown.
    pub fn left_out(&self) -> impl Iterator<Item = String> {
        self.0.values().filter(|kind| kind.count > MAX_SHOWN_OF_A_KIND).map(|kind| {
            // A remark starts with `job ID`.
            let job = Vec::from_iter(kind.last_shown.split(' ').take(2)).join(" ");
            let others = count(kind.count - MAX_SHOWN_OF_A_KIND, "more job");
            format!("the same holds for {others} as for {job}")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_few_remarks_of_each_kind_are_shown() {
        let mut remarks = Remarks::default();
        let shown = (1..=7).filter(|id| remarks.admit(&format!("job {id} counts twice"))).count();
        assert_eq!(shown, 5);
        assert!(remarks.admit("job 8 is in doubt"));
        assert_eq!(
            Vec::from_iter(remarks.left_out()),
            ["the same holds for 2 more jobs as for job 5"]
        );
    }
}
