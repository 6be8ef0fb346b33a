//! What `compare` and `fleet` make of runs at different power limits. The runs are made up.

use gpuacct_record::{
    CapTrouble, Device, GpuSegment, InventoryItem, NodeReport, PowerCap, Progress, Record,
};
use serde_json::json;

use crate::support::records::{Job, MARCH_S, Site};
use crate::support::*;

/// A run on a card of 500 W that draws all of `watts`, and counts `tokens` unless that is zero.
fn run(job: Job, watts: u32, tokens: u64, change: impl Fn(&mut GpuSegment)) -> Vec<Record> {
    let mut records = job.records();
    let Record::Segment(segment) = &mut records[0] else { panic!("no segment") };
    let length_ms = segment.end_ms.abs_diff(segment.start_ms);
    let progress =
        Progress { unit: "tokens".into(), rank: 0, count: tokens, at_ms: segment.end_ms };
    segment.progress.extend((tokens > 0).then_some(progress));
    for gpu in &mut segment.gpus {
        let (job_mw, usual_mw) = (Some(1000 * watts), Some(500_000));
        let device = gpu.device.as_mut().unwrap();
        device.power_limit_mw = job_mw;
        device.power_cap =
            (watts < 500).then(|| PowerCap { job_mw, usual_mw, ..PowerCap::default() });
        gpu.metrics.energy_mj = Some(u64::from(watts) * length_ms);
        gpu.metrics.peak_power_mw = Some(1000 * u64::from(watts + 10));
        change(gpu);
    }
    records
}

fn job(job_id: u32, start_h: i64, hours: i64) -> Job {
    Job::new(job_id, "alice", "physics", start_h, hours)
}

fn site(runs: &[Vec<Record>]) -> Site {
    let site = Site::new(&[]);
    site.ingest(&runs.concat());
    site
}

/// What `compare` prints, with single spaces.
fn compared(site: &Site, ids: &str) -> String {
    Vec::from_iter(site.sh(&format!("gpuacct compare {ids}")).ok().split_whitespace()).join(" ")
}

#[test]
fn compare_names_the_limit_with_the_most_work_per_kwh_and_its_cost_in_time() {
    let lapsed = |gpu: &mut GpuSegment| {
        let cap = gpu.device.as_mut().unwrap().power_cap.as_mut().unwrap();
        cap.troubles.insert(CapTrouble::Lapsed);
    };
    let site = site(&[
        run(job(1, 0, 4), 500, 1000, |_| ()),
        run(job(2, 4, 5), 320, 1000, |_| ()),
        run(job(3, 9, 12), 200, 1000, |_| ()),
        run(job(4, 24, 4), 250, 1000, lapsed),
        run(job(5, 30, 5).with(|job| job.gpus = 2), 300, 1000, |_| ()),
        run(job(6, 40, 5), 320, 0, |_| ()),
        run(job(7, 50, 4), 500, 900, |_| ()),
    ]);
    let best = "320 W gave the most work per kWh: 25.0% more tokens than 500 W, and the same work took 25.0% longer.";
    let all = compared(&site, "3 2 1 4");
    assert_says(&all, best);
    assert_says(&all, "Job 4 is not ranked by its power limit");
    let found = &site.sh("gpuacct compare 1 2 3 --json").json()["best_power_limit"];
    assert_eq!((&found["watts"], &found["against_watts"]), (&json!(320), &json!(500)));
    assert_near(&found["time_change_percent"], 25.0, 1e-6);

    let highest = "500 W gave the most work per kWh: 20.0% more tokens than 200 W, and the same work took 66.7% less time.";
    assert_says(&compared(&site, "1 3"), highest);
    assert_says(&compared(&site, "1 5"), "not ranked, because the runs had different GPUs");
    assert_says(&compared(&site, "1 6"), "If every run did the same work, 320 W gave the most");
    assert!(!compared(&site, "1 7").contains("most work"));
}

#[test]
fn compare_gives_each_runs_clock_and_throttled_time() {
    let slowed = |mhz: u64, by_power_percent: u64, by_heat_percent: u64| {
        move |GpuSegment { metrics: m, .. }: &mut GpuSegment| {
            let length_ms = m.measured_ms.unwrap();
            (m.sm_clock_ms, m.sm_clock_kilocycles) = (Some(length_ms), Some(mhz * length_ms));
            m.throttled_power_cap_ms = Some(length_ms * by_power_percent / 100);
            m.throttled_sw_thermal_ms = Some(length_ms * by_heat_percent / 100);
        }
    };
    let on_two = |job: Job| job.with(|job| job.gpus = 2);
    let site = site(&[
        run(on_two(job(1, 0, 4)), 500, 0, slowed(1400, 0, 10)),
        run(on_two(job(2, 4, 5)), 250, 0, slowed(1050, 80, 0)),
    ]);
    let table = compared(&site, "1 2");
    assert_says(&table, "Mean SM clock, MHz 1400 1050 (-25.0%)");
    assert_says(&table, "Time power-capped 0.0% 80.0% Time slowed by heat 10.0% 0.0%");
}

#[test]
fn fleet_sets_each_days_peak_beside_the_sum_of_the_limits() {
    let on_n2 = |job: Job| job.with(|job| job.facts.node_list = Some("n2".into()));
    let inventory = |node: &str| {
        let device = Device {
            uuid: format!("GPU-{node}"),
            power_limit_mw: Some(500_000),
            ..Device::default()
        };
        let gpus = vec![InventoryItem { number: Some(0), device, ..InventoryItem::default() }];
        let observed_ms = 1000 * MARCH_S;
        vec![Record::Node(NodeReport {
            cluster: "lab".into(),
            node: node.into(),
            observed_ms,
            gpus,
        })]
    };
    let site = site(&[
        inventory("n1"),
        inventory("n2"),
        run(job(1, 0, 4), 500, 0, |_| ()),
        run(on_n2(job(2, 3, 4)), 300, 0, |_| ()),
        run(job(3, 24, 4), 200, 0, |_| ()),
        run(on_n2(job(4, 28, 4)), 400, 0, |_| ()),
        job(5, 50, 4).with(|job| job.busy_percent = None).records(),
    ]);
    let fleet =
        |more: &str| site.sh(&format!("gpuacct fleet --by day -S 2026-03-01 -E 2026-03-05 {more}"));
    let fields =
        "-nPo peak_power_watts,peak_power_bound_watts,power_limit_watts,enforced_power_limit_watts";
    let days = fleet(fields).ok().replace(".0", "");
    assert!(
        days.starts_with("800|820|1000|800\n400|410|1000|900\n||1000|\n0|0|1000|1000\n"),
        "{days}"
    );
    assert!(
        fleet(&format!("{fields} -N n2")).ok().replace(".0", "").starts_with("300|310|500|300\n")
    );
    assert_says(&fleet("").ok(), "without idle cards");
    assert!(!fleet("--csv").ok().contains("peak_power_bound"));
    assert_says(&fleet("--csv -o +peak_power_bound_watts").ok(), ",820");
    assert!(!fleet("-u alice").ok().contains("Bound"));
}
