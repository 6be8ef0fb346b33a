//! When the engine looks at the cards, and the energy that it finds outside jobs.

use gpuacct_record::Status;

use super::node::{CARDS, watts};
use super::world::World;

const MINUTE_MS: i64 = 60_000;

/// A node that has had one short job.
fn idle_node(prepare: impl FnOnce(&mut World)) -> World {
    let mut world = World::new();
    prepare(&mut world);
    let job = world.start(7, 0);
    world.pass(MINUTE_MS);
    world.end(job, "COMPLETED");
    world
}

#[test]
fn an_idle_node_is_looked_at_every_110_s_without_staying_attached() {
    let mut world = idle_node(|_| {});
    world.pass(60 * MINUTE_MS);
    let node = world.node.get();
    let pauses = Vec::from_iter(node.looks_ms.windows(2).map(|pair| pair[1] - pair[0]));
    assert!(pauses.len() == 33 && pauses.iter().all(|&ms| ms == 110_000), "{pauses:?}");
    assert_eq!(node.attachments, 0);
}

#[test]
fn a_driver_without_persistence_mode_is_looked_at_only_while_it_is_held() {
    let mut world = idle_node(|world| world.node.get().lacks_persistence = true);
    world.pass(60 * MINUTE_MS);
    let node = world.node.get();
    assert!(!node.looks_ms.is_empty() && node.looks_while_detached == 0);
    assert_eq!(world.outside_energy(0), (0, 0));
}

#[test]
fn no_look_is_made_during_a_prolog() {
    let mut world = idle_node(|world| world.site_has_scripts = true);
    world.pass(MINUTE_MS);
    let before = world.node.get().looks_ms.len();
    world.node.get().scripts_running.insert(8);
    let job = world.allocate(8, 1);
    let prolog = world.prolog(job);
    world.send(prolog);
    world.pass(10 * MINUTE_MS);
    assert_eq!(world.node.get().looks_ms.len(), before);
    world.node.get().scripts_running.clear();
    world.pass(2000);
    assert_eq!(world.node.get().looks_ms.len(), before + 1);
}

#[test]
fn the_energy_in_and_outside_jobs_adds_up_to_the_cards_own() {
    let mut world = idle_node(|_| {});
    world.pass(7 * MINUTE_MS);
    let job = world.start(8, 1);
    world.pass(13 * MINUTE_MS);
    world.end(job, "COMPLETED");
    // Until just after the sixth thorough look.
    world.pass(5 * 770_000 + 1000 - 21 * MINUTE_MS);
    assert!(world.stored_runs().iter().all(|run| run.last().status == Status::Ended));
    for (card, job_ms) in (0..CARDS).zip([MINUTE_MS, 13 * MINUTE_MS, 0, 0]) {
        let outside_ms = (5 * 770_000 - job_ms) as u64;
        assert_eq!(world.outside_energy(card), (outside_ms, watts(card) * outside_ms), "{card}");
    }
}
