//! Figures from dcgm-exporter, under real Slurm. `gpusim exporter` stands in for it, on the cluster's
//! own loopback.

use serde_json::{Value, json};

use crate::layouts::mig_line;
use crate::support::*;

const KEY: &str = "dcgm_exporter = 'http://127.0.0.1:9400/metrics'";
const JUDGE_ALL: &str = "[findings]\nmin_runtime = '1s'\nmin_coverage_percent = 30";

/// Serves the cards of n1. It logs its requests to `work/exporter-PORT.log`.
fn start_exporter(cluster: &Cluster, port: u16, flags: &str) {
    let log = format!("exporter-{port}.log");
    let command = format!("gpusim --dir ../sim/n1 exporter --port {port} {flags}");
    cluster.sh("root", &format!("setsid -f {command} </dev/null >{log} 2>&1"));
    wait_until("the exporter", || cluster.read(&format!("work/{log}")).contains("listening"));
}

fn requests(cluster: &Cluster, port: u16) -> usize {
    cluster.read(&format!("work/exporter-{port}.log")).matches("GET").count()
}

fn start_job(cluster: &Cluster, gres: &str, load: &str) -> String {
    cluster.sbatch("alice", &format!("-w n1 --gres={gres}"), &format!("gpusim load 600 {load}"))
}

/// Ends a job once the exporter has given SM activity for this `share` of its time.
fn finish(cluster: &Cluster, job: &str, share: f64) -> Value {
    cluster.rows_when(job, |rows| {
        let known_s = rows[0]["gpus"][0]["from_dcgm_exporter"]["sm_activity_seconds"].as_f64();
        known_s.is_some_and(|known_s| known_s > share * number(&rows[0]["elapsed_seconds"]))
    });
    cluster.sh("root", &format!("scancel {job}"));
    cluster.ended(job)
}

fn doctor(cluster: &Cluster, environment: &str) -> String {
    let script = format!("{environment} unshare -u sh -c 'hostname n1; gpuacct doctor --local'");
    cluster.sh("root", &script)
}

#[test]
fn the_findings_that_need_sm_activity_work_on_a100() {
    let cards = "a100:2,a100:0,a100:3,a100:1";
    let cluster = cluster!["--cards", cards, "--toml", KEY, "--toml", JUDGE_ALL];
    start_exporter(&cluster, 9400, "");
    let cases = [
        ("--sm 12 --dram 10", 12.0, json!(["shallow"])),
        ("--sm 20 --dram 10 --nvlink-mib 20000", 20.0, json!(["communication-bound"])),
        ("--sm 64 --dram 80 --tensor 10", 64.0, json!(["memory-bound"])),
        ("--sm 90 --dram 30 --tensor 50", 90.0, json!([])),
    ];
    let start =
        |load| start_job(&cluster, "gpu:1", &format!("--busy 98 --memory-mib 30000 {load}"));
    let jobs: Vec<_> = cases.iter().map(|case| start(case.0)).collect();
    for (job, (_, sm_percent, findings)) in jobs.iter().zip(cases) {
        let run = finish(&cluster, job, 0.6);
        assert_eq!(column(&run["findings"], "id"), findings, "{run:#}");
        assert_near(&run["sm_activity_percent"], sm_percent, sm_percent / 10.0);
        let sources = &run["gpus"][0]["from_dcgm_exporter"];
        assert!(sources["gpu_util_seconds"].is_null() && sources["nvlink_seconds"].is_null());
        assert_says(&run["notes"].to_string(), "from dcgm-exporter");
    }
    assert_says(&doctor(&cluster, ""), "dcgm-exporter gives SM activity for 4 GPUs");
}

