//! Each way in which a job's life can go, one at a time.

use gpuacct_record::Status;

use super::node::{DAY_MS, START_MS, watts};
use super::world::World;

const MINUTE_MS: i64 = 60_000;
const HOUR_MS: i64 = 60 * MINUTE_MS;

/// The energy of card 0 over so long.
fn energy_mj(length_ms: i64) -> u64 {
    watts(0) * length_ms as u64
}

#[test]
fn a_plain_job_costs_two_questions_and_the_driver_is_let_go_of() {
    let mut world = World::new();
    let job = world.start(7, 0);
    world.pass(MINUTE_MS);
    assert_eq!(world.node.get().attachments, 1);
    world.end(job, "TIMEOUT");
    assert_eq!(world.node.get().attachments, 0);
    world.pass(MINUTE_MS);
    let run = world.only_run(Status::Ended);
    assert_eq!((run.energy_mj(), run.state()), (energy_mj(MINUTE_MS), Some("TIMEOUT")));
    assert!(world.questions_ms.len() == 2 && world.is_idle());
}

#[test]
fn an_exporter_that_never_answers_is_asked_once_and_delays_nothing() {
    let live = |url: Option<&str>| {
        let mut world = World::new();
        world.dcgm_exporter = url.map(|url| url.to_owned().try_into().unwrap());
        for job_id in [7, 8] {
            let job = world.start(job_id, 0);
            world.pass(MINUTE_MS);
            world.end(job, "COMPLETED");
        }
        world.pass(MINUTE_MS);
        (world.scrapes, Vec::from_iter(world.stored_runs().into_iter().map(|run| run.segments)))
    };
    let (scrapes, segments) = live(None);
    assert_eq!(scrapes, 0);
    assert_eq!(live(Some("http://127.0.0.1:9400")), (1, segments));
}

#[test]
fn a_requeued_job_is_two_runs_even_if_the_second_has_no_prolog() {
    let mut world = World::new();
    let first = world.start(7, 0);
    world.pass(MINUTE_MS);
    world.end(first, "PENDING");
    world.pass(2000);
    let second = world.allocate(7, 1);
    let step = world.batch_start(second);
    world.send(step);
    world.pass(MINUTE_MS);
    world.end(second, "COMPLETED");
    world.pass(MINUTE_MS);
    let runs = world.stored_runs();
    let told: Vec<_> = runs.iter().map(|run| (run.state(), run.energy_mj())).collect();
    assert_eq!(
        told,
        [(Some("REQUEUED"), energy_mj(MINUTE_MS)), (Some("COMPLETED"), 2 * energy_mj(MINUTE_MS))]
    );
}

#[test]
fn step_hooks_that_overtake_each_other_make_one_run() {
    let mut world = World::new();
    let job = world.allocate(7, 0);
    let earlier = world.batch_start(job);
    world.pass(10);
    let later = world.batch_start(job);
    world.send(later);
    world.send(earlier);
    world.pass(MINUTE_MS);
    world.end(job, "COMPLETED");
    world.pass(MINUTE_MS);
    assert_eq!(world.only_run(Status::Ended).energy_mj(), energy_mj(MINUTE_MS));
}

#[test]
fn without_an_epilog_a_job_ends_at_its_last_sign_of_life() {
    let mut world = World::new();
    let job = world.start(7, 0);
    world.pass(MINUTE_MS + 2000);
    world.end_silently(job, "CANCELLED");
    world.pass(MINUTE_MS);
    let run = world.only_run(Status::Lost);
    assert_eq!((run.energy_mj(), run.state()), (energy_mj(MINUTE_MS), Some("CANCELLED")));
}

#[test]
fn an_allocation_without_steps_or_epilog_is_closed_by_the_hourly_question() {
    let mut world = World::new();
    let job = world.allocate(7, 0);
    let prolog = world.prolog(job);
    world.send(prolog);
    world.pass(MINUTE_MS);
    world.end_silently(job, "CANCELLED");
    world.pass(50 * MINUTE_MS);
    world.only_run(Status::Running);
    world.pass(10 * MINUTE_MS);
    world.only_run(Status::Lost);
}

#[test]
fn a_driver_that_wakes_promptly_after_the_prolog_leaves_no_gap() {
    let mut world = World::new();
    world.is_driver_asleep = true;
    let job = world.start(7, 0);
    world.pass(300);
    world.wake_driver();
    world.pass(MINUTE_MS);
    world.end(job, "COMPLETED");
    world.pass(MINUTE_MS);
    let run = world.only_run(Status::Ended);
    assert_eq!((run.last().start_ms, run.energy_mj()), (START_MS + 300, energy_mj(MINUTE_MS)));
}

