use gpuacct_record::{FactsSource, Fraction, GpuCount, JobFacts, Provenance};

use super::*;
use crate::ledger::settle_unreported;

const HOUR_S: i64 = 3600;
/// A midnight.
const ORIGIN_S: i64 = 20_000 * 24 * HOUR_S;

/// A row of a dump. Its times are Submit, Start and End, in hours from the origin.
fn row(state: &str, hours: [i64; 3], gpus: u32) -> JobFacts {
    let [submit_s, start_s, end_s] = hours.map(|hour| ORIGIN_S + hour * HOUR_S);
    with_own_allocation(JobFacts {
        source: FactsSource::Sacct,
        state: Some(state.into()),
        submit_s: Some(submit_s),
        start_s,
        end_s: Some(end_s),
        observed_ms: end_s * 1000,
        suspended_s: Some(0),
        gpus: vec![GpuCount { gpu_type: None, amount: Fraction::whole(gpus) }],
        ..JobFacts::default()
    })
}

fn reconciled(row: JobFacts) -> JobFacts {
    let provenance = Provenance { is_reconciled: true, has_exact_times: true, ..row.provenance };
    JobFacts { provenance, ..row }
}

fn from_node(row: JobFacts) -> JobFacts {
    JobFacts { source: FactsSource::Squeue, suspended_s: None, ..row }
}

fn paid_by(account: &str, row: JobFacts) -> JobFacts {
    JobFacts { account: Some(account.into()), ..row }
}

/// Joins descriptions that must all be of one run.
#[track_caller]
fn joined(rows: &[JobFacts]) -> JobFacts {
    let join = |stored: JobFacts, row: JobFacts| {
        assert_eq!(relate(&stored, &row, true, 0), Relation::SameRun, "{stored:#?}\n{row:#?}");
        combine(&stored, &row, 0)
    };
    rows.iter().cloned().reduce(join).unwrap()
}

fn gpu_hours(facts: &JobFacts) -> f64 {
    let entries = settle_unreported(facts, &[]);
    entries.iter().map(|entry| entry.usage.allocated_ms).sum::<u64>() as f64 / 3.6e6
}

/// The rows of a job that held 8 GPUs for 2 hours, 4 for 3 and 1 for 4: as Slurm 22.05 prints them,
/// and as later releases do.
fn resized_twice() -> [[JobFacts; 3]; 2] {
    let first = row("RESIZING", [0, 1, 3], 8);
    [
        [first.clone(), row("RESIZING", [3, 1, 6], 4), row("COMPLETED", [6, 1, 10], 1)],
        [first, row("RESIZING", [3, 3, 6], 4), row("COMPLETED", [6, 6, 10], 1)],
    ]
}

#[test]
fn a_resized_job_is_one_run_in_either_order_and_however_often_its_rows_come() {
    for rows in resized_twice() {
        for order in [[0, 1, 2], [2, 1, 0], [1, 0, 2], [1, 2, 0]] {
            for trust in [reconciled, std::convert::identity] {
                let rows = order.map(|at| trust(rows[at].clone()));
                let run = joined(&rows);
                assert_eq!((gpu_hours(&run), run.state.as_deref()), (32.0, Some("COMPLETED")));
                assert_eq!((run.submit_s, run.start_s), (Some(ORIGIN_S), ORIGIN_S + HOUR_S));
                for row in rows {
                    assert_eq!(joined(&[run.clone(), row]), run);
                }
            }
        }
    }
}

#[test]
fn a_resize_never_ends_a_run_that_a_node_has_seen_go_on() {
    let ended = from_node(row("COMPLETED", [0, 1, 10], 1));
    for rows in resized_twice() {
        let rows = rows.map(reconciled);
        for known in [ended.clone(), ended.clone().unfinished()] {
            let so_far = joined(&[known.clone(), rows[0].clone()]);
            assert_eq!((so_far.end_s, &so_far.state), (known.end_s, &known.state));
            assert_eq!(rows[0].clone().merge(known.clone()).end_s, known.end_s);
            assert_eq!(gpu_hours(&joined(&[&[known], &rows[..]].concat())), 32.0);
        }
        assert_eq!(joined(&[ended.clone(), rows[2].clone()]).start_s, ended.start_s);
    }
}

