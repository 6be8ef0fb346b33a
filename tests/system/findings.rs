//! Findings as users meet them. The rules themselves are tested as pure functions, in the sampler's
//! `measure/finding_tests.rs` and in `analysis`.

use gpuacct_record::{IdleStretches, Record};
use serde_json::{Value, json};

use crate::support::records::{Job, Site};
use crate::support::*;

const JUDGE_ALL: &str = "[findings]\nmin_runtime = '1s'";

fn ids(row: &Value) -> Vec<&str> {
    let mut ids: Vec<_> =
        row["findings"].as_array().unwrap().iter().map(|f| f["id"].as_str().unwrap()).collect();
    ids.sort_unstable();
    ids
}

#[track_caller]
fn finding<'a>(row: &'a Value, id: &str) -> &'a Value {
    let found = row["findings"].as_array().unwrap().iter().find(|finding| finding["id"] == id);
    found.unwrap_or_else(|| panic!("no {id} in {:#}", row["findings"]))
}

#[test]
fn what_the_driver_reports_reaches_the_findings_of_gpuacct_run() {
    let machine = Machine::new("h100");
    std::fs::write(machine.path("gpuacct.toml"), JUDGE_ALL).unwrap();
    let run = machine.measure(
        "gpusim fault 0 xid 79; gpusim load 3 --on 0 --busy 98 --sm 12 --dram 10 --throttle 32",
    );
    assert_eq!(ids(&run), ["hardware-fault", "thermal"]);
    let sound = machine.measure("gpusim load 3 --on 0 --busy 98 --sm 12 --dram 10");
    assert_eq!(ids(&sound), ["shallow"]);
    let harmless = machine
        .measure("gpusim fault 0 xid 13; gpusim fault 0 xid 63; gpusim load 3 --on 0 --busy 90");
    assert_eq!(harmless["findings"], json!([]));
}

#[test]
fn findings_that_need_slurm_come_with_their_sbatch_lines() {
    let url = "url.unused-gpus = 'https://example.org/gpus'\nexempt.users = ['carol']";
    let cluster = cluster![
        "--cards",
        "a100,a100,a100,t4",
        "--gres",
        "gpu:a100:3,gpu:t4:1",
        "--gres-conf",
        "Name=gpu Type=a100 File=@DEV@/nvidia[0-2]",
        "--gres-conf",
        "Name=gpu Type=t4 File=@DEV@/nvidia3",
        "--toml",
        JUDGE_ALL,
        "--toml",
        url,
        "--toml",
        "[[billing.rate]]\nper_gpu_hour = '3600'",
    ];
    cluster.sh("root", "scontrol create PartitionName=small Nodes=n2");
    let on_t4 = cluster.sbatch("carol", "-p small --gres=gpu:t4:1", "true");
    cluster.ended(&on_t4);
    let load = |busy, mib| format!("gpusim load 10 --busy {busy} --memory-mib {mib}");
    let half = cluster.sbatch(
        "alice",
        "-w n1 --gres=gpu:a100:2 -t 1",
        "gpusim load 13 --on ${SLURM_JOB_GPUS%,*} --busy 90",
    );
    let small = cluster.sbatch("bob", "-w n1 --gres=gpu:a100:1 -t 60", &load(28, 4000));
    let large = cluster.sbatch("bob", "-w n2 --gres=gpu:a100:1", &load(28, 14000));
    let failed =
        cluster.sbatch("bob", "-w n2 --gres=gpu:a100:1 -t 60", &(load(90, 4000) + "; exit 1"));
    let exempt = cluster.sbatch("carol", "-w n2 --gres=gpu:a100:1", "sleep 5");

    let run = cluster.ended(&half);
    let unused = finding(&run, "unused-gpus");
    assert_eq!(ids(&run), ["unused-gpus"]);
    assert_eq!(
        (&unused["sbatch"], &unused["url"]),
        (&json!("#SBATCH --gres=gpu:a100:1"), &json!("https://example.org/gpus"))
    );
    assert_near(
        &unused["cost"].as_str().unwrap().parse::<f64>().unwrap().into(),
        number(&unused["gpu_seconds"]),
        0.01,
    );
    let summary = cluster.output_of(&half);
    assert_says(&summary, "unused-gpus: 1 of 2 GPUs never did any work: n1 GPU");
    assert!(!summary.contains("wasted"), "{summary}");
    assert_says(&cluster.gpuacct(&format!("job {half}")).ok(), "      #SBATCH --gres=gpu:a100:1\n");

    let run = cluster.ended(&small);
    assert_eq!(ids(&run), ["oversized", "time-limit"]);
    assert_eq!(finding(&run, "oversized")["sbatch"], "#SBATCH --partition=small --gres=gpu:t4:1");
    let lines = ["oversized", "time-limit"]
        .map(|id| finding(&run, id)["sbatch"].as_str().unwrap().to_owned());
    cluster.write(
        "work/next.sh",
        &format!("#!/bin/sh\n#SBATCH --cpus-per-task=1\n{}\n", lines.join("\n")),
    );
    cluster.sh("bob", "sbatch --test-only next.sh");
    assert_eq!(finding(&run, "time-limit")["sbatch"], "#SBATCH --time=00:01:00");
    for job in [large, failed, exempt] {
        assert_eq!(cluster.ended(&job)["findings"], json!([]), "job {job}");
    }
    assert_eq!(
        cluster.gpuacct("underused -S now-1hour -P -n -o job_id,cause").ok(),
        format!("{half}|unused-gpus\n")
    );
}

