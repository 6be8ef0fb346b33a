//! Each way in which a job's life can go, one at a time.

use gpuacct_record::{Segment, Status};

use super::node::{DAY_MS, START_MS, watts};
use super::world::World;
use crate::gpus::Depth;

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

/// Job 7 on card 0, beside which job 8 ends after a minute, with an Epilog of this length.
fn beside_an_epilog(script_ms: i64) -> World {
    let mut world = World::new();
    let [long, short] = [(7, 0), (8, 1)].map(|(job_id, card)| world.start(job_id, card));
    world.pass(MINUTE_MS);
    world.site_has_scripts = true;
    world.node.get().scripts_running.insert(8);
    world.end(short, "COMPLETED");
    world.pass(script_ms);
    assert_eq!(world.node.get().attachments, 0, "the Epilog could not reset its card");
    world.node.get().scripts_running.clear();
    world.site_has_scripts = false;
    world.pass(2 * MINUTE_MS - script_ms);
    world.end(long, "COMPLETED");
    world
}

#[test]
fn a_job_beside_an_epilog_keeps_its_energy_and_all_the_utilisation_that_the_ring_has() {
    for (script_ms, lost_s) in [(8000, 0), (40_000, 28)] {
        let run = beside_an_epilog(script_ms).stored_runs().remove(0);
        assert_eq!(run.energy_mj(), energy_mj(3 * MINUTE_MS));
        let measured_ms = run.last().gpus[0].metrics.measured_ms.unwrap() as i64;
        assert_eq!((3 * MINUTE_MS - measured_ms) / 1000, lost_s);
    }
}

#[test]
fn a_job_that_ends_during_anothers_epilog_waits_for_its_last_reading() {
    let mut world = World::new();
    let jobs = [(7, 0), (8, 1)].map(|(job_id, card)| world.start(job_id, card));
    world.pass(MINUTE_MS);
    world.site_has_scripts = true;
    world.node.get().scripts_running.extend([7, 8]);
    world.end(jobs[1], "COMPLETED");
    world.pass(9000);
    world.end(jobs[0], "COMPLETED");
    world.pass(20_000);
    assert_eq!(world.node.get().attachments, 0);
    world.node.get().scripts_running.clear();
    world.pass(MINUTE_MS);
    assert_eq!(world.stored_runs()[0].energy_mj(), energy_mj(MINUTE_MS + 9000));
    assert!(world.is_idle() && world.node.get().attachments == 0);
}

#[test]
fn a_settled_job_is_read_in_full_only_for_its_snapshots() {
    let mut world = World::new();
    world.start(7, 0);
    world.pass(10 * MINUTE_MS);
    world.node.get().depths.clear();
    world.pass(MINUTE_MS);
    let depths = std::mem::take(&mut world.node.get().depths);
    let count = |depth| depths.iter().filter(|&&it| it == depth).count();
    assert_eq!([Depth::Light, Depth::Full].map(count), [10, 2]);
}

#[test]
fn once_one_job_follows_cudas_numbers_all_are_measured_by_them_from_their_start() {
    let mut world = World::new();
    world.node.get().bus_order = Some([1, 0, 3, 2]);
    let mut jobs = vec![world.start(7, 0), world.start(8, 1)];
    world.pass(3 * MINUTE_MS);
    world.node.get().processes.push((1, 7));
    world.pass(MINUTE_MS);
    jobs.push(world.start(9, 2));
    world.pass(MINUTE_MS);
    for job in jobs {
        world.end(job, "COMPLETED");
    }
    for (run, (minor, minutes)) in world.stored_runs().iter().zip([(1, 5), (0, 5), (3, 1)]) {
        let Segment { gpus, problem, .. } = run.last();
        assert_eq!((gpus.len(), gpus[0].device.as_ref().unwrap().minor), (1, Some(minor)));
        assert_eq!((run.energy_mj(), problem), (watts(minor) * minutes * 60_000, &None));
    }
}

#[test]
fn a_job_of_two_seconds_is_such_a_sign_too() {
    let mut world = World::new();
    world.node.get().bus_order = Some([1, 0, 3, 2]);
    let job = world.start(7, 0);
    world.node.get().processes.push((1, 7));
    world.pass(2_000);
    world.end(job, "COMPLETED");
    assert_eq!(world.only_run(Status::Ended).energy_mj(), watts(1) * 2_000);
}

#[test]
fn without_such_a_sign_the_device_files_hold() {
    let mut world = World::new();
    world.node.get().bus_order = Some([1, 0, 3, 2]);
    world.node.get().processes.push((0, 7));
    let job = world.start(7, 0);
    world.pass(MINUTE_MS);
    world.end(job, "COMPLETED");
    let run = world.only_run(Status::Ended);
    assert_eq!((run.energy_mj(), &run.last().problem), (energy_mj(MINUTE_MS), &None));
}

#[test]
fn a_job_on_a_card_that_it_was_not_given_is_flagged_and_never_idle() {
    let mut world = World::new();
    world.node.get().is_idle = true;
    world.start(7, 0);
    world.start(8, 1);
    world.start(9, 2);
    world.node.get().processes.push((1, 7));
    world.pass(10 * MINUTE_MS);
    let runs = world.stored_runs();
    let quiet_ms = |job: usize| runs[job].last().gpus[0].gauges?.quiet_ms;
    assert!(quiet_ms(0).is_none() && quiet_ms(2) > Some(9 * 60_000));
    assert_eq!(runs[0].last().gpus[0].metrics.util_ms, None, "its efficiency is not 0%");
    let problems = [0, 1, 2].map(|job| runs[job].last().problem.clone().unwrap_or_default());
    assert!(problems[0].starts_with("it ran on /dev/nvidia1, which it was not given"));
    assert!(problems[1].starts_with("another job's process was on its GPU 1"));
    assert_eq!(problems[2], "");
}

#[test]
fn an_epilog_that_comes_after_its_job_was_given_up_for_lost_can_reset_cards_too() {
    let mut world = World::new();
    let [_, late] = [(7, 0), (8, 1)].map(|(job_id, card)| world.start(job_id, card));
    world.pass(MINUTE_MS);
    world.end_silently(late, "CANCELLED");
    world.pass(MINUTE_MS);
    world.site_has_scripts = true;
    world.node.get().scripts_running.insert(8);
    world.end(late, "CANCELLED");
    world.pass(MINUTE_MS);
    assert_eq!(world.node.get().attachments, 0);
    world.node.get().scripts_running.clear();
    world.pass(2000);
    assert_eq!(world.node.get().attachments, 1);
}
