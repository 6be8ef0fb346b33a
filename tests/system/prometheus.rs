//! `/metrics`, the alert rules and the Grafana dashboard, with a real Prometheus.

use std::ops::RangeInclusive;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

const SCRAPE: &str = "curl -sf http://127.0.0.1:6840/metrics";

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

/// What each query of a panel shows while two of four cards are 80% busy at 88 °C, and one has a
/// fault. Rates are loose, since a node reports its usage in steps.
fn expected_values(panel: &str) -> Vec<RangeInclusive<f64>> {
    let exactly = |value| value..=value;
    match panel {
        "Cards" => vec![exactly(4.0)],
        "Cards with faults" => vec![exactly(1.0)],
        "Hot cards" => vec![exactly(2.0)],
        "Silent nodes" => vec![exactly(0.0)],
        "GPUs allocated and busy" => vec![1.0..=3.0, 0.8..=2.4, exactly(4.0)],
        "Efficiency by GPU type" => vec![0.7..=0.85],
        "Power of GPUs in jobs" => vec![200.0..=1000.0],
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
        answer["data"]["result"][0]["value"][1].as_str()?.parse::<f64>().ok()
    };
    let job = cluster.sbatch(
        "alice",
        "-w n1 -A physics --gres=gpu:2",
        "gpusim fault 0 xid 79; gpusim load 600 --busy 80 --celsius 88",
    );
    let dashboard: Value = serde_json::from_slice(
        &std::fs::read(repository().join("packaging/grafana/gpuacct.json")).unwrap(),
    )
    .unwrap();
    for panel in dashboard["panels"].as_array().unwrap() {
        let expected = expected_values(panel["title"].as_str().unwrap());
        let targets = panel["targets"].as_array().unwrap();
        assert_eq!(targets.len(), expected.len(), "{panel}");
        for (target, range) in targets.iter().zip(expected) {
            let expression = target["expr"].as_str().unwrap();
            let expression = expression.replace("$cluster", "lab").replace("$window", "20s");
            wait_until(&format!("{expression} to be in {range:?}"), || {
                query(&expression).is_some_and(|value| range.contains(&value))
            });
        }
    }
    wait_for("the alert", || {
        query("ALERTS{alertname='GpuHardwareFault', alertstate='firing', node='n1'}")
    });
    wait_until("the hot cards", || query("sum(gpuacct_card_hot)") == Some(2.0));
    cluster.sh("root", &format!("{SCRAPE} | promtool check metrics; scancel {job}"));

    let run = cluster.ended(&job);
    for (metric, field, tolerance) in
        [("gpu_seconds", "gpu_seconds", 2.5), ("energy_joules", "energy_joules", 0.01)]
    {
        let is_near = |value: f64| (value - number(&run[field])).abs() <= tolerance;
        wait_until(metric, || query(&format!("sum(gpuacct_{metric}_total)")).is_some_and(is_near));
    }
}