#[test]
fn an_eight_node_job_with_one_node_throttled_names_that_node_and_the_cause() {
    let cluster = cluster!["--nodes", "8", "--toml", JUDGE_ALL];
    let load = "gpusim load 20 --busy 98 --dram 40 $([ $SLURMD_NODENAME != n6 ] || echo --throttle 32 --celsius 90)";
    let job = cluster.sbatch("alice", "-N8 --gres=gpu:2", &format!("srun sh -c '{load}'"));
    let run = cluster.ended(&job);
    let straggler = finding(&run, "straggler");
    assert_eq!((&straggler["places"], &straggler["actor"]), (&json!(["n6"]), &json!("facilities")));
    assert_says(
        straggler["message"].as_str().unwrap(),
        "n6 was out of line with the job's other 14 GPUs: slowed by heat",
    );
    assert_eq!(finding(&run, "thermal")["places"], json!(["n6"]));

    let fleet = cluster.gpuacct("fleet --json").json();
    assert_eq!(column(&fleet["remarks"], "place"), json!(["n6 GPU 0", "n6 GPU 1"]));
    assert_eq!(column(&fleet["rows"], "cards"), json!(vec![4; 8]));
}

#[test]
fn underused_ranks_filters_and_adds_up_without_counting_an_hour_twice() {
    let job = |id, user, hours, gpus, busy_percent| {
        Job::new(id, user, "physics", 0, hours)
            .with(|job| (job.gpus, job.busy_percent) = (gpus, busy_percent))
    };
    let site = Site::new(&[
        job(1, "alice", 10, 2, Some(0)),
        job(2, "bob", 10, 1, Some(20)).with(|job| job.gpu_type = "h100"),
        job(3, "bob", 4, 1, Some(5)),
        job(4, "carol", 10, 8, Some(70)),
        job(5, "carol", 10, 8, None),
    ]);
    let rates = "timezone = 'UTC'\n[[billing.rate]]\nper_gpu_hour = 1\n[[billing.rate]]\ngpu_type = 'h100'\nper_gpu_hour = 5";
    site.configure(rates);
    let list =
        |flags: &str| site.sh(&format!("gpuacct underused -a -S 2026-03-01 -P -n {flags}")).ok();
    let by_job = "-o job_id,cause,wasted_gpu_hours,wasted_cost";
    for _ in ["from the ledger", "from rollups"] {
        assert_eq!(
            list(by_job),
            "1|never-used|20|20.00\n2|low-utilization|8|40.00\n3|low-utilization|3.8|3.80\n"
        );
        assert_eq!(list("--rank money --limit 1 -o job_id"), "2\n");
        assert_eq!(list("--cause low-utilization --below 10 -o job_id"), "3\n");
        assert_eq!(list("--min-hours 5 -o job_id"), "1\n2\n");
        assert_eq!(
            list("--by user --rank money -o user,jobs,wasted_cost"),
            "bob|2|43.80\nalice|1|20.00\n"
        );
        assert_eq!(
            list(&format!("-E 2026-03-01T05:00 -u alice {by_job}")),
            "1|never-used|10|10.00\n"
        );
        let table = site.sh("gpuacct underused -a -S 2026-03-01").ok().replace('\n', " ");
        assert_says(
            &table,
            "31.80 GPU-hours, 63.80, amounts to 3.18 GPUs doing nothing from 2026-03-01 00:00 to 2026-03-01 10:00",
        );
        site.sh("gpuacct db rebuild && gpuacct db check").ok();
    }
    site.add(&[job(6, "carol", 20, 1, None)]);
    let total = site.sh("gpuacct underused -a -S 2026-03-01 --json").json()["total"].take();
    assert_eq!(total["wasted_gpus"], 1.59, "the same waste, in twice as long");
    site.configure(&format!(
        "{rates}\n[findings]\nlow_utilization_percent = 75\nexempt.users = ['alice']"
    ));
    assert_eq!(list("-o job_id"), "4\n2\n3\n");
    site.configure("[findings]\nmin_runtime = '11h'");
    assert_eq!(list(""), "");
    assert_eq!(list("--cause thermal"), "");
    site.sh("gpuacct underused --cause hot").fails(2, "the findings are never-used");
}

