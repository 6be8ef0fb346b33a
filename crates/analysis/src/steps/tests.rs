use gpuacct_record::{Fraction, JobFacts, Segment, Status, StepGpu};

use super::*;
use crate::run::{NodeDetail, RunSummary};

const HOUR_MS: i64 = 3_600_000;

fn run(nodes: &[Vec<Segment>], facts: Option<JobFacts>) -> RunDetail {
    let nodes = Vec::from_iter(nodes.iter().filter_map(|it| NodeDetail::new(it, facts.as_ref())));
    let usage = Some(nodes.iter().flat_map(|node| &node.gpus).map(|gpu| gpu.usage).sum());
    let (job, span) = (facts.unwrap_or_default(), nodes[0].span);
    let summary = RunSummary { job, span, status: Status::Ended, usage, cost: None, program: None };
    let (unreported, findings, reclaims, credits) = Default::default();
    RunDetail { summary, nodes, unreported, findings, reclaims, credits }
}

/// Four hours on two GPUs: two of preprocessing, one of training, and one in no step.
fn pipeline(node: &str) -> Segment {
    let four_hours = Segment::made_up(1, node, 0, 4 * HOUR_MS).with_gpus(2, |_| {});
    (four_hours.watched(HOUR_MS as u64, Some(100)))
        .with_step(StepId::Number(0), Some("prepare.py"), 0..2 * HOUR_MS, 0)
        .with_step(StepId::Number(1), Some("train.py"), 2 * HOUR_MS..3 * HOUR_MS, 92)
}

#[track_caller]
fn assert_adds_up(run: &RunDetail) {
    let RunSteps { steps, remainder, .. } = run.steps();
    let sum: Usage = steps.iter().map(|step| step.usage).chain([remainder]).sum();
    let figures = |it: Usage| (it.allocated_ms, it.util_ms, it.busy_ms, it.energy_mj);
    assert_eq!(figures(sum), figures(run.summary.usage.unwrap()));
}

#[test]
fn a_step_is_merged_across_its_nodes() {
    let run = run(&[vec![pipeline("n1")], vec![pipeline("n2")]], None);
    let RunSteps { steps, remainder, .. } = run.steps();
    let seen = |step: &RunStep| {
        (step.title(), step.gpus.len(), step.elapsed_ms as i64, step.usage.efficiency_percent())
    };
    assert_eq!(
        Vec::from_iter(steps.iter().map(seen)),
        [
            ("step 0, prepare.py".into(), 4, 2 * HOUR_MS, Some(0.0)),
            ("step 1, train.py".into(), 4, HOUR_MS, Some(92.0))
        ]
    );
    assert_eq!(remainder.allocated_ms as i64, 4 * HOUR_MS);
    assert_eq!(remainder.efficiency_percent(), Some(8.0));
    assert_adds_up(&run);
}

#[test]
fn a_steps_own_name_is_preferred_to_the_jobs() {
    let confused = pipeline("n1").with(|it| it.steps.kept[0].name = Some("sweep".into()));
    let mut run = run(&[vec![confused], vec![pipeline("n2")]], None);
    run.summary.job.name = Some("sweep".into());
    assert_eq!(run.steps().steps[0].title(), "step 0, prepare.py");
}

#[test]
fn a_suspension_that_the_node_missed_comes_out_of_idle_time_and_makes_estimates() {
    let facts = JobFacts { end_s: Some(4 * 3600), suspended_s: Some(7200), ..JobFacts::default() };
    let run = run(&[vec![pipeline("n1")]], Some(facts));
    let steps = run.steps().steps;
    assert!(steps.iter().all(|step| step.is_estimate));
    assert!(steps[1].usage.efficiency_percent().is_some_and(|it| (92.0..97.0).contains(&it)));
    assert_adds_up(&run);
}

#[test]
fn a_node_that_found_its_job_again_adds_both_stays() {
    let half = |start_ms| {
        (Segment::made_up(1, "n1", start_ms, start_ms + HOUR_MS).with_gpus(1, |_| {}))
            .watched(HOUR_MS as u64 / 2, None)
            .with_step(StepId::Batch, Some("gmx"), start_ms..start_ms + HOUR_MS, 50)
    };
    let run = run(&[vec![half(0), half(HOUR_MS)]], None);
    let [step] = &run.steps().steps[..] else { panic!() };
    assert_eq!((step.elapsed_ms as i64, step.gpus.len()), (2 * HOUR_MS, 1));
    assert_eq!((step.title().as_str(), step.usage.energy_mj), ("gmx in the batch script", None));
}

#[test]
fn a_job_on_512_nodes_with_steps_of_their_own_lists_the_largest_and_finds_the_others() {
    let node = |at: u32| {
        let segment = Segment::made_up(1, &format!("n{at}"), 0, HOUR_MS).with_gpus(4, |_| {});
        let span = 0..1000 + i64::from(at);
        vec![segment.watched(1000, Some(70)).with_step(StepId::Number(at), None, span, 50)]
    };
    let run = run(&Vec::from_iter((0..512).map(node)), None);
    let listed = run.steps();
    assert_eq!((listed.steps.len(), listed.omitted as usize), (MAX_LISTED, 512 - MAX_LISTED));
    assert!(listed.steps.iter().all(|step| step.id > StepId::Number(400)));
    assert_eq!(run.step(StepId::Number(3)).len(), 1);
    assert_adds_up(&run);
}

#[test]
fn whatever_the_nodes_claim_the_steps_and_the_remainder_add_up() {
    for seed in 0..300 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let share = Fraction { parts: 1, of: rng.u32(1..8) };
        let mut segment = Segment::made_up(1, "n1", 0, 100_000)
            .with_gpus(2, |gpu| gpu.share = share)
            .watched(rng.u64(..100_000), rng.bool().then_some(333));
        for number in 0..rng.u32(1..6) {
            segment = segment.with_step(StepId::Number(number), None, 0..1, 0);
            for gpu in &mut segment.steps.kept[number as usize].gpus {
                let mut any = |most| (rng.u8(..5) > 0).then(|| rng.u64(..most));
                let [util_ms, busy_ms, energy_mj] = [60_000, 60_000, 20_000_000].map(&mut any);
                let held_ms = any(60_000).unwrap_or(0);
                *gpu = StepGpu { held_ms, util_ms, busy_ms, energy_mj, ..*gpu };
            }
        }
        segment.status = if rng.bool() { Status::Lost } else { Status::Ended };
        let (end_s, suspended_s) = (Some(rng.i64(50..110)), rng.bool().then(|| rng.u64(..40)));
        let facts = JobFacts { end_s, suspended_s, ..JobFacts::default() };
        assert_adds_up(&run(&[vec![segment]], Some(facts)));
    }
}

#[test]
fn the_main_program_is_the_one_that_held_the_gpus_longest_of_those_that_used_them() {
    let main = |steps: &[Step]| main_program(steps).unwrap().name.to_owned();
    let segment = pipeline("n1");
    assert_eq!(main(&segment.steps.kept[..1]), "prepare.py");
    assert_eq!(main(&segment.steps.kept), "train.py");
    let segment = (segment.with_step(StepId::Batch, Some("gmx"), 0..HOUR_MS / 2, 5)).with_step(
        StepId::Number(2),
        Some("gmx"),
        0..HOUR_MS / 2 + 1,
        5,
    );
    assert_eq!(main(&segment.steps.kept), "gmx");
}
