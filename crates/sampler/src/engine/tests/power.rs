//! Power limits: single cases, and the properties that the seeded simulation checks at every step.

use gpuacct_node_config::Power;
use gpuacct_record::{CapTrouble, Device};

use super::node::{CARDS, Node, card};
use super::world::World;
use crate::event::{Event, PowerAsk};
use crate::power::notes::Note;
use crate::power::{Answers, Limit, Orders};

/// The cards' default limit, and the least that they take.
pub const DEFAULT_W: u32 = 2000;
pub const MIN_W: u32 = 500;

impl Node {
    pub fn limit_watts(&self, minor: u32) -> u32 {
        self.limits_mw.get(&minor).map_or(DEFAULT_W, |mw| mw / 1000)
    }

    /// What a reboot does.
    pub fn forget_limits(&mut self) {
        self.limits_mw.clear();
        self.notes.clear();
    }

    pub fn write_notes(&mut self, notes: &[Note]) -> Result<(), String> {
        if self.is_disk_full && !notes.is_empty() {
            return Err("the disk is full".into());
        }
        self.notes = notes.to_vec();
        Ok(())
    }

    /// It panics at any change that is not on the disk, or that is no cap and no restoring of one.
    pub fn power_limits(&mut self, orders: &Orders) -> Answers {
        let mut answers = Answers::new();
        for minor in (0..CARDS).filter(|minor| !self.hung_cards.contains(minor)) {
            let uuid = card(minor).device.uuid;
            let Some(order) = orders.get(&uuid) else { continue };
            let change = order.filter(|it| it.from_mw == 1000 * self.limit_watts(minor));
            if let Some(change) = change {
                let note = self.notes.iter().find(|it| it.uuid == uuid).expect("nothing is noted");
                let (from_mw, to_mw) = (change.from_mw, change.to_mw);
                assert_eq!((note.cap_mw, note.old_mw), (from_mw.min(to_mw), from_mw.max(to_mw)));
                assert!(to_mw >= 1000 * MIN_W);
                self.limits_mw.insert(minor, to_mw);
            }
            let set_mw = 1000 * self.limit_watts(minor);
            let limit = Limit {
                set_mw,
                enforced_mw: set_mw,
                min_mw: 1000 * MIN_W,
                default_mw: Some(1000 * DEFAULT_W),
                has_changed: change.is_some(),
            };
            answers.insert(uuid, Ok(limit));
        }
        answers
    }
}

/// The event with a value of `--gpu-power`, or with the word that there is none.
pub fn asking(event: Event, typed: Option<&str>) -> Event {
    Event { power: Some(PowerAsk { typed: typed.map(Into::into), qos: None }), ..event }
}

pub fn table(text: &str) -> Power {
    let (config, mistakes) = gpuacct_node_config::lenient(text).unwrap();
    assert!(mistakes.is_empty());
    config.power
}

fn world_with(text: &str) -> World {
    let mut world = World::new();
    world.power = table(text);
    world
}

fn open_world() -> World {
    world_with("power.users_may_set = true")
}

fn start(world: &mut World, job_id: u32, card: u32, typed: Option<&str>) -> usize {
    let run = world.allocate(job_id, card);
    for hook in [World::prolog, World::batch_start] {
        let event = asking(hook(world, run), typed);
        world.send(event);
    }
    run
}

fn watts(world: &World) -> u32 {
    world.node.get().limit_watts(0)
}

/// Ends a run, and returns its card as it is stored.
fn stored_card(world: &mut World, run: usize) -> Device {
    world.end(run, "COMPLETED");
    world.pass(20_000);
    world.stored_runs()[run].last().gpus[0].device.clone().unwrap()
}

fn troubles(device: &Device) -> Vec<CapTrouble> {
    device.power_cap.iter().flat_map(|cap| cap.troubles.clone()).collect()
}

#[test]
fn the_lower_limit_wins_and_a_value_that_cannot_hold_is_explained() {
    let min_mw = 1000 * MIN_W;
    let site = |watts| {
        format!("[power]\nusers_may_set = true\n[[power.limit]]\nqos = 'low'\nwatts = {watts}")
    };
    for (config, typed, expected, trouble) in [
        (site(900), Some("800W"), 800, None),
        (site(900), Some("1000"), 900, None),
        (site(900), None, 900, None),
        (site(900).replace("low", "high"), None, DEFAULT_W, None),
        (site(900), Some("499"), 900, Some(CapTrouble::BelowMinimum { min_mw })),
        (site(100), None, MIN_W, Some(CapTrouble::RaisedToMinimum { min_mw })),
        (site(3000), Some("2500"), DEFAULT_W, Some(CapTrouble::NotLower)),
        (site(3000), Some("lots"), DEFAULT_W, Some(CapTrouble::BadValue)),
        (String::new(), Some("800"), DEFAULT_W, Some(CapTrouble::NotAllowed)),
    ] {
        let mut world = world_with(&config);
        let run = start(&mut world, 1, 0, typed);
        assert_eq!(watts(&world), expected, "{typed:?} under {config}");
        assert_eq!(world.node.get().limit_watts(1), DEFAULT_W);
        world.pass(60_000);
        let device = stored_card(&mut world, run);
        assert_eq!(device.power_limit_mw, Some(1000 * expected));
        assert_eq!(device.usual_power_limit_mw(), Some(1000 * DEFAULT_W));
        assert_eq!(troubles(&device), Vec::from_iter(trouble), "{typed:?} under {config}");
        assert_eq!((watts(&world), world.node.get().notes.len()), (DEFAULT_W, 0));
    }
}

