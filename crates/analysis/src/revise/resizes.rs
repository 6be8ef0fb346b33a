//! Takes out the stored resizes that a row of sacct proves wrong.
//!
//! One row is one allocation, so a job was not resized in the time that a row covers.

use gpuacct_record::JobFacts;

use super::combine::may_overrule;

/// How far apart Slurm's two rows can put the time of one resize.
const RESIZE_SLACK_S: i64 = 1;

fn is_among(time_s: i64, mut times_s: impl Iterator<Item = i64>) -> bool {
    times_s.any(|other_s| (other_s - time_s).abs() <= RESIZE_SLACK_S)
}

/// Since when the row's allocation was held. None if the row does not tell, because Slurm 22.05
/// gives each part the start of the whole run. Only Submit then has the time of the resize.
fn held_since_s(stored: &JobFacts, row: &JobFacts, shown_s: &[i64]) -> Option<i64> {
    let known_s = stored.earlier.iter().map(|held| held.until_s).chain(shown_s.iter().copied());
    match row.submit_s {
        Some(submit_s) => Some(submit_s.max(row.start_s)),
        None => is_among(row.start_s, known_s).then_some(row.start_s),
    }
}

/// Whether a resize lies between `since_s` and the row's end, and the dump has no row for it.
fn is_passed_over(resize_s: i64, since_s: i64, row: &JobFacts, shown_s: &[i64]) -> bool {
    since_s + RESIZE_SLACK_S < resize_s
        && resize_s + RESIZE_SLACK_S < row.last_s()
        && !is_among(resize_s, shown_s.iter().copied())
}

/// The stored facts, without the resizes that `row` contradicts. `shown_s` are the times of the
/// job's resizes in the row's own dump.
pub fn without_wrong_resizes(stored: &JobFacts, row: &JobFacts, shown_s: &[i64]) -> JobFacts {
    let mut facts = stored.clone();
    let since_s = held_since_s(stored, row, shown_s).filter(|_| may_overrule(stored, row));
    let Some(since_s) = since_s else { return facts };
    let mut previous_s = stored.start_s;
    facts.earlier.retain_mut(|held| {
        let from_s = std::mem::replace(&mut previous_s, held.until_s);
        if !is_passed_over(held.until_s, since_s, row, shown_s) {
            return true;
        }
        // The row says nothing about the time before its own.
        held.until_s = since_s;
        from_s + RESIZE_SLACK_S < since_s
    });
    facts
}

/// Whether `facts` have a resize within the row's time that the row can neither prove nor disprove.
pub fn has_doubtful_resize(facts: &JobFacts, row: &JobFacts, shown_s: &[i64]) -> bool {
    held_since_s(facts, row, shown_s).is_none()
        && facts.earlier.iter().any(|held| is_passed_over(held.until_s, row.start_s, row, shown_s))
}
