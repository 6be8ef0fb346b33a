//! Shows how the database's work grows with the runs under one job id, and with the nodes of one job.
//!
//! Each record is committed by itself, as when nodes reach the collector one at a time. The
//! database is in memory, so that the disk does not hide the growth.

use std::time::Instant;

use gpuacct_protocol::change::{BeginImport, ImportRows};
use gpuacct_record::*;
use gpuacct_store::{Site, Store};

const START_S: i64 = 1_772_323_200;
const GPUS_PER_NODE: u32 = 4;

fn facts(start_s: i64, length_s: Option<i64>, nodes: u32) -> JobFacts {
    JobFacts {
        cluster: "lab".into(),
        job_id: 1,
        start_s,
        submit_s: Some(start_s),
        observed_ms: (start_s + length_s.unwrap_or(1)) * 1000,
        end_s: length_s.map(|length_s| start_s + length_s),
        state: length_s.map(|_| "COMPLETED".into()),
        node_list: Some(format!("n[1-{nodes}]")),
        gpus: vec![GpuCount { gpu_type: None, amount: Fraction::whole(nodes * GPUS_PER_NODE) }],
        ..JobFacts::default()
    }
}

fn snapshot(start_s: i64, node: u32, age_s: u32, status: Status) -> Record {
    let [start_ms, end_ms] = [node % 900, age_s * 1000].map(|ms| start_s * 1000 + i64::from(ms));
    let segment = Segment::made_up(1, &format!("n{node}"), start_ms, end_ms);
    Record::Segment(Segment { revision: age_s, status, ..segment.with_gpus(GPUS_PER_NODE, |_| {}) })
}

fn timed(what: String, work: impl FnOnce()) {
    let started = Instant::now();
    work();
    println!("{what:58} {:10.1} ms", started.elapsed().as_secs_f64() * 1e3);
}

fn send(store: &mut Store, records: impl IntoIterator<Item = Record>) {
    for record in records {
        assert_eq!(store.ingest([&record]).unwrap(), [Ok(())]);
    }
}

fn many_runs(runs: i64) {
    let starts_s = || (0..runs).map(|run| START_S + 300 * run);
    let site = Site::new(&Default::default());
    let mut store = Store::in_memory().unwrap();
    let row = |start_s| JobFacts { source: FactsSource::Sacct, ..facts(start_s, Some(60), 1) };
    timed(format!("import of {runs} runs under one id"), || {
        let import = store.apply(&site, BeginImport(Default::default())).unwrap().number;
        let change = ImportRows { import: Some(import), rows: starts_s().map(row).collect() };
        assert_eq!(store.apply(&site, change).unwrap().added, runs as u64);
    });
    let mut store = Store::in_memory().unwrap();
    let records = |start_s| {
        [snapshot(start_s, 1, 60, Status::Ended), Record::Job(facts(start_s, Some(60), 1))]
    };
    timed(format!("records of {runs} runs under one id"), || {
        send(&mut store, starts_s().flat_map(records))
    });
}

fn many_nodes(nodes: u32) {
    let wave = |age_s, status| (1..=nodes).map(move |node| snapshot(START_S, node, age_s, status));
    let mut store = Store::in_memory().unwrap();
    send(&mut store, [Record::Job(facts(START_S, None, nodes))]);
    for (name, age_s, status) in
        [("first", 1, Status::Running), ("later", 30, Status::Running), ("last", 60, Status::Ended)]
    {
        timed(format!("{name} wave of records from {nodes} nodes"), || {
            send(&mut store, wave(age_s, status))
        });
    }
    let mut store = Store::in_memory().unwrap();
    send(&mut store, [Record::Job(facts(START_S, Some(60), nodes))]);
    timed(format!("records from {nodes} nodes, all after the job's end"), || {
        send(&mut store, wave(60, Status::Ended));
    });
}

fn main() {
    for runs in [2_000, 20_000] {
        many_runs(runs);
    }
    for nodes in [512, 5_120] {
        many_nodes(nodes);
    }
}
