//! `gpuacct report --by`, for each dimension.

use gpuacct_protocol::query::Dimension;
use gpuacct_record::{Record, Status};

use crate::support::records::{Job, Site};
use crate::support::*;

/// In Oslo, job 1 runs from Sunday 28 December 2025 at 23:00 for 75 hours, into the new year. Job 2
/// runs from 31 March 2026 at 23:00 for 2 hours, into the next quarter.
fn site() -> Site {
    let site = Site::new(&[
        Job::new(1, "alice", "physics", -62 * 24 - 2, 75)
            .with(|job| job.facts.wckey = Some("grant".into())),
        Job::new(2, "bob", "bio", 30 * 24 + 21, 2)
            .with(|job| job.facts.state = Some("FAILED".into())),
    ]);
    site.configure("timezone = 'Europe/Oslo'");
    site
}

fn report(site: &Site, by: &str) -> String {
    site.sh(&format!("gpuacct report -a -S 2025-01-01 -P -n --by {by} -o {by},jobs,gpu_hours")).ok()
}

#[test]
fn usage_is_split_by_local_periods_wckeys_and_states_with_rollups_and_without() {
    let site = site();
    for _ in ["from the ledger", "from rollups"] {
        assert_eq!(report(&site, "week"), "2025-W52|1|1\n2026-W01|1|74\n2026-W14|1|2\n");
        assert_eq!(report(&site, "quarter"), "2025-Q4|1|73\n2026-Q1|2|3\n2026-Q2|1|1\n");
        assert_eq!(report(&site, "year"), "2025|1|73\n2026|2|4\n");
        assert_eq!(
            report(&site, "year,week"),
            "2025|2025-W52|1|1\n2025|2026-W01|1|72\n2026|2026-W01|1|2\n2026|2026-W14|1|2\n"
        );
        assert_eq!(report(&site, "wckey"), "grant|1|75\n|1|2\n");
        assert_eq!(report(&site, "state"), "COMPLETED|1|75\nFAILED|1|2\n");
        site.sh("gpuacct db rebuild").ok();
    }
}

#[test]
fn the_rows_of_every_dimension_add_up_to_the_total() {
    let site = site();
    for dimension in Dimension::ALL {
        let by = dimension.flag();
        let report = site.sh(&format!("gpuacct report -a -S 2025-01-01 --json --by {by}")).json();
        let rows = report["rows"].as_array().unwrap();
        assert!(rows.iter().all(|row| row.get(dimension.field()).is_some()), "{by}");
        let sum: f64 = rows.iter().map(|row| number(&row["gpu_seconds"])).sum();
        assert_eq!([sum, number(&report["total"]["gpu_seconds"])], [77.0 * 3600.0; 2], "{by}");
        assert_eq!(report["total"]["jobs"], 2, "{by}");
    }
}

#[test]
fn a_job_that_has_not_ended_is_under_the_state_that_the_filter_calls_it() {
    let site = site();
    let mut records = Job::new(3, "carol", "bio", 0, 1).records();
    records.truncate(1);
    let [Record::Segment(segment)] = &mut records[..] else { panic!("{records:?}") };
    segment.status = Status::Running;
    site.ingest(&records);
    assert_eq!(report(&site, "state"), "COMPLETED|1|75\nFAILED|1|2\nRUNNING|1|1\n");
}

#[test]
fn the_collector_gives_the_same_rows_as_the_file() {
    let cluster = cluster!["--collector"];
    cluster.ended(&cluster.sbatch("alice", "--gres=gpu:1", "sleep 1"));
    let report =
        "report -a -P -n --by year,quarter,week,state,wckey -o year,quarter,week,state,wckey,jobs";
    wait_until("the job's state", || {
        cluster.sh("alice", &format!("gpuacct {report}")).contains("|COMPLETED||1")
    });
    let local = cluster.sh("root", &format!("gpuacct --db ../data/gpuacct.db {report}"));
    assert_eq!(cluster.sh("alice", &format!("gpuacct {report}")), local);
}
