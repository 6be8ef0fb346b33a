//! Every answer is the same with rollups as without, whatever has happened since they were made.

use gpuacct_analysis::findings::{Id, Ids};
use gpuacct_billing::price::Rate;
use gpuacct_record::*;
use gpuacct_units::period::{Window, Zone};

use crate::Site;
use crate::Store;
use gpuacct_protocol::change::{Prunable, Prune};
use gpuacct_protocol::query::*;
use gpuacct_units::millis::WallMs;

pub const START_S: i64 = 1_772_323_200;
pub const DAY_S: i64 = 86_400;
pub const NOW_MS: i64 = (START_S + 70 * DAY_S) * 1000;
pub const NOW: WallMs = WallMs(NOW_MS);

fn pick(rng: &mut fastrand::Rng, names: &[&str]) -> Option<String> {
    rng.choice(names).map(|&name| name.into())
}

/// A run on one or two nodes, in segments of any length. Some records come again, changed.
pub fn run(rng: &mut fastrand::Rng, job_id: u32) -> Vec<Record> {
    let start_s = START_S + rng.i64(0..65 * DAY_S);
    let length_s =
        [0, rng.i64(1..4000), rng.i64(1..2 * DAY_S), rng.i64(1..20 * DAY_S)][rng.usize(..4)];
    let mut records = Vec::new();
    for node in ["n1", "n2", "n3"].into_iter().skip(rng.usize(..3)).take(2) {
        let (parts, gpu_type) = (rng.i64(1..4), pick(rng, &["a", "b"]));
        for index in 0..parts {
            let [start_ms, end_ms] =
                [index, index + 1].map(|at| (start_s + length_s * at / parts) * 1000);
            let length_ms = end_ms.abs_diff(start_ms);
            let busy_ms = length_ms * [0, 7, 90][job_id as usize % 3] / 100;
            let segment = Segment::made_up(job_id, node, start_ms, end_ms).with_gpus(1, |gpu| {
                gpu.gpu_type = gpu_type.clone();
                gpu.device = Some(Device { uuid: format!("GPU-{node}"), ..Device::default() });
            });
            let mut segment = segment.watched(busy_ms, None);
            let metrics = &mut segment.gpus[0].metrics;
            metrics.energy_mj = Some(length_ms * rng.u64(50..400));
            metrics.throttled_power_cap_ms = Some(busy_ms);
            metrics.ecc_corrected_errors = Some(rng.u64(..9));
            metrics.peak_memory_bytes = Some(rng.u64(..1 << 30));
            segment.stay.seen_ms = start_s * 1000;
            let status = if index + 1 == parts { Status::Ended } else { Status::Running };
            let index = index as u32;
            records.push(Record::Segment(Segment {
                index,
                revision: index + 1,
                status,
                ..segment
            }));
        }
    }
    for (source, delay_s) in [(FactsSource::Squeue, 0), (FactsSource::Sacct, rng.i64(0..DAY_S))] {
        records.push(Record::Job(JobFacts {
            cluster: "lab".into(),
            job_id,
            start_s,
            source,
            end_s: Some(start_s + length_s + delay_s),
            submit_s: Some(start_s - 60),
            billing: Some(job_id % 7),
            uid: rng.choice([None, Some(1), Some(2)]).unwrap(),
            name: [None, Some("eval"), Some("train-1")][job_id as usize % 7 % 3].map(Into::into),
            user: pick(rng, &["al", "bo"]),
            account: pick(rng, &["x", "y"]),
            state: pick(rng, &["COMPLETED", "NODE_FAIL"]),
            gpus: vec![GpuCount { gpu_type: None, amount: Fraction::whole(2) }],
            ..JobFacts::default()
        }));
    }
    records.retain(|_| rng.u8(..100) >= 15);
    records
}