#[test]
fn a100_mig_gets_utilisation_which_neither_splits_energy_nor_cancels() {
    let lines = [mig_line("3g.40gb", 0, 1), mig_line("1g.10gb", 0, 2)];
    let cluster = cluster![
        "--cards",
        "a100:0:3+1",
        "--gres",
        "gpu:3g.40gb:1,gpu:1g.10gb:1",
        "--gres-conf",
        "# detected",
        "--fake-gpu",
        &lines[0],
        "--fake-gpu",
        &lines[1],
        "--toml",
        KEY,
        "--toml",
        "[reclaim]\nwarn_after = '4s'\ncancel_after = '10s'",
    ];
    start_exporter(&cluster, 9400, "--new-names");
    // The card stays near idle power, so only the source of the zeros spares the idle job.
    let idle = start_job(&cluster, "gpu:3g.40gb:1", "--on 0 --instance 0 --watts 0");
    let busy = start_job(&cluster, "gpu:1g.10gb:1", "--on 0 --instance 1 --busy 60 --watts 40");
    cluster.rows_when(&idle, |rows| rows[0]["idle_gpu_seconds"].as_f64() > Some(10.0));
    let pass = cluster.run("root", "gpuacct reclaim --enforce --json", &[]).json();
    assert!(
        pass["rows"].as_array().unwrap().iter().all(|row| row["action"] == "spare"),
        "{pass:#}"
    );
    assert_eq!(cluster.sql::<i64>("SELECT count(quiet_ms) FROM gauge"), 0);

    for (job, slices, busy_percent) in [(&idle, 3.0, 0.0), (&busy, 1.0, 60.0)] {
        let run = finish(&cluster, job, 0.1);
        assert_near(&run["gpu_util_percent"], busy_percent, 2.0);
        assert_eq!(run["reclaims"], json!([]));
        let card = cluster.truth(&run, "n1", 0);
        assert_near(&run["energy_joules"], card.joules * slices / 4.0, card.counter_step_joules);
        assert_says(&run["notes"].to_string(), "first seconds: utilisation; SM");
        assert_eq!(
            run["notes"].to_string().contains("beside a smaller MIG instance"),
            slices > 1.0
        );
    }
}

#[test]
fn a_faulty_exporter_costs_only_its_own_figures() {
    let cluster = cluster!["--toml", KEY];
    let faults = [
        ("", "it does not answer (connection refused)"),
        ("hangs", "it takes more than 3 s"),
        ("floods", "it sends more than 2 MiB"),
        ("redirects", "it answers with status 302"),
    ];
    for (port, (fault, words)) in (9400..).zip(faults) {
        if !fault.is_empty() {
            start_exporter(&cluster, port, &format!("--fault {fault}"));
            cluster.edit("etc/gpuacct.toml", &format!(":{}", port - 1), &format!(":{port}"));
        }
        let job = start_job(&cluster, "gpu:1", "--busy 80");
        wait_until(words, || cluster.read("nodes/n1/sampler.log").contains(words));
        // These hooks run while the exporter is at fault.
        cluster.sh("bob", "srun -w n1 --gres=gpu:1 true");
        assert_says(&doctor(&cluster, ""), words);
        cluster.sh("root", &format!("scancel {job}"));
        let run = cluster.ended(&job);
        cluster.assert_true(&run, 0, "n1", 0);
        assert!(run["sm_activity_percent"].is_null() && run["notes"] == json!([]), "{run:#}");
    }
    assert!(!cluster.read("work/exporter-9403.log").contains("/moved"));
    cluster.assert_no_node_drained();
}

#[test]
fn zeros_on_a_busy_card_are_unknown() {
    let cluster = cluster!["--toml", KEY, "--toml", JUDGE_ALL];
    start_exporter(&cluster, 9400, "--fault zeros");
    let job = start_job(&cluster, "gpu:1", "--busy 98 --dram 30 --memory-mib 30000");
    // Values that never change are too old to use for the first minute.
    wait_until("over a minute of scrapes", || requests(&cluster, 9400) >= 15);
    cluster.sh("root", &format!("scancel {job}"));
    let run = cluster.ended(&job);
    assert!(run["sm_activity_percent"].is_null() && run["findings"] == json!([]), "{run:#}");
}

#[test]
fn doctor_names_the_counters_to_enable_and_uses_no_proxy() {
    let cluster = cluster!["--toml", KEY];
    start_exporter(&cluster, 9400, "--fault default-counters");
    start_exporter(&cluster, 9401, "");
    let found =
        doctor(&cluster, "http_proxy=http://127.0.0.1:9401 ALL_PROXY=http://127.0.0.1:9401");
    assert_says(&found, "fix: enable DCGM_FI_PROF_SM_ACTIVE, DCGM_FI_PROF_SM_OCCUPANCY in its");
    assert_eq!(cluster.read("work/exporter-9401.log"), "listening\n");
}

