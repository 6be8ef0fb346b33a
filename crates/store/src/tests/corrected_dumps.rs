//! A later dump corrects what it can prove wrong, keeps what it lacks, and names what is in doubt.

use gpuacct_protocol::change::{CloseMonth, Imported, Prunable, Prune};
use gpuacct_record::JobFacts;
use gpuacct_units::millis::WallMs;

use super::imports::{Books, HOUR_S, ORIGIN_S, changed_fields, measured, resizing, row, with};

fn without_submit(facts: JobFacts) -> JobFacts {
    with(facts, |row| row.submit_s = None)
}

fn typed(facts: JobFacts) -> JobFacts {
    with(facts, |row| row.gpus[0].gpu_type = Some("h100".into()))
}

fn imported(rows: &[JobFacts]) -> Books {
    let mut books = Books::new(&[]);
    books.import(rows);
    books
}

#[track_caller]
fn assert_remark(outcome: &Imported, parts: &[&str]) {
    let [(_, remark)] = &outcome.remarks[..] else { panic!("{outcome:?}") };
    assert!(parts.iter().all(|part| remark.contains(part)), "{remark}");
}

#[test]
fn a_running_job_in_the_wrong_zone_is_neither_stretched_nor_doubled() {
    for columns in [std::convert::identity, without_submit] {
        let right = [columns(row(1, [23, 24, 34], 1))];
        for hours in [[21, 22, 27], [14, 15, 17], [25, 26, 28]] {
            let wrong = [columns(row(1, hours, 1).unfinished())];
            let mut books = imported(&wrong);
            assert!(books.import(&right).refused[0].1.contains("--undo 1"), "{hours:?}");
            books.undo(1);
            books.import(&right);
            assert_eq!(books.runs(), ["lab 1 physics 24+10 10"]);
            assert_eq!(books.import(&wrong).refused.len(), 1, "{hours:?}");
        }
    }
}

#[test]
fn reconcile_replaces_a_running_job_in_the_wrong_zone_unless_that_may_be_another_attempt() {
    let wrong = row(1, [14, 15, 17], 1).unfinished();
    let right = [row(1, [23, 24, 34], 1)];
    let mut books = imported(std::slice::from_ref(&wrong));
    books.reconcile(&right);
    assert_eq!(books.runs(), ["lab 1 physics 24+10 10"]);

    let mut books = imported(&[without_submit(wrong)]);
    assert_remark(&books.reconcile(&right), &["job 1 ", "counts twice", "--undo 1"]);
    assert_eq!(books.runs().len(), 2);
}

#[test]
fn the_next_attempt_of_a_running_job_is_no_sign_of_a_wrong_zone() {
    let first = with(row(1, [0, 1, 3], 1), |row| row.state = Some("REQUEUED".into()));
    let mut books = imported(&[without_submit(row(1, [0, 1, 2], 1).unfinished())]);
    let rows = [row(1, [3, 5, 9], 1).unfinished(), first].map(without_submit);
    assert_eq!(books.import(&rows).refused, []);
    assert_eq!(books.runs(), ["lab 1 physics 1+2 2", "lab 1 physics 5+4 4"]);
}

#[test]
fn a_poorer_dump_keeps_the_gpu_type_and_the_suspended_time() {
    let whole = vec![row(1, [0, 1, 9], 2)];
    let resized = vec![resizing(row(1, [0, 1, 3], 8)), row(1, [3, 3, 9], 2)];
    for rows in [whole, resized] {
        let rich = |row: &JobFacts| with(typed(row.clone()), |row| row.suspended_s = Some(3600));
        let poor = |row: &JobFacts| with(row.clone(), |row| row.suspended_s = None);
        let mut books = imported(&Vec::from_iter(rows.iter().map(rich)));
        let before = books.runs();
        let outcome = books.import(&Vec::from_iter(rows.iter().map(poor)));
        assert_eq!((outcome.updated, outcome.unchanged, books.runs()), (0, 1, before));
    }
    let mut books = imported(&[typed(row(1, [0, 1, 9], 2))]);
    assert_eq!(changed_fields(&books.import(&[row(1, [0, 1, 9], 4)])), ["gpu_seconds"]);
    let other = with(row(1, [0, 1, 9], 4), |row| row.gpus[0].gpu_type = Some("t4".into()));
    assert_eq!(changed_fields(&books.import(&[other])), ["gpu_type"]);
}

#[test]
fn a_row_without_gpus_does_not_pass_in_silence_for_a_run_that_has_some() {
    let without_gpus = [with(row(1, [0, 1, 9], 2), |row| row.gpus.clear())];
    let mut books = imported(&[row(1, [0, 1, 9], 2)]);
    let outcome = books.import(&without_gpus);
    assert_remark(&outcome, &["job 1 ", "no GPUs", "--undo 1"]);
    assert_eq!((outcome.updated, outcome.unchanged, outcome.in_doubt), (0, 0, 1));
    assert_remark(&books.reconcile(&without_gpus), &["no GPUs", "--undo 1"]);
    assert_eq!(books.undo(1).removed, 1);
}