pub fn site(rng: &mut fastrand::Rng) -> Site {
    let zone = ["UTC", "Europe/Oslo", "America/St_Johns"][rng.usize(..3)];
    let mut site = Site {
        zone: gpuacct_units::zone_files::zone_named(zone).unwrap(),
        ..Site::new(&Default::default())
    };
    let change = Some(Zone::UTC.local((START_S + 20 * DAY_S) * 1000).date());
    let rate = |from, price: i64| Rate {
        from,
        per_gpu_hour: price.into(),
        per_kwh: 1.into(),
        ..Rate::default()
    };
    site.billing.rates = vec![rate(None, 2), rate(change, 3)];
    site.billing.exempt_states = vec!["NODE_FAIL".into()];
    site.rules.low_utilization_percent.0 = [5.0, 25.0][rng.usize(..2)];
    site.rules.power_capped_percent.0 = [3.0, 20.0][rng.usize(..2)];
    site.rules.disabled.extend((rng.u8(..4) == 0).then_some(Id::NeverUsed));
    site.rules
        .exempt
        .users
        .extend(rng.choice([None, None, Some("AL"), Some("2")]).flatten().map(Into::into));
    site
}

fn questions(rng: &mut fastrand::Rng, site: &Site) -> Vec<Request> {
    let start_ms = (START_S + rng.i64(-5 * DAY_S..40 * DAY_S)) * 1000;
    let windows = [
        Window::ALL_TIME,
        site.zone.month_around(start_ms),
        Window { start_ms, end_ms: start_ms + rng.i64(1..NOW_MS - start_ms) },
    ];
    let mut filter = Filter { window: windows[rng.usize(..3)], ..Filter::default() };
    match rng.u8(..12) {
        3 => filter.nodes = vec!["n3".into()],
        4 => filter.names = vec!["Eval".into(), "t*1".into()],
        5 => filter.cards = ["n1:0", "GPU-n3"].map(|it| it.parse().unwrap()).into(),
        0 => filter.users = vec!["al".into(), "2".into()],
        1 => filter.states = vec!["NODE_FAIL".into(), "RUNNING".into()],
        2 => filter.owner = Some(Person { uid: 2, name: Some("bo".into()) }),
        _ => {}
    }
    let by = rng.choose_multiple(
        [
            Dimension::User,
            Dimension::Project,
            Dimension::Node,
            Dimension::GpuType,
            Dimension::Day,
            Dimension::Month,
            Dimension::JobName,
        ],
        2,
    );
    let by = by[..rng.usize(..3)].to_vec();
    let month = "2026-03".parse().unwrap();
    let list = JobList {
        only: (rng.u8(..4) == 0).then(Ids::waste),
        ..JobList::new(filter.clone(), Depth::Findings)
    };
    let selection = Selection {
        below_percent: (rng.u8(..4) == 0).then_some(5.0),
        min_wasted_ms: [0, 0, 10_000_000][rng.usize(..3)],
        ..Selection::default()
    };
    let selection = match rng.u8(..4) {
        0 => Selection {
            causes: Id::ALL.iter().copied().collect(),
            is_any_finding: true,
            ..selection
        },
        _ => selection,
    };
    let fields = ["gpu_hours", "gpu_util_percent", "energy_kwh", "elapsed_seconds", "end", "cost"];
    let figure = Figure::of_field(rng.choice(fields).unwrap()).unwrap();
    vec![
        TopRuns { list: list.clone(), by: figure, is_ascending: rng.bool(), count: 3 }
            .into_request(),
        list.into_request(),
        LastRuns { filter: filter.clone(), count: rng.u32(1..9) }.into_request(),
        Report { filter: filter.clone(), by: by.clone() }.into_request(),
        Underused {
            filter: filter.clone(),
            by,
            selection,
            limit: 1,
            with_standings: true,
            rank: [Rank::Time, Rank::Money][rng.usize(..2)],
            ..Underused::default()
        }
        .into_request(),
        Cards { filter: filter.clone(), now: NOW, with_steps: rng.u8(..8) == 0 }.into_request(),
        Chargeback {
            columns: vec![],
            filter,
            month,
            by: vec![gpuacct_billing::bill::By::User],
            in_detail: rng.bool(),
            after: None,
            is_explained: true,
        }
        .into_request(),
    ]
}

