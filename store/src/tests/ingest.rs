//! Ingest gives the same database in any order, any number of times.

use gpuacct_record::*;
use rusqlite::types::Value;

use crate::Site;
use crate::Store;
use gpuacct_protocol::query::{Check, Question, Viewer};

/// Everything that the views show, without the row ids.
fn dump(store: &Store) -> Vec<String> {
    let mut lines = Vec::new();
    for view in ["jobs", "usage", "job_gpus", "xids", "gpus"] {
        let mut select = store.connection.prepare(&format!("SELECT * FROM {view}")).unwrap();
        let columns = usize::from(view != "gpus")..select.column_count();
        let row = |row: &rusqlite::Row| {
            columns.clone().map(|i| row.get(i)).collect::<Result<Vec<Value>, _>>()
        };
        lines.extend(
            select.query_map([], row).unwrap().map(|row| format!("{view} {:?}", row.unwrap())),
        );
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
) -> Vec<Record> {
    let (node_list, restart_count) = (Some("n[1-3]".to_owned()), Some(restart_count));
    let mut records = Vec::new();
    for node in ["n1", "n2", "n3"] {
        let seen_ms = start_s * 1000 + rng.i64(0..900);
        let stay = Stay {
            cluster: "lab".into(),
            job_id,
            node: node.into(),
            seen_ms,
            restart_count,
            node_list: node_list.clone(),
            ..Stay::default()
        };
        let device = Device { uuid: format!("GPU-{node}"), ..Device::default() };
        let item =
            InventoryItem { number: Some(rng.u32(..4)), gpu_type: None, device: device.clone() };
        records.push(Record::Node(NodeReport {
            cluster: "lab".into(),
            node: node.into(),
            observed_ms: seen_ms,
            gpus: vec![item],
        }));
        for revision in 1..=4 {
            let (index, quarter_ms) = ((revision - 1) / 2, length_s * 250);
            let (start_ms, end_ms) = (
                seen_ms + i64::from(2 * index) * quarter_ms,
                seen_ms + i64::from(revision) * quarter_ms,
            );
            let known = Some(end_ms.abs_diff(start_ms));
            let gpu = GpuSegment {
                device: Some(device.clone()),
                metrics: Metrics {
                    measured_ms: known,
                    util_ms: known,
                    busy_ms: Some(rng.u64(..250)),
                    energy_mj: Some(rng.u64(..9999)),
                    ..Metrics::default()
                },
                xids: vec![Xid { at_ms: end_ms, code: 13 }],
                ..GpuSegment::unmeasured(0, Some("a100".into()), Fraction::ONE)
            };
            let status = if revision == 4 { Status::Ended } else { Status::Running };
            records.push(Record::Segment(Segment {
                stay: stay.clone(),
                index,
                revision,
                start_ms,
                end_ms,
                status,
                gpus: vec![gpu],
                ..Segment::default()
            }));
        }
    }
    let gpus = vec![GpuCount { gpu_type: None, amount: Fraction::whole(3) }];
    let running = JobFacts {
        cluster: "lab".into(),
        job_id,
        start_s,
        observed_ms: start_s * 1000,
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
fn history(rng: &mut fastrand::Rng) -> Vec<Record> {
    let mut records = Vec::new();
    for job_id in 1..=2 {
        for mut start_s in [1_000_000, 9_000_000] {
            for restart_count in 0..rng.u32(1..4) {
                let length_s = rng.i64(2..600);
                records.extend(run(rng, job_id, restart_count, start_s, length_s));
                start_s += length_s + rng.i64(1..130);
            }
        }
    }
    records
}

#[test]
fn any_order_and_any_repetition_give_the_same_database() {
    for seed in 0..40 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let records = history(&mut rng);
        let mut expected = Store::in_memory().unwrap();
        assert!(expected.ingest(&records).unwrap().iter().all(Result::is_ok));

        let mut jumbled: Vec<&Record> =
            records.iter().flat_map(|record| vec![record; rng.usize(1..3)]).collect();
        rng.shuffle(&mut jumbled);
        let mut store = Store::in_memory().unwrap();
        for batch in jumbled.chunks(rng.usize(1..6)) {
            store.ingest(batch.iter().copied()).unwrap();
        }
        assert_eq!(dump(&store), dump(&expected), "seed {seed}");
    }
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
    Site {
        zone: gpuacct_units::period::Zone::UTC,
        billing: Default::default(),
        rules: Default::default(),
    }
}

#[test]
fn a_query_stops_at_its_deadline_and_spoils_no_later_one() {
    let mut store = Store::in_memory().unwrap();
    store.ingest(&history(&mut fastrand::Rng::with_seed(1))).unwrap();
    let (request, now) = (Check {}.into_request(), std::time::Instant::now());
    let late = store.answer_by(now, &site(), &Viewer::Everything, &request);
    assert!(late.unwrap_err().to_string().contains("took too long"));
    let health =
        Check::answer_in(store.answer(&site(), &Viewer::Everything, &request).unwrap()).unwrap();
    assert!(health.runs > 0 && health.problems.is_empty(), "{health:?}");
}
