//! What is known of nodes and cards between jobs: their states, their faults, and what they drew.

use gpuacct_analysis::fleet::{Fleet, Need, Pool, Trouble};
use gpuacct_protocol::change::{Prunable, Prune, Repair};
use gpuacct_protocol::query::*;
use gpuacct_record::*;
use gpuacct_slurm::node_state::NodeState::{self, *};
use gpuacct_slurm::node_state::{Survey, SurveyedNode};
use gpuacct_units::millis::{DAY_MS, HOUR_MS, WallMs};
use gpuacct_units::period::{Window, Zone};

use super::ingest::rows;
use super::rollups::START_S;
use crate::{Site, Store};

const START_MS: i64 = START_S * 1000;

fn hour(hours: i64) -> i64 {
    START_MS + hours * HOUR_MS
}

fn device(node: &str) -> Device {
    Device { uuid: format!("GPU-{node}"), ..Device::default() }
}

fn listing(node: &str, device: Device, observed_ms: i64) -> Record {
    let gpu_type = Some("a".into());
    let gpus = vec![InventoryItem { number: Some(0), gpu_type, device, ..Default::default() }];
    Record::Node(NodeReport { cluster: "lab".into(), node: node.into(), observed_ms, gpus })
}

fn heartbeat(node: &str, at_ms: i64) -> Record {
    let node = node.into();
    Record::Heartbeat(Heartbeat { cluster: "lab".into(), node, at_ms, ..Heartbeat::default() })
}

pub fn survey(at_ms: i64, states: &[(&str, NodeState)]) -> Survey {
    let node = |&(name, state): &(&str, NodeState)| SurveyedNode {
        name: name.into(),
        state,
        since_ms: None,
        gpus: Some(1),
    };
    Survey { cluster: "lab".into(), at_ms, nodes: states.iter().map(node).collect() }
}

/// A busy job on a node's one card, which waited for `wait_h` hours.
fn job(job_id: u32, node: &str, [from, to]: [i64; 2], wait_h: i64) -> Vec<Record> {
    let segment = Segment::made_up(job_id, node, hour(from), hour(to)).with_gpus(1, |gpu| {
        gpu.gpu_type = Some("a".into());
        gpu.device = Some(device(node));
    });
    let facts = JobFacts {
        cluster: "lab".into(),
        job_id,
        start_s: hour(from) / 1000,
        end_s: Some(hour(to) / 1000),
        submit_s: Some(hour(from - wait_h) / 1000),
        ..JobFacts::default()
    };
    let busy_ms = hour(to).abs_diff(hour(from));
    vec![Record::Segment(segment.watched(busy_ms, None)), Record::Job(facts)]
}

fn fault(cause: FaultCause, at_h: i64, cleared: Option<(i64, Remedy)>) -> Record {
    Record::Fault(CardFault {
        cluster: "lab".into(),
        node: "n1".into(),
        uuid: "GPU-n1".into(),
        number: Some(0),
        cause,
        first_ms: hour(at_h),
        last_ms: hour(at_h),
        cleared: cleared.map(|(at_h, by)| Cleared { at_ms: hour(at_h), by }),
    })
}

/// Early and late copies of each kind of record that tells of the time between jobs.
pub fn between_jobs() -> Vec<Record> {
    let process = |pid, last_h, has_ended| {
        Record::OutsideProcess(OutsideProcess {
            cluster: "lab".into(),
            node: "n1".into(),
            uuid: "GPU-n1".into(),
            pid,
            program: "miner".into(),
            memory_bytes: Some(last_h as u64),
            first_ms: hour(1),
            last_ms: hour(last_h),
            has_ended,
            ..OutsideProcess::default()
        })
    };
    let energy = |hours: i64| {
        let measured_ms = (hours * HOUR_MS) as u64;
        let card = CardEnergy {
            uuid: "GPU-n1".into(),
            start_ms: hour(0),
            end_ms: hour(hours),
            measured_ms,
            energy_mj: 50 * measured_ms,
        };
        let node = "n1".into();
        Record::OutsideEnergy(OutsideEnergy { cluster: "lab".into(), node, cards: vec![card] })
    };
    vec![
        fault(FaultCause::Lost, 1, None),
        fault(FaultCause::Lost, 1, Some((2, Remedy::Replaced))),
        fault(FaultCause::RemapPending, 3, None),
        process(7, 1, false),
        process(7, 5, false),
        process(8, 5, false),
        process(8, 5, true),
        energy(2),
        energy(6),
    ]
}

struct Lab {
    store: Store,
    site: Site,
}

impl Lab {
    /// Each node has listed one card at the start.
    fn new(nodes: &[&str]) -> Self {
        let site = Site { zone: Zone::UTC, ..Site::new(&Default::default()) };
        let mut lab = Self { store: Store::in_memory().unwrap(), site };
        lab.ingest(nodes.iter().map(|node| listing(node, device(node), START_MS)));
        lab
    }

