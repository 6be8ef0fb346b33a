//! Sorts everything known under one job id into runs.
//!
//! An id is no key: ids wrap and jobs requeue. The result depends only on the set of stays and
//! facts, never on the order in which they arrived.

use std::cmp::Reverse;
use std::collections::HashSet;

use gpuacct_record::{JobFacts, Status, Stay};

use gpuacct_units::period::Window;

pub const CLOCK_SLACK_MS: i64 = gpuacct_record::CLOCK_SLACK_S * 1000;

#[derive(Clone, Debug)]
pub struct Sighting {
    pub stay: Stay,
    pub span: Window,
    pub status: Status,
}

/// Indices into the arguments of [`gather`].
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Run {
    pub facts: Option<usize>,
    pub stays: Vec<usize>,
}

/// From Slurm's start to its end, or to the last time that it called the job running.
pub fn slurm_span(facts: &JobFacts) -> Window {
    let start_ms = facts.start_s * 1000;
    Window { start_ms, end_ms: facts.end_s.map_or(facts.observed_ms, |s| s * 1000).max(start_ms) }
}

/// Stays that belong together by what the nodes themselves know.
struct Group<'a> {
    stays: Vec<usize>,
    span: Window,
    first: &'a Stay,
    /// A node that saw the run end cannot see it again.
    finished_nodes: HashSet<&'a str>,
}

fn agree<T: PartialEq>(a: &Option<T>, b: &Option<T>) -> bool {
    a.is_none() || b.is_none() || a == b
}

impl Group<'_> {
    fn admits(&self, Sighting { stay, span, .. }: &Sighting) -> bool {
        agree(&self.first.uid, &stay.uid)
            && agree(&self.first.restart_count, &stay.restart_count)
            && agree(&self.first.slurm_start_s, &stay.slurm_start_s)
            && agree(&self.first.node_list, &stay.node_list)
            && !self.finished_nodes.contains(stay.node.as_str())
            && (stay.slurm_start_s.and(self.first.slurm_start_s).is_some()
                || self.span.overlap_ms(*span) >= -CLOCK_SLACK_MS)
    }

    /// How well `facts` describe this group; none if they cannot.
    fn fit(&self, facts: &JobFacts) -> Option<i64> {
        if self.first.slurm_start_s == Some(facts.start_s) {
            return Some(i64::MAX);
        }
        let overlap_ms = self.span.overlap_ms(slurm_span(facts));
        (agree(&self.first.uid, &facts.uid)
            && agree(&self.first.user, &facts.user)
            && agree(&self.first.restart_count, &facts.restart_count)
            && overlap_ms >= -CLOCK_SLACK_MS)
            .then_some(overlap_ms)
    }
}

fn group(sightings: &[Sighting]) -> Vec<Group<'_>> {
    let mut order: Vec<usize> = (0..sightings.len()).collect();
    order.sort_by_key(|&i| (sightings[i].stay.seen_ms, &sightings[i].stay.node));
    let mut groups: Vec<Group> = Vec::new();
    for i in order {
        let sighting = &sightings[i];
        let at = groups.iter().rposition(|group| group.admits(sighting)).unwrap_or_else(|| {
            let Sighting { stay: first, span, .. } = sighting;
            groups.push(Group {
                stays: vec![],
                span: *span,
                first,
                finished_nodes: HashSet::new(),
            });
            groups.len() - 1
        });
        let group = &mut groups[at];
        group.stays.push(i);
        group.span = group.span.hull(sighting.span);
        if sighting.status == Status::Ended {
            group.finished_nodes.insert(&sighting.stay.node);
        }
    }
    groups
}

