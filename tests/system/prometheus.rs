//! `/metrics`, the alert rules and the Grafana dashboard, with a real Prometheus.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use serde_json::{Value, json};

use crate::support::*;

const SCRAPE: &str = "curl -sf http://127.0.0.1:6840/metrics";

/// Makes a dashboard's JSON a value of Grafana's own type. In JSON, its enums are plain strings.
const AS_DASHBOARD: &str = r#"
import type { Dashboard } from "@grafana/schema";
type Json<T> = T extends string ? `${T}` : T extends object ? { [K in keyof T]: Json<T[K]> } : T;
export const dashboard: Json<Dashboard> ="#;

fn dashboard() -> String {
    fs::read_to_string(repository().join("packaging/grafana/gpuacct.json")).unwrap()
}

/// The folder in which npm has installed TypeScript and `@grafana/schema`.
fn npm_folder() -> Result<PathBuf, String> {
    let folder = env::var_os("GPUACCT_NPM").map(PathBuf::from);
    assert!(folder.is_some() || env::var_os("CI").is_none(), "in CI this test must run");
    folder.ok_or("it needs GPUACCT_NPM, a folder with @grafana/schema; run scripts/test".into())
}

#[test]
fn the_dashboard_fits_grafanas_own_schema() {
    let folder = need!(npm_folder());
    let check = |json: &str| {
        let source = tempfile::Builder::new().suffix(".ts").tempfile_in(&folder).unwrap();
        fs::write(&source, format!("{AS_DASHBOARD}{json}")).unwrap();
        let mut tsc = Command::new(folder.join("node_modules/.bin/tsc"));
        tsc.args(["--noEmit", "--strict", "--skipLibCheck", "--module", "node16"]);
        Ran::of(tsc.arg(source.path()).current_dir(&folder))
    };
    check(&dashboard()).ok();
    assert_says(&check(&dashboard().replace("gridPos", "gridPlace")).stdout, "gridPlace");
}

#[test]
fn the_alert_rules_fire_when_they_should() {
    let mut promtool = Command::new(need!(program("promtool")));
    Ran::of(promtool.args(["test", "rules"]).arg(repository().join("tests/alerts.yml"))).ok();
}

#[test]
fn metrics_are_off_until_turned_on_and_name_accounts_only_if_allowed() {
    let cluster = cluster!["--collector"];
    assert_ne!(cluster.run("bob", SCRAPE, &[]).status, Some(0));
    cluster.ended(&cluster.sbatch("alice", "--gres=gpu:1 -A physics", "sleep 1"));
    for (key, names_accounts) in [("metrics", false), ("metrics_accounts", true)] {
        cluster.edit("etc/gpuacct.toml", "[collector]\n", &format!("[collector]\n{key} = true\n"));
        cluster.sh("root", "pid=$(cat ../run/collector.pid); kill $pid; while kill -0 $pid 2>/dev/null; do sleep 0.1; done");
        Ran::of(&mut cluster.script("start-collector")).ok();
        let page = cluster.sh("bob", SCRAPE);
        assert!(page.contains("physics") == names_accounts && !page.contains("alice"), "{page}");
    }
}

/// The highest value that each query of a panel shows while two of four cards are 80% busy at 88 °C, and one has a
/// fault. Rates are loose, since a node reports its usage in steps.
fn expected_values(panel: &str) -> Vec<RangeInclusive<f64>> {
    let exactly = |value| value..=value;
    match panel {
        "Cards" => vec![exactly(4.0)],
        "Cards without a job" => vec![exactly(2.0)],
        "Cards with faults" => vec![exactly(1.0)],
        "Hot cards" => vec![exactly(2.0)],
        "Silent nodes" | "Processes outside jobs" => vec![exactly(0.0)],
        "GPUs allocated and busy" => vec![1.0..=3.0, 0.8..=2.4, exactly(4.0)],
        "Efficiency by GPU type" => vec![0.7..=0.85],
        // Two cards at 379 W, and two idle ones at 67 W.
        "Power of all cards" => vec![891.0..=892.0, 200.0..=1000.0, exactly(2000.0)],
        "Nodes by state" => vec![exactly(2.0)],
        "The busiest cards" => vec![exactly(0.8)],
        "The fullest cards" => vec![exactly(f64::from(1 << 30))],
        "The cards that draw most" => vec![378.0..=379.0],
        "The slowest clocks of busy cards" => vec![exactly(846e6)],
        "Throttled cards" => vec![exactly(2.0)],
        "New errors in the last hour" => vec![0.0..=0.0, 0.0..=0.0],
        "Hardware faults" => vec![exactly(1.0)],
        "The hottest cards" => vec![exactly(88.0)],
        "Records that wait on nodes" => vec![exactly(0.0), exactly(0.0)],
        "Records sent to the collector" => vec![0.0..=20.0],
        _ if panel.starts_with("GPUs allocated by") => vec![1.0..=3.0],
        _ => panic!("say here what the panel `{panel}` should show"),
    }
}

