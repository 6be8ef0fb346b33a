//! Joins a row of sacct with what is stored of the same run.

use gpuacct_record::{Allocation, CLOCK_SLACK_S, FactsSource, GpuCount, JobFacts, Status, Tres};

use super::relate::{follows_resize, is_window_edge, may_follow_resize};
use crate::gather::Sighting;
use crate::ledger::ppm;

/// Gives a row that ends in a resize its own GPUs as an earlier allocation. Rows must have been
/// through this before they are related or combined.
pub fn with_own_allocation(mut row: JobFacts) -> JobFacts {
    if row.is_resizing() && row.earlier.is_empty() {
        row.earlier.push(Allocation {
            until_s: row.last_s(),
            gpus: row.gpus.clone(),
            node_list: row.node_list.clone(),
            suspended_s: row.suspended_s.unwrap_or(0),
            billing: row.billing,
            tres: row.cpus.map(|_| Tres {
                cpus: row.cpus,
                host_memory_bytes: row.host_memory_bytes,
                other_tres: row.other_tres.clone(),
            }),
        });
    }
    row
}

pub(super) fn may_overrule(stored: &JobFacts, row: &JobFacts) -> bool {
    row.provenance.is_reconciled || !stored.provenance.is_reconciled
}

/// Whether the row stops short of the stored run because `sacct -T` cut it. Any other row with an
/// earlier end is a correction.
fn is_cut_short(stored: &JobFacts, row: &JobFacts, utc_offset_s: i64) -> bool {
    let is_cut = row.start_s > stored.start_s || is_window_edge(row.last_s(), utc_offset_s);
    let is_short = row.last_s() < stored.last_s() && !row.provenance.is_reconciled;
    stored.outlives(row) || is_short && is_cut && !follows_resize(stored, row)
}

/// Whether it is the row that says how the run stands now, or how it ended.
fn has_last_word(stored: &JobFacts, row: &JobFacts, utc_offset_s: i64) -> bool {
    match (stored.is_resizing(), row.is_resizing()) {
        (true, true) if row.end_s == stored.end_s => may_overrule(stored, row),
        // sacct has the end of the run, and it is before a resize that only a dump had.
        (true, false) if row.end_s.is_some() && !may_overrule(row, stored) => true,
        (true, _) => row.last_s() >= stored.last_s(),
        (false, true) => false,
        _ if row.end_s.is_none() => {
            // A piece that `sacct -T` cut can claim to have ended, and be followed by a running one.
            let goes_on = row.start_s > stored.start_s && row.last_s() > stored.last_s();
            let is_over = stored.end_s.is_some() || stored.state.is_some();
            goes_on || !is_over && row.observed_ms >= stored.observed_ms
        }
        _ if is_cut_short(stored, row, utc_offset_s) => false,
        _ => stored.end_s.is_none() || may_overrule(stored, row),
    }
}

/// The run's start. A later one is a part of the run, unless `reconcile` says otherwise.
fn start_s(stored: &JobFacts, row: &JobFacts) -> i64 {
    let is_part = follows_resize(stored, row)
        || may_follow_resize(row) && stored.source == FactsSource::Squeue;
    if row.provenance.is_reconciled && !is_part && !stored.provenance.is_reconciled {
        row.start_s
    } else if !may_overrule(stored, row) && !may_follow_resize(stored) {
        stored.start_s
    } else {
        stored.start_s.min(row.start_s)
    }
}

/// Gives GPUs without a type the types that are `known` of the same run. Slurm shows types only if
/// AccountingStorageTRES lists them.
fn with_known_types(gpus: &[GpuCount], known: &[GpuCount]) -> Vec<GpuCount> {
    let [GpuCount { gpu_type: None, amount }] = *gpus else { return gpus.to_vec() };
    let known_ppm: u64 = known.iter().map(|count| ppm(count.amount)).sum();
    match known {
        [only] => vec![GpuCount { gpu_type: only.gpu_type.clone(), amount }],
        [_, ..] if known_ppm == ppm(amount) => known.to_vec(),
        _ => gpus.to_vec(),
    }
}

