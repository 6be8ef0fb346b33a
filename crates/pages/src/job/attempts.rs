//! Chooses the runs that a page shows in full. A requeued job opens on its latest attempt.

use std::cmp::Reverse;

use gpuacct_analysis::run::{RunDetail, RunSummary};

use super::anchors::{Anchors, Link};
use crate::context::Context;
use crate::links::Links;

/// The most runs that are shown in full.
const MAX_RUNS: usize = 4;
/// The most attempts that are named under a heading. The table has all.
const MAX_NAMED: usize = 12;

fn have_one_id(a: &RunSummary, b: &RunSummary) -> bool {
    a.id() == b.id() && a.job.cluster == b.job.cluster
}

pub fn are_of_one_job(runs: &[RunDetail]) -> bool {
    runs.iter().all(|run| have_one_id(&run.summary, &runs[0].summary))
}

/// Those of `runs` to show in full, in the page's order. `runs` has the most idle first.
pub fn in_full<'a>(runs: &'a [RunDetail], links: &Links) -> Vec<&'a RunDetail> {
    let start_ms = |run: &&RunDetail| run.summary.span.start_ms;
    let mut shown = Vec::from_iter(runs);
    if are_of_one_job(runs) {
        shown.sort_by_key(|run| Reverse(start_ms(run)));
        // Slurm's word can still move a run's start a little.
        if let Some(chosen_ms) = links.chosen_start_ms() {
            shown.sort_by_key(|run| start_ms(run).abs_diff(chosen_ms));
        }
        // A file cannot lead to other pages, so it holds the earlier attempts itself.
        shown.truncate(if links.is_served() { 1 } else { MAX_RUNS });
    } else {
        let has_later = |run: &&RunDetail| {
            runs.iter()
                .any(|it| start_ms(&it) > start_ms(run) && have_one_id(&it.summary, &run.summary))
        };
        shown.sort_by_cached_key(has_later);
        shown.truncate(MAX_RUNS);
        shown.sort_by_key(|run| (has_later(run), start_ms(run)));
    }
    shown
}

/// The other runs that have the id of `run`, the latest first.
pub fn others(
    run: &RunDetail,
    all: &[RunDetail],
    shown: &[&RunDetail],
    Context { links, clock, .. }: &Context,
) -> Vec<Link> {
    let is_other =
        |it: &&RunDetail| !std::ptr::eq(*it, run) && have_one_id(&it.summary, &run.summary);
    let mut others = Vec::from_iter(all.iter().filter(is_other));
    others.sort_by_key(|it| Reverse(it.summary.span.start_ms));
    let link = |other: &&RunDetail| {
        let summary = &other.summary;
        let number = match summary.attempt() {
            _ if summary.is_of_other_job_than(&run.summary) => {
                format!(
                    "a different job with this id, of {}",
                    clock.zone.local(summary.span.start_ms).date()
                )
            }
            Some(number) => number.to_string(),
            None => "another".into(),
        };
        let text = format!("{number} ({})", summary.state().unwrap_or("state unknown"));
        match shown.iter().any(|it| std::ptr::eq(*it, *other)) {
            true => Link::within_page(&text, &Anchors::new(summary).of("top")),
            false => Link::new(&text, links.attempt(summary.id(), summary.span.start_ms)),
        }
    };
    let more = others.len().checked_sub(MAX_NAMED).filter(|&more| more > 0);
    let more = more.map(|more| Link::within_page(&format!("{more} more"), "runs"));
    others.iter().take(MAX_NAMED).map(link).chain(more).collect()
}