#[test]
fn a_long_run_is_found_on_each_of_its_days_whatever_its_length() {
    let lengths_s =
        [1, 2, 31, 32, 33, 400].map(|days| [-1, 0, 1].map(|s| days * DAY_S + s)).concat();
    let run = |(job_id, length_s): (u32, &i64)| {
        Record::Job(JobFacts {
            cluster: "lab".into(),
            job_id,
            start_s: START_S,
            end_s: Some(START_S + length_s),
            state: Some("COMPLETED".into()),
            source: FactsSource::Sacct,
            gpus: vec![GpuCount { gpu_type: None, amount: Fraction::ONE }],
            ..JobFacts::default()
        })
    };
    let (mut store, site) = (Store::in_memory().unwrap(), Site::new(&Default::default()));
    store.ingest(&Vec::from_iter((1..).zip(&lengths_s).map(run))).unwrap();
    for after_s in lengths_s.iter().flat_map(|length_s| [length_s - 1, length_s + 5]) {
        let start_ms = (START_S + after_s) * 1000;
        let filter =
            Filter { window: Window { start_ms, end_ms: start_ms + 1000 }, ..Filter::default() };
        let found = store.ask(&site, &Viewer::Everything, JobList::new(filter, Depth::Summary));
        let under_way = lengths_s.iter().filter(|&&length_s| length_s > after_s);
        assert_eq!(found.unwrap().runs.len(), under_way.count(), "after {after_s} s");
    }
}

#[test]
fn rollups_equal_the_ledger_through_late_records_new_zones_new_rules_and_pruning() {
    let mut wasteful_runs = 0;
    for seed in 0..4 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut records: Vec<Record> = (1..if seed == 0 { 300 } else { 40 })
            .flat_map(|job_id| run(&mut rng, job_id))
            .collect();
        rng.shuffle(&mut records);
        let (mut rolled, mut plain) = (Store::in_memory().unwrap(), Store::in_memory().unwrap());
        let (most, late) = records.split_at(records.len() - 8);
        let mut refreshed = site(&mut rng);
        for (round, batch) in [most].into_iter().chain(late.chunks(2)).enumerate() {
            for store in [&mut rolled, &mut plain] {
                store.ingest(batch).unwrap();
                if round == 3 {
                    let before = WallMs((START_S + 10 * DAY_S) * 1000);
                    let prune =
                        Prune { what: Prunable::Jobs, before, is_forced: true, dry_run: false };
                    store.apply(&refreshed, prune).unwrap();
                }
            }
            if round % 2 == 0 {
                refreshed = site(&mut rng);
                rolled.refresh_derived(&refreshed, NOW).unwrap();
                // Its runs are then of some rules, and it is about to judge them by others.
                if round == 2 {
                    refreshed = site(&mut rng);
                    let db = rolled.begin().unwrap();
                    crate::derived::findings::adopt(&db, &refreshed.rules).unwrap();
                    db.commit().unwrap();
                }
                let rollups: u32 = rolled
                    .connection
                    .query_row("SELECT count(*) FROM rollup", [], |row| row.get(0))
                    .unwrap();
                assert!(rollups > 200);
            }
            for _ in 0..4 {
                let site = if rng.u8(..4) == 0 { site(&mut rng) } else { refreshed.clone() };
                let person = Person { uid: 1, name: Some("al".into()) };
                let viewer = if rng.u8(..4) == 0 {
                    Viewer::User { person, accounts: vec!["y".into()], member_of: vec![] }
                } else {
                    Viewer::Everything
                };
                for request in questions(&mut rng, &site) {
                    let [a, b] = [&rolled, &plain]
                        .map(|store| store.answer(&site, &viewer, &request).unwrap());
                    assert!(a == b, "seed {seed}, round {round}: {request:?}\n{a:?}\n{b:?}");
                    if let Reply::Underused(ranking) = a {
                        wasteful_runs += ranking.sums.total.runs;
                    }
                }
            }
        }
        let problems =
            |store: &Store| store.ask(&refreshed, &Viewer::Everything, Check {}).unwrap().lines();
        assert_eq!(problems(&rolled), [""; 0], "seed {seed}");
        rolled.connection.execute("UPDATE rollup SET cells = x'' WHERE rowid = (SELECT rowid FROM rollup ORDER BY length(cells) DESC)", []).unwrap();
        assert_eq!(problems(&rolled).len(), 1, "seed {seed}");
    }
    assert!(wasteful_runs > 20, "{wasteful_runs}");
}
