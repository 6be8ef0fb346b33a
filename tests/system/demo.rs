//! The month that `scripts/demo` simulates.

#[allow(dead_code)]
#[path = "../examples/demo_month/main.rs"]
mod demo_month;

use crate::support::records::{HOUR_S, MARCH_S, Site};
use crate::support::*;

#[test]
fn the_simulated_month_is_consistent_and_has_something_for_each_report() {
    let site = Site::new(&[]);
    let now_ms = (MARCH_S + 32 * 24 * HOUR_S) * 1000;
    assert_eq!(demo_month::simulate(&site.path("month"), now_ms).unwrap().to_string(), "2026-03");
    let gpuacct = |words: &str| site.sh(&format!("gpuacct --config month/gpuacct.toml {words}"));
    let march = "-S 2026-03-01 -E 2026-04-01";
    gpuacct("db check").ok();

    let waste = gpuacct(&format!("underused -a {march} --limit 1")).ok();
    let causes = "never-used unused-gpus idle-loaded idle-start idle-tail low-utilization \
                  input-bound possibly-stuck";
    for cause in causes.split(' ') {
        assert_says(&waste, &format!("\n{cause}: "));
    }
    let programs = gpuacct(&format!("underused -a {march} --by program")).ok();
    for program in ["train.py", "vllm", "dorado"] {
        assert_says(&programs, &format!("\n{program} "));
    }
    let late = gpuacct(&format!("underused -a {march} --cause idle-start --json")).json();
    let job = gpuacct(&format!("job {} --json", late["rows"][0]["job_id"])).json();
    assert_eq!(job["rows"][0]["steps"][0]["name"], "preprocess");
    let fleet = gpuacct(&format!("fleet {march} --json")).json();
    assert_near(&fleet["total"]["allocated_percent"], 70.0, 10.0);
    assert!(number(&fleet["total"]["most_allocated_percent"]) <= 100.0);
    assert_eq!(
        column(&fleet["remarks"], "id").as_array().unwrap()[..6],
        ["failing-card", "hot-card", "slow-card", "warm-card", "outside-process", "node-outage"]
    );
    assert_near(&fleet["total"]["outside_energy_coverage_percent"], 100.0, 0.1);
    gpuacct("chargeback -a --month 2026-03 --close").ok();
    assert_eq!(column(&gpuacct("budget --json").json()["rows"], "account")[0], "astro");
}