#[test]
fn nothing_is_set_unless_the_old_limit_is_on_the_disk() {
    let mut world = open_world();
    world.node.get().is_disk_full = true;
    let run = start(&mut world, 1, 0, Some("800"));
    assert_eq!(watts(&world), DEFAULT_W);
    assert_eq!(troubles(&stored_card(&mut world, run)), [CapTrouble::NotWritten]);
}

#[test]
fn a_card_that_goes_to_a_second_job_is_uncapped_until_that_ends() {
    let mut world = open_world();
    let suspended = start(&mut world, 1, 0, Some("800"));
    let second = start(&mut world, 2, 0, None);
    assert_eq!(watts(&world), DEFAULT_W);
    world.pass(60_000);
    assert_eq!(stored_card(&mut world, second).power_cap, None);
    assert_eq!(watts(&world), 800);
    assert_eq!(troubles(&stored_card(&mut world, suspended)), [CapTrouble::Lapsed]);
}

#[test]
fn a_card_that_a_prolog_resets_is_capped_again() {
    let mut world = open_world();
    let run = start(&mut world, 1, 0, Some("800"));
    world.site_has_scripts = true;
    let other = world.allocate(2, 1);
    let prolog = world.prolog(other);
    world.send(prolog);
    assert_eq!(world.node.get().attachments, 0);
    world.node.get().limits_mw.clear();
    world.pass(1000);
    assert_eq!(watts(&world), 800);
    assert_eq!(troubles(&stored_card(&mut world, run)), []);
    assert_eq!(watts(&world), DEFAULT_W);
}

#[test]
fn an_admins_limit_stays_even_if_it_is_the_default() {
    for admins in [700, DEFAULT_W] {
        let mut world = open_world();
        let run = start(&mut world, 1, 0, Some("800"));
        world.node.get().limits_mw.insert(0, 1000 * admins);
        world.pass(60_000);
        world.stop_sampler();
        world.start_sampler();
        world.pass(60_000);
        assert_eq!(watts(&world), admins);
        assert_eq!(troubles(&stored_card(&mut world, run)), [CapTrouble::Overridden]);
        assert_eq!(watts(&world), admins);
    }
}

#[test]
fn a_sampler_that_stops_leaves_no_cap_and_the_next_sets_it_again() {
    let mut world = open_world();
    let run = start(&mut world, 1, 0, Some("800"));
    world.stop_sampler();
    assert_eq!((watts(&world), world.node.get().notes.len()), (DEFAULT_W, 0));
    world.pass(1000);
    world.start_sampler();
    world.pass(1000);
    assert_eq!(watts(&world), 800);
    assert_eq!(troubles(&stored_card(&mut world, run)), []);
}

#[test]
fn a_lost_checkpoint_leaves_no_card_capped() {
    let mut world = open_world();
    start(&mut world, 1, 0, Some("800"));
    world.lose_checkpoint();
    world.start_sampler();
    world.pass(1);
    assert_eq!(watts(&world), DEFAULT_W);
}

#[test]
fn a_job_that_had_to_start_under_an_earlier_cap_is_told() {
    let mut world = open_world();
    world.site_has_scripts = true;
    let first = start(&mut world, 1, 0, Some("800"));
    let slow = world.allocate(2, 1);
    world.node.get().scripts_running.insert(2);
    let prolog = world.prolog(slow);
    world.send(prolog);
    world.end(first, "COMPLETED");
    let next = start(&mut world, 3, 0, None);
    world.pass(30_000);
    assert_eq!((watts(&world), world.node.get().attachments), (800, 0));
    world.node.get().scripts_running.clear();
    world.pass(1000);
    assert_eq!(watts(&world), DEFAULT_W);
    assert_eq!(troubles(&stored_card(&mut world, next)), [CapTrouble::LeftCapped]);
}

#[test]
fn a_card_that_hangs_gets_its_limit_back_when_it_answers() {
    let mut world = open_world();
    let run = start(&mut world, 1, 0, Some("800"));
    world.node.get().hung_cards.insert(0);
    world.end(run, "COMPLETED");
    world.pass(600_000);
    world.node.get().hung_cards.clear();
    world.pass(65_000);
    assert_eq!((watts(&world), world.node.get().attachments), (DEFAULT_W, 0));
}
