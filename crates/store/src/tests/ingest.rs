//! Ingest gives the same database in any order, any number of times.

use gpuacct_record::*;
use rusqlite::types::Value;

use crate::Site;
use crate::Store;
use gpuacct_protocol::change::RefreshDerived;
use gpuacct_protocol::query::{Check, Question, Viewer};
use gpuacct_units::millis::WallMs;

/// The rows of a query, without the ids in its first columns.
pub fn rows(store: &Store, sql: &str, ids: usize) -> Vec<String> {
    let mut select = store.connection.prepare(sql).unwrap();
    let columns = ids..select.column_count();
    let row = |row: &rusqlite::Row| {
        columns.clone().map(|i| row.get(i)).collect::<Result<Vec<Value>, _>>()
    };
    select.query_map([], row).unwrap().map(|row| format!("{sql} {:?}", row.unwrap())).collect()
}

/// Everything that the views show, without the row ids.
pub fn dump(store: &Store) -> Vec<String> {
    let mut lines = Vec::new();
    for view in ["jobs", "usage", "job_gpus", "xids", "gpus"] {
        lines.extend(rows(store, &format!("SELECT * FROM {view}"), usize::from(view != "gpus")));
    }
    lines.sort();
    lines
}

/// The records of one run: snapshots of two segments from each node, and Slurm's facts so far.
/// Some never arrive.
fn run(
    rng: &mut fastrand::Rng,
    job_id: u32,
    restart_count: u32,
    start_s: i64,
    length_s: i64,
    nodes: u32,
) -> Vec<Record> {
    let (node_list, restart_count) = (Some(format!("n[1-{nodes}]")), Some(restart_count));
    let mut records = Vec::new();
    for node in (1..=nodes).map(|number| format!("n{number}")) {
        let seen_ms = start_s * 1000 + rng.i64(0..900);
        let device = Device { uuid: format!("GPU-{node}"), ..Device::default() };
        let item = InventoryItem {
            number: Some(rng.u32(..4)),
            gpu_type: None,
            device: device.clone(),
            ..InventoryItem::default()
        };
        records.push(Record::Node(NodeReport {
            cluster: "lab".into(),
            node: node.clone(),
            observed_ms: seen_ms,
            gpus: vec![item],
        }));
        for revision in 1..=4 {
            let (index, quarter_ms) = ((revision - 1) / 2, length_s * 250);
            let (start_ms, end_ms) = (
                seen_ms + i64::from(2 * index) * quarter_ms,
                seen_ms + i64::from(revision) * quarter_ms,
            );
            let (busy_ms, energy_mj) = (rng.u64(..250), rng.u64(..9999));
            let segment = Segment::made_up(job_id, &node, start_ms, end_ms).with_gpus(1, |gpu| {
                (gpu.gpu_type, gpu.device) = (Some("a100".into()), Some(device.clone()));
                gpu.xids = vec![Xid { at_ms: end_ms, code: 13 }];
            });
            let mut segment = segment.watched(busy_ms, None);
            segment.gpus[0].metrics.energy_mj = Some(energy_mj);
            let stay =
                Stay { seen_ms, restart_count, node_list: node_list.clone(), ..segment.stay };
            let status = if revision == 4 { Status::Ended } else { Status::Running };
            records.push(Record::Segment(Segment { stay, index, revision, status, ..segment }));
        }
    }
    let gpus = vec![GpuCount { gpu_type: None, amount: Fraction::whole(nodes) }];
    let running = JobFacts {
        cluster: "lab".into(),
        job_id,
        start_s,
        observed_ms: start_s * 1000 + rng.i64(0..2) * 700,
        restart_count,
        node_list,
        gpus,
        ..JobFacts::default()
    };
    let ended = JobFacts {
        end_s: Some(start_s + length_s),
        state: Some("FAILED".into()),
        ..running.clone()
    };
    let sacct = JobFacts {
        source: FactsSource::Sacct,
        restart_count: None,
        state: Some("REQUEUED".into()),
        ..ended.clone()
    };
    records.extend([running, ended, sacct].map(Record::Job));
    let loss_percent = rng.u8(..70);
    records.retain(|_| rng.u8(..100) >= loss_percent);
    records
}

/// Requeues, some of them at once, and ids that come round again.
pub fn history(rng: &mut fastrand::Rng) -> Vec<Record> {
    let mut records = Vec::new();
    for job_id in 1..=2 {
        for mut start_s in [1_000_000, 9_000_000] {
            for restart_count in 0..rng.u32(1..4) {
                let length_s = rng.i64(2..600);
                records.extend(run(rng, job_id, restart_count, start_s, length_s, 3));
                start_s += length_s + rng.i64(1..130);
            }
        }
    }
    records
}

/// Checks that shuffled and repeated records, in small batches, give what one batch gives.
#[track_caller]
fn assert_order_is_no_matter(seed: u64, make: impl Fn(&mut fastrand::Rng) -> Vec<Record>) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let records = make(&mut rng);
    let mut jumbled: Vec<&Record> =
        records.iter().flat_map(|record| vec![record; rng.usize(1..3)]).collect();
    rng.shuffle(&mut jumbled);
    let mut store = Store::in_memory().unwrap();
    let mut so_far: Vec<&Record> = Vec::new();
    for third in jumbled.chunks(jumbled.len().div_ceil(3)) {
        for batch in third.chunks(rng.usize(1..6)) {
            store.ingest(batch.iter().copied()).unwrap();
        }
        so_far.extend(third);
        let mut expected = Store::in_memory().unwrap();
        assert!(expected.ingest(so_far.iter().copied()).unwrap().iter().all(Result::is_ok));
        assert_eq!(dump(&store), dump(&expected), "seed {seed}");
    }
    store.apply(&site(), RefreshDerived { now: WallMs(0) }).unwrap();
    let sql = "SELECT count(*) FROM run WHERE is_open AND status = 0
               AND NOT EXISTS (SELECT 1 FROM stay WHERE run = run.id AND stay.status != 0)";
    assert_eq!(store.connection.query_row(sql, [], |row| row.get(0)), Ok(0), "seed {seed}");
    let health = store.ask(&site(), &Viewer::Everything, Check {}).unwrap();
    assert_eq!(health.lines(), [""; 0], "seed {seed}");
}