fn allocations(stored: &JobFacts, row: &JobFacts) -> Vec<Allocation> {
    let mut all = stored.earlier.clone();
    for mut held in row.earlier.iter().cloned() {
        // Slurm 22.05 counts each row's times from the start of the whole run.
        let is_covered =
            |other: &&Allocation| (row.start_s + 2..held.until_s).contains(&other.until_s);
        let counted_s: u64 =
            stored.earlier.iter().filter(is_covered).map(|other| other.suspended_s).sum();
        held.suspended_s = held.suspended_s.saturating_sub(counted_s);
        let at_that_time = stored.earlier.iter().find(|other| other.until_s >= held.until_s);
        held.gpus = with_known_types(&held.gpus, at_that_time.map_or(&stored.gpus, |it| &it.gpus));
        match all.binary_search_by_key(&held.until_s, |other| other.until_s) {
            Ok(at) if may_overrule(stored, row) => {
                held.node_list = held.node_list.or(all[at].node_list.take());
                held.billing = held.billing.or(all[at].billing);
                held.tres = held.tres.or(all[at].tres.take());
                if row.suspended_s.is_none() {
                    held.suspended_s = all[at].suspended_s;
                }
                all[at] = held;
            }
            Ok(at) => {
                all[at].billing = all[at].billing.or(held.billing);
                all[at].tres = all[at].tres.take().or(held.tres);
            }
            Err(at) => all.insert(at, held),
        }
    }
    all
}

/// The suspended time of the whole run, where `last` may cover only the end of it.
fn suspended_s(last: &JobFacts, other: &JobFacts, earlier: &[Allocation]) -> Option<u64> {
    let before: Vec<_> = earlier.iter().filter(|held| held.until_s <= last.start_s + 1).collect();
    if !before.is_empty() {
        Some(last.suspended_s? + before.iter().map(|held| held.suspended_s).sum::<u64>())
    } else if other.last_s() <= last.start_s {
        Some(last.suspended_s? + other.suspended_s.unwrap_or(0))
    } else {
        last.suspended_s.max(other.suspended_s)
    }
}

/// Joins a row with the stored facts of the same run, under the row's cluster and job id.
///
/// The row wins, unless `reconcile` has spoken or the row is only a part of the run.
pub fn combine(stored: &JobFacts, row: &JobFacts, utc_offset_s: i64) -> JobFacts {
    let (last, other) =
        if has_last_word(stored, row, utc_offset_s) { (row, stored) } else { (stored, row) };
    let start_s = start_s(stored, row);
    let mut earlier = allocations(stored, row);
    if last.end_s.is_some() {
        earlier.retain(|held| held.until_s <= last.last_s());
    }
    let suspended_s =
        if start_s == last.start_s { last.suspended_s } else { suspended_s(last, other, &earlier) };
    // A part after a resize has the time of the resize as its Submit and Eligible.
    let first_of = |time_s: fn(&JobFacts) -> Option<i64>| match earlier[..] {
        [] if time_s(last) <= Some(start_s) => time_s(last),
        _ => time_s(last).into_iter().chain(time_s(other)).min(),
    };
    let mut provenance = last.provenance;
    provenance.may_be_array_task &= other.provenance.may_be_array_task;
    provenance.is_cluster_guessed &= other.provenance.is_cluster_guessed;
    let has_same_ending = last.end_s.is_some() && !other.is_resizing();
    let rest = if has_same_ending { other.clone() } else { other.clone().unfinished() };
    JobFacts {
        cluster: row.cluster.clone(),
        job_id: row.job_id,
        start_s,
        // A run is at least as long as its parts.
        observed_ms: last.observed_ms.max(earlier.last().map_or(0, |held| held.until_s * 1000)),
        submit_s: first_of(|facts| facts.submit_s),
        eligible_s: first_of(|facts| facts.eligible_s),
        suspended_s,
        gpus: with_known_types(&last.gpus, &other.gpus),
        earlier,
        provenance,
        ..last.clone()
    }
    .filled_from(JobFacts {
        earlier: vec![],
        suspended_s: rest.suspended_s.filter(|&time_s| time_s <= last.last_s().abs_diff(start_s)),
        ..rest
    })
}

/// Keeps a row from cutting short a run that nodes have measured, and that Slurm has not described.
pub fn fit_to_stays(mut row: JobFacts, stays: &[Sighting]) -> JobFacts {
    let is_dump = !row.provenance.is_reconciled;
    let start_s = |seen: &Sighting| seen.stay.slurm_start_s.unwrap_or(seen.span.start_ms / 1000);
    let first_s = stays.iter().map(start_s).min().unwrap_or(row.start_s);
    let last_s = stays.iter().map(|seen| seen.span.end_ms / 1000).max().unwrap_or(0);
    // A row that also ends later than the nodes saw is not a part of their run.
    let is_part = row.last_s() <= last_s + CLOCK_SLACK_S
        || stays.iter().all(|seen| seen.status != Status::Ended);
    if first_s + CLOCK_SLACK_S < row.start_s && is_part && (is_dump || may_follow_resize(&row)) {
        row.start_s = first_s;
    }
    let ended_later = |seen: &Sighting| {
        seen.status == Status::Ended && seen.span.end_ms / 1000 > row.last_s() + CLOCK_SLACK_S
    };
    if row.is_resizing() || is_dump && stays.iter().any(ended_later) {
        row.unfinished()
    } else {
        row
    }
}