    fn ingest(&mut self, records: impl IntoIterator<Item = Record>) {
        let results = self.store.ingest(&Vec::from_iter(records)).unwrap();
        assert!(results.iter().all(Result::is_ok), "{results:?}");
    }

    /// Surveys every quarter of an hour.
    fn survey(&mut self, [from, to]: [i64; 2], states: &[(&str, NodeState)]) {
        for at_ms in (hour(from)..=hour(to)).step_by(15 * 60_000) {
            self.store.apply(&self.site, survey(at_ms, states)).unwrap();
        }
    }

    fn fleet(&self, [from, to]: [i64; 2], now_h: i64) -> Fleet {
        let window = Window { start_ms: hour(from), end_ms: hour(to) };
        let filter = Filter { window, ..Filter::default() };
        let question = Cards { filter, now: WallMs(hour(now_h)), with_steps: true };
        self.store.ask(&self.site, &Viewer::Everything, question).unwrap()
    }

    fn remarks(&self, fleet: &Fleet) -> Vec<String> {
        let remarks = fleet.remarks(&[], &self.site.rules, &Zone::UTC);
        remarks.iter().map(|it| format!("{} {}", it.id, it.subject.label)).collect()
    }

    fn failing(&self) -> Vec<String> {
        let present = self.fleet([900, 901], 1000).present;
        present.failing.iter().map(|it| format!("{}: {}", it.place(), it.causes_text())).collect()
    }
}

/// A node's allocated, free, drained, down, powered-down and unknown time, in percent.
fn shares(fleet: &Fleet, node: &str) -> [Option<i64>; 6] {
    let pool = Pool::of(fleet.cards.iter().filter(|card| card.node.as_deref() == Some(node)));
    let shares = [
        pool.allocated_percent(),
        pool.recorded_percent(|it| it.free_ms),
        pool.recorded_percent(|it| it.drained_ms),
        pool.recorded_percent(|it| it.down_ms),
        pool.recorded_percent(|it| it.powered_down_ms),
        pool.unknown_percent(),
    ];
    shares.map(|share| Some(share?.round() as i64))
}

#[test]
fn a_node_that_has_been_silent_for_weeks_is_named_and_is_not_the_busiest() {
    let mut lab = Lab::new(&["dead", "good"]);
    lab.ingest(job(1, "dead", [0, 100], 0));
    lab.ingest([heartbeat("dead", hour(100)), heartbeat("good", hour(1000))]);
    let fleet = lab.fleet([0, 1000], 1000);
    assert_eq!(shares(&fleet, "dead"), [Some(10), None, None, None, None, Some(90)]);
    let last_week = lab.fleet([832, 1000], 1000);
    assert_eq!(last_week.cards.len(), 2);
    assert_eq!(lab.remarks(&last_week), ["silent-node dead"]);
    // In a backup, or while the collector is off, every node is late.
    assert_eq!(lab.remarks(&lab.fleet([999, 1000], 2000)), ["silent-node dead"]);
}

#[test]
fn each_state_has_its_own_time_and_only_a_powered_down_node_gets_no_remark() {
    let mut lab = Lab::new(&["down", "drained", "gone", "off", "up"]);
    let names = ["down", "drained", "gone", "off", "up", "new", "cloud"];
    lab.survey([10, 20], &names.map(|name| (name, Up)));
    let later = [
        ("down", Down),
        ("drained", Drained),
        ("off", PoweredDown),
        ("up", Up),
        ("new", Up),
        ("cloud", PoweredDown),
    ];
    lab.store.apply(&lab.site, survey(hour(20) + 1, &later)).unwrap();
    lab.survey([20, 50], &later);
    lab.ingest(["down", "gone", "off"].map(|node| heartbeat(node, hour(20))));
    lab.ingest(["drained", "up"].map(|node| heartbeat(node, hour(50))));

    let fleet = lab.fleet([0, 50], 50);
    for (node, expected) in [
        ("down", [0, 20, 0, 60, 0, 20]),
        ("drained", [0, 20, 60, 0, 0, 20]),
        ("off", [0, 20, 0, 0, 60, 20]),
        ("up", [0, 80, 0, 0, 0, 20]),
        ("gone", [0, 50, 0, 0, 0, 50]),
    ] {
        assert_eq!(shares(&fleet, node), expected.map(Some), "{node}");
    }
    assert_eq!(
        lab.remarks(&fleet),
        ["down-node down", "drained-node drained", "never-reported new"]
    );
    assert_eq!(lab.fleet([30, 50], 50).cards.len(), 4, "Slurm no longer has one of them");

    // Whoever opens a file brings a newer survey.
    lab.site.survey = Some(survey(hour(50) + 1, &[("up", Down)]));
    let troubles = Vec::from_iter(lab.fleet([0, 50], 51).present.troubles().into_values());
    assert_eq!(troubles, [Trouble::Down]);
}

