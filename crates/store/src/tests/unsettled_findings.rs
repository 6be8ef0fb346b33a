//! The findings that packs settle follow the site's cards and the runs' timelines.

use gpuacct_analysis::findings::{Id, Ids};
use gpuacct_protocol::change::{Prunable, Prune};
use gpuacct_protocol::query::*;
use gpuacct_record::*;
use gpuacct_units::millis::{DAY_MS, HOUR_MS, WallMs};

use super::rollups::{NOW, NOW_MS, START_S};
use crate::{Site, Store};

const GIB: u64 = 1 << 30;

fn device(memory_gib: u64) -> Device {
    let uuid = format!("GPU-{memory_gib}");
    Device { uuid, memory_bytes: Some(memory_gib * GIB), ..Device::default() }
}

fn listing(memory_gib: u64) -> Record {
    let (number, gpu_type) = (Some(0), Some(format!("type{memory_gib}")));
    let gpus =
        vec![InventoryItem { number, gpu_type, device: device(memory_gib), ..Default::default() }];
    let node = format!("n{memory_gib}");
    Record::Node(NodeReport { cluster: "lab".into(), node, observed_ms: NOW_MS, gpus })
}

/// A job on the large card, whose memory grows to its peak.
fn job(job_id: u32, busy_percent: u64, peak_gib: u64) -> Record {
    let (start_ms, length_ms) = (START_S * 1000, 5 * HOUR_MS);
    let point = |step: u64| Point {
        peak_memory_percent: Some((peak_gib * step / 8) as u8),
        ..Point::default()
    };
    let segment =
        Segment::made_up(job_id, "n80", start_ms, start_ms + length_ms).with_gpus(1, |gpu| {
            (gpu.gpu_type, gpu.device) = (Some("type80".into()), Some(device(80)));
            gpu.metrics.peak_memory_bytes = Some(peak_gib * GIB);
            gpu.timeline = Some(Timeline { step_s: 1800, points: (1..=10).map(point).collect() });
        });
    Record::Segment(segment.watched(length_ms as u64 * busy_percent / 100, None))
}

/// How many runs are oversized, and how many risk their memory, by a sum and by a list.
fn counts(store: &Store, site: &Site) -> [u64; 2] {
    let viewer = &Viewer::Everything;
    assert_eq!(store.ask(site, viewer, Check {}).unwrap().lines(), [""; 0]);
    [Id::Oversized, Id::MemoryRisk].map(|id| {
        let causes = Ids::from_iter([id]);
        let selection = Selection { causes, is_any_finding: true, ..Selection::default() };
        let sum = store.ask(site, viewer, Underused { selection, ..Underused::default() }).unwrap();
        let list =
            JobList { only: Some(causes), ..JobList::new(Filter::default(), Depth::Findings) };
        assert_eq!(store.ask(site, viewer, list).unwrap().runs.len() as u64, sum.sums.total.runs);
        sum.sums.total.runs
    })
}

#[test]
fn a_job_that_nothing_measured_is_found_by_the_finding_that_it_shows() {
    let (mut store, site) = (Store::in_memory().unwrap(), Site::new(&Default::default()));
    let facts = JobFacts {
        cluster: "lab".into(),
        job_id: 1,
        start_s: START_S,
        end_s: Some(START_S + 600),
        time_limit_s: Some(36_000),
        state: Some("COMPLETED".into()),
        source: FactsSource::Sacct,
        gpus: vec![GpuCount { gpu_type: None, amount: Fraction::ONE }],
        ..JobFacts::default()
    };
    store.refresh_derived(&site, NOW).unwrap();
    store.ingest(&[Record::Job(facts)]).unwrap();
    let only = Some(Ids::from_iter([Id::TimeLimit]));
    for depth in [Depth::Findings, Depth::Figures] {
        let list = JobList { only, ..JobList::new(Filter::default(), depth) };
        assert_eq!(store.ask(&site, &Viewer::Everything, list).unwrap().runs.len(), 1);
    }
}

#[test]
fn a_new_kind_of_card_and_a_pruned_timeline_count_at_once() {
    let (mut store, site) = (Store::in_memory().unwrap(), Site::new(&Default::default()));
    store.ingest(&[listing(80), job(1, 20, 4), job(2, 90, 79)]).unwrap();
    store.refresh_derived(&site, NOW).unwrap();
    assert_eq!(counts(&store, &site), [0, 1]);

    store.ingest(&[listing(16)]).unwrap();
    for now_ms in [NOW_MS, NOW_MS + DAY_MS] {
        assert_eq!(counts(&store, &site), [1, 1]);
        store.refresh_derived(&site, WallMs(now_ms)).unwrap();
    }
    assert!(store.read(|db| Ok(crate::derived::offers::are_current(db)?)).unwrap());
    assert_eq!(counts(&store, &site), [1, 1]);

    let prune = Prune { what: Prunable::Timelines, before: NOW, is_forced: false, dry_run: false };
    store.apply(&site, prune).unwrap();
    assert_eq!(counts(&store, &site), [1, 0]);
}