#[test]
fn a_real_prometheus_scrapes_the_collector_and_answers_every_panel() {
    need!(program("prometheus"));
    let cluster =
        cluster!["--collector", "--toml", "metrics = true", "--toml", "metrics_accounts = true"];
    let rules = repository().join("packaging/prometheus/gpuacct-alerts.yml");
    cluster.write("work/prometheus.yml", &json!({
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [rules],
        "scrape_configs": [{"job_name": "gpuacct", "static_configs": [{"targets": ["127.0.0.1:6840"]}]}],
    }).to_string());
    cluster.sh("root", "setsid -f prometheus --config.file=prometheus.yml --storage.tsdb.path=tsdb --web.listen-address=127.0.0.1:9090 </dev/null >prometheus.log 2>&1");
    let query = |expression: &str| {
        let ran = cluster.run(
            "root",
            "curl -s http://127.0.0.1:9090/api/v1/query --data-urlencode \"query=$1\"",
            &[expression],
        );
        let answer: Value = serde_json::from_str(&ran.stdout).ok()?;
        assert_eq!(answer["status"], "success", "{expression}: {answer}");
        let values = answer["data"]["result"].as_array()?.iter().map(|it| &it["value"][1]);
        values.filter_map(|value| value.as_str()?.parse::<f64>().ok()).reduce(f64::max)
    };
    let job = cluster.sbatch(
        "alice",
        "-w n1 -A physics --gres=gpu:2",
        "gpusim fault 0 xid 79; gpusim load 600 --busy 80 --celsius 88 --memory-mib 1024 --throttle 32",
    );
    let dashboard: Value = serde_json::from_str(&dashboard()).unwrap();
    for panel in dashboard["panels"].as_array().unwrap() {
        let expected = expected_values(panel["title"].as_str().unwrap());
        let targets = panel["targets"].as_array().unwrap();
        assert_eq!(targets.len(), expected.len(), "{panel}");
        for (target, range) in targets.iter().zip(expected) {
            let expression = target["expr"].as_str().unwrap();
            let expression = expression
                .replace("$cluster", "lab")
                .replace("$node", "n1")
                .replace("$window", "20s");
            wait_until(&format!("{expression} to be in {range:?}"), || {
                query(&expression).is_some_and(|value| range.contains(&value))
            });
        }
    }
    wait_for("the alert", || {
        query("ALERTS{alertname='GpuHardwareFault', alertstate='firing', node='n1'}")
    });
    wait_until("the hot cards", || query("sum(gpuacct_card_hot)") == Some(2.0));
    assert_eq!(query("min(gpuacct_card_power_watts)"), Some(67.0));
    assert!(!cluster.sh("bob", SCRAPE).contains("alice"));
    cluster.sh("root", &format!("{SCRAPE} | promtool check metrics; scancel {job}"));

    let run = cluster.ended(&job);
    for (metric, field, tolerance) in
        [("gpu_seconds", "gpu_seconds", 2.5), ("energy_joules", "energy_joules", 0.01)]
    {
        let is_near = |value: f64| (value - number(&run[field])).abs() <= tolerance;
        wait_until(metric, || query(&format!("sum(gpuacct_{metric}_total)")).is_some_and(is_near));
    }
}