#[test]
fn any_order_and_any_repetition_give_the_same_database() {
    for seed in 0..25 {
        assert_order_is_no_matter(seed, history);
    }
}

#[test]
fn so_they_do_for_a_job_of_many_nodes_whether_or_not_it_has_ended() {
    for seed in 0..16 {
        assert_order_is_no_matter(seed, |rng| {
            let mut records =
                [run(rng, 1, 0, 1_000_000, 40, 20), run(rng, 1, 1, 1_000_050, 400, 20)].concat();
            let is_the_end =
                |record: &Record| matches!(record, Record::Job(facts) if facts.end_s.is_some());
            records.retain(|record| seed % 2 == 0 || !is_the_end(record));
            records
        });
    }
}

/// Over 5 ms, most of the silent nodes are taken to hold one GPU, as the others do, but not all.
#[test]
fn and_for_a_job_whose_gpus_do_not_divide_evenly_among_its_nodes() {
    for seed in 0..8 {
        assert_order_is_no_matter(seed, |rng| {
            let mut records = run(rng, 1, 0, 1_000_000, 40, 40);
            records.retain(|record| !matches!(record, Record::Job(_)));
            let facts = JobFacts {
                cluster: "lab".into(),
                job_id: 1,
                start_s: 1_000_000,
                observed_ms: 1_000_000_005,
                restart_count: Some(0),
                node_list: Some("n[1-40]".into()),
                gpus: vec![GpuCount { gpu_type: None, amount: Fraction::whole(41) }],
                ..JobFacts::default()
            };
            records.extend(vec![Record::Job(facts); 20]);
            records
        });
    }
}

#[test]
fn and_for_a_job_id_with_many_runs() {
    for seed in 0..3 {
        assert_order_is_no_matter(seed, |rng| {
            (0..40)
                .flat_map(|at| run(rng, 1, at, 1_000_000 + 300 * i64::from(at), 290, 1))
                .collect()
        });
    }
}

#[test]
fn a_run_that_sacct_has_ended_is_closed_although_a_node_never_comes_back() {
    let running = Segment::made_up(0, "n1", 1000, 5000).with(|it| it.status = Status::Running);
    let ended = JobFacts {
        cluster: "lab".into(),
        start_s: 1,
        end_s: Some(9),
        source: FactsSource::Sacct,
        ..JobFacts::default()
    };
    let mut store = Store::in_memory().unwrap();
    store.ingest(&[Record::Segment(running), Record::Job(ended)]).unwrap();
    let sql = "SELECT group_concat(is_open) FROM run";
    assert_eq!(store.connection.query_row(sql, [], |row| row.get(0)), Ok("0".to_owned()));
}

#[test]
fn a_record_that_cannot_be_stored_blocks_no_other() {
    let mut store = Store::in_memory().unwrap();
    let trap = "CREATE TRIGGER trap BEFORE INSERT ON run WHEN new.job_id = 3 BEGIN SELECT RAISE(ABORT, 'no'); END";
    store.connection.execute_batch(trap).unwrap();
    let job = |(job_id, start_s)| {
        Record::Job(JobFacts { cluster: "lab".into(), job_id, start_s, ..JobFacts::default() })
    };
    let results = store.ingest(&[(1, i64::MAX), (2, 100), (3, 100), (4, 100)].map(job)).unwrap();
    assert_eq!(results, [Err("its time is out of range".into()), Ok(()), Err("no".into()), Ok(())]);
    assert_eq!(dump(&store).len(), 2);
}

#[test]
fn an_attempt_on_a_dead_node_is_over_once_the_next_has_begun() {
    let attempt = |restarts: u32| {
        let start_s = 1000 * i64::from(restarts + 1);
        Record::Job(JobFacts {
            cluster: "lab".into(),
            job_id: 1,
            start_s,
            restart_count: Some(restarts),
            ..JobFacts::default()
        })
    };
    let mut store = Store::in_memory().unwrap();
    for restarts in [0, 1] {
        store.ingest(&[attempt(restarts)]).unwrap();
    }
    let sql = "SELECT group_concat(coalesce(state, 'unknown') ORDER BY attempt) FROM runs";
    assert_eq!(
        store.connection.query_row(sql, [], |row| row.get(0)),
        Ok("unknown,RUNNING".to_owned())
    );
}

fn site() -> Site {
    Site { zone: gpuacct_units::period::Zone::UTC, ..Site::new(&Default::default()) }
}

#[test]
fn a_query_that_is_stopped_spoils_no_later_one() {
    let mut store = Store::in_memory().unwrap();
    store.ingest(&history(&mut fastrand::Rng::with_seed(1))).unwrap();
    let request = Check {}.into_request();
    let stopped = store.answer_unless(|| true, usize::MAX, &site(), &Viewer::Everything, &request);
    assert_eq!(stopped.unwrap(), None);
    let health = store.ask(&site(), &Viewer::Everything, Check {}).unwrap();
    assert!(health.runs > 0 && health.problems.is_empty() && health.stale.is_empty(), "{health:?}");
}