#[test]
fn a_long_job_is_asked_about_once_an_hour() {
    let mut world = World::new();
    world.start(7, 0);
    world.pass(3 * HOUR_MS + MINUTE_MS);
    assert_eq!(world.questions_ms, [0, 1, 2, 3].map(|hour| START_MS + hour * HOUR_MS));
}

#[test]
fn after_a_reboot_a_job_is_closed_at_its_last_checkpoint() {
    let mut world = World::new();
    world.start(7, 0);
    world.pass(10 * MINUTE_MS + 12_000);
    world.reboot();
    world.start_sampler();
    world.pass(MINUTE_MS);
    let run = world.only_run(Status::Lost);
    assert!(
        (energy_mj(10 * MINUTE_MS - 20_000)..=energy_mj(10 * MINUTE_MS + 12_000))
            .contains(&run.energy_mj())
    );
    assert_eq!(run.state(), Some("NODE_FAIL"));
}

#[test]
fn stopped_processes_are_a_suspension_only_if_slurm_says_so() {
    let suspended_s = |state| {
        let mut world = World::new();
        let job = world.start(7, 0);
        world.pass(MINUTE_MS);
        world.runs[job].state = state;
        world.node.get().stopped.insert(world.runs[job].step_pid);
        world.pass(MINUTE_MS);
        world.runs[job].state = "RUNNING";
        world.node.get().stopped.clear();
        world.pass(MINUTE_MS);
        world.end(job, "COMPLETED");
        world.only_run(Status::Ended).last().suspended_ms / 1000
    };
    // The first tick after the stop only notices it.
    assert_eq!(["SUSPENDED", "RUNNING"].map(suspended_s), [55, 0]);
}

#[test]
fn a_day_goes_out_at_midnight_with_its_own_energy() {
    let mut world = World::new();
    world.pass(DAY_MS / 2 - 61_234);
    world.start(7, 0);
    world.pass(61_234 + 10);
    let run = world.only_run(Status::Running);
    assert_eq!((run.segments.len(), run.segments[0].end_ms % DAY_MS), (2, 0));
    assert_eq!(run.segments[0].gpus[0].metrics.energy_mj, Some(energy_mj(61_234)));
    assert_eq!(world.questions_ms.len(), 2, "Slurm is asked then too");
}

#[test]
fn a_node_gives_up_on_slurmctld_a_quarter_of_an_hour_after_the_job() {
    let mut world = World::new();
    world.is_slurmctld_up = false;
    let job = world.start(7, 0);
    world.pass(MINUTE_MS);
    world.end(job, "COMPLETED");
    world.pass(14 * MINUTE_MS);
    assert!(!world.is_idle());
    world.pass(3 * MINUTE_MS);
    assert!(world.is_idle() && world.questions_ms.len() < 25, "{:?}", world.questions_ms);
    let run = world.only_run(Status::Ended);
    assert_eq!((run.energy_mj(), run.state()), (energy_mj(MINUTE_MS), None));
}

#[test]
fn the_driver_and_slurmctld_are_left_alone_during_the_sites_scripts() {
    let mut world = World::new();
    world.site_has_scripts = true;
    world.node.get().scripts_running.insert(7);
    let job = world.allocate(7, 0);
    let prolog = world.prolog(job);
    world.send(prolog);
    world.pass(MINUTE_MS);
    assert_eq!(world.node.get().attachments, 0);
    world.node.get().scripts_running.clear();
    world.pass(1000);
    assert_eq!(world.node.get().attachments, 1);

    world.node.get().scripts_running.insert(7);
    world.end(job, "COMPLETED");
    world.pass(MINUTE_MS);
    assert_eq!((world.node.get().attachments, world.questions_ms.len()), (0, 1));
    world.node.get().scripts_running.clear();
    world.pass(1000);
    assert_eq!(
        (world.only_run(Status::Ended).state(), world.questions_ms.len()),
        (Some("COMPLETED"), 2)
    );
}

#[test]
fn a_card_that_hangs_is_named_as_the_cause() {
    let mut world = World::new();
    let job = world.start(7, 0);
    world.pass(MINUTE_MS);
    world.node.get().hung_cards.insert(0);
    world.pass(MINUTE_MS);
    world.end(job, "FAILED");
    world.pass(MINUTE_MS);
    let run = world.only_run(Status::Ended);
    assert_eq!(run.energy_mj(), energy_mj(MINUTE_MS));
    assert_eq!(
        run.last().problem.as_deref(),
        Some("readings are missing: a card did not answer in time")
    );
}