#[test]
fn a_corrected_time_of_a_resize_replaces_the_stored_one() {
    // Slurm 22.05 gives each part the start of the whole run.
    let rows = |hour, is_22_05| {
        let start_hour = if is_22_05 { 1 } else { hour };
        [resizing(row(1, [0, 1, hour], 8)), row(1, [hour, start_hour, 35], 2)]
    };
    for (old_hour, new_hour, gpu_hours) in [(11, 5, 92), (5, 11, 128)] {
        for is_22_05 in [false, true] {
            for order in [[0, 1], [1, 0]] {
                let mut books = imported(&rows(old_hour, is_22_05));
                let before = books.runs();
                let new = order.map(|at| rows(new_hour, is_22_05)[at].clone());
                assert_eq!(books.import(&new).remarks, []);
                assert_eq!(books.runs(), [format!("lab 1 physics 1+34 {gpu_hours}")]);
                books.undo(2);
                assert_eq!(books.runs(), before);
            }
        }
    }
    let mut books = imported(&rows(11, false).map(without_submit));
    let outcome = books.import(&rows(5, false).map(without_submit));
    assert_eq!(changed_fields(&outcome), ["gpu_seconds"]);
    assert_eq!(books.runs(), ["lab 1 physics 1+34 92"]);

    let mut books = imported(&rows(11, true).map(without_submit));
    assert_remark(&books.import(&rows(5, true).map(without_submit)), &["resize", "Submit"]);
}

#[test]
fn reconcile_removes_a_resize_only_if_sacct_contradicts_it() {
    let first = resizing(row(1, [0, 1, 11], 8));
    for last in [row(1, [11, 11, 21], 2), row(1, [11, 1, 21], 2)] {
        let mut books = imported(&[first.clone(), last.clone()]);
        // The window of sacct can leave the first part out.
        books.reconcile(&[last]);
        assert_eq!(books.runs(), ["lab 1 physics 1+20 100"]);
        assert_eq!(changed_fields(&books.reconcile(&[row(1, [0, 1, 21], 2)])), ["gpu_seconds"]);
        assert_eq!(books.runs(), ["lab 1 physics 1+20 40"]);
    }
    let mut books = imported(&[first]);
    books.0.ingest(&[measured(1, "n1", [1, 9])]).unwrap();
    books.reconcile(&[row(1, [0, 1, 9], 2)]);
    assert_eq!((books.runs(), books.joules()), (vec!["lab 1 physics 1+8 16".into()], 2000.0));
}

#[test]
fn a_row_that_may_be_a_cut_or_a_correction_is_named_and_wins_after_an_undo() {
    for (hours, run) in [([0, 20, 30], "20+10 10"), ([0, 1, 24], "1+23 23")] {
        let shorter = [row(1, hours, 1)];
        let mut books = imported(&[row(1, [0, 1, 30], 1)]);
        let outcome = books.import(&shorter);
        assert_remark(&outcome, &["job 1 ", "sacct -T", "--undo 1"]);
        assert_eq!((outcome.unchanged, outcome.in_doubt), (0, 1));
        books.undo(1);
        books.import(&shorter);
        assert_eq!(books.runs(), [format!("lab 1 physics {run}")]);
    }
    let pieces = [row(1, [0, 1, 24], 1), row(1, [0, 24, 30], 1)];
    let mut books = imported(&pieces[..1]);
    assert_eq!(books.import(&pieces[1..]).remarks, []);
    assert_eq!(books.import(&pieces).remarks, []);
}

#[test]
fn a_job_in_a_closed_month_that_was_pruned_is_named_as_never_billed() {
    let mut books = imported(&[row(1, [0, 1, 2], 1)]);
    let now_ms = (ORIGIN_S + 2400 * HOUR_S) * 1000;
    books.apply(CloseMonth {
        dry_run: false,
        month: "2024-10".parse().unwrap(),
        now: WallMs(now_ms),
        is_forced: true,
    });
    assert_eq!(books.import(&[row(2, [0, 1, 2], 1)]).remarks, []);
    books.undo(2);
    books.apply(Prune {
        what: Prunable::Jobs,
        before: WallMs(now_ms),
        is_forced: false,
        dry_run: false,
    });
    let outcome = books.import(&[row(3, [0, 1, 2], 1), row(4, [0, 1000, 1001], 1)]);
    assert_remark(&outcome, &["job 3 ", "2024-10", "never billed"]);
}