#[test]
fn suspended_time_stays_with_the_allocation_that_it_held() {
    let suspended = |hours: u64, row: JobFacts| {
        with_own_allocation(JobFacts { suspended_s: Some(hours * 3600), earlier: vec![], ..row })
    };
    let first = suspended(1, row("RESIZING", [0, 1, 3], 8));
    for last in
        [suspended(3, row("FAILED", [3, 1, 10], 1)), suspended(2, row("FAILED", [3, 3, 10], 1))]
    {
        let run = joined(&[first.clone(), last.clone(), first.clone(), last]);
        assert_eq!((run.suspended_s, gpu_hours(&run)), (Some(3 * 3600), 8.0 + 5.0));
    }
}

#[test]
fn a_job_can_give_back_all_of_its_gpus() {
    let last = JobFacts { gpus: vec![], ..row("COMPLETED", [3, 1, 10], 1) };
    assert_eq!(gpu_hours(&joined(&[row("RESIZING", [0, 1, 3], 8), last])), 16.0);
}

#[test]
fn pieces_that_sacct_cut_make_up_the_whole_run_and_no_more() {
    let whole = row("COMPLETED", [-5, -4, 30], 2);
    let pieces = [[-5, -4, 0], [-5, 0, 24], [-5, 24, 30]].map(|hours| row("COMPLETED", hours, 2));
    assert_eq!(joined(&pieces), whole);
    for piece in pieces {
        assert_eq!(joined(&[whole.clone(), piece.clone()]), whole);
        assert_eq!(joined(&[piece.clone(), whole.clone()]), whole);
        assert_eq!(gpu_hours(&joined(&[from_node(whole.clone()), piece])), 68.0);
    }
}

#[test]
fn a_later_dump_corrects_an_earlier_one_but_never_what_reconcile_said() {
    let wrong = paid_by("wrong", row("COMPLETED", [0, 1, 900], 80));
    let right = paid_by("right", row("COMPLETED", [0, 1, 3], 8));
    assert_eq!(joined(&[wrong.clone(), right.clone()]), right);
    let certain = reconciled(right);
    assert_eq!(joined(&[wrong.clone(), certain.clone()]), certain);
    assert_eq!(joined(&[certain.clone(), wrong]), certain);
}

#[test]
fn an_old_dump_of_a_running_job_does_not_bring_it_back() {
    let ended = row("TIMEOUT", [0, 1, 9], 1);
    let running = row("", [0, 1, 4], 1).unfinished();
    assert_eq!(joined(&[ended.clone(), running.clone()]), ended);
    assert_eq!(joined(&[reconciled(running), ended.clone()]), ended);
}

#[test]
fn runs_that_follow_each_other_stay_apart_and_runs_that_overlap_conflict() {
    let first = row("REQUEUED", [20, 21, 24], 1);
    let relation = |hours| relate(&first, &row("COMPLETED", hours, 1), true, 0);
    assert_eq!(relation([24, 24, 26]), Relation::OtherRun);
    assert_eq!(relation([22, 23, 26]), Relation::Conflict);
}

#[test]
fn only_local_times_can_be_in_the_wrong_zone() {
    let [first, second] = [[0, 1, 2], [2, 3, 4]].map(|hours| row("COMPLETED", hours, 1));
    assert_eq!(relate(&first, &second, true, 0), Relation::Shifted(2 * HOUR_S));
    assert_eq!(relate(&first, &second, false, 0), Relation::OtherRun);
    assert_eq!(relate(&from_node(first), &reconciled(second), true, 0), Relation::OtherRun);
}