/// Every stay and every entry of `facts` ends up in exactly one run.
pub fn gather(sightings: &[Sighting], facts: &[JobFacts]) -> Vec<Run> {
    let groups = group(sightings);
    let mut pairs: Vec<_> = (groups.iter().enumerate())
        .flat_map(|(g, group)| {
            let pair = move |(f, facts): (usize, &JobFacts)| {
                Some((Reverse(group.fit(facts)?), g, facts.start_s, f))
            };
            facts.iter().enumerate().filter_map(pair)
        })
        .collect();
    pairs.sort();

    let mut runs: Vec<Run> =
        (0..facts.len()).map(|f| Run { facts: Some(f), stays: vec![] }).collect();
    let mut placed = vec![false; groups.len()];
    for (Reverse(fit), g, _, f) in pairs {
        let finished_here = |&i: &usize| {
            sightings[i].status == Status::Ended
                && groups[g].finished_nodes.contains(sightings[i].stay.node.as_str())
        };
        // Being near is enough for the first group. A further one must really overlap.
        let stays = &mut runs[f].stays;
        if !placed[g] && (stays.is_empty() || fit > 0) && !stays.iter().any(finished_here) {
            stays.extend(&groups[g].stays);
            placed[g] = true;
        }
    }
    let unplaced = groups.into_iter().zip(placed).filter(|(_, placed)| !placed);
    runs.extend(unplaced.map(|(group, _)| Run { facts: None, stays: group.stays }));
    runs
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seen(node: &str, restart_count: u32, start_s: i64, end_s: i64) -> Sighting {
        let span = Window { start_ms: start_s * 1000, end_ms: end_s * 1000 };
        let stay = Stay {
            node: node.into(),
            seen_ms: span.start_ms,
            restart_count: Some(restart_count),
            ..Default::default()
        };
        Sighting { stay, span, status: Status::Ended }
    }

    fn facts(start_s: i64, end_s: i64) -> JobFacts {
        JobFacts { start_s, end_s: Some(end_s), ..Default::default() }
    }

    fn shape(runs: Vec<Run>) -> Vec<(Option<usize>, Vec<usize>)> {
        runs.into_iter().map(|run| (run.facts, run.stays)).collect()
    }

    #[test]
    fn two_nodes_with_skewed_clocks_are_one_run() {
        let runs = gather(&[seen("n1", 0, 100, 101), seen("n2", 0, 130, 131)], &[]);
        assert_eq!(shape(runs), [(None, vec![0, 1])]);
    }

    #[test]
    fn a_quick_requeue_is_two_runs_even_if_sacct_gives_no_restart_count() {
        let stays = [seen("n1", 0, 100, 110), seen("n2", 1, 111, 120)];
        let runs = gather(&stays, &[facts(111, 120), facts(100, 110)]);
        assert_eq!(shape(runs), [(Some(0), vec![1]), (Some(1), vec![0])]);
        let runs = gather(&stays, &[facts(111, 120)]);
        assert_eq!(shape(runs), [(Some(0), vec![1]), (None, vec![0])]);
    }

    #[test]
    fn a_reused_id_is_a_new_run_however_soon_or_late() {
        let stays = [seen("n1", 0, 100, 110), seen("n1", 0, 112, 120), seen("n2", 0, 9000, 9001)];
        let runs = gather(&stays, &[facts(100, 110)]);
        assert_eq!(shape(runs), [(Some(0), vec![0]), (None, vec![1]), (None, vec![2])]);
    }

    #[test]
    fn a_node_that_joins_late_belongs_to_the_run_that_slurm_describes() {
        let stays = [seen("n1", 0, 100, 110), seen("n2", 0, 5000, 5100)];
        assert_eq!(shape(gather(&stays, &[facts(100, 5100)])), [(Some(0), vec![1, 0])]);
    }

    #[test]
    fn slurms_start_time_beats_a_wrong_node_clock() {
        let mut stay = seen("n1", 0, 90_000, 90_010);
        stay.stay.slurm_start_s = Some(100);
        assert_eq!(shape(gather(&[stay], &[facts(100, 110)])), [(Some(0), vec![0])]);
    }
}