#[test]
fn an_idle_start_is_booked_when_it_happened() {
    let mut records = Job::new(1, "alice", "physics", 12, 240).records();
    let Record::Segment(segment) = &mut records[0] else { panic!() };
    let wait_ms = 10 * 3_600_000;
    segment.gpus[0].idle =
        Some(IdleStretches { leading_ms: wait_ms, trailing_ms: 0, longest_ms: wait_ms });
    let site = Site::new(&[]);
    site.ingest(&records);
    for _ in ["from the ledger", "from rollups"] {
        let days =
            "gpuacct underused -a -S 2026-03-01 -E 2026-03-04 --by day -P -n -o wasted_gpu_hours";
        assert_eq!(site.sh(days).ok(), "10\n0\n0\n");
        site.sh("gpuacct db rebuild && gpuacct db check").ok();
    }
}

#[test]
fn without_cgroups_starved_gpus_are_still_told_what_the_job_did_meanwhile() {
    let cluster = cluster!["--toml", JUDGE_ALL];
    let batches = "for i in 1 2 3 4 5 6 7 8; do gpusim load 1 --busy 95; sleep 2; done";
    let reader = "(while head -c 1M /dev/zero >/dev/null; do sleep 0.2; done) &";
    let job =
        cluster.sbatch("alice", "-c 2 --gres=gpu:1", &format!("{reader}\n{batches}; kill $!"));
    let run = cluster.ended(&job);
    let starved = finding(&run, "input-bound");
    assert_says(starved["message"].as_str().unwrap(), "2 CPUs were only");
    let read_mib = number(&starved["evidence"]["read_bytes_per_second"]) / f64::from(1 << 20);
    assert!((0.5..8.0).contains(&read_mib), "{starved}");
}

#[test]
fn a_finding_names_the_step_that_wasted_the_gpus() {
    let cluster = cluster!["--toml", JUDGE_ALL];
    let script = "srun -J preprocess sleep 9; srun -J train gpusim load 9 --busy 92";
    let job = cluster.sbatch("alice", "--gres=gpu:2", script);
    let run = cluster.ended(&job);
    let idle = finding(&run, "idle-start");
    assert_eq!((&idle["steps"][0]["step"], ids(&run)), (&json!("0"), vec!["idle-start"]));
    let stretch = &idle["stretches"][0];
    let length_s = number(&stretch["end"]) - number(&stretch["start"]);
    assert_near(&idle["evidence"]["idle_seconds"], length_s, 1.0);
    for words in [cluster.gpuacct(&format!("job {job}")).ok(), cluster.output_of(&job)] {
        let words = Vec::from_iter(words.split_whitespace()).join(" ");
        for part in
            ["step 0, preprocess (sleep), held 2 GPUs for", "none. By contrast, step 1, train"]
        {
            assert_says(&words, part);
        }
    }
}
