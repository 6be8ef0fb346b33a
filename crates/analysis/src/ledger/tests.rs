use gpuacct_record::GpuCount;
use gpuacct_units::millis::DAY_MS;
use proptest::prelude::*;

use gpuacct_record::{Fraction, JobFacts, Segment, Status};
use gpuacct_units::period::Window;
use gpuacct_units::usage::Usage;

use super::*;

/// One GPU, watched throughout, drawing 100 W.
fn segment(start_ms: i64, end_ms: i64, busy_ms: u64) -> Segment {
    let segment = Segment::made_up(0, "", start_ms, end_ms).with(|it| it.status = Status::Running);
    segment.with_gpus(1, |_| {}).watched(busy_ms, Some(100))
}

fn facts(start_s: i64, end_s: i64) -> JobFacts {
    JobFacts { start_s, end_s: Some(end_s), ..Default::default() }
}

fn total(entries: &[Entry]) -> Usage {
    entries.iter().map(|entry| entry.usage).sum()
}

#[test]
fn slurms_whole_seconds_replace_the_nodes_clock_without_hurting_coverage() {
    let entries = settle_node(&[segment(100_700, 160_200, 0)], Some(&facts(100, 160)));
    assert_eq!(entries.len(), 1);
    assert_eq!(total(&entries).gpu_seconds(), 60.0);
    assert_eq!(total(&entries).coverage_percent(), Some(100.0));
}

#[test]
fn a_job_of_no_whole_second_keeps_its_energy() {
    let usage = total(&settle_node(&[segment(100_100, 100_900, 400)], Some(&facts(100, 100))));
    assert_eq!((usage.allocated_ms, usage.energy_mj), (0, Some(80_000)));
    assert_eq!(usage.efficiency_percent(), Some(50.0));
}

#[test]
fn time_after_a_nodes_death_is_allocated_but_unmeasured() {
    let usage = total(&settle_node(&[segment(100_000, 150_000, 0)], Some(&facts(100, 300))));
    assert_eq!((usage.gpu_seconds(), usage.coverage_percent()), (200.0, Some(25.0)));
    assert_eq!(usage.idle_gpu_seconds(), Some(50.0));
}

#[test]
fn a_node_that_the_job_gave_up_is_counted_only_until_then() {
    let mut released = segment(100_000, 105_000, 0);
    released.stay.node = "n2".into();
    let facts = JobFacts { node_list: Some("n1".into()), ..facts(100, 130) };
    let usage = total(&settle_node(&[released], Some(&facts)));
    assert_eq!((usage.gpu_seconds(), usage.coverage_percent()), (5.0, Some(100.0)));
}

#[test]
fn what_was_measured_after_an_unheard_end_is_taken_back_as_an_estimate() {
    let lost = Segment { status: Status::Lost, ..segment(100_000, 200_000, 10_000) };
    let usage = total(&settle_node(&[lost], Some(&facts(100, 120))));
    assert_eq!((usage.energy_mj, usage.energy_estimated_mj), (Some(2_000_000), 2_000_000));
    assert_eq!(usage.efficiency_percent(), Some(50.0));
}

#[test]
fn an_offset_node_clock_costs_no_coverage() {
    let usage = total(&settle_node(&[segment(160_000, 760_000, 0)], Some(&facts(100, 700))));
    assert_eq!((usage.gpu_seconds(), usage.coverage_percent()), (600.0, Some(100.0)));
}

#[test]
fn energy_stays_on_the_day_that_it_was_measured() {
    let entries =
        settle_node(&[segment(DAY_MS + 200, DAY_MS + 9_200, 0)], Some(&facts(86_399, 86_409)));
    let first_day = Window { start_ms: 0, end_ms: DAY_MS };
    let usage: Usage = entries.iter().filter_map(|e| e.usage.clip(e.span, first_day)).sum();
    assert_eq!((usage.allocated_ms, usage.energy_mj), (1000, None));
}

#[test]
fn suspended_time_is_neither_allocated_nor_idle() {
    let facts = JobFacts { suspended_s: Some(40), ..facts(100, 200) };
    let usage = total(&settle_node(&[segment(100_000, 200_000, 60_000)], Some(&facts)));
    assert_eq!((usage.gpu_seconds(), usage.idle_gpu_seconds()), (60.0, Some(0.0)));
    assert_eq!((usage.efficiency_percent(), usage.coverage_percent()), (Some(100.0), Some(100.0)));
}

#[test]
fn suspended_time_comes_off_the_day_that_the_node_saw_it() {
    let mut second = segment(DAY_MS, DAY_MS + 50_000, 0);
    second.suspended_ms = 30_000;
    let facts = JobFacts { suspended_s: Some(30), ..facts(86_300, 86_450) };
    let entries = settle_node(&[segment(DAY_MS - 100_000, DAY_MS, 0), second], Some(&facts));
    let allocated: Vec<_> = entries.iter().map(|entry| entry.usage.allocated_ms).collect();
    assert_eq!(allocated, [100_000, 20_000]);
}

#[test]
fn a_silent_node_counts_as_unmeasured() {
    let facts = JobFacts {
        node_list: Some("n[1-3]".into()),
        gpus: vec![GpuCount { gpu_type: None, amount: Fraction::whole(3) }],
        ..facts(0, 10)
    };
    let heard = |node: &str| Reported {
        node: node.into(),
        number: 0,
        gpu_type: Some("a100".into()),
        share_ppm: 1_000_000,
    };
    let entries = settle_unreported(&facts, &[heard("n2")]);
    let rows: Vec<_> = entries.iter().map(|e| (e.node.as_deref(), e.usage)).collect();
    let ten_seconds = Usage::unmeasured(10_000);
    assert_eq!(rows, [(Some("n1"), ten_seconds), (Some("n3"), ten_seconds)]);
    assert_eq!(settle_unreported(&facts, &["n1", "n2", "n3"].map(heard)), []);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn gpu_seconds_are_slurms_and_measurements_are_kept_whatever_the_node_saw(
        mut edges in prop::collection::vec(0..3_000_000i64, 2..9),
        start_s in 0..2000i64,
        length_s in 0..2000u64,
        suspended_percent in 0..=100u64,
    ) {
        edges.sort();
        let segments: Vec<_> = edges.chunks_exact(2).map(|e| segment(e[0], e[1], 0)).collect();
        let suspended_s = length_s * suspended_percent / 100;
        let facts =
            JobFacts { suspended_s: Some(suspended_s), ..facts(start_s, start_s + length_s as i64) };
        let usage = total(&settle_node(&segments, Some(&facts)));
        prop_assert_eq!(usage.allocated_ms, (length_s - suspended_s) * 1000);
        prop_assert_eq!(usage.energy_mj, total(&settle_node(&segments, None)).energy_mj);
        prop_assert!(usage.measured_ms <= usage.expected_ms && usage.idle_ms <= usage.allocated_ms);
    }
}