#[test]
fn the_exporter_is_not_asked_without_the_key_or_for_cards_with_gpm() {
    let cluster = cluster!["--cards", "h100,a100,a100,a100", "--toml", KEY];
    start_exporter(&cluster, 9400, "");
    let run_job = |gres| {
        let job =
            cluster.sbatch("alice", &format!("-w n1 --gres={gres}"), "gpusim load 11 --busy 80");
        cluster.ended(&job)
    };
    assert!(run_job("gpu:1")["sm_activity_percent"].is_number());
    cluster.edit("etc/gpuacct.toml", KEY, "");
    assert!(run_job("gpu:2")["gpus"][1]["from_dcgm_exporter"].is_null());
    assert!(!doctor(&cluster, "").contains("dcgm"));
    assert_eq!(requests(&cluster, 9400), 0);
}

#[test]
fn a_real_prometheus_reads_the_same_figures() {
    need!(program("prometheus"));
    let cluster = cluster!["--toml", KEY];
    start_exporter(&cluster, 9400, "");
    let config = json!({
        "global": {"scrape_interval": "1s"},
        "scrape_configs": [{"job_name": "dcgm", "static_configs": [{"targets": ["127.0.0.1:9400"]}]}],
    });
    cluster.write("work/prometheus.yml", &config.to_string());
    cluster.sh("root", "setsid -f prometheus --config.file=prometheus.yml --storage.tsdb.path=tsdb --web.listen-address=127.0.0.1:9090 </dev/null >prometheus.log 2>&1");
    let job = start_job(&cluster, "gpu:1", "--busy 90 --sm 70 --tensor 40 --dram 20");
    let rows = cluster.rows_when(&job, |rows| rows[0]["sm_activity_percent"].is_number());
    let gpu = &rows[0]["gpus"][0];
    for (counter, field) in [
        ("SM_ACTIVE", "sm_activity_percent"),
        ("SM_OCCUPANCY", "sm_occupancy_percent"),
        ("PIPE_TENSOR_ACTIVE", "tensor_activity_percent"),
        ("DRAM_ACTIVE", "memory_bandwidth_percent"),
    ] {
        let query = format!("query=100 * DCGM_FI_PROF_{counter}{{UUID={}}}", gpu["uuid"]);
        let curl = "curl -s http://127.0.0.1:9090/api/v1/query --data-urlencode \"$1\"";
        let percent = wait_for(&query, || {
            let answer: Value =
                serde_json::from_str(&cluster.run("root", curl, &[&query]).stdout).ok()?;
            answer["data"]["result"][0]["value"][1].as_str()?.parse::<f64>().ok()
        });
        assert_near(&gpu[field], percent, 1.0);
    }
}

#[test]
fn a_dead_counter_makes_no_busy_instance_idle_and_an_unreadable_page_is_called_that() {
    let line = mig_line("3g.40gb", 0, 1);
    let cluster = cluster![
        "--cards",
        "a100:0:3",
        "--gres",
        "gpu:3g.40gb:1",
        "--gres-conf",
        "# detected",
        "--fake-gpu",
        &line,
        "--toml",
        KEY,
        "--toml",
        JUDGE_ALL,
    ];
    start_exporter(&cluster, 9400, "--fault dead-busy");
    let job = start_job(&cluster, "gpu:1", "--on 0 --instance 0 --busy 100 --memory-mib 9000");
    wait_until("the figures to count", || requests(&cluster, 9400) >= 7);
    cluster.sh("root", &format!("scancel {job}"));
    let run = cluster.ended(&job);
    assert_eq!((&run["gpu_util_percent"], &run["findings"]), (&Value::Null, &json!([])));

    start_exporter(&cluster, 9401, "--fault spaces");
    cluster.edit("etc/gpuacct.toml", "9400", "9401");
    assert_says(&doctor(&cluster, ""), "7 lines of its page could not be read");
}

#[test]
fn the_default_counters_give_what_they_have() {
    let cluster = cluster!["--toml", KEY];
    start_exporter(&cluster, 9400, "--fault default-counters");
    let run =
        finish(&cluster, &start_job(&cluster, "gpu:1", "--busy 90 --tensor 40 --dram 20"), 0.1);
    assert_near(&run["gpus"][0]["tensor_activity_percent"], 40.0, 1.0);
    assert_near(&run["gpus"][0]["memory_bandwidth_percent"], 20.0, 1.0);
    assert_eq!(run["sm_activity_percent"], Value::Null);
}