#[test]
fn a_node_whose_work_has_stopped_is_named_unless_it_was_powered_down() {
    for (state, expected) in [(Up, &["idle-node n2"][..]), (PoweredDown, &[])] {
        let mut lab = Lab::new(&["n1", "n2"]);
        lab.ingest([job(1, "n1", [0, 140], 0), job(2, "n2", [0, 48], 0)].concat());
        lab.survey([48, 144], &[("n1", Up), ("n2", state)]);
        assert_eq!(lab.remarks(&lab.fleet([0, 144], 144)), expected);
    }
}

#[test]
fn days_that_are_all_alike_get_one_answer_whatever_the_window() {
    for (wait_from_h, expected) in [(0, Need::Yes), (16, Need::NotTheCards)] {
        // The first node is busy for 16 hours, and the other for 8: with it, or after it.
        let mut lab = Lab::new(&["n1", "n2"]);
        for day in 0..14 {
            let at = |hours: [i64; 2]| hours.map(|it| it + 24 * day);
            lab.ingest(job(2 * day as u32 + 1, "n1", at([0, 16]), 0));
            lab.ingest(job(2 * day as u32 + 2, "n2", at([wait_from_h, wait_from_h + 8]), 3));
        }
        for _ in ["from the ledger", "from rollups"] {
            for days in [1, 3, 4, 7, 14] {
                let demand = lab.fleet([0, 24 * days], 24 * 14).demand.remove(0);
                assert_eq!(demand.need(), expected, "{days} days: {demand:?}");
            }
            lab.store.refresh_derived(&lab.site, WallMs(hour(24 * 14))).unwrap();
        }
    }
}

#[test]
fn a_card_is_failing_from_any_fault_until_it_is_repaired_or_replaced() {
    let struck = || {
        let mut lab = Lab::new(&["n1"]);
        let mut records = job(1, "n1", [0, 2], 0);
        let Record::Segment(segment) = &mut records[0] else { panic!() };
        segment.gpus[0].xids = [13, 119].map(|code| Xid { at_ms: hour(1), code }).into();
        lab.ingest(records);
        lab.ingest([fault(FaultCause::Xid(119), 1, None)]);
        assert_eq!(lab.failing(), ["n1 GPU 0: Xid 119"]);
        lab
    };
    let mut lab = struck();
    lab.store.apply(&lab.site, Repair { uuid: "GPU-n1".into(), at: WallMs(hour(3)) }).unwrap();
    assert_eq!(lab.failing(), [""; 0]);
    lab.ingest([fault(FaultCause::RemapFailed, 4, None)]);
    assert_eq!(lab.failing(), ["n1 GPU 0: a failed row remap"]);

    let mut lab = struck();
    lab.ingest([fault(FaultCause::Xid(119), 1, Some((3, Remedy::Recovered)))]);
    assert_eq!(lab.failing(), [""; 0]);
    assert_eq!(lab.remarks(&lab.fleet([0, 5], 5)), [""; 0], "nor in the window of the fault");

    let mut lab = struck();
    lab.ingest([listing("n1", device("new"), hour(5))]);
    assert_eq!(lab.failing(), [""; 0]);
    lab.ingest([listing("n2", device("n1"), hour(6))]);
    assert_eq!(lab.failing(), ["n2 GPU 0: Xid 119"]);
}

#[test]
fn records_of_the_time_between_jobs_give_one_database_in_any_order() {
    let dump = |lab: &Lab| {
        [("card_fault", 2), ("outside_process", 2), ("outside_energy", 4), ("repair", 0)]
            .map(|(table, ids)| rows(&lab.store, &format!("SELECT * FROM {table}"), ids))
    };
    let mut lab = Lab::new(&["n1"]);
    lab.ingest(between_jobs());
    for seed in 0..20 {
        let mut records = [between_jobs(), between_jobs()].concat();
        fastrand::Rng::with_seed(seed).shuffle(&mut records);
        let mut other = Lab::new(&["n1"]);
        other.ingest(records);
        assert_eq!(dump(&other), dump(&lab), "seed {seed}");
    }

    assert_eq!(lab.failing(), ["n1 GPU 0: a pending row remap"]);
    let outside = |lab: &Lab| lab.store.ask(&lab.site, &Viewer::Everything, OutsideProcesses {});
    assert_eq!(Vec::from_iter(outside(&lab).unwrap().iter().map(|it| it.pid)), [7]);
    lab.ingest(job(1, "n1", [12, 24], 0));
    let usage = Pool::of(&lab.fleet([0, 24], 24).cards).outside_jobs.unwrap();
    assert_eq!(usage.energy_mj, Some(50 * 6 * HOUR_MS as u64));
    assert_eq!(usage.energy_coverage().percent(), Some(50.0));
    lab.ingest([heartbeat("n1", hour(9))]);
    assert_eq!(outside(&lab).unwrap(), [], "the node has not told of it again");

    let before = WallMs(START_MS + 2 * DAY_MS);
    let prune = Prune { what: Prunable::Jobs, before, is_forced: true, dry_run: false };
    lab.store.apply(&lab.site, prune).unwrap();
    assert_eq!(dump(&lab).map(|rows| rows.len()), [2, 0, 0, 1], "an open fault is never pruned");
}
